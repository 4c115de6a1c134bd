"""mcnet prepare: the benchmarks' archives to the field's HDF5 layout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from mcnet.cohort import benchmarks
from mcnet.errors import Refusal, listing, note, recording_failure
from mcnet.runtime.progress import tracked
from mcnet.storage.files import AnyPath, write_text
from mcnet.storage.folders import require_empty

Source = tuple[str, Callable[[], tuple[np.ndarray, np.ndarray]]]
"""The file to write, and how to get its image and mask."""


@dataclass(frozen=True)
class Prepared:
    """The names of the cases that were written, and the failures."""

    training: list[str]
    test: list[str]
    failures: dict[str, str]


def prepare(benchmark: Literal["la", "pancreas"], raw: AnyPath, output: AnyPath) -> Prepared:
    """Preprocess the archive in `raw` into a new folder, with the published lists."""
    folder = Path(output)
    require_empty(folder)
    sources, training, test = {"la": _la, "pancreas": _pancreas}[benchmark](Path(raw))
    failures: dict[str, str] = {}
    for name in tracked([name for name in training + test if name in sources], "Preparing"):
        target, make = sources[name]
        with recording_failure(failures, name):
            benchmarks.write_hdf5(folder / target, *make())
    if missing := [name for name in training + test if name not in sources]:
        note(f"The published split also has {listing(missing, 4)}; without them, scores are not comparable with it.")
    training, test = (
        [name for name in names if name in sources and name not in failures] for names in (training, test)
    )
    for file, names in (("train.list", training), ("test.list", test)):
        write_text(folder / file, "".join(f"{name}\n" for name in names))
    return Prepared(training, test, failures)


def _la(raw: Path) -> tuple[dict[str, Source], list[str], list[str]]:
    # The benchmark splits the challenge's 100 training scans; its 54 testing scans take no part.
    folders = [path.parent for path in raw.rglob("lgemri.nrrd") if "testing" not in str(path.relative_to(raw)).lower()]
    if not folders:
        raise Refusal(f"{raw}: holds no <case>/lgemri.nrrd. Unpack the challenge's training set there.")
    sources: dict[str, Source] = {
        folder.name: (f"2018LA_Seg_Training Set/{folder.name}/mri_norm2.h5", partial(benchmarks.preprocess_la, folder))
        for folder in folders
    }
    return sources, sorted(sources.keys() - set(benchmarks.LA_TEST)), benchmarks.LA_TEST


def _pancreas(raw: Path) -> tuple[dict[str, Source], list[str], list[str]]:
    series = {benchmarks.case_number(path.name): path for path in raw.rglob("PANCREAS_[0-9]*") if path.is_dir()}
    labels = {benchmarks.case_number(path.name): path for path in raw.rglob("label[0-9]*.nii*")}
    if not series or series.keys() - labels.keys():
        lacking = listing(series[number].name for number in series.keys() - labels.keys())
        raise Refusal(
            f"{raw}: holds no {f'label for {lacking}' if series else 'PANCREAS_0001/<study>/<series>/*.dcm'}. "
            "Put both the image and the label download there."
        )
    if series.keys() & set(benchmarks.PANCREAS_WITHDRAWN):
        note(
            "The 82-case split leaks: test case 25 is the same scan as training cases 2 and 70, and case 70 is "
            "labelled in the 12-label setting. Remove cases 25 and 70 for clean scores."
        )
    else:
        note(
            "Cases 25 and 70 were withdrawn as copies of case 2. The published 82-case split leaks; this one does not."
        )
    sources: dict[str, Source] = {
        f"image{number:04d}": (
            f"Pancreas_h5/image{number:04d}_norm.h5",
            partial(benchmarks.preprocess_pancreas, folder, labels[number]),
        )
        for number, folder in series.items()
    }
    splits = (benchmarks.PANCREAS_TRAINING, benchmarks.PANCREAS_TEST)
    training, test = ([f"image{number:04d}" for number in numbers] for numbers in splits)
    return sources, training, test
