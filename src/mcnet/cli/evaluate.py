"""The command evaluate."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from mcnet.cli.parsing import Command, Input, aligned, keywords, parse, show
from mcnet.imaging import ReadOptions
from mcnet.metrics import SCORE_NAMES
from mcnet.workflows import evaluate as evaluating


@dataclass(frozen=True, kw_only=True)
class Evaluate(Command):
    """Score masks against true ones, for each case and class."""

    input: Input
    """The folder that predict wrote, a folder of any tool's masks, or one mask."""
    truth: Path
    """A data set (its test split, if it has one), a folder of true masks, or one mask."""
    cases: Path | None = None
    """A file with one case name on each line."""
    tolerance: float = 1.0
    """Of the surface Dice, in the unit of the distances."""


def score_table(scores: evaluating.Evaluation) -> str:
    def numbers(values: Mapping[str, float | None]) -> list[str]:
        forms = ((values[name], ".4f" if "dice" in name or name == "jaccard" else ".2f") for name in SCORE_NAMES)
        return ["n/a" if value is None else format(value, form) for value, form in forms]

    rows = [["case", "class", *SCORE_NAMES, ""]]
    for case, classes in scores.cases.items():
        rows += [[case, name, *numbers(asdict(one)), one.status.replace("scored", "")] for name, one in classes.items()]
    rows += [["mean", name, *numbers(means), ""] for name, means in scores.classes.items() if len(scores.classes) > 1]
    rows.append(["mean", "all", *numbers(scores.mean), ""])
    counts = ", ".join(f"{count} {status}" for status, count in scores.counts.items() if count)
    penalty = (
        " A missed or spurious class counts as Dice 0 at the image's diagonal."
        if scores.counts["missed"] + scores.counts["spurious"]
        else ""
    )
    return f"{aligned(rows)}\nDistances in {scores.unit}; surface Dice within {scores.tolerance:g}. {counts}.{penalty}"


def evaluate(arguments: Sequence[str]) -> int:
    options, given = parse("evaluate", Evaluate, arguments, reading=ReadOptions())
    scores = evaluating.evaluate(options.input, **keywords(options, "input"), **given)
    return show(options, scores.as_json(), score_table(scores))
