"""The commands demo, check and train."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

import tyro

from mcnet.cli.evaluate import score_table
from mcnet.cli.parsing import DeviceCommand, Output, aligned, keywords, parse, peek, show
from mcnet.errors import note
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS
from mcnet.training.settings import resolve
from mcnet.workflows import check as checking
from mcnet.workflows import demo as demonstration
from mcnet.workflows import train as training


@dataclass(frozen=True, kw_only=True)
class Demo(DeviceCommand):
    """Make a small synthetic cohort, train on it, and score held-out phantoms."""

    output: Output
    """A new or empty folder."""
    minutes: float = 1.0
    """Of training."""


@dataclass(frozen=True, kw_only=True)
class CohortCommand(DeviceCommand):
    data: tyro.conf.Positional[Path]
    """The cohort's folder, or a CSV table of it."""
    labelled: int | None = None
    """Keep the first N masks, in the data set's own order or else by name, and hide the rest."""
    unlabelled: tuple[Path, ...] = ()
    """Further folders of scans without masks."""
    recipe: str = "auto"
    """auto, paper, paper-pancreas, authors (paper, with the changes of the method's authors), or auto-0.1."""


@dataclass(frozen=True, kw_only=True)
class Check(CohortCommand):
    """Read every scan and mask; list all problems and the plan."""

    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """Draw each mask over its scan into this folder."""


@dataclass(frozen=True, kw_only=True)
class Train(CohortCommand):
    """Learn from the labelled and the unlabelled scans, then segment the unlabelled ones and write the report."""

    output: Output
    """The run's folder."""
    method: str | None = None
    """One of those listed above. Default: mcnet-st under the auto recipe, else mcnet."""
    seed: int = 0
    resume: bool = False
    """Continue the unfinished run in the folder."""
    predict: bool = True
    """With --no-predict, stop at the model."""
    folds: int | None = None
    """First measure accuracy by K-fold cross-validation, which takes 2K further runs."""
    start_from: Annotated[Path | None, tyro.conf.arg(name="from")] = None
    """Start from this model's weights and plan."""
    cache: Path | None = None
    """Keep the prepared scans of a cohort too large for memory here, for later runs too."""


def method_summary() -> str:
    def line(name: str) -> str:
        kind = METHODS[name]
        flags = " ".join(f"--{setting.name.replace('_', '-')}" for setting in fields(kind))
        return f"{name}{' (a reconstruction)' if kind.reconstruction else ''}: {kind.__doc__} {flags}".strip()

    return "\n\nMethods (--method NAME --help explains one's settings):\n\n" + "\n\n".join(map(line, METHODS))


def demo(arguments: Sequence[str]) -> int:
    options = parse("demo", Demo, arguments)[0]
    scores = demonstration.demo(**keywords(options))
    places = f"Look at {options.output / 'overlay.png'} and {options.output / 'run' / 'report.html'}."
    return show(options, scores.as_json(), f"Held-out synthetic phantoms:\n{score_table(scores)}\n{places}")


def check(arguments: Sequence[str]) -> int:
    recipe = resolve(None, peek(arguments, "--recipe") or "auto", {})[1]
    options, given = parse("check", Check, arguments, reading=ReadOptions(), recipe=recipe)
    checked = checking.check(**keywords(options), **given)
    for text in checked.notes:
        note(text)
    result, lines = checked.as_json(), checking.describe_cohort(checked.cohort)
    if checked.plan:
        lines |= checking.describe_plan(checked.plan, checked.cohort.classes.names)
    cases = [(case["case"], case["role"], str(checked.cohort.scans[case["case"]].grid)) for case in result["cases"]]
    show(options, result, f"{aligned(cases)}\n\n{aligned(list(lines.items()))}")
    print("\n- ".join([f"{len(checked.problems) or 'No'} problem(s).", *checked.problems]), file=sys.stderr)
    return 2 if checked.problems else 0


def train(arguments: Sequence[str]) -> int:
    method, recipe = resolve(peek(arguments, "--method"), peek(arguments, "--recipe") or "auto", {})
    options, given = parse(
        "train", Train, arguments, method_summary(), reading=ReadOptions(), recipe=recipe, method=method
    )
    record = training.train(**keywords(options), **given).card.training
    text = f"The model is in {options.output}; open {options.output / 'report.html'}."
    return show(options, {"model": str(options.output), **record}, text)
