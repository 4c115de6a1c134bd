"""report.html, which needs no network and holds 2D pictures only."""

import datetime
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mcnet import __version__
from mcnet.cohort import Classes
from mcnet.errors import amount
from mcnet.imaging.exports import class_colour
from mcnet.report import charts
from mcnet.report.descriptions import learned_from, never_found
from mcnet.report.results import LEAST_FOR_FOLDS, Accuracy, CaseResult, RunSummary
from mcnet.report.viewer import viewer_link
from mcnet.report.views import UNCERTAINTY_COLOUR
from mcnet.storage.files import write_text

REPORT = "report.html"


@dataclass(frozen=True)
class Report:
    """All that the page shows."""

    classes: Classes
    training: Mapping[str, Any]
    plan: Mapping[str, str]
    accuracy: Sequence[Accuracy]
    results: Sequence[CaseResult]
    """In review order."""
    failures: Sequence[str]
    """The cases and files that could not be made."""
    run: RunSummary | None


def write_report(path: Path, report: Report) -> None:
    """Render the page. It is named after its folder."""
    environment = Environment(
        loader=PackageLoader("mcnet.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    name, date = path.resolve().parent.name, datetime.date.today().isoformat()
    # A class name in a script that the chart's font lacks is no reason to alarm anyone.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        page = environment.get_template("report.html").render(
            **vars(report),
            name=name,
            date=date,
            # As CSS escapes, so that no name can end the string.
            page_heading="".join(f"\\{ord(letter):06x}" for letter in f"{name}, {date}"),
            version=__version__,
            colours={name: class_colour(indices[0] - 1) for name, indices in report.classes.measured.items()},
            class_colours=[class_colour(index - 1) for index in report.classes.indices],
            uncertainty_colour=UNCERTAINTY_COLOUR,
            charts=charts,
            amount=amount,
            viewer_link=viewer_link,
            least_for_folds=LEAST_FOR_FOLDS,
            learned_from=learned_from(report.training),
            never_found=never_found(report.results),
        )
    write_text(path, page)
