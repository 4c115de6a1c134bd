"""From a path or an array to a checked scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mcnet.errors import Refusal, dimensions
from mcnet.imaging.alignment import onto_grid
from mcnet.imaging.containers import read_hdf5, read_metaimage, read_nrrd
from mcnet.imaging.dicom import is_dicom, read_dicom
from mcnet.imaging.nifti import from_nibabel, read_nifti
from mcnet.imaging.volume import Grid, Volume, check_geometry, check_size

HDF5_ENDINGS = (".h5", ".hdf5")
_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd", ".dcm", *HDF5_ENDINGS)


@dataclass(frozen=True)
class ReadOptions:
    """What the files themselves cannot say."""

    spacing: tuple[float, float, float] | None = None
    """Millimetres in array order, for scans stored without geometry (HDF5)."""
    series: str | None = None
    """The number, description or UID of the DICOM series to take where a folder holds several."""
    mask_grid: Literal["same", "cropped", "resample", "adopt"] = "same"
    """For masks on another grid than their scan: they are crops of it, resample them, or adopt its geometry."""
    label_map: tuple[str, ...] = ()
    """Mask values to rewrite, such as 255=1."""
    structures: tuple[str, ...] = ()
    """The named structures to learn; others become background. Default: all."""
    priority: tuple[str, ...] = ()
    """Where named structures overlap, the one earlier in this list wins."""
    empty_masks: Literal["refuse", "negative", "unlabelled"] = "refuse"
    """What an all-zero mask means: a true negative, or a placeholder for a scan not yet outlined."""


def ending(path: Path) -> str:
    """The volume format's ending, or an empty string."""
    return next((known for known in _ENDINGS if path.name.lower().endswith(known)), "")


def stem(path: Path) -> str:
    return path.name if path.is_dir() else path.name[: len(path.name) - len(ending(path))]


def read_file(path: Path, series: str | None = None, key: str = "image") -> Volume:
    """One file or DICOM folder, with sound geometry and native numbers, but any content."""
    if not path.exists():
        raise Refusal(f"{path}: no such file or folder. Check the path.")
    kind = "" if path.is_dir() else ending(path)
    if kind in (".nii", ".nii.gz"):
        volume = read_nifti(path)
    elif kind in (".nrrd", ".seg.nrrd", ".nhdr"):
        volume = read_nrrd(path)
    elif kind in (".mha", ".mhd"):
        volume = read_metaimage(path)
    elif kind in HDF5_ENDINGS:
        volume = read_hdf5(path, key)
    elif path.is_dir() or is_dicom(path):
        volume = read_dicom(path, series)
    else:
        raise Refusal(f"{path}: is not NIfTI, NRRD, MetaImage, HDF5 or DICOM. Convert it to one of those.")
    return _tidied(path, volume)


def _tidied(source: object, volume: Volume) -> Volume:
    voxels = volume.voxels
    voxels = voxels.reshape([size for axis, size in enumerate(voxels.shape) if axis < 3 or size > 1], order="A")
    if voxels.ndim not in (3, 4) or voxels.dtype.kind not in "biuf":
        raise Refusal(f"{source}: has shape {dimensions(voxels.shape)} of {voxels.dtype}. Give a 3D array of numbers.")
    check_geometry(source, volume.grid)
    return replace(volume, voxels=voxels.astype(voxels.dtype.newbyteorder("="), copy=False))


def _opened(source: Any, series: str | None) -> tuple[object, Volume]:
    if isinstance(source, Volume):
        return "the volume", _tidied("the volume", source)
    if isinstance(source, np.ndarray):
        check_size("the array", source.shape)
        return "the array", _tidied("the array", Volume(source, Grid.plain(source.shape)))
    if hasattr(source, "dataobj"):
        check_size("the image", source.shape)
        return "the image", _tidied("the image", from_nibabel(source))
    return source, read_file(Path(source), series)


def read_volume(
    source: Any, *, spacing: Sequence[float] | None = None, series: str | None = None, channels: int = 1
) -> Volume:
    """Read a scan from a file, a DICOM folder, an array or a nibabel image, or from a list of those, one a channel.

    `spacing` (millimetres in array order) applies only to a scan that has no geometry of its own.
    """
    parts = [_opened(part, series) for part in (source if isinstance(source, list | tuple) else [source])]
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
            placed, remarks = onto_grid(part_name, Volume(channel, part.grid), first.grid, "same")
            planes.append(_finite(part_name, placed, notes))
            notes += remarks
    grid = Grid.plain(first.grid.shape, spacing) if spacing is not None and not first.grid.measured else first.grid
    return Volume(planes[0] if channels == 1 else np.stack(planes, -1), grid, tuple(dict.fromkeys(notes)))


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
