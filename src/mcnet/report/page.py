"""report.html: one file that needs no network."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mcnet import __version__
from mcnet.files import write_text
from mcnet.imaging.exports import class_colour
from mcnet.report import charts
from mcnet.report.results import CaseResult, RunSummary
from mcnet.report.views import DOUBT_COLOUR


@dataclass(frozen=True)
class Report:
    classes: Sequence[str]
    training: Mapping[str, Any]
    plan: Mapping[str, str]
    results: Sequence[CaseResult]
    """In review order."""
    failures: Mapping[str, str]
    viewers: Mapping[str, Any]
    run: RunSummary | None


def _remarks(result: CaseResult) -> list[str]:
    """Each flag once, with the classes it is raised for unless that is all of them."""
    raised: dict[str, list[str]] = {}
    for name, flags in result.flags.items():
        for flag in flags:
            raised.setdefault(flag, []).append(name)
    return [
        flag if len(names) == len(result.flags) else f"{', '.join(names)}: {flag}" for flag, names in raised.items()
    ]


def write_report(path: Path, report: Report) -> None:
    environment = Environment(
        loader=PackageLoader("mcnet.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    # A class name in a script that the chart's font lacks is no reason to alarm anyone.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        page = environment.get_template("report.html").render(
            **vars(report),
            version=__version__,
            remarks={result.name: _remarks(result) for result in report.results},
            colours=[class_colour(number) for number in range(len(report.classes))],
            doubt_colour=DOUBT_COLOUR,
            charts=charts,
        )
    write_text(path, page)
