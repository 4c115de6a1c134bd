"""Masks in the formats of other tools: 3D Slicer, DICOM-SEG and STL."""

import colorsys
import io
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

from mcnet import __version__
from mcnet.errors import Refusal, reading
from mcnet.imaging.dicom import series_frames
from mcnet.imaging.grid import LPS_TO_RAS
from mcnet.imaging.volume import Volume
from mcnet.storage.files import replacing, write_bytes

# After Okabe and Ito's palette for colour-blind readers, with a brighter green for dark scans.
_PALETTE = ((86, 180, 233), (0, 200, 140), (240, 228, 66), (204, 121, 167), (0, 114, 178), (230, 159, 0))
# Tags that DICOM-SEG must copy from its source, and that anonymisers often drop.
_COPIED_TAGS = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime",
                "AccessionNumber")  # fmt: skip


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
        lps = LPS_TO_RAS @ mask.affine
        header |= {"space": "left-posterior-superior", "space directions": lps[:3, :3].T, "space origin": lps[:3, 3]}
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


def write_stl(path: Path, inside: np.ndarray, affine: np.ndarray) -> None:
    """Binary STL in DICOM's patient coordinates (LPS, millimetres), which the header names as 3D Slicer expects."""
    vertices, faces = mesh(inside, LPS_TO_RAS @ affine)
    triangles = np.zeros(len(faces), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
    triangles["corners"] = corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    write_bytes(path, b"mcnet SPACE=LPS".ljust(80) + len(faces).to_bytes(4, "little") + triangles.tobytes())


def write_dicom_seg(path: Path, mask: Volume, names: Mapping[int, str], source: Path, series: str | None) -> None:
    """The file refers to each slice of the source series, and carries its patient and study as DICOM requires."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    frames, grid = series_frames(source, series)
    if not grid.measured:
        raise Refusal(f"{source}: has no slice positions, which DICOM-SEG needs. Leave out dicom-seg.")
    headers = list({id(frame.header): frame.header for frame in frames}.values())
    planes = mask.voxels.T[np.argsort([frame.index for frame in frames], kind="stable")]
    with reading(source, "the source of a DICOM-SEG"), warnings.catch_warnings(action="ignore"):
        for header in headers:
            for keyword in _COPIED_TAGS:
                header.setdefault(keyword, "")
            if not header.get("SliceThickness"):
                header.SliceThickness = f"{grid.spacing[2]:.4f}"
        algorithm = hd.AlgorithmIdentificationSequence("mcnet", codes.DCM.ArtificialIntelligence, __version__)
        segments = [
            hd.seg.SegmentDescription(number, name[:64], codes.SCT.Tissue, codes.SCT.Tissue, "AUTOMATIC", algorithm)
            for number, name in enumerate(names.values(), 1)
        ]
        numbers = np.searchsorted([0, *names], planes).astype(np.uint8)
        segmentation = hd.seg.Segmentation(
            headers, numbers, "BINARY", segments, hd.UID(), 900, hd.UID(), 1, "mcnet", "mcnet", __version__, "0",
            series_description="mcnet, for research only",
        )  # fmt: skip
        segmentation.SpecificCharacterSet = "ISO_IR 192"
    with replacing(path) as partial:
        segmentation.save_as(partial)
