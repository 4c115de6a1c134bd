"""NIfTI-1 and NIfTI-2. The header is read unrepaired, since nibabel's loader turns a zero spacing into 1 mm."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from mcnet.errors import Refusal, dimensions, reading
from mcnet.imaging.grid import Grid, check_size
from mcnet.storage.files import replacing

_MILLIMETRES = {"meter": 1000.0, "mm": 1.0, "micron": 0.001}
_UNIT_CODES = {1: "meter", 3: "micron"}
# NIfTI always stores a voxel size, so our outputs for scans without one say so in the description.
_NO_GEOMETRY = b"mcnet: no geometry"

Content = tuple[np.ndarray, Grid, tuple[str, ...]]
"""The voxels, their grid, and notes on what was assumed."""


def read_nifti(path: Path) -> Content:
    """A .nii or .nii.gz file, with its checksum verified."""
    opener: Any = igzip.open if path.name.lower().endswith(".gz") else open
    with reading(path, "NIfTI"), opener(path, "rb") as file:
        start = file.read(540)
        kind = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(start) else nib.Nifti1Header
        if not kind.may_contain_header(start):
            raise ValueError("no NIfTI header" if start else "the file is empty")
        header = kind(start[: kind.sizeof_hdr], check=False)
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        check_size(path, shape)
        if dtype.kind not in "iuf":
            raise Refusal(f"{path}: its {dimensions(shape)} voxels are RGB or complex. Export grey values.")
        file.seek(max(header.get_data_offset(), kind.single_vox_offset))
        expected = math.prod(shape) * dtype.itemsize
        content = bytearray()
        # Reading in pieces keeps a lying header cheap, and reaching the end verifies the gzip checksum.
        while len(content) <= expected and (piece := file.read(1 << 24)):
            content += piece
        if len(content) < expected:
            raise ValueError(f"truncated: {len(content):,} of {expected:,} bytes of voxels")
        voxels = np.frombuffer(content, dtype, math.prod(shape)).reshape(shape, order="F")
        slope, intercept = header.get_slope_inter()
        if slope is not None and (slope, intercept) != (1, 0):
            voxels = voxels * np.float32(slope) + np.float32(intercept)
        return voxels, *_grid(path, header)


def from_nibabel(image: Any) -> Content:
    """A nibabel image, with the geometry that its file would give."""
    voxels = np.asanyarray(image.dataobj)
    is_nifti = isinstance(image.header, nib.Nifti1Header)
    if is_nifti and (image.affine is not None or image.header["sform_code"] or image.header["qform_code"]):
        # A new image brings its own copy of the header in line with the affine, as saving does.
        header = type(image)(image.dataobj, image.affine, image.header).header
        return voxels, *_grid("the image", header)
    if image.affine is None:
        return voxels, Grid.plain(image.shape), ()
    if isinstance(image.header, nib.AnalyzeHeader):
        grid = Grid(image.shape[:3], np.diag([*image.header.get_zooms()[:3], 1.0]), "spacing")
        return voxels, grid, ("the format is Analyze, so the orientation is unknown",)
    return voxels, Grid(image.shape[:3], image.affine), ()


def _unit(header: Any) -> str:
    return _UNIT_CODES.get(int(header["xyzt_units"]) % 8, "mm")


def _scaled(affine: np.ndarray, unit: str, power: int = 1) -> np.ndarray:
    return np.diag([_MILLIMETRES[unit] ** power] * 3 + [1.0]) @ affine


def _grid(path: object, header: Any) -> tuple[Grid, tuple[str, ...]]:
    shape, unit = header.get_data_shape()[:3], _unit(header)
    if header["descrip"] == _NO_GEOMETRY and not (header["sform_code"] or header["qform_code"]):
        return Grid.plain(shape), ()
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = sizes = np.abs(header["pixdim"][1:4])
    if len(shape) >= 3 and not (np.isfinite(sizes).all() and sizes.all()):
        raise Refusal(f"{path}: its spacing is {dimensions(sizes)}. Write the true voxel size into the header.")
    sform, qform = header.get_sform(coded=True)[0], header.get_qform(coded=True)[0]
    if sform is None and qform is None:
        grid = Grid(shape, _scaled(np.diag([*sizes, 1.0]), unit), "spacing", unit)
        return grid, ("neither qform nor sform is set, so the orientation is unknown",)
    notes: tuple[str, ...] = ()
    if sform is not None and qform is not None and np.isfinite(sform).all():
        if np.linalg.det(sform) * np.linalg.det(qform) < 0:
            raise Refusal(
                f"{path}: its qform and sform differ in handedness, so left and right are uncertain. "
                "Set the wrong one's code to 0."
            )
        if not np.allclose(sform, qform, atol=0.01 * sizes.min()):
            notes = ("qform and sform disagree; the sform is used",)
    return Grid(shape, _scaled(qform if sform is None else sform, unit), "world", unit), notes


def write_nifti(path: Path, voxels: np.ndarray, grid: Grid) -> None:
    """With qform and sform both set to the grid's affine, if that has an orientation."""
    if not path.name.endswith((".nii", ".nii.gz")):
        raise Refusal(f"{path}: volumes are saved as NIfTI. End the name with .nii.gz or .nii.")
    affine = _scaled(grid.affine, grid.stored_unit, -1)
    image = nib.Nifti1Image(voxels, affine, dtype=voxels.dtype)
    code = 1 if grid.geometry == "world" else 0
    image.set_qform(affine, code)
    image.set_sform(affine, code, update_affine=True)
    if grid.measured:
        image.header.set_xyzt_units(grid.stored_unit)
    else:
        image.header["descrip"] = _NO_GEOMETRY
    with replacing(path) as partial, partial.open("wb") as file:
        # Without a name or a time in it, the same voxels always give the same file.
        stream = igzip.IGzipFile("", "wb", 1, file, mtime=0) if path.suffix == ".gz" else file
        with stream:
            image.to_stream(stream)
