"""What a prediction folder gets once its cases are done: volumes.csv and report.html."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mcnet.cohort import Cohort
from mcnet.errors import note, reading, recording_failure
from mcnet.outputs.cases import Predicted, PredictionFolder
from mcnet.report.descriptions import describe_plan, never_found
from mcnet.report.page import REPORT, Report, write_report
from mcnet.report.results import Accuracy, CaseResult, RunSummary
from mcnet.report.viewer import write_library
from mcnet.storage.files import read_json, significant, write_csv
from mcnet.validation import rebuilt

ACCURACY = "accuracy.json"
_COLUMNS = ("case", "class", "volume_ml", "voxels", "review_rank", "confidence", "flags", "removed_voxels", "drawn_by",
            "flag_details")  # fmt: skip


def stored_accuracy(run: Path) -> list[Accuracy]:
    """What was measured of the model in a run's folder."""
    if not (run / ACCURACY).exists():
        return []
    with reading(run / ACCURACY, "a run's accuracy"):
        return [rebuilt(Accuracy, entry) for entry in read_json(run / ACCURACY)]


def write_summary(
    folder: PredictionFolder, predicted: Predicted, accuracy: Sequence[Accuracy], run: RunSummary | None = None
) -> None:
    """Write the table and the report. What cannot be written is added to the failures of `predicted`."""
    card, results, failures, cohort = folder.model.card, predicted.results, predicted.failures, folder.cohort
    partly_labelled = {case.name for case in cohort.partly_labelled} if cohort else set()
    rows = list(_model_rows(results, partly_labelled))
    if cohort:
        rows += _user_rows(cohort, {result.name for result in results})
    with recording_failure(failures, "volumes.csv"):
        write_csv(folder.path / "volumes.csv", _COLUMNS, rows)
    if results:
        with recording_failure(failures, "viewer"):
            write_library(folder.path)
    if missed := never_found(results):
        note(missed)
    plan = describe_plan(card.plan, card.testing.postprocess)
    with recording_failure(failures, REPORT):
        report = Report(card.classes, card.training, plan, accuracy, results, list(failures), run)
        write_report(folder.path / REPORT, report)


def _model_rows(results: Sequence[CaseResult], partly_labelled: set[str]) -> Iterator[tuple]:
    for rank, result in enumerate(results, 1):
        drawn_by = "user and model" if result.name in partly_labelled else "model"
        for name, voxels in result.voxels.items():
            volume = significant(result.volumes_ml[name]) if result.volumes_ml else ""
            review = (rank, round(result.confidence, 4), "; ".join(result.flags[name]))
            details = " | ".join(f"{flag}: {text}" for flag, text in result.flag_details.get(name, {}).items())
            yield result.name, name, volume, voxels, *review, result.removed_voxels.get(name, ""), drawn_by, details


def _user_rows(cohort: Cohort, segmented: set[str]) -> Iterator[tuple]:
    """A class that is not wholly drawn has no volume."""
    for case in (case for case in cohort.cases if case.mask and case.name not in segmented):
        for name, indices in cohort.classes.measured.items():
            parts = cohort.whole_parts(case, indices)
            voxels = None if parts is None else sum(part.voxels for part in parts)
            is_measured = parts is not None and cohort.scans[case.name].grid.measured
            volume = significant(sum(part.size for part in parts or ())) if is_measured else None
            yield case.name, name, volume, voxels, None, None, None, None, "user", None
