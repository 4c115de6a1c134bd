"""Choosing the finished runs that each of the paper's figures shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcnet.cohort import Case, Cohort
from mcnet.imaging import Volume
from mcnet.inference import load
from mcnet.inference.card import CARD
from mcnet.report import figures
from mcnet.report.records import Cell
from mcnet.report.tables import rows_of
from mcnet.report.views import View


def draw_figures(folder: Path, cells: Sequence[Cell], cohort: Cohort, case: Case, device: str) -> None:
    """All show one case, which the caller picks without regard to its scores, and each run's lowest seed."""
    scan, classes = case.read(len(cohort.channels), cohort.options), cohort.classes
    truth = Volume(classes.user_values(case.read_labels(classes, scan.grid, cohort.options)), scan.grid)
    runs: dict[tuple[str, int], Cell] = {}
    for cell in sorted(cells, key=lambda cell: cell.seed):
        if (folder / "runs" / cell.name / CARD).exists():
            runs.setdefault((rows_of([cell])[0].label, cell.labelled), cell)
    if not runs:
        return

    def view(cell: Cell, *ways: dict[str, Any], **doubt_way: Any) -> View:
        model = load(folder / "runs" / cell.name, device)
        whole = model.predict(scan, **doubt_way)
        masks = [model.predict(scan, **way).mask for way in ways] or [whole.mask]
        return View.of(scan, [truth, *masks], whole.uncertainty, classes.values)

    fewest = min(labelled for _, labelled in runs)
    side_by_side = [(label, view(cell)) for (label, labelled), cell in runs.items() if labelled == fewest]
    figures.methods_figure(folder / "figures" / "methods.png", side_by_side)

    supervised = sorted(labelled for label, labelled in runs if label == "supervised")
    if len(supervised) > 1:
        growing = [(f"{count} labels", view(runs["supervised", count], uncertainty="dropout")) for count in supervised]
        figures.uncertainty_figure(folder / "figures" / "uncertainty.png", growing)

    pair = {"no CPL": ("mcnet consistency=none", fewest), "with CPL": ("mcnet", fewest)}
    if all(key in runs for key in pair.values()):
        both = [(title, view(runs[key], {"decoder": "A"}, {"decoder": "B"})) for title, key in pair.items()]
        figures.decoders_figure(folder / "figures" / "decoders.png", both)
