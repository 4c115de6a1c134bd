"""The command compare."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import tyro

from mcnet.cli.parsing import DeviceCommand, Output, keywords, parse, peek, show
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS
from mcnet.report.studies import STUDIES
from mcnet.report.tables import markdown
from mcnet.training.settings import resolve
from mcnet.workflows import compare as comparing


@dataclass(frozen=True, kw_only=True)
class Compare(DeviceCommand):
    """Train and score methods x label counts x seeds with the same splits, patches and budget."""

    data: tyro.conf.Positional[Path]
    """A data set with held-out scans."""
    output: Output
    """Finished cells in this folder are skipped, and an unfinished one is resumed."""
    methods: tuple[str, ...] = ()
    """Names, or all. Default: supervised and the default method."""
    labelled: tuple[int, ...] = ()
    """Label counts. Default: all masks."""
    seeds: tuple[int, ...] = (0,)
    study: Literal[1, 2, 3, 4] | None = None
    """A table of the paper: 1 comparison, 2 ablation, 3 each decoder, 4 Pancreas-CT."""
    recipe: str | None = None
    """auto, paper, paper-pancreas, authors or auto-0.1. Default: the study's, else auto."""
    cases: Path | None = None
    """Score these cases, whose masks must be hidden, and not the test split: for tuning."""
    time_limit: float | None = None
    """Minutes. No run starts that would end later; 0 only writes the tables."""
    merge: tuple[Path, ...] = ()
    """Folders or records from other machines."""


def compare(arguments: Sequence[str]) -> int:
    recipes = {str(number): study.recipe for number, study in STUDIES.items()}
    recipe = resolve(
        "supervised", peek(arguments, "--recipe") or recipes.get(peek(arguments, "--study") or "", "auto"), {}
    )[1]
    names = ", ".join(name + (" (a reconstruction)" if kind.reconstruction else "") for name, kind in METHODS.items())
    options, given = parse(
        "compare", Compare, arguments, f"\n\nMethods: {names}.", reading=ReadOptions(), recipe=recipe
    )
    done = comparing.compare(**keywords(options), **given)
    left = f"\n{len(done.not_run)} run(s) are left; the same command continues." if done.not_run else ""
    return show(options, asdict(done), markdown(done.tables[0]) + left, done.failures)
