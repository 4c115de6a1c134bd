"""Choosing the finished runs that each of the paper's figures shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcnet.cohort import Case, Cohort
from mcnet.experiments.comparison import RUNS
from mcnet.experiments.records import Cell, Record
from mcnet.experiments.tables import label_of
from mcnet.imaging import Volume
from mcnet.inference import load
from mcnet.inference.card import CARD
from mcnet.report import figures
from mcnet.report.views import View


def draw_figures(
    folder: Path, planned: Sequence[Cell], records: Sequence[Record], cohort: Cohort, case: Case, device: str
) -> None:
    """Draw those of the paper's figures for which there are runs, each from its lowest subset and seed.

    Args:
        folder: The comparison's.
        planned: The cells that were asked for. They come first, then the other runs of their protocol.
        records: The finished runs.
        cohort: Says how to read the case.
        case: What all figures show. The caller picks it without regard to its scores.
        device: To predict on.
    """
    scan, classes = cohort.read_scan(case), cohort.classes
    truth = Volume(classes.user_values(cohort.read_labels(case).indices), scan.grid)
    order = [*planned, *(record.cell for record in records)]
    runs: dict[tuple[str, int], Path] = {}
    for record in sorted(records, key=lambda record: (record.cell.subset, record.cell.seed, order.index(record.cell))):
        run = folder / RUNS / record.name
        if record.cell.protocol == planned[0].protocol and (run / CARD).exists():
            runs.setdefault((label_of(record.cell), record.cell.labelled), run)
    if not runs:
        return

    def view(run: Path, *ways: dict[str, Any], **for_uncertainty: Any) -> View:
        model = load(run, device)
        whole = model.predict(scan, **for_uncertainty)
        masks = [model.predict(scan, **way).mask for way in ways] or [whole.mask]
        return View.of(scan, [truth, *masks], whole.uncertainty, classes.values)

    fewest = min(labelled for _, labelled in runs)
    side_by_side = [(label, view(run)) for (label, labelled), run in runs.items() if labelled == fewest]
    figures.methods_figure(folder / "figures" / "methods.png", side_by_side)

    supervised = sorted(labelled for label, labelled in runs if label == "supervised")
    if len(supervised) > 1:
        growing = [(f"{count} labels", view(runs["supervised", count], uncertainty="dropout")) for count in supervised]
        figures.uncertainty_figure(folder / "figures" / "uncertainty.png", growing)

    pair = {"no CPL": ("mcnet consistency=none", fewest), "with CPL": ("mcnet", fewest)}
    if all(key in runs for key in pair.values()):
        both = [(title, view(runs[key], {"decoder": "A"}, {"decoder": "B"})) for title, key in pair.items()]
        figures.decoders_figure(folder / "figures" / "decoders.png", both)
