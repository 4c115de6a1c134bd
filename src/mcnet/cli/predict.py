"""The command predict."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from mcnet.cli.parsing import Parser, show
from mcnet.config.settings import PredictionSettings, ReadingSettings
from mcnet.errors import listing

_SHOWN = ("volumes_ml", "voxels", "removed_voxels", "confidence", "flags")


def predict(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser("predict", "-m RUN -i SCANS -o OUT", "Write masks, uncertainty maps, volumes and a report.")
    parser.flag("-m --model", Path, "Take the model from this folder, which train wrote.", required=True)
    parser.flag(
        "-i --input",
        Path,
        "Segment one scan, a folder of scans, or a data set (its test split, if it has one).",
        dest="scans",
        required=True,
    )
    parser.flag("-o --output", Path, "Write into this new or empty folder.", required=True)
    parser.flag("--cases", Path, "Segment only the cases in this file, which has one name on each line.")
    parser.flag("--also", tuple[Literal["slicer", "dicom-seg", "stl"], ...], "Write the masks in these formats too.")
    parser.flag("--resume", bool, "Keep the files already in the folder, and make the missing ones.")
    parser.device()
    parser.settings(PredictionSettings)
    parser.settings(ReadingSettings)
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.predict import predict

    done = predict(**keywords)
    cases = []
    for rank, result in enumerate(done.results, 1):
        cases.append({"case": result.name, "review_rank": rank} | {key: getattr(result, key) for key in _SHOWN})
    first = listing(result.name for result in done.results[:3])
    text = f"{len(cases)} mask(s) are in {keywords['output'] / 'masks'}, beside report.html. Check first: {first}."
    return show(as_json, {"cases": cases, "failures": done.failures}, text, done.failures)
