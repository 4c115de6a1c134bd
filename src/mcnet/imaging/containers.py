"""NRRD, MetaImage and HDF5. Each library is imported when its format is met."""

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from mcnet.errors import Refusal, dimensions, listing, reading
from mcnet.imaging.grid import LPS_TO_RAS, Grid, check_size
from mcnet.imaging.volume import Volume

_NRRD_SIGNS = {
    "right-anterior-superior": (1, 1, 1),
    "ras": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    "las": (-1, 1, 1),
    "left-posterior-superior": (-1, -1, 1),
    "lps": (-1, -1, 1),
}
_NRRD_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "": 1.0, "um": 0.001, "micron": 0.001, "microns": 0.001}
_UNKNOWN_ORIENTATION = ("the header names no patient space, so the orientation is unknown",)


def read_nrrd_header(path: Path) -> dict[str, Any]:
    """With the segments' names in UTF-8."""
    import nrrd

    with reading(path, "NRRD"):
        header = nrrd.read_header(str(path))
        check_size(path, header["sizes"])
    # The library reads ASCII and drops the rest, which would merge segments named in other scripts.
    with reading(path, "NRRD"), path.open("rb") as file:
        for line in iter(lambda: file.readline().strip(), b""):
            if named := re.fullmatch(rb"(Segment\d+_Name):=(.*)", line):
                header[named[1].decode()] = named[2].decode(errors="replace")
    return dict(header)


def read_nrrd(path: Path) -> Volume:
    """A .nrrd or .nhdr file, with any layers or channels along the last axis."""
    import nrrd

    header = read_nrrd_header(path)
    with reading(path, "NRRD"):
        voxels = nrrd.read(str(path))[0]
        kinds = [kind.lower() for kind in header.get("kinds", [])]
        if any("color" in kind for kind in kinds):
            raise Refusal(f"{path}: its {dimensions(voxels.shape)} voxels are RGB. Export grey values.")
        steps = np.asarray(header.get("space directions", np.diag(header.get("spacings", [1.0] * voxels.ndim))), float)
        if voxels.ndim == 4:
            spaceless = [bool(np.isnan(step).any()) for step in steps]
            extra = spaceless.index(True) if any(spaceless) else 0 if kinds[:1] in (["list"], ["vector"]) else 3
            voxels, steps = np.moveaxis(voxels, extra, 3), np.delete(steps, extra, 0)
            steps = steps if "space directions" in header else np.delete(steps, extra, 1)
        if voxels.ndim not in (3, 4) or not {"space directions", "spacings"} & set(header):
            return Volume(voxels, Grid.plain(voxels.shape))
        scale = _NRRD_MILLIMETRES[header.get("space units", ["mm"])[0].strip('"')]
        signs = _NRRD_SIGNS.get(header.get("space", "").lower())
        if signs is None:
            spacing = np.linalg.norm(steps, axis=1) * scale
            return Volume(voxels, Grid(voxels.shape[:3], np.diag([*spacing, 1.0]), "spacing"), _UNKNOWN_ORIENTATION)
        affine = np.eye(4)
        affine[:3] = np.column_stack([*steps[:, :3], header.get("space origin", np.zeros(3))[:3]]) * scale
        return Volume(voxels, Grid(voxels.shape[:3], np.diag([*signs, 1.0]) @ affine))


def read_metaimage(path: Path) -> Volume:
    """A .mha or .mhd file."""
    import SimpleITK as sitk

    with reading(path, "MetaImage"):
        with path.open("rb") as file:
            start = file.read(1 << 16)
        stated = re.search(rb"^Element(?:Spacing|Size) *=(.*)$", start, re.MULTILINE)
        if stated and not all(float(size) > 0 for size in stated[1].split()):
            raise Refusal(f"{path}: its spacing is{stated[1].decode()}. Write the true voxel size into the header.")
        reader = sitk.ImageFileReader()
        reader.SetImageIO("MetaImageIO")
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        check_size(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
        _verify_compression(path, start)
        try:
            image = reader.Execute()
        except RuntimeError as error:
            raise ValueError("its voxels are truncated, damaged or in a missing data file") from error
        voxels = sitk.GetArrayFromImage(image).T
        if image.GetNumberOfComponentsPerPixel() > 1:
            voxels = np.moveaxis(voxels, 0, -1)
        axes = image.GetDimension()
        if axes < 3 or not stated:
            return Volume(voxels, Grid.plain(voxels.shape))
        affine = np.eye(4)
        affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, :3]
        affine[:3, 3] = image.GetOrigin()[:3]
        return Volume(voxels, Grid(voxels.shape[:3], LPS_TO_RAS @ affine))


def _verify_compression(path: Path, header: bytes) -> None:
    """SimpleITK returns wrong voxels, with no error, when a compressed MetaImage fails its checksum."""
    data = re.search(rb"^ElementDataFile *= *(.*?)\s*?\n", header, re.MULTILINE)
    if data is None or not re.search(rb"^CompressedData *= *[Tt1]", header[: data.start()], re.MULTILINE):
        return
    local, stream = data[1].upper() == b"LOCAL", zlib.decompressobj(zlib.MAX_WBITS | 32)
    with (path if local else path.parent / data[1].decode()).open("rb") as file:
        file.seek(data.end() if local else 0)
        while not stream.eof and (piece := file.read(1 << 16)):
            stream.decompress(piece)
    if not stream.eof:
        raise ValueError("its voxels are truncated")


def read_hdf5(path: Path, key: str) -> Volume:
    """The data set called `key`, without geometry."""
    import h5py

    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        if key not in file:
            raise Refusal(f"{path}: holds {listing(file) or 'nothing'}, but no data set named {key!r}. Rename it.")
        check_size(path, file[key].shape)
        voxels = file[key][()]
        return Volume(voxels, Grid.plain(voxels.shape))


def hdf5_has_label(path: Path) -> bool:
    """Whether an HDF5 file holds a mask beside its image."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            return "label" in file
    except (OSError, RuntimeError, KeyError):
        return False  # Reading the image names the damage.
