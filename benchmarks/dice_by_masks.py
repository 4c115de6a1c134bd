"""Draws docs/dice-by-masks.png from the records of the default's 10-minute runs."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tables import ROOT, has_few_masks

from mcnet.experiments.records import Record, read_records
from mcnet.experiments.tables import class_dice

TITLES = {"la": "Left atrium", "acdc": "ACDC"}
WITH, WITHOUT, SUGGESTED = "With unlabelled scans", "Without them", "With them, and masks by mcnet suggest"
STYLES = {WITH: ("#1f6fb2", "o"), WITHOUT: ("#d9822b", "s"), SUGGESTED: ("#2e8b57", "^")}


def series_of(record: Record) -> str:
    if not record.training["unlabelled"]:
        return WITHOUT
    return SUGGESTED if "suggested" in record.data_name else WITH


def draw(axes: Axes, records: list[Record]) -> None:
    for series, (colour, marker) in STYLES.items():
        by_masks = defaultdict(list)
        for record in records:
            if series_of(record) == series:
                by_masks[record.cell.labelled].append(class_dice(record).mean())
        counts = sorted(by_masks)
        axes.plot(counts, [np.mean(by_masks[count]) for count in counts], c=colour, marker=marker, label=series)
        for count, dice in by_masks.items():
            axes.plot([count] * len(dice), dice, "_", c=colour, ms=14, alpha=0.6)
    axes.set(xlabel="Masks", xticks=range(1, 5), xlim=(0.6, max(record.cell.labelled for record in records) + 0.4))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def main() -> None:
    records = [record for record in read_records(ROOT / "results/records") if has_few_masks(record)]
    figure = Figure((9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(TITLES), width_ratios=(4, 3))
    for axes, (data, title) in zip(panels, TITLES.items(), strict=True):
        draw(axes, [record for record in records if record.data_name.startswith(data)])
        axes.set_title(title, fontsize=11)
    panels[0].set_ylabel("Test Dice")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(ROOT / "docs/dice-by-masks.png", dpi=110)


if __name__ == "__main__":
    main()
