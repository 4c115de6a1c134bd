"""NIfTI-1 and NIfTI-2. The header is read unrepaired, since nibabel's loader turns a zero spacing into 1 mm."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib

from mcnet.errors import Refusal, dimensions, reading
from mcnet.imaging.grid import LPS_TO_RAS, Grid, Stored, check_size
from mcnet.storage.files import replacing

_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""By the code of a unit that is not the millimetre."""
_GEOMETRY_FIELDS = ("qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y",
                    "qoffset_z", "srow_x", "srow_y", "srow_z", "pixdim")  # fmt: skip
_SCANNER, _ALIGNED = 1, 2
# NIfTI always stores a voxel size, so our outputs for scans without one say so in the description.
_NO_GEOMETRY = b"mcnet: no geometry"


class Content(NamedTuple):
    """What a file holds."""

    voxels: np.ndarray
    grid: Grid
    notes: tuple[str, ...] = ()
    by_model: bool = False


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
        stamp = header["aux_file"].item()
        by_model = stamp.startswith(b"mcnet") and stamp.decode() == model_stamp(voxels)
        header["scl_inter"] = np.nan_to_num(header["scl_inter"])
        slope, intercept = header.get_slope_inter()
        if slope is not None and (slope, intercept) != (1, 0):
            voxels = voxels * np.float32(slope) + np.float32(intercept)
        return Content(voxels, *_grid(path, header), by_model)


def model_stamp(voxels: np.ndarray) -> str:
    """What a model's mask carries in its header. It no longer fits once a voxel is changed."""
    return f"mcnet {isal_zlib.crc32(np.asfortranarray(voxels).T):08x}"


def read_analyze_or_mgh(path: Path) -> Content:
    """A .hdr file with its .img, or FreeSurfer's .mgh or .mgz."""
    with reading(path, "Analyze or MGH"):
        image = nib.load(path)
        check_size(path, image.shape)
        if path.suffix.lower() == ".mgz":
            with igzip.open(path) as file:
                while file.read(1 << 24):  # nibabel stops short of the checksum.
                    pass
        return from_nibabel(image)


def from_nibabel(image: Any) -> Content:
    """A nibabel image, with the geometry that its file would give."""
    voxels = np.asanyarray(image.dataobj)
    is_nifti = isinstance(image.header, nib.Nifti1Header)
    if is_nifti and (image.affine is not None or image.header["sform_code"] or image.header["qform_code"]):
        # A new image brings its own copy of the header in line with the affine, as saving does.
        header = type(image)(image.dataobj, image.affine, image.header).header
        return Content(voxels, *_grid("the image", header))
    if image.affine is None:
        return Content(voxels, Grid.plain(image.shape))
    if isinstance(image.header, nib.AnalyzeHeader):
        grid = Grid(image.shape[:3], np.diag([*image.header.get_zooms()[:3], 1.0]), "spacing")
        return Content(voxels, grid, ("the format is Analyze, so the orientation is unknown",))
    return Content(voxels, Grid(tuple(map(int, image.shape[:3])), image.affine))


def _grid(path: object, header: Any) -> tuple[Grid, tuple[str, ...]]:
    shape, unit = header.get_data_shape()[:3], int(header["xyzt_units"]) % 8
    if header["descrip"] == _NO_GEOMETRY and not (header["sform_code"] or header["qform_code"]):
        return Grid.plain(shape), ()
    fields = {name: header[name].copy() for name in _GEOMETRY_FIELDS}
    fields["pixdim"][4:], fields["xyzt_units"] = 1, unit
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = sizes = np.abs(header["pixdim"][1:4])
    if len(shape) >= 3 and not (np.isfinite(sizes).all() and sizes.all()):
        raise Refusal(f"{path}: its spacing is {dimensions(sizes)}. Write the true voxel size into the header.")
    # Rounding can leave a quaternion slightly too long, which nibabel refuses.
    length = max(math.hypot(*(header[f"quatern_{part}"] for part in "bcd")), 1)
    for part in "bcd":
        header[f"quatern_{part}"] = header[f"quatern_{part}"] / length
    sform, qform = header.get_sform(coded=True)[0], header.get_qform(coded=True)[0]
    to_millimetres = np.diag([_MILLIMETRES.get(unit, 1.0)] * 3 + [1.0])
    if sform is None and qform is None:
        affine = to_millimetres @ np.diag([*sizes, 1.0])
        grid = Grid(shape, affine, "spacing", stored=Stored(affine, _in_itk(path, affine), fields))
        return grid, ("neither qform nor sform is set, so the orientation is unknown",)
    notes: tuple[str, ...] = ()
    if sform is not None and np.isfinite(sform).all():
        if qform is not None and np.linalg.det(sform) * np.linalg.det(qform) < 0:
            raise Refusal(
                f"{path}: its qform and sform differ in handedness, so left and right are uncertain. "
                "Set the wrong one's code to 0."
            )
        if qform is not None and not np.allclose(sform, qform, atol=0.01 * sizes.min()):
            notes = ("qform and sform disagree; the sform is used",)
        elif not np.allclose(np.linalg.norm(sform[:3, :3], axis=0), sizes, rtol=1e-3):
            notes = ("pixdim and sform disagree; the sform is used",)
    affine = to_millimetres @ (qform if sform is None else sform)
    in_itk = _in_itk(path, affine) if notes else None
    return Grid(shape, affine, stored=Stored(affine, in_itk, fields)), notes


def _in_itk(path: object, ours: np.ndarray) -> np.ndarray | None:
    """`Stored.in_itk`. ITK has its own rules for a header that contradicts itself, so it is asked."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return None  # It is in memory, or ITK cannot show it either.
    affine = itk_affine(reader) if reader.GetDimension() >= 3 else ours
    return None if np.allclose(affine, ours) else affine


def itk_affine(image: Any) -> np.ndarray:
    """Of a SimpleITK image, or of a reader that has read a header."""
    axes, affine = image.GetDimension(), np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    return LPS_TO_RAS @ affine


def write_nifti(path: Path, voxels: np.ndarray, grid: Grid, by_model: bool = False) -> None:
    """With a header that lays it over the grid's own file, both in ITK and in nibabel."""
    if not path.name.endswith((".nii", ".nii.gz")):
        raise Refusal(f"{path}: volumes are saved as NIfTI. End the name with .nii.gz or .nii.")
    voxels = np.asfortranarray(voxels) if by_model else voxels
    image = nib.Nifti1Image(voxels, None, dtype=voxels.dtype)
    _place(image.header, grid)
    if by_model:
        image.header["aux_file"] = model_stamp(voxels)
    with replacing(path) as partial, partial.open("wb") as file:
        # Without a name or a time in it, the same voxels always give the same file.
        stream = igzip.IGzipFile("", "wb", 1, file, mtime=0) if path.suffix == ".gz" else file
        with stream:
            image.to_stream(stream)


def _place(header: Any, grid: Grid) -> None:
    _, in_itk, fields = grid.as_stored
    if fields:
        for name, value in fields.items():
            header[name] = value
        return
    is_oriented = grid.geometry == "world"
    if in_itk is None:
        header.set_qform(grid.affine, _SCANNER * is_oriented)
        header.set_sform(grid.affine, _SCANNER * is_oriented)
    else:
        # ITK takes a scanner's qform before an aligned sform, and nibabel any sform first.
        header.set_qform(in_itk, _SCANNER)
        header.set_sform(grid.affine, _ALIGNED * bool(is_oriented and np.linalg.det(grid.affine @ in_itk) > 0))
    if grid.measured:
        header.set_xyzt_units("mm")
    else:
        header["descrip"] = _NO_GEOMETRY
