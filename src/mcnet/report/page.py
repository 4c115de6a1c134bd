"""report.html, which needs no network and holds 2D pictures only; and the viewer's voxels, in files beside it."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from mcnet import __version__
from mcnet.imaging.exports import class_colour
from mcnet.report import charts
from mcnet.report.descriptions import learned_from
from mcnet.report.results import LEAST_FOR_FOLDS, CaseResult, RunSummary
from mcnet.report.views import UNCERTAINTY_COLOUR, View
from mcnet.storage.files import digest, write_text

REPORT = "report.html"


class ViewerFile(NamedTuple):
    """Where the page finds a case's voxels."""

    url: str
    key: str
    """A digest of the content, so that a page never shows the file of another run that lies beside it."""


@dataclass(frozen=True)
class Report:
    """All that the page shows."""

    classes: Sequence[str]
    training: Mapping[str, Any]
    plan: Mapping[str, str]
    results: Sequence[CaseResult]
    """In review order."""
    failures: Sequence[str]
    """The cases and files that could not be made."""
    viewers: Mapping[str, ViewerFile]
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


def write_viewer(folder: Path, case: str, view: View) -> ViewerFile:
    """As a script, since a page opened from a file may load nothing else."""
    content = view.packed()
    key = digest(content)
    write_text(folder / "viewer" / f"{case}.js", f'showViewer("{key}", {json.dumps(content)});\n')
    return ViewerFile(f"viewer/{quote(case)}.js", key)


def write_report(path: Path, report: Report) -> None:
    """Render the page."""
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
            uncertainty_colour=UNCERTAINTY_COLOUR,
            charts=charts,
            least_for_folds=LEAST_FOR_FOLDS,
            learned_from=learned_from(report.training),
        )
    write_text(path, page)
