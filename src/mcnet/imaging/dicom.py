"""From DICOM files to one scan. Geometry comes from the slices' positions and from nothing else."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcnet.errors import Refusal, listing, reading
from mcnet.imaging.dicom_files import (
    MASK_MODALITIES,
    Frame,
    dicom_files,
    frames_of,
    patient_id,
    read_header,
    read_pixels,
)
from mcnet.imaging.grid import LPS_TO_RAS, Grid, Stored, check_size
from mcnet.imaging.volume import Volume

_NOT_SCANS = (*MASK_MODALITIES, "RTDOSE")
_VARYING = ("EchoTime", "EchoNumbers", "TriggerTime", "TemporalPositionIdentifier", "DiffusionBValue",
            "AcquisitionNumber", "ImageType", "AcquisitionTime")  # fmt: skip
_MOST_LOCALISERS = 3
"""Slices of another orientation or size that may lie in a series without saying what they are."""
_ROUNDING = 0.02
"""Of positions: in millimetres, or as a share of a gap under 1 mm."""
_SAME_PLANE = 1e-3
_TRANSFORM = "PixelValueTransformationSequence"


class Series(NamedTuple):
    """One stack of slices."""

    frames: list[Frame]
    """In order along their normal."""
    grid: Grid
    notes: list[str]
    outlines: list[str]
    """The names of the SEG and RTSTRUCT files beside it."""


def read_series(path: Path, choice: str | None) -> Series:
    """The one chosen series at or under `path`, without its pixels."""
    with reading(path, "DICOM"), warnings.catch_warnings(action="ignore"):
        headers = [read_header(file) for file in dicom_files(path)]
        outlines = [header.source.name for header in headers if header.get("Modality") in MASK_MODALITIES]
        frames, notes = _chosen_frames(path, headers, choice)
        first = frames[0].header
        shape = (int(first.Columns), int(first.Rows), len(frames))
        check_size(path, shape)
        if first.get("SamplesPerPixel", 1) != 1 or len(frames) == 1:
            raise Refusal(f"{path}: is a single slice or RGB, of shape {shape}. Give the folder of a grey 3D series.")
        if all(frame.header is first for frame in frames) and frames[0].position is None:
            return Series(frames, Grid.plain(shape), notes, outlines)
        frames, grid = _stacked(path, frames, shape)
    if grid.slice_places is not None:
        notes.append("the distance between its slices changes; it is resampled, and masks lie on its own slices")
    return Series(frames, grid, notes, outlines)


def read_dicom(path: Path, choice: str | None) -> Volume:
    """A series in a folder or an archive, or a multi-frame file, in its modality's units."""
    frames, grid, notes, outlines = read_series(path, choice)
    places = defaultdict(list)
    for place, frame in enumerate(frames):
        places[id(frame.header)].append((place, frame))
    with reading(path, "DICOM"), warnings.catch_warnings(action="ignore"):
        voxels = np.empty(grid.shape[::-1], np.float32)
        for members in places.values():
            pixels = read_pixels(members[0][1].header)
            for place, frame in members:
                _convert(pixels[frame.index], frame, voxels[place])
    if _is_inverted(frames[0]):
        notes.append("its grey values are stored inverted (MONOCHROME1), and were turned back")
    return Volume(voxels.T, grid, tuple(notes), patient_id(frames[0].header), outlines_beside=tuple(outlines))


def _is_inverted(frame: Frame) -> bool:
    """MONOCHROME1 says how to show values. Where they have a unit, they are right as they are."""
    if frame.header.get("PhotometricInterpretation") != "MONOCHROME1":
        return False
    return not float(frame.get(_TRANSFORM, "RescaleIntercept", 0)) and "Units" not in frame.header


def _convert(stored: np.ndarray, frame: Frame, target: np.ndarray) -> None:
    header = frame.header
    if header.get("ModalityLUTSequence"):
        from pydicom.pixels import apply_modality_lut

        target[:] = apply_modality_lut(stored, header)
    else:
        slope, intercept = (
            float(frame.get(_TRANSFORM, *tag)) for tag in (("RescaleSlope", 1), ("RescaleIntercept", 0))
        )
        if slope == 1 and intercept.is_integer():
            np.add(stored, np.float32(intercept), out=target, casting="unsafe")
        else:
            target[:] = stored * slope + intercept
    if _is_inverted(frame):
        np.subtract(-1 if header.PixelRepresentation else 2**header.BitsStored - 1, target, out=target)


def _chosen_frames(path: Path, headers: list[Any], choice: str | None) -> tuple[list[Frame], list[str]]:
    found: dict[str, list[Any]] = defaultdict(list)
    copies: dict[str, list[Any]] = defaultdict(list)
    for header in headers:
        if "Rows" not in header or header.get("Modality") in _NOT_SCANS:
            continue
        # A second copy of a file is not a second slice; some exporters give all slices one instance UID.
        earlier = copies[f"{header.get('SOPInstanceUID')} {header.get('ImagePositionPatient')}"]
        if not any(all(header.get(key) == one.get(key) for key in (*_VARYING, "SeriesInstanceUID")) for one in earlier):
            earlier.append(header)
            found[header.get("SeriesInstanceUID", "")].append(header)
    if not found:
        raise Refusal(f"{path}: holds no DICOM images. Give a scan file or the folder of a series.")
    everything = [[frame for header in members for frame in frames_of(header)] for members in found.values()]
    named = [frames for frames in everything if choice is None or choice in _series_names(frames[0].header)]
    stacks = [stack for stack in map(_main_stack, named) if stack]
    chosen = stacks or named
    if len(chosen) != 1:
        described = [
            "number {} {!r} ({count} slices, UID {})".format(*_series_names(frames[0].header), count=len(frames))
            for frames in (chosen or everything)
        ]
        raise Refusal(
            f"{path}: holds {len(described)} series: {listing(described)}. "
            "Choose one with --series and its number, description or UID."
        )
    has_others = len(chosen[0]) < sum(map(len, named))
    return chosen[0], ["localisers, or other pictures that are no part of its stack, were left out"] * has_others


def _main_stack(frames: list[Frame]) -> list[Frame]:
    """A series without its localisers; nothing if it has only those, or is a screenshot or a report."""
    frames = [frame for frame in frames if "LOCALIZER" not in (frame.header.get("ImageType") or ())]
    if len(frames) < 2 or frames[0].header.get("SamplesPerPixel", 1) != 1:
        return []
    if all(frame.cosines is None for frame in frames):
        return frames if frames[0].header is frames[-1].header else []
    groups: list[list[Frame]] = []
    for frame in frames:
        group = next((group for group in groups if _are_alike(frame, group[0])), [])
        if not group:
            groups.append(group)
        group.append(frame)
    main = max(groups, key=len)
    if 2 * len(main) <= len(frames):
        return []
    # A slice that only lacks its position is damaged, and refused by name.
    is_damaged = any(frame.position is None for frame in frames)
    return main if len(frames) - len(main) <= _MOST_LOCALISERS and not is_damaged else frames


def _are_alike(one: Frame, other: Frame) -> bool:
    if one.cosines is None or other.cosines is None or np.abs(one.cosines - other.cosines).max() > _SAME_PLANE:
        return False
    return (one.header.Columns, one.header.Rows) == (other.header.Columns, other.header.Rows)


def _series_names(header: Any) -> list[str]:
    return [str(header.get(key, "")) for key in ("SeriesNumber", "SeriesDescription", "SeriesInstanceUID")]


def _stacked(path: Path, frames: list[Frame], shape: tuple[int, int, int]) -> tuple[list[Frame], Grid]:
    first = frames[len(frames) // 2]
    plane, normal = first.plane, first.normal
    tolerance = 2 * _SAME_PLANE * np.abs(plane).max()
    for frame in frames:
        if frame.position is None or not _are_alike(frame, first) or np.abs(frame.plane - plane).max() > tolerance:
            raise Refusal(
                f"{frame.header.source}: has no position, or another size or orientation than the rest of its "
                "series. Keep one stack."
            )
    positions = np.array([frame.position for frame in frames])
    order = np.argsort(positions @ normal, kind="stable")
    frames, positions = [frames[index] for index in order], positions[order]
    depths = (positions - positions[0]) @ normal
    places = _slice_places(path, frames, depths)
    step = (positions[-1] - positions[0]) / (len(frames) - 1)
    sideways = np.linalg.norm(positions - positions[0] - np.outer(depths, normal), axis=1).max()
    pixel = float(np.linalg.norm(plane, axis=1).min())
    if sideways <= 0.03 * min(pixel, 1) + 2e-3 * depths[-1]:
        step = normal * depths[-1] / (len(frames) - 1)
    elif np.abs(positions - positions[0] - np.outer(depths / (step @ normal), step)).max() > pixel / 2:
        raise Refusal(f"{path}: its slices do not lie along one line, as those of several stacks do. Keep one stack.")

    def affine(across: np.ndarray) -> np.ndarray:
        return LPS_TO_RAS @ np.vstack([np.column_stack([*frames[0].plane, across, positions[0]]), [0, 0, 0, 1]])

    # ITK drops a gantry tilt, and keeps the distance between the slices' corners.
    in_itk = affine(normal * np.linalg.norm(step))
    stored = Stored(affine(step), None if np.allclose(in_itk, affine(step)) else in_itk)
    identifiers = (str(first.header.get("FrameOfReferenceUID") or ""), patient_id(first.header))
    return frames, Grid(shape, stored.affine, slice_places=places, stored=stored, identifiers=identifiers)


def _slice_places(path: Path, frames: list[Frame], depths: np.ndarray) -> np.ndarray | None:
    """`Grid.slice_places`. Slices that repeat or are missing are refused."""
    gaps = np.diff(depths)
    if gaps.min() < 1e-3 * np.linalg.norm(frames[0].plane[0]):
        first = int(gaps.argmin())
        one, other = frames[first].header, frames[first + 1].header
        varying = [key for key in _VARYING if one.get(key) != other.get(key)]
        raise Refusal(
            f"{path}: slice positions repeat, differing in {listing(varying) or 'frame or instance number'}. "
            "Keep one echo, phase or time point."
        )
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    rounding = _ROUNDING * (min(5 * usual, 1) + usual)
    evenly = np.linspace(0, float(depths[-1]), len(depths))
    drift = abs(depths - evenly).max()
    if np.abs(gaps - usual).max() <= rounding and drift <= rounding + 0.18 * usual:
        return None
    numbers = [frame.header.get("InstanceNumber") or 0 for frame in frames]
    for index, gap in enumerate(gaps):
        around = np.concatenate([gaps[max(index - 2, 0) : index], gaps[index + 1 : index + 3]])
        least = around.min(initial=gap)
        skipped = abs(numbers[index + 1] - numbers[index]) == round(gap / gaps.min()) > 1
        beside = [side.min() for side in (gaps[max(index - 2, 0) : index], gaps[index + 1 : index + 3]) if len(side)]
        # A change of distance leaves other gaps on its two sides, and a missing slice the same ones.
        is_lone = gap > 1.5 * least and max(beside) - least <= rounding
        is_last_of_a_change = len(beside) == 1 and abs(gap - gaps[1 if index == 0 else -2]) <= rounding
        if skipped or (is_lone and not is_last_of_a_change):
            between = " and ".join(frame.header.source.name for frame in frames[index : index + 2])
            raise Refusal(
                f"{path}: lacks a slice ({gap:#.3g} mm after slice {index + 1}, between {between}, against "
                f"{min(least, usual):#.3g} mm elsewhere). Restore the missing file, or export the series again."
            )
    return depths / depths[-1] * (len(depths) - 1)
