"""Masks in the formats of other tools: 3D Slicer and STL."""

import colorsys
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

from mcnet.imaging.containers import STAMP_FIELD
from mcnet.imaging.grid import LPS_TO_RAS, Grid
from mcnet.imaging.nifti import model_stamp
from mcnet.imaging.volume import Volume
from mcnet.storage.files import write_bytes

# The first six are after Okabe and Ito's palette for colour-blind readers, brightened for dark scans.
_PALETTE = (
    (86, 180, 233), (0, 200, 140), (240, 228, 66), (204, 121, 167), (50, 80, 255), (230, 159, 0), (110, 255, 40),
    (170, 60, 220), (0, 255, 255), (220, 20, 70), (255, 225, 205), (140, 90, 40), (0, 115, 115), (110, 130, 0),
    (190, 170, 255), (120, 20, 90),
)  # fmt: skip


def class_colour(number: int) -> tuple[int, ...]:
    """Red, green and blue from 0 to 255, for the foreground class counted from 0."""
    if number < len(_PALETTE):
        return _PALETTE[number]
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.65, 0.95))


def write_slicer(path: Path, mask: Volume, names: Mapping[int, str]) -> None:
    """A 3D Slicer segmentation, with a name and a colour for each value in `names`."""
    import nrrd

    header: dict[str, object] = {"kinds": ["domain"] * 3, "Segmentation_MasterRepresentation": "Binary labelmap"}
    if mask.grid.measured:
        lps = LPS_TO_RAS @ mask.grid.in_itk.affine
        header |= {"space": "left-posterior-superior", "space directions": lps[:3, :3].T, "space origin": lps[:3, 3]}
    if mask.by_model:
        header[STAMP_FIELD] = model_stamp(mask.voxels)
    for number, value in enumerate(names):
        fields = {
            "ID": f"Segment_{value}",
            "Name": f"@{number}@",
            "Color": " ".join(f"{part / 255:.4f}" for part in class_colour(number)),
            "Layer": 0,
            "LabelValue": value,
            "Extent": " ".join(f"0 {size - 1}" for size in mask.grid.shape),
        }
        header |= {f"Segment{number}_{key}": str(text) for key, text in fields.items()}
    buffer = io.BytesIO()
    nrrd.write(buffer, mask.voxels, header, compression_level=3)
    content = buffer.getvalue()
    # The library writes ASCII only, while Slicer's names are UTF-8.
    for number, name in enumerate(names.values()):
        content = content.replace(f"_Name:=@{number}@".encode(), f"_Name:={' '.join(name.split())}".encode(), 1)
    write_bytes(path, content)


def mesh(inside: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surface at 0.5: vertices in the affine's space, and triangles wound so that their normals point outwards."""
    from skimage.measure import marching_cubes

    box = ndimage.find_objects((inside > 0).view(np.uint8))[0]
    vertices, faces = marching_cubes(np.pad(inside[box], 1).astype(np.float32), 0.5, gradient_direction="ascent")[:2]
    vertices = (vertices + [side.start - 1 for side in box]) @ affine[:3, :3].T + affine[:3, 3]
    return vertices, faces if np.linalg.det(affine) > 0 else faces[:, ::-1]


def write_stl(path: Path, inside: np.ndarray, grid: Grid) -> None:
    """Binary STL in DICOM's patient coordinates (LPS, millimetres), which the header names as 3D Slicer expects."""
    # A tilted scan keeps its true shape, even though ITK shows it upright.
    grid = grid.in_itk if grid.is_regular else grid
    indices, faces = mesh(inside, np.eye(4))
    vertices = grid.points(indices) @ LPS_TO_RAS[:3, :3]
    faces = faces if np.linalg.det(grid.affine) > 0 else faces[:, ::-1]
    triangles = np.zeros(len(faces), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
    triangles["corners"] = corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    write_bytes(path, b"mcnet SPACE=LPS".ljust(80) + len(faces).to_bytes(4, "little") + triangles.tobytes())
