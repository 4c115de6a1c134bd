"""From any kind of mask file to whole numbers on its scan's grid."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from mcnet.errors import Refusal, dimensions, listing
from mcnet.imaging.alignment import onto_grid
from mcnet.imaging.containers import read_nrrd_header
from mcnet.imaging.dicom_files import is_dicom
from mcnet.imaging.grid import Grid
from mcnet.imaging.reading import ReadOptions, ending, read_file, stem
from mcnet.imaging.structures import Structure, dicom_structures, slicer_structures
from mcnet.imaging.volume import Volume
from mcnet.storage.files import visible

MAX_CLASSES = 200
MAX_LABEL_VALUE = 65535
IGNORE_NAMES, BACKGROUND = ("ignore", "not annotated", "unannotated"), "background"


@dataclass(frozen=True, eq=False)
class Mask:
    """Whole numbers on a scan's grid."""

    values: np.ndarray
    names: dict[int, str] = field(default_factory=dict)
    """What each value stands for, where the file says so."""
    notes: tuple[str, ...] = ()
    stated_names: tuple[str, ...] = ()
    """Of all the file's structures, also those that `ReadOptions.structures` leaves out."""
    has_no_values: bool = False
    """Whether the values are ours, because the structures came in one file each."""
    ignored: np.ndarray | None = None
    """Where it has the ignore label, or a segment of that name. `values` is 0 there."""
    background: np.ndarray | None = None
    """Where the background itself is drawn. `values` is 0 there."""
    is_unedited: bool = False
    """Whether it is a model's outline, just as mcnet wrote it."""


@dataclass(frozen=True, eq=False)
class MaskInMemory:
    """A label map that has no file, with what to call it in a message."""

    description: str
    volume: Volume

    def __str__(self) -> str:
        return self.description


def plain_name(name: str) -> str:
    """A class name as it is compared: without letter case or underscores."""
    return " ".join(name.casefold().replace("_", " ").split())


def _is_slicer(path: Path) -> bool:
    return ending(path).endswith((".nrrd", ".nhdr")) and "Segment0_Name" in read_nrrd_header(path)


def _parts(folder: Path) -> list[Path]:
    parts = [path for path in visible(folder) if ending(path) or is_dicom(path)]
    if not parts:
        raise Refusal(f"{folder}: holds no mask files. Add one file per structure, or remove the folder.")
    return parts


def own_grid(path: Path | MaskInMemory) -> Grid | None:
    """The grid of a mask that stands alone, or None for one that only its scan can place."""
    if isinstance(path, MaskInMemory):
        return path.volume.grid
    path = _parts(path)[0] if path.is_dir() else path
    return None if is_dicom(path) or _is_slicer(path) else read_file(path, key="label").grid


def read_mask(path: Path | MaskInMemory, grid: Grid, options: ReadOptions) -> Mask:
    """Read a label map, a segmentation with named structures, or a folder with one file per structure."""
    if isinstance(path, Path) and (path.is_dir() or is_dicom(path) or _is_slicer(path)):
        return _merged(path, _structures(path, grid, options), grid, options)
    return _label_map(path, grid, options)


def _label_map(path: Path | MaskInMemory, grid: Grid, options: ReadOptions) -> Mask:
    volume = path.volume if isinstance(path, MaskInMemory) else read_file(path, key="label")
    if volume.grid.shape == (1, 1, 1) and not volume.voxels.any():
        return Mask(np.zeros(grid.shape, np.uint8))
    if volume.voxels.ndim != 3:
        volume = Volume(_channels_as_values(path, volume.channels), volume.grid, volume.notes)
    placed, notes = onto_grid(path, volume, grid, options.mask_grid)
    values = _whole_numbers(path, placed, _label_pairs(options.label_map))
    ignored, background = (_taken_out(values, value) for value in (options.ignore_label, options.background_label))
    return Mask(
        values, {}, (*volume.notes, *notes), ignored=ignored, background=background, is_unedited=volume.by_model
    )


def _taken_out(values: np.ndarray, value: int | None) -> np.ndarray | None:
    where = None if value is None else values == value
    if where is None or not where.any():
        return None
    values[where] = 0
    return where


def _channels_as_values(path: object, channels: Sequence[np.ndarray]) -> np.ndarray:
    """A binary channel for each class, perhaps after one for the background."""
    remedy = "Give one number for each voxel, or a folder with one file for each structure"
    if len(channels) > MAX_CLASSES or any(len(np.unique(channel[channel != 0])) > 1 for channel in channels):
        shape = dimensions((*channels[0].shape, len(channels)))
        raise Refusal(f"{path}: has shape {shape}, but not one binary channel for each class. {remedy}.")
    insides = [channel != 0 for channel in channels]
    if np.array_equal(insides[0], ~np.any(insides[1:], 0)):
        insides = insides[1:]
    if np.sum(insides, 0, np.uint8).max() > 1:
        pairs = combinations(enumerate(insides, 1), 2)
        shared = (f"{one} and {other}" for (one, first), (other, second) in pairs if (first & second).any())
        raise Refusal(f"{path}: the channels of the classes {listing(shared)} overlap. {remedy} with --priority.")
    values = np.zeros_like(insides[0], np.uint8)
    for value, inside in enumerate(insides, 1):
        values[inside] = value
    return values


def _label_pairs(texts: Iterable[str]) -> dict[int, int]:
    try:
        return {int(old): int(new) for old, new in (text.split("=") for text in texts)}
    except ValueError:
        raise Refusal(f"--label-map takes pairs such as 255=1, not {listing(texts)}.") from None


def _whole_numbers(path: object, voxels: np.ndarray, rewrite: dict[int, int]) -> np.ndarray:
    found, counts = np.unique(voxels[voxels != 0], return_counts=True)
    whole = np.round(found.astype(float))
    if not np.isfinite(whole).all():
        raise Refusal(f"{path}: holds NaN or infinite values. Set them to 0 if they are background.")
    fractions = found[np.abs(found - whole) > 1e-3]
    distinct = len(np.unique(whole))
    if distinct > 16 and np.mean(voxels[1:] != voxels[:-1]) > 0.3:
        raise Refusal(f"{path}: holds {len(found):,} different values, like an image. Are scan and mask swapped?")
    if distinct > MAX_CLASSES:
        raise Refusal(
            f"{path}: holds {len(found):,} different values; the limit is {MAX_CLASSES} classes. Merge some, and check "
            "that scan and mask are not swapped."
        )
    if len(fractions):
        raise Refusal(
            f"{path}: holds fractions such as {fractions[len(fractions) // 2]:.3g}, like probabilities or a linearly "
            "resampled mask. Threshold it or resample by nearest neighbour, and check that scan and mask are not "
            "swapped."
        )
    for value, count in zip(whole, counts, strict=True):
        if not 0 <= rewrite.get(int(value), value) <= MAX_LABEL_VALUE:
            raise Refusal(
                f"{path}: {count:,} voxels hold the value {value:.0f}, outside 0 to {MAX_LABEL_VALUE}. Correct them, "
                f"or give --label-map={value:.0f}=0."
            )
    rounded = np.rint(voxels) if voxels.dtype.kind == "f" else voxels
    values = np.zeros_like(voxels, np.uint16)
    for value in np.unique(whole).astype(int).tolist():
        values[rounded == value] = rewrite.get(value, value)
    return values


def _structures(path: Path, grid: Grid, options: ReadOptions) -> Iterator[Structure]:
    for part in _parts(path) if path.is_dir() else [path]:
        if is_dicom(part):
            yield from dicom_structures(part, grid, options.mask_grid, partial(_is_wanted, options))
        elif _is_slicer(part):
            yield from slicer_structures(part, grid, options.mask_grid)
        else:
            values = _label_map(part, grid, replace(options, ignore_label=None, background_label=None)).values
            if len(np.unique(values[values != 0])) > 1:
                raise Refusal(f"{part}: holds several values, but a folder of masks takes one structure a file.")
            yield Structure(stem(part), 0, values != 0)


def _merged(path: Path, structures: Iterable[Structure], grid: Grid, options: ReadOptions) -> Mask:
    values = np.zeros(grid.shape, np.uint16)
    names: dict[int, str] = {}
    special: dict[str, np.ndarray] = {}
    notes: list[str] = []
    stated, drawn, overlaps, by_model = [], set(), [], []
    ranks = {name.casefold(): rank for rank, name in enumerate(options.priority)}
    for stated_name, stated_value, inside, is_models, remarks in structures:
        name = stated_name.strip()
        notes += remarks
        by_model.append(is_models)
        if role := _special_role(name):
            if inside.any():
                special[role] = special.get(role, False) | inside
            continue
        stated.append(name)
        if not _is_wanted(options, name):
            continue
        value = next((known for known in names if names[known].casefold() == name.casefold()), None)
        if value is None:
            free = 0 < stated_value < MAX_LABEL_VALUE // 2 and stated_value not in names
            value = stated_value if free else max(names, default=0) + 1
            names[value] = name
        for other, count in zip(*np.unique(values[inside], return_counts=True), strict=True):
            drawn.add(value)
            if other in (0, value):
                continue
            mine, theirs = (ranks.get(text.casefold(), len(ranks)) for text in (name, names[other]))
            if mine == theirs:
                overlaps.append(f"{names[other]!r} and {name!r} overlap in {count:,} voxels")
            if theirs <= mine:
                inside = inside & (values != other)
        values[inside] = value
    if overlaps:
        raise Refusal(
            f"{path}: {listing(overlaps, 50)}. Say which wins with --priority, or choose among them with --structures."
        )
    if erased := sorted(drawn - set(np.unique(values[values > 0]).tolist())) if ranks else ():
        raise Refusal(
            f"{path}: --priority leaves nothing of {listing(repr(names[value]) for value in erased)}. Name an enclosed "
            "structure before the one around it."
        )
    ignored, background = special.get(IGNORE_NAMES[0]), special.get(BACKGROUND)
    is_unedited = bool(by_model) and all(by_model)
    return Mask(
        values, names, tuple(dict.fromkeys(notes)), tuple(stated), path.is_dir(), ignored, background, is_unedited
    )


def _is_wanted(options: ReadOptions, name: str) -> bool:
    wanted = [text.casefold() for text in options.structures]
    return not wanted or name.strip().casefold() in wanted or bool(_special_role(name))


def _special_role(name: str) -> str | None:
    if plain_name(name) in IGNORE_NAMES:
        return IGNORE_NAMES[0]
    return BACKGROUND if plain_name(name) == BACKGROUND else None
