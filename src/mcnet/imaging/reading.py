"""From a path or an array to a checked scan."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mcnet.errors import Refusal, dimensions
from mcnet.imaging.alignment import channel_onto_grid
from mcnet.imaging.containers import read_hdf5, read_metaimage, read_nrrd
from mcnet.imaging.dicom import read_dicom
from mcnet.imaging.dicom_files import is_archive, is_dicom
from mcnet.imaging.grid import Grid, check_geometry, check_size
from mcnet.imaging.nifti import Content, from_nibabel, read_analyze_or_mgh, read_nifti
from mcnet.imaging.volume import Volume
from mcnet.validation import validated

HDF5_ENDINGS = (".h5", ".hdf5")
DICOM_ENDINGS = ("", ".dcm", ".zip")
_NIBABEL_ENDINGS = (".hdr", ".mgz", ".mgh")
_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd", ".dcm", ".zip", *_NIBABEL_ENDINGS,
            *HDF5_ENDINGS)  # fmt: skip


@dataclass(frozen=True)
class ReadOptions:
    """What the files themselves cannot say. These are the defaults of `ReadingSettings`, which explains each."""

    spacing: tuple[float, float, float] | None = None
    orientation: str | None = None
    series: str | None = None
    mask_grid: Literal["same", "cropped", "resample", "adopt"] = "same"
    label_map: tuple[str, ...] = ()
    structures: tuple[str, ...] = ()
    priority: tuple[str, ...] = ()
    empty_masks: Literal["refuse", "negative", "unlabelled"] = "refuse"
    outlines: Literal["auto", "complete", "slices", "strokes"] = "auto"
    missing_classes: Literal["absent", "not-drawn"] | None = None
    ignore_label: int | None = None
    background_label: int | None = None
    trust_masks: bool = False


def ending(path: Path) -> str:
    """The volume format's ending, or an empty string."""
    return next((known for known in _ENDINGS if path.name.lower().endswith(known)), "")


def stem(path: Path) -> str:
    """A file's name without its volume format's ending."""
    return path.name if path.is_dir() else path.name[: len(path.name) - len(ending(path))]


def read_file(path: Path, series: str | None = None, key: str = "image") -> Volume:
    """One file or DICOM folder, with valid geometry and native numbers, but any content."""
    if not path.exists():
        raise Refusal(f"{path}: no such file or folder. Check the path.")
    kind = "" if path.is_dir() else ending(path)
    if kind in (".nii", ".nii.gz"):
        volume = _volume(read_nifti(path))
    elif kind in _NIBABEL_ENDINGS:
        volume = _volume(read_analyze_or_mgh(path))
    elif kind in (".nrrd", ".seg.nrrd", ".nhdr"):
        volume = read_nrrd(path)
    elif kind in (".mha", ".mhd"):
        volume = read_metaimage(path)
    elif kind in HDF5_ENDINGS:
        volume = read_hdf5(path, key)
    elif path.is_dir() or is_archive(path) or is_dicom(path):
        volume = read_dicom(path, series)
    else:
        raise Refusal(
            f"{path}: is not NIfTI, NRRD, MetaImage, Analyze, MGH, HDF5 or DICOM. Convert it to one of those."
        )
    return _tidied(path, volume)


def _volume(content: Content) -> Volume:
    return Volume(content.voxels, content.grid, content.notes, by_model=content.by_model)


def _tidied(source: object, volume: Volume) -> Volume:
    voxels = volume.voxels
    voxels = voxels.reshape([size for axis, size in enumerate(voxels.shape) if axis < 3 or size > 1], order="A")
    if voxels.ndim not in (3, 4) or voxels.dtype.kind not in "biuf":
        raise Refusal(f"{source}: has shape {dimensions(voxels.shape)} of {voxels.dtype}. Give a 3D array of numbers.")
    check_geometry(source, volume.grid)
    return replace(volume, voxels=voxels.astype(voxels.dtype.newbyteorder("="), copy=False))


def open_volume(source: Any, series: str | None = None) -> tuple[object, Volume]:
    """What to call a path, an array, a nibabel image or a `Volume` in a message; and its voxels, of any content."""
    if isinstance(source, Volume):
        if source.voxels.shape[:3] != tuple(source.grid.shape):
            raise Refusal(f"The volume has {dimensions(source.voxels.shape)} voxels, but its grid is {source.grid}.")
        return "the volume", _tidied("the volume", source)
    if isinstance(source, np.ndarray):
        check_size("the array", source.shape)
        return "the array", _tidied("the array", Volume(source, Grid.plain(source.shape)))
    if hasattr(source, "dataobj"):
        check_size("the image", source.shape)
        return "the image", _tidied("the image", _volume(from_nibabel(source)))
    if not isinstance(source, str | os.PathLike):
        raise Refusal(f"Expected a path, a NumPy array, a nibabel image or a Volume, not {source!r:.60}.")
    return source, read_file(Path(source), series)


def _placed(grid: Grid, affine: Any, spacing: Any, orientation: str | None) -> Grid:
    """The grid, with what the caller says of a scan that does not say it itself."""
    if affine is not None:
        if grid.from_header or spacing is not None or orientation is not None:
            raise Refusal("An affine is for a bare array, and says its spacing and orientation too. Give it alone.")
        if np.shape(affine) != (4, 4) or np.asarray(affine).dtype.kind not in "iuf":
            raise Refusal("The affine must be a 4x4 matrix of numbers, from a voxel's index to RAS millimetres.")
        grid = Grid(grid.shape, np.array(affine, float))
        check_geometry("the array", grid)
    if spacing is not None and not grid.measured:
        grid = Grid.plain(grid.shape, spacing)
    if orientation is not None and grid.geometry != "world":
        grid = grid.oriented(orientation)
    return grid


def read_volume(
    source: Any,
    *,
    affine: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    series: str | None = None,
    channels: int | None = None,
) -> Volume:
    """Read a scan and check it.

    Args:
        source: A file, a DICOM folder, an (x, y, z) array, a nibabel image or a `Volume`; or a list of those, one for
            each channel.
        affine: For an array: the 4x4 matrix from a voxel's index to RAS millimetres.
        spacing: Millimetres in array order. It applies only to a scan that has no geometry of its own.
        orientation: Where each array axis points, such as "LPS". It applies only to a scan that does not say.
        series: The number, description or UID of the DICOM series, where a folder holds several.
        channels: How many to expect. Default: one from each source, or as many as a `Volume` has.
    """
    validated("spacing", tuple[float, float, float] | None, spacing)
    validated("orientation", str | None, orientation)
    validated("series", str | None, series)
    validated("channels", int | None, channels)
    sources = source if isinstance(source, list | tuple) and source else [source]
    parts = [open_volume(part, series) for part in sources]
    if channels is None:
        channels = len(source.channels) if isinstance(source, Volume) else len(parts)
    name, first = parts[0]
    found = sum(len(part.channels) for _, part in parts)
    if min(first.grid.shape) == 1:
        raise Refusal(f"{name}: is a single slice of shape {dimensions(first.voxels.shape)}. Give a 3D scan.")
    if found != channels:
        raise Refusal(
            f"{name}: has shape {dimensions(first.voxels.shape)}, giving {found} channel(s) where {channels} are "
            "expected. Keep one time point, supply each channel, or declare the channels in dataset.json."
        )
    notes = [text for _, part in parts for text in part.notes]
    planes = []
    for part_name, part in parts:
        for channel in part.channels:
            placed = _finite(part_name, channel, notes)
            if part is not first:
                placed, remarks = channel_onto_grid(part_name, Volume(placed, part.grid), first.grid)
                notes += remarks
            planes.append(placed)
    grid = _placed(first.grid, affine, spacing, orientation)
    if grid.geometry == "world":
        notes = [text for text in notes if "orientation is unknown" not in text]
    if grid.is_sheared:
        degrees = np.degrees(np.arcsin(grid.shear))
        notes.append(
            f"it has {degrees:.1f} degrees of shear or gantry tilt; it is resampled, and masks lie on its own grid"
        )
    voxels = planes[0] if channels == 1 else np.stack(planes, -1)
    return Volume(voxels, grid, tuple(dict.fromkeys(notes)), first.patient, outlines_beside=first.outlines_beside)


def _finite(source: object, voxels: np.ndarray, notes: list[str]) -> np.ndarray:
    if voxels.dtype.kind in "fb":
        with np.errstate(over="ignore", invalid="ignore"):
            voxels = voxels.astype(np.float32, copy=False)
        finite = np.isfinite(voxels)
        if not finite.all():
            count = voxels.size - np.count_nonzero(finite)
            voxels = np.where(finite, voxels, voxels[finite].min() if finite.any() else 0)
            notes.append(f"{count:,} NaN or infinite voxels were set to the scan's lowest value")
    if voxels.min() == voxels.max():
        raise Refusal(f"{source}: is constant, every voxel being {voxels.min():g}. Export the scan again.")
    return voxels
