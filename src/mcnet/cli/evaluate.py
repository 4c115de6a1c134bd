"""The command evaluate."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mcnet.cli.parsing import Parser, aligned, show
from mcnet.config.settings import ReadingSettings

if TYPE_CHECKING:
    from mcnet.metrics import Evaluation


def evaluate(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser("evaluate", "-i MASKS --truth DIR", "Score masks against true ones, for each case and class.")
    parser.flag(
        "-i --input",
        Path,
        "Score the folder that predict wrote, a folder of any tool's masks, or one mask.",
        dest="predictions",
        required=True,
    )
    parser.flag(
        "--truth",
        Path,
        "Compare with a data set (its test split, if it has one), a folder of true masks, or one mask.",
        required=True,
    )
    parser.flag("-o --output", Path, "Write each case's scores and volumes into this CSV file.")
    parser.flag("--cases", Path, "Score only the cases in this file, which has one name on each line.")
    parser.flag("--tolerance", float, "Set the surface Dice's tolerance, in the unit of the distances. Default: 1.")
    parser.settings(ReadingSettings)
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.evaluate import evaluate

    scores = evaluate(**keywords)
    return show(as_json, scores.as_json(), score_table(scores))


def score_table(scores: Evaluation) -> str:
    """Every case and class, then the means."""
    names = list(scores.mean)

    def numbers(values: Mapping[str, float | None]) -> list[str]:
        cells = []
        for name in names:
            digits = 4 if "dice" in name or name == "jaccard" else 2
            cells.append("n/a" if values[name] is None else f"{values[name]:.{digits}f}")
        return cells

    rows = [["case", "class", *names, ""]]
    for case, classes in scores.cases.items():
        for name, one in classes.items():
            rows.append([case, name, *numbers(vars(one)), one.status.replace("scored", "")])
    if len(scores.classes) > 1:
        rows += [["mean", name, *numbers(means), ""] for name, means in scores.classes.items()]
    rows.append(["mean", "all", *numbers(scores.mean), ""])
    counts = ", ".join(f"{count} {status}" for status, count in scores.counts.items() if count)
    text = f"{aligned(rows)}\nDistances in {scores.unit}; surface Dice within {scores.tolerance:g}. {counts}."
    if scores.counts["missed"] + scores.counts["spurious"]:
        text += " A missed or spurious class counts as Dice 0 at the image's diagonal."
    return f"{text}\n\n{_summary_table(scores)}" if len(scores.cases) > 1 and scores.summary else text


def _summary_table(scores: Evaluation) -> str:
    def figures(row: Mapping[str, float | None], *names: str, form: str = ".4f") -> str:
        return " to ".join("n/a" if row[name] is None else format(row[name], form) for name in names)

    unit = "mL" if scores.unit == "mm" else "voxels"
    rows = [["class", "Dice: 95% interval", "sd", "median", "worst", f"volume error ({unit})", "95% limits"]]
    for name, row in scores.summary.items():
        dice = [figures(row, "low", "high"), *(figures(row, key) for key in ("sd", "median", "min"))]
        volume = [figures(row, "volume_bias", form="+.4g"), figures(row, "volume_low", "volume_high", form="+.4g")]
        rows.append([name, *dice, *volume])
    return aligned(rows)
