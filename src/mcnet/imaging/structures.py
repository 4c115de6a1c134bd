"""Masks that name their structures: 3D Slicer segmentations, DICOM-SEG and RTSTRUCT."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcnet.errors import Refusal, reading
from mcnet.imaging.alignment import onto_grid
from mcnet.imaging.containers import read_nrrd_header
from mcnet.imaging.contours import filled
from mcnet.imaging.dicom_files import MASK_MODALITIES, Frame, frames_of, patient_id, read_header, read_pixels
from mcnet.imaging.grid import LPS_TO_RAS, Grid
from mcnet.imaging.reading import read_file
from mcnet.imaging.volume import Volume
from mcnet.imaging.warping import warped

_ON_GRID, _ON_SLICE = 0.2, 0.25
"""In voxels: how far off a SEG's pixels may be, and an RTSTRUCT's contours."""


class Structure(NamedTuple):
    """One named outline."""

    name: str
    value: int
    """The number that the file gives it, or 0."""
    inside: np.ndarray
    """True or false on the scan's grid."""
    by_model: bool = False
    """Whether its file is a model's, just as mcnet wrote it."""
    notes: tuple[str, ...] = ()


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
        yield Structure(header[f"Segment{number}_Name"], int(value or 0), inside, volume.by_model)


def dicom_structures(path: Path, grid: Grid, how: str, is_wanted: Callable[[str], bool]) -> Iterator[Structure]:
    """Those of a SEG or an RTSTRUCT.

    Args:
        path: The file.
        grid: The scan's.
        how: A value of `ReadOptions.mask_grid`.
        is_wanted: By name. Any other structure comes empty, and nothing that is wrong with it matters.
    """
    header = read_header(path)
    if header.get("Modality") not in MASK_MODALITIES:
        raise Refusal(f"{path}: is a DICOM image, not a SEG or an RTSTRUCT. Are scan and mask swapped?")
    if grid.geometry != "world":
        raise Refusal(f"{path}: needs a scan with patient coordinates, and its scan has none. Use the DICOM series.")
    with reading(path, f"DICOM {header.Modality}"), warnings.catch_warnings(action="ignore"):
        notes = _check_ownership(header, grid, how)
        is_seg = header.Modality == "SEG"
        for structure in _segments(header, grid, how, is_wanted) if is_seg else _contours(header, grid, is_wanted):
            yield structure._replace(notes=structure.notes + notes)


def _check_ownership(header: Any, grid: Grid, how: str) -> tuple[str, ...]:
    """Coordinates mean something only in their own frame of reference."""
    frame, patient = grid.identifiers
    stated = {
        item.get("FrameOfReferenceUID") for item in (header, *header.get("ReferencedFrameOfReferenceSequence", []))
    }
    stated |= {roi.get("ReferencedFrameOfReferenceUID") for roi in header.get("StructureSetROISequence", [])}
    is_other_frame = bool(frame and stated - {None, ""} and frame not in stated)
    is_other_patient = bool(patient and patient_id(header) not in ("", patient) and frame not in stated)
    if how == "adopt" or not (is_other_frame or is_other_patient):
        return ()
    if how == "resample" and not is_other_patient:
        return ("its mask was drawn in another frame of reference, and is placed by its coordinates",)
    raise Refusal(
        f"{header.source}: belongs to another {'patient' if is_other_patient else 'frame of reference'} than its scan. "
        "Check that they belong together. If only their identifiers were changed, give --mask-grid adopt."
    )


def _segments(header: Any, grid: Grid, how: str, is_wanted: Callable[[str], bool]) -> Iterator[Structure]:
    frames, pixels = frames_of(header), read_pixels(header)
    if header.SegmentationType == "FRACTIONAL" and not np.isin(pixels, (0, header.MaximumFractionalValue)).all():
        raise Refusal(f"{header.source}: is a fractional SEG holding probabilities. Export a binary one.")
    label_map, thickness = header.SegmentationType == "LABELMAP", _frame_thickness(frames)
    for segment in header.SegmentSequence:
        number, name = int(segment.SegmentNumber), str(segment.SegmentLabel)
        if number == 0:
            continue
        planes = []
        for frame, plane in zip(frames, pixels, strict=True) if is_wanted(name) else ():
            if label_map or frame.get("SegmentIdentificationSequence", "ReferencedSegmentNumber") == number:
                planes.append((frame, (plane == number if label_map else plane != 0).T))
        inside, notes = _painted([(frame, plane) for frame, plane in planes if plane.any()], thickness, grid, how)
        yield Structure(name, number, inside, header.get("Manufacturer") == "mcnet", notes)


def _frame_thickness(frames: list[Frame]) -> float:
    """Empty frames are left out of a SEG, so a gap between two may be wider than they are thick."""
    gaps = np.diff(np.unique(np.round(np.array([frame.position for frame in frames]) @ frames[0].normal, 3)))
    stated = [frames[0].get("PixelMeasuresSequence", tag) for tag in ("SliceThickness", "SpacingBetweenSlices")]
    return float(gaps.min(initial=max(abs(float(size or 0)) for size in stated)))


def _painted(
    planes: list[tuple[Frame, np.ndarray]], thickness: float, grid: Grid, how: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    inside, to_ras = np.zeros(grid.shape, bool), LPS_TO_RAS[:3, :3]
    if not planes:
        return inside, ()
    first = planes[0][0]
    in_voxels = np.array([*first.plane, thickness * first.normal]) @ to_ras @ np.linalg.inv(grid.affine[:3, :3]).T
    is_on_grid = np.allclose(np.linalg.norm(in_voxels[:2], axis=1), 1, atol=0.01)
    for frame, plane in planes:
        exact = grid.indices((np.argwhere(plane) @ frame.plane + frame.position) @ to_ras)
        index = np.round(exact).astype(int)
        is_within = ((index >= 0) & (index < grid.shape)).all(1)
        is_on_grid &= bool(is_within.all() and np.abs(exact - index).max() <= _ON_GRID)
        inside[tuple(index[is_within].T)] = True
    if not is_on_grid and (how != "resample" or not inside.any()):
        raise Refusal(
            f"{first.header.source}: its frames do not lie on the scan's grid, {grid}. Export it on the source series, "
            "or give --mask-grid resample if both headers are right."
        )
    if is_on_grid and (np.linalg.norm(in_voxels[2]) < 1.5 or grid.slice_places is not None):
        return inside, ()
    thickness = thickness or float(grid.spacing.min())
    depths = np.array([frame.position for frame, _ in planes]) @ first.normal
    places = np.round((depths - depths.min()) / thickness).astype(int)
    stack = np.zeros((*planes[0][1].shape, places.max() + 1), bool)
    for place, (_, plane) in zip(places, planes, strict=True):
        stack[:, :, place] |= plane
    affine = np.eye(4)
    affine[:3] = np.array([*first.plane, thickness * first.normal, planes[int(depths.argmin())][0].position]).T
    resampled = warped(stack, Grid(stack.shape, LPS_TO_RAS @ affine), grid, outside=0)
    return resampled, ("a SEG with other pixels or thicker frames was resampled to its scan by nearest neighbour",)


def _contours(header: Any, grid: Grid, is_wanted: Callable[[str], bool]) -> Iterator[Structure]:
    rois = {int(roi.ReferencedROINumber): roi.get("ContourSequence") or [] for roi in header.ROIContourSequence}
    on_scan, beyond = 0, 0
    for roi in header.StructureSetROISequence:
        number, name = int(roi.ROINumber), str(roi.ROIName)
        contours = [item for item in rois.get(number, []) if "CLOSED" in item.ContourGeometricType]
        if rois.get(number) and not contours:
            continue  # Points and lines, such as an isocentre.
        by_slice = _by_slice(header, name, contours if is_wanted(name) else [], grid)
        inside, notes = np.zeros(grid.shape, bool), set()
        for (axis, place), outlines in by_slice.items():
            if not 0 <= place < grid.shape[axis]:
                beyond += 1
                notes.add(f"{name!r} runs past the end of the scan, and is cut off there")
                continue
            plane = np.moveaxis(inside, axis, 0)[place]
            plane |= filled(outlines, plane.shape, any("XOR" in item.ContourGeometricType for item in contours))
            on_scan += 1
        yield Structure(name, number, inside, notes=tuple(notes))
    if beyond > on_scan:
        raise Refusal(
            f"{header.source}: most of its contours lie on no slice of the scan, {grid}. Check that they were drawn on "
            "this series, or choose among them with --structures."
        )


def _by_slice(header: Any, name: str, contours: list[Any], grid: Grid) -> dict[tuple[int, int], list[np.ndarray]]:
    """By axis and index: each contour's pixel indices in that slice."""
    found = defaultdict(list)
    for contour in contours:
        points = grid.indices(np.array(contour.ContourData, float).reshape(-1, 3) @ LPS_TO_RAS[:3, :3])
        offsets = np.abs(points - np.round(points.mean(0))).max(0)
        # A line or a point lies in several planes, of which the scan's own slice is the likely one.
        axis = 2 if offsets[2] <= _ON_SLICE else int(offsets.argmin())
        is_beyond = points[:, 2].max() < -0.5 or points[:, 2].min() > grid.shape[2] - 0.5
        if offsets[axis] > _ON_SLICE and not is_beyond:
            raise Refusal(
                f"{header.source}: a contour of {name!r} lies on no slice of the scan, {grid}. Check that it was drawn "
                "on this series."
            )
        axis = 2 if is_beyond else axis
        found[axis, round(points[:, axis].mean())].append(np.delete(points, axis, 1))
    return found
