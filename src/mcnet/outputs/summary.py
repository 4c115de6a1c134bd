"""What a prediction folder gets once its cases are done: volumes.csv, report.html and the viewer's files."""

from collections.abc import Sequence
from pathlib import Path

from mcnet.cohort import Case
from mcnet.errors import recording_failure
from mcnet.outputs.cases import Predicted, PredictionFolder
from mcnet.report.descriptions import describe_plan
from mcnet.report.page import REPORT, Report, write_report, write_viewer
from mcnet.report.results import CaseResult, RunSummary
from mcnet.report.views import View
from mcnet.storage.files import write_csv

_WITH_VIEWER = 5
_COLUMNS = ("case", "class", "volume_ml", "voxels", "review_rank", "confidence", "flags", "removed_voxels")


def write_summary(
    folder: PredictionFolder, cases: Sequence[Case], predicted: Predicted, run: RunSummary | None = None
) -> None:
    """Write the table and the report. What cannot be written is added to the failures of `predicted`."""
    card, results, failures = folder.model.card, predicted.results, predicted.failures
    if results:
        with recording_failure(failures, "volumes.csv"):
            write_volumes(folder.path / "volumes.csv", results)
    by_name, viewers = {case.name: case for case in cases}, {}
    for name in [result.name for result in results[:_WITH_VIEWER]]:
        with recording_failure(failures, f"viewer/{name}.js"):
            scan = folder.read_scan(by_name[name])
            mask, uncertainty = folder.saved("masks", name, scan), folder.saved("uncertainty", name, scan)
            viewers[name] = write_viewer(folder.path, name, View.of(scan, [mask], uncertainty, card.classes.values))
    plan = describe_plan(card.plan, card.testing.postprocess)
    report = Report(card.classes.names, card.training, plan, results, list(failures), viewers, run)
    with recording_failure(failures, REPORT):
        write_report(folder.path / REPORT, report)


def write_volumes(path: Path, results: Sequence[CaseResult]) -> None:
    """A row for each case and class. `results` are in review order."""
    rows = []
    for rank, result in enumerate(results, 1):
        for name, voxels in result.voxels.items():
            volume = round(result.volumes_ml[name], 6) if result.volumes_ml else ""
            flags, removed = "; ".join(result.flags[name]), result.removed_voxels.get(name, "")
            rows.append((result.name, name, volume, voxels, rank, round(result.confidence, 4), flags, removed))
    write_csv(path, _COLUMNS, rows)
