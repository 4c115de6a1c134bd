"""What a folder of predictions gets once all its cases are done: volumes.csv and report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mcnet.cohort import Case
from mcnet.errors import Refusal, note
from mcnet.files import write_csv
from mcnet.imaging import Grid, ReadOptions, Volume, read_mask
from mcnet.imaging.reading import read_file
from mcnet.inference import Model
from mcnet.report.page import Report, write_report
from mcnet.report.results import CaseResult, RunSummary
from mcnet.report.views import View
from mcnet.workflows.check import describe_plan

_WITH_VIEWER = 5


def write_summary(
    folder: Path,
    model: Model,
    cases: Sequence[Case],
    reading: ReadOptions,
    results: Sequence[CaseResult],
    failures: Mapping[str, str],
    run: RunSummary | None = None,
) -> None:
    """`results` are in review order."""
    card, by_name = model.card, {case.name: case for case in cases}
    if results:
        write_volumes(folder / "volumes.csv", results)
    viewers = {}
    for result in results[:_WITH_VIEWER]:
        try:
            scan = by_name[result.name].read(len(card.channels), reading)
            mask = saved_mask(folder, result.name, scan.grid)
            doubt = read_file(folder / "uncertainty" / f"{result.name}.nii.gz")
            viewers[result.name] = View.of(scan, [mask], doubt, card.classes.values).packed()
        except Refusal as refusal:
            note(f"The report has no viewer for {result.name}. {refusal}")
    plan = describe_plan(card.plan, card.classes.names)
    write_report(
        folder / "report.html", Report(card.classes.names, card.training, plan, results, failures, viewers, run)
    )


def saved_mask(folder: Path, name: str, grid: Grid) -> Volume:
    return Volume(read_mask(folder / "masks" / f"{name}.nii.gz", grid, ReadOptions()).values, grid)


def write_volumes(path: Path, results: Sequence[CaseResult]) -> None:
    rows = [
        (
            result.name,
            name,
            "" if result.volumes_ml is None else round(result.volumes_ml[name], 6),
            voxels,
            rank,
            round(result.confidence, 4),
            "; ".join(result.flags[name]),
        )
        for rank, result in enumerate(results, 1)
        for name, voxels in result.voxels.items()
    ]
    write_csv(path, ("case", "class", "volume_ml", "voxels", "review_rank", "confidence", "flags"), rows)
