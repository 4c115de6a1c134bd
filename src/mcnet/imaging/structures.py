"""Masks that name their structures: 3D Slicer segmentations, DICOM-SEG and RTSTRUCT."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcnet.errors import Refusal, reading
from mcnet.imaging.alignment import onto_grid
from mcnet.imaging.containers import read_nrrd_header
from mcnet.imaging.dicom import MASK_MODALITIES, frames_of, read_header, read_pixels
from mcnet.imaging.grid import LPS_TO_RAS, Grid
from mcnet.imaging.reading import read_file
from mcnet.imaging.volume import Volume


class Structure(NamedTuple):
    """One named outline."""

    name: str
    value: int
    """The number that the file gives it, or 0."""
    inside: np.ndarray
    """True or false on the scan's grid."""


def slicer_structures(path: Path, grid: Grid, how: str) -> Iterator[Structure]:
    """The segments of a .seg.nrrd file. `how` is a value of `ReadOptions.mask_grid`."""
    header = read_nrrd_header(path)
    if max(header["sizes"][-3:]) == 1:
        return  # Slicer's way of storing no data; the geometry means nothing.
    volume = read_file(path)
    # Older versions of Slicer crop to the painted extent.
    how = "cropped" if how == "same" else how
    layers = [onto_grid(path, Volume(layer, volume.grid), grid, how)[0] for layer in volume.channels]
    numbers = sorted(int(match[1]) for key in header if (match := re.fullmatch(r"Segment(\d+)_Name", key)))
    for number in numbers:
        with reading(path, "a 3D Slicer segmentation"):
            layer = layers[int(header.get(f"Segment{number}_Layer", number if len(layers) > 1 else 0))]
            value = header.get(f"Segment{number}_LabelValue")
            inside = layer != 0 if value is None else layer == int(value)
        yield Structure(header[f"Segment{number}_Name"], int(value or 0), inside)


def dicom_structures(path: Path, grid: Grid, how: str) -> Iterator[Structure]:
    """Those of a SEG or an RTSTRUCT. `how` is a value of `ReadOptions.mask_grid`."""
    header = read_header(path)
    if header.get("Modality") not in MASK_MODALITIES:
        raise Refusal(f"{path}: is a DICOM image, not a SEG or an RTSTRUCT. Are scan and mask swapped?")
    if grid.geometry != "world":
        raise Refusal(f"{path}: needs a scan with patient coordinates, and its scan has none. Use the DICOM series.")
    with reading(path, f"DICOM {header.Modality}"), warnings.catch_warnings(action="ignore"):
        yield from _segments(header, grid, how) if header.Modality == "SEG" else _contours(header, grid)


def _segments(header: Any, grid: Grid, how: str) -> Iterator[Structure]:
    frames, pixels = frames_of(header), read_pixels(header)
    if header.SegmentationType == "FRACTIONAL" and not np.isin(pixels, (0, header.MaximumFractionalValue)).all():
        raise Refusal(f"{header.filename}: is a fractional SEG holding probabilities. Export a binary one.")
    label_map = header.SegmentationType == "LABELMAP"
    for segment in header.SegmentSequence:
        number = int(segment.SegmentNumber)
        if number == 0:
            continue
        inside = np.zeros(grid.shape, bool)
        for frame, plane in zip(frames, pixels, strict=True):
            if label_map or frame.get("SegmentIdentificationSequence", "ReferencedSegmentNumber") == number:
                columns, rows = np.nonzero((plane == number if label_map else plane).T)
                if len(rows):
                    _paint(header.filename, inside, grid, frame, np.column_stack([columns, rows]), how)
        yield Structure(str(segment.SegmentLabel), number, inside)


def _paint(source: str, inside: np.ndarray, grid: Grid, frame: Any, pixels: np.ndarray, how: str) -> None:
    to_index = np.linalg.inv(grid.affine) @ LPS_TO_RAS
    steps = frame.plane @ to_index[:3, :3].T
    exact = pixels @ steps + (to_index @ [*map(float, frame.position), 1])[:3]
    index = np.round(exact).astype(int)
    same_size = np.allclose(np.linalg.norm(steps, axis=1), 1, atol=0.01)
    on_grid = how == "resample" or np.abs(exact - index).max() <= 0.2
    if not (same_size and on_grid) or (index < 0).any() or (index >= grid.shape).any():
        raise Refusal(f"{source}: its frames do not lie on the scan's grid, {grid}. Export it on the source series.")
    inside[tuple(index.T)] = True


def _contours(header: Any, grid: Grid) -> Iterator[Structure]:
    from skimage.draw import polygon

    to_index = np.linalg.inv(grid.affine) @ LPS_TO_RAS
    names = {int(roi.ROINumber): str(roi.ROIName) for roi in header.StructureSetROISequence}
    for roi in header.ROIContourSequence:
        contours = [item for item in roi.get("ContourSequence", []) if "CLOSED" in item.ContourGeometricType]
        if not contours:
            continue
        inside = np.zeros(grid.shape, bool)
        for contour in contours:
            points = np.array(contour.ContourData, float).reshape(-1, 3) @ to_index[:3, :3].T + to_index[:3, 3]
            offsets = np.abs(points - np.round(points.mean(0))).max(0)
            axis = int(offsets.argmin())
            place = round(points[:, axis].mean())
            if offsets[axis] > 0.25 or not 0 <= place < grid.shape[axis]:
                raise Refusal(
                    f"{header.filename}: a contour of {names[int(roi.ReferencedROINumber)]!r} lies on no slice of the "
                    f"scan, {grid}. Check that it was drawn on this series."
                )
            plane = np.moveaxis(inside, axis, 0)[place]
            # A contour inside another is a hole.
            plane[polygon(*np.delete(points, axis, 1).T, plane.shape)] ^= True
        yield Structure(names[int(roi.ReferencedROINumber)], int(roi.ReferencedROINumber), inside)
