"""mcnet measure: the study's table, from any masks. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np

from mcnet.cohort import Case, Findings
from mcnet.cohort.classes import among
from mcnet.cohort.layouts import find_cases
from mcnet.cohort.mask_pairs import mask_files, models_classes
from mcnet.cohort.matching import ClassesSoFar
from mcnet.cohort.outlines import understood
from mcnet.cohort.pairing import pair_masks
from mcnet.config.settings import ReadingSettings
from mcnet.errors import Refusal, listing, note, recording_failure
from mcnet.imaging import ReadOptions, Volume, read_mask
from mcnet.runtime.progress import tracked
from mcnet.storage.files import AnyPath, require_own_table, significant, write_csv
from mcnet.validation import checked
from mcnet.workflows import Folders, as_paths

Row = dict[str, str | int | float | None]
_STATISTICS = ("mean", "sd", "min", "p5", "median", "p95", "max")


@dataclass(frozen=True)
class Measured:
    """What `measure` returns."""

    rows: list[Row]
    """One for each case and class, with the columns of the table; None where there is no figure."""
    failures: dict[str, str] = field(default_factory=dict)
    """Each case that could not be measured, with its cause."""


@checked()
def measure(
    scans: AnyPath, masks: Folders, output: AnyPath | None = None, **settings: Unpack[ReadingSettings]
) -> Measured:
    """Give each case's volumes and intensities, from the first of the folders that has its mask.

    A class that a mask leaves undrawn, or has only on some slices, comes from a later folder.

    Args:
        scans: A folder of scans, a data set, or one scan.
        masks: Folders of masks in any format, or folders that `train` or `predict` wrote.
        output: The CSV file to write. Only an earlier table of `measure` is replaced.
        **settings: The reading settings.
    """
    findings, folders = Findings(), as_paths(masks)
    cases, declared = find_cases(Path(scans), findings)
    findings.refuse_problems()
    options = declared.completing(ReadOptions(**settings))
    channels = declared.channels or tuple(f"channel {n}" for n in range(len(cases[0].images)))
    suffixes = [f"_{name}" for name in channels] if len(channels) > 1 else [""]
    intensities = [f"intensity_{statistic}{suffix}" for suffix in suffixes for statistic in _STATISTICS]
    columns = ["case", "class", "volume_ml", "voxels", "folder", "drawn_by", *intensities]
    if output is not None:
        require_own_table(Path(output), columns)
    sources = _sources(cases, folders)
    met = ClassesSoFar(declared.classes or next(filter(None, map(models_classes, folders)), None))
    found: dict[str, dict[tuple[int, ...], list]] = {}
    failures: dict[str, str] = {}
    for case in tracked(cases, "Measuring"):
        with recording_failure(failures, case.name):
            scan = case.read(len(channels), options) if sources[case.name] else None
            found[case.name] = _measured(scan, sources[case.name], met, options) if scan else {}
    rows = []
    for name, cells in found.items():
        for structure, values in met.classes.measured_values.items():
            # A class that turned up only in a later case is absent from a label map that came before.
            row = (name, structure, *cells.get(values, cells.get((), [])))
            rows.append(dict.fromkeys(columns) | dict(zip(columns, row, strict=False)))
    if gaps := list(dict.fromkeys(row["case"] for row in rows if row["voxels"] is None)):
        note(f"{listing(gaps)}: no folder has a whole mask of every class, so some rows are empty.")
    if output is not None:
        write_csv(Path(output), columns, [list(row.values()) for row in rows])
    return Measured(rows, failures)


def _sources(cases: Sequence[Case], folders: Sequence[Path]) -> dict[str, list[tuple[Path, Path]]]:
    """For each case, its masks in order, each after its folder."""
    sources: dict[str, list[tuple[Path, Path]]] = {case.name: [] for case in cases}
    for folder in folders:
        files = mask_files(folder)
        paired = pair_masks(sources, files, Findings())
        for case, name in paired.items():
            sources[case].append((folder, files[name]))
        if unused := [path.name for name, path in files.items() if name not in paired.values()]:
            note(f"{folder}: no scan has the name of {listing(unused)}, which are not used.")
    if not any(sources.values()):
        raise Refusal(f"{listing(folders) or '--masks'}: no mask there has a scan's name. Give the folders of masks.")
    return sources


def _measured(
    scan: Volume, sources: Sequence[tuple[Path, Path]], met: ClassesSoFar, options: ReadOptions
) -> dict[tuple[int, ...], list]:
    """A row's cells after the class, by the class's mask values; under no values, those of any further class."""
    found: dict[tuple[int, ...], list] = {}
    for folder, path in sources:
        mask = read_mask(path, scan.grid, options)
        if not mask.values.any() and options.empty_masks == "unlabelled":
            continue
        outline = understood(path, mask, scan.grid, options)
        labels, classes = met.labels_of(path, outline, options), met.classes
        origin, drawn = [str(folder), "model" if mask.is_unedited else "user"], labels.indices
        for name, indices in classes.measured.items():
            if classes.measured_values[name] not in found and labels.has_whole(indices):
                found[classes.measured_values[name]] = _cells(scan, among(drawn, indices), origin)
        if labels.is_complete and not (mask.stated_names and options.missing_classes != "absent"):
            found[()] = _cells(scan, np.zeros(scan.grid.shape, bool), origin)
            break
    return found


def _cells(scan: Volume, inside: np.ndarray, origin: list[str]) -> list:
    voxels = int(np.count_nonzero(inside))
    cells = [significant(scan.grid.size_of(inside)) if scan.grid.measured else None, voxels, *origin]
    for channel in scan.channels if voxels else ():
        values = channel[inside].astype(float)
        cells += map(significant, [values.mean(), values.std(), *np.percentile(values, [0, 5, 50, 95, 100])])
    return cells
