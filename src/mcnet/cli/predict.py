"""The command predict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mcnet.cli.parsing import DeviceCommand, Input, ModelFolder, Output, keywords, parse, show
from mcnet.errors import listing
from mcnet.imaging import ReadOptions
from mcnet.inference import PredictOptions
from mcnet.workflows import predict as predicting


@dataclass(frozen=True, kw_only=True)
class Predict(DeviceCommand):
    """Write masks, uncertainty maps, volumes and a report."""

    model: ModelFolder
    """The folder that train wrote."""
    input: Input
    """One scan, a folder of scans, or a data set (its test split, if it has one)."""
    output: Output
    """A new or empty folder."""
    cases: Path | None = None
    """A file with one case name on each line."""
    also: tuple[predicting.Extra, ...] = ()
    """Further outputs."""
    resume: bool = False
    """Keep the masks already in the folder, and make the missing ones."""


def predict(arguments: Sequence[str]) -> int:
    options, given = parse("predict", Predict, arguments, prediction=PredictOptions(), reading=ReadOptions())
    done = predicting.predict(scans=options.input, **keywords(options, "input"), **given)
    cases = [
        {"case": result.name, "review_rank": rank}
        | {key: getattr(result, key) for key in ("volumes_ml", "voxels", "confidence", "flags")}
        for rank, result in enumerate(done.results, 1)
    ]
    first = listing(result.name for result in done.results[:3])
    text = f"{len(cases)} mask(s) are in {options.output / 'masks'}, beside report.html. Check first: {first}."
    return show(options, {"cases": cases, "failures": done.failures}, text, done.failures)
