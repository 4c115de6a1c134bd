"""Result tables from records, as Markdown, LaTeX and CSV."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcnet.experiments.records import AS_TRAINED, HEADLINE, RAW, Cell, Protocol, Record
from mcnet.experiments.studies import Row, published
from mcnet.metrics.statistics import bootstrap_mean

Line = dict[str, str | int | float | None]
"""One row of a table, with Dice and Jaccard in percent; None where there is no figure."""

Runs = dict[tuple[int, int], Record]
"""The records of one row and label count, by subset and seed."""

_SCALE = np.array([100, 100, 1, 1])
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}
COLUMNS = (
    "method", "labelled", "seeds", *(name + end for name in HEADLINE for end in ("", "_sd")), "dice_by_seed",
    "dice_uncleaned", "gain", "gain_low", "gain_high", *(f"published_{name}" for name in HEADLINE), "misses",
    "parameters", "macs", "unlabelled_used", "subsets", "dice_by_subset", "control_gain", "control_gain_low",
    "control_gain_high",
)  # fmt: skip


@dataclass(frozen=True)
class Table:
    """One table of a comparison."""

    title: str
    """It names the data and the protocol."""
    unit: str
    """Of the distances."""
    lines: list[Line]
    """One dict for each row, with the columns of results.csv."""
    with_cost: bool = False
    """Whether parameters and MACs are shown."""


def _scores(record: Record, view: str) -> np.ndarray:
    """(case, class, score), with NaN where a class is in neither mask."""
    cases = record.scores[view]
    return np.array([list(cases[name].values()) for name in sorted(cases)], float) * _SCALE


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    return np.ma.masked_invalid(values).mean(axis).filled(np.nan)


def _overall(record: Record, view: str) -> np.ndarray:
    return _mean(_mean(_scores(record, view), 0), 0)


def class_dice(record: Record, view: str = AS_TRAINED) -> np.ndarray:
    """Each class's Dice in percent, as the mean over the cases."""
    return _mean(_scores(record, view), 0)[:, 0]


def case_dice(records: Sequence[Record], view: str = AS_TRAINED) -> np.ndarray:
    """Each case's Dice in percent, by case name, as the mean over classes and records."""
    return _mean(np.array([_mean(_scores(record, view), 1)[:, 0] for record in records]), 0)


def make_table(
    title: str,
    protocol: Protocol,
    rows: Sequence[Row],
    records: Sequence[Record],
    reconstructions: Collection[str],
    with_cost: bool = False,
) -> Table:
    """One line for each row and label count, from the records of one protocol.

    Args:
        title: The table's.
        protocol: Records of any other are left out.
        rows: The methods, with their label counts.
        records: The finished runs.
        reconstructions: The methods to mark as such.
        with_cost: Whether to show parameters and MACs.
    """

    def runs(row: Row, labelled: int) -> Runs:
        wanted, found = Cell(protocol, row.method, row.variant, labelled, 0, row.code, 0, row.control), {}
        for record in sorted(records, key=lambda record: (record.cell.subset, record.cell.seed)):
            if replace(record.cell, subset=0, seed=0) == wanted:
                found[record.cell.subset, record.cell.seed] = record
        return found

    lines = []
    for labelled in sorted({count for row in rows for count in row.published}):
        for row in (row for row in rows if labelled in row.published):
            ours = runs(row, labelled)
            label = row.label + (" (reconstruction)" if row.method in reconstructions else "")
            line: Line = dict.fromkeys(COLUMNS) | {"method": label, "labelled": labelled, "seeds": 0}
            if ours:
                line |= _measured(ours, row.view)
            if row.method != "supervised":
                line |= _gain("gain", ours, row.view, runs(Row("", "supervised", {}), labelled), AS_TRAINED)
            if not row.control:
                line |= _gain("control_gain", ours, row.view, runs(replace(row, control=True), labelled), row.view)
            same_masks = not row.control and not any(subset for subset, _ in ours)
            same_protocol = same_masks and not protocol.changes and protocol.unit == "voxel"
            if figures := same_protocol and published(protocol.benchmark, protocol.recipe, row, labelled):
                line |= {f"published_{name}": value for name, value in zip(HEADLINE, figures, strict=True)}
            lines.append(line)
    return Table(title, protocol.unit, lines, with_cost)


def _measured(ours: Runs, view: str) -> Line:
    runs = list(ours.values())
    by_run = np.array([_overall(record, view) for record in runs])
    line: Line = {}
    for name, numbers in zip(("subset", "seed"), np.array(list(ours)).T, strict=True):
        means = [by_run[numbers == number, 0].mean() for number in np.unique(numbers)]
        line |= {f"{name}s": len(means), f"dice_by_{name}": " ".join(f"{dice:.2f}" for dice in means)}
    for name, values in zip(HEADLINE, by_run.T, strict=True):
        line |= {name: float(values.mean()), f"{name}_sd": float(values.std(ddof=1)) if len(runs) > 1 else None}
    line |= {
        "misses": sum(record.misses for record in runs),
        "parameters": runs[0].cost[view][0],
        "macs": runs[0].cost[view][1],
        "unlabelled_used": runs[0].training.get("unlabelled"),
    }
    if view == AS_TRAINED and all(RAW in record.scores for record in runs):
        line["dice_uncleaned"] = float(np.mean([_overall(record, RAW)[0] for record in runs]))
    return line


def _gain(name: str, ours: Runs, view: str, others: Runs, their_view: str) -> Line:
    """In Dice, paired by case, over the subsets and seeds that both have."""
    shared = sorted(ours.keys() & others.keys())
    if not shared:
        return {}
    differences = case_dice([ours[run] for run in shared], view)
    differences -= case_dice([others[run] for run in shared], their_view)
    gain = bootstrap_mean(differences[np.isfinite(differences)])
    return {name: gain.mean, f"{name}_low": gain.low, f"{name}_high": gain.high}


def _cells(table: Table) -> list[list[str]]:
    """The header and the rows as text, without the optional columns that no row has."""

    def number(line: Line, name: str, form: str = ".2f") -> str:
        return "" if line[name] is None else format(line[name], form)

    def spread(line: Line, name: str) -> str:
        return " ± ".join(filter(None, (number(line, name), number(line, f"{name}_sd"))))

    def with_interval(line: Line, name: str) -> str:
        mean, low, high = (number(line, name + end, "+.2f") for end in ("", "_low", "_high"))
        return f"{mean} [{low}, {high}]" if low else mean

    def scaled(line: Line, name: str, unit: float) -> str:
        value = line[name]
        return f"{value / unit:.2f}" if table.with_cost and isinstance(value, int) else ""

    rows = [
        {
            "Method": str(line["method"]),
            "Labels": str(line["labelled"]),
            "Unlabelled used": number(line, "unlabelled_used", "d"),
            "Seeds": str(line["seeds"] or ""),
            "Dice": spread(line, "dice") or "not run",
            "Jaccard": spread(line, "jaccard"),
            f"HD95 ({table.unit})": spread(line, "hd95"),
            f"ASD ({table.unit})": spread(line, "asd"),
            "Dice by subset": str(line["dice_by_subset"]) if line["subsets"] not in (None, 1) else "",
            "Dice by seed": str(line["dice_by_seed"]) if line["seeds"] not in (0, 1) else "",
            "Dice, no post-processing": number(line, "dice_uncleaned"),
            "Dice over supervised [95%]": with_interval(line, "gain"),
            "Dice over its control [95%]": with_interval(line, "control_gain"),
            "Misses": str(line["misses"] or ""),
            "Parameters (M)": scaled(line, "parameters", 1e6),
            "MACs (G)": scaled(line, "macs", 1e9),
            "Published Dice / Jaccard / HD95 / ASD": " / ".join(
                filter(None, (number(line, f"published_{name}") for name in HEADLINE))
            ),
        }
        for line in table.lines
    ]
    kept = [name for name in rows[0] if any(row[name] for row in rows)]
    return [kept, *([row[name] for name in kept] for row in rows)]


def markdown(table: Table) -> str:
    """A table under its title in bold."""

    def escaped(text: str) -> str:
        return re.sub(r"([\\|*<>`])", r"\\\1", " ".join(text.split())).replace("](", r"]\(")

    header, *rows = ("| " + " | ".join(map(escaped, row)) + " |" for row in _cells(table))
    return "\n".join([f"**{escaped(table.title)}**", "", header, "|---" * len(_cells(table)[0]) + "|", *rows]) + "\n"


def latex(table: Table) -> str:
    """Needs the booktabs package."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\~^±<>|&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), text)

    cells = _cells(table)
    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in cells)
    start = [
        r"\begin{table}",
        rf"\caption{{{escaped(table.title)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
    ]
    return (
        "\n".join([*start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"])
        + "\n"
    )


def title_of(protocol: Protocol, data_name: str) -> str:
    """The data, the recipe, every change to it, and the hardware."""
    changes = (f"{name} {value}" for name, value in sorted(protocol.changes.items()))
    return ", ".join(filter(None, (data_name, f"recipe {protocol.recipe}", *changes, protocol.hardware)))


def label_of(cell: Cell) -> str:
    """The method, with what sets this cell's apart."""
    words = [cell.method, *(f"{name}={value}" for name, value in cell.variant.items())]
    return " ".join(words) + (" (control)" if cell.control else "")


def rows_of(cells: Sequence[Cell]) -> list[Row]:
    """One row for each method and variant among the cells, in the order met."""
    rows: dict[tuple[str, str | None], Row] = {}
    for cell in cells:
        label = label_of(cell)
        key = (label, cell.code)
        if key not in rows:
            if any(label == other for other, _ in rows):
                label += f" (other code, {cell.code or 'unknown'})"
            rows[key] = Row(label, cell.method, {}, cell.variant, code=cell.code, control=cell.control)
        rows[key].published[cell.labelled] = None
    return list(rows.values())
