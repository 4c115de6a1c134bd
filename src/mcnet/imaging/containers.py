"""NRRD, MetaImage and HDF5. Each library is imported when its format is met."""

import re
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from mcnet.errors import Refusal, dimensions, listing, reading
from mcnet.imaging.grid import LPS_TO_RAS, Grid, Stored, check_size
from mcnet.imaging.nifti import itk_affine, model_stamp
from mcnet.imaging.volume import Volume

_NRRD_SIGNS = {
    "right-anterior-superior": (1, 1, 1),
    "ras": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    "las": (-1, 1, 1),
    "left-posterior-superior": (-1, -1, 1),
    "lps": (-1, -1, 1),
}
_MILLIMETRES = {"": 1.0, "m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6}
_UNIT_WORDS = {"micron": "um", "metre": "m", "meter": "m", "centi": "c", "milli": "m", "micro": "u", "nano": "n",
               "\N{MICRO SIGN}": "u", "\N{GREEK SMALL LETTER MU}": "u"}  # fmt: skip
_UNKNOWN_ORIENTATION = ("the header names no patient space, so the orientation is unknown",)
STAMP_FIELD = "mcnet_outline"


def _nrrd_header(file: IO[bytes]) -> dict[str, Any]:
    """The library gets lines of text, since from bytes it would drop all but ASCII."""
    import nrrd

    lines = []
    while line := file.readline(2**20).decode(errors="replace").strip():
        lines.append(re.sub(r"\s*,\s*", ",", line) if re.match(r"(space [a-z]+|measurement frame): ", line) else line)
        if re.match(r"data ?file: LIST", line):
            break
    return dict(nrrd.read_header(lines))


def read_nrrd_header(path: Path) -> dict[str, Any]:
    """With its text in UTF-8."""
    with reading(path, "NRRD"), path.open("rb") as file:
        return _nrrd_header(file)


def read_nrrd(path: Path) -> Volume:
    """A .nrrd or .nhdr file, with any layers or channels along the last axis."""
    import nrrd

    with reading(path, "NRRD"), path.open("rb") as file:
        header = _nrrd_header(file)
        check_size(path, header["sizes"])
        if re.match(r"LIST|\S*%\d*d\S* -?\d", header.get("data file", header.get("datafile", ""))):
            import SimpleITK as sitk

            voxels = sitk.GetArrayFromImage(sitk.ReadImage(path)).T.reshape(header["sizes"], order="F")
        else:
            voxels = nrrd.read_data(header, file, str(path))
        kinds = [kind.lower() for kind in header.get("kinds", [])]
        if any("color" in kind for kind in kinds):
            raise Refusal(f"{path}: its {dimensions(voxels.shape)} voxels are RGB. Export grey values.")
        by_model = STAMP_FIELD in header and header[STAMP_FIELD] == model_stamp(voxels)
        steps = np.asarray(header.get("space directions", np.diag(header.get("spacings", [1.0] * voxels.ndim))), float)
        extra = 3
        if voxels.ndim == 4:
            spaceless = [bool(np.isnan(step).any()) for step in steps]
            extra = spaceless.index(True) if any(spaceless) else 0 if kinds[:1] in (["list"], ["vector"]) else 3
            voxels, steps = np.moveaxis(voxels, extra, 3), np.delete(steps, extra, 0)
            steps = steps if "space directions" in header else np.delete(steps, extra, 1)
        if voxels.ndim not in (3, 4) or not {"space directions", "spacings"} & set(header):
            return Volume(voxels, Grid.plain(voxels.shape), by_model=by_model)
        units = header.get("space units") or [
            unit for axis, unit in enumerate(header.get("units", [])) if axis != extra
        ]
        grid = _nrrd_grid(path, header, voxels.shape[:3], steps[:, :3], units[:3] or ["mm"] * 3)
        return Volume(voxels, grid, () if grid.geometry == "world" else _UNKNOWN_ORIENTATION, by_model=by_model)


def _nrrd_grid(path: Path, header: dict[str, Any], shape: tuple[int, ...], steps: np.ndarray, units: list[str]) -> Grid:
    as_written = np.eye(4)
    as_written[:3] = np.column_stack([*steps, header.get("space origin", np.zeros(3))[:3]])
    scaled = np.diag([*(_millimetres(path, unit) for unit in units), 1.0]) @ as_written
    signs = _NRRD_SIGNS.get(header.get("space", "").lower().removesuffix("-time"))
    # ITK ignores the units, and takes a space that it does not know for its own.
    to_ras = LPS_TO_RAS if signs is None else np.diag([*signs, 1.0])
    affine = np.diag([*np.linalg.norm(scaled[:3, :3], axis=0), 1.0]) if signs is None else to_ras @ scaled
    in_itk = None if signs and np.array_equal(scaled, as_written) else to_ras @ as_written
    return Grid(shape, affine, "spacing" if signs is None else "world", stored=Stored(affine, in_itk))


def _millimetres(path: Path, unit: str) -> float:
    symbol = unit.strip('" ').lower().removesuffix("s")
    for word, letter in _UNIT_WORDS.items():
        symbol = symbol.replace(word, letter)
    if symbol not in _MILLIMETRES:
        raise Refusal(f"{path}: its unit {unit!r} is no length that mcnet knows. Export it in millimetres.")
    return _MILLIMETRES[symbol]


def read_metaimage(path: Path) -> Volume:
    """A .mha or .mhd file."""
    import SimpleITK as sitk

    with reading(path, "MetaImage"):
        with path.open("rb") as file:
            start = file.read(1 << 16)
        stated = re.search(rb"^Element(?:Spacing|Size)[ \t]*=(.*)$", start, re.MULTILINE)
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
        if image.GetDimension() < 3 or not stated:
            return Volume(voxels, Grid.plain(voxels.shape))
        return Volume(voxels, Grid(voxels.shape[:3], itk_affine(image)))


def _verify_compression(path: Path, header: bytes) -> None:
    """SimpleITK returns wrong voxels, with no error, when a compressed MetaImage fails its checksum."""
    data = re.search(rb"^ElementDataFile[ \t]*=[ \t]*(.*?)\s*?\n", header, re.MULTILINE)
    if data is None or not re.search(rb"^CompressedData\s*=\s*[Tt1]", header[: data.start()], re.MULTILINE):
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
    except OSError, RuntimeError, KeyError:
        return False  # Reading the image names the damage.
