"""DICOM series and multi-frame files. Geometry comes from the slices' positions and from nothing else."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mcnet.errors import Refusal, listing, reading
from mcnet.imaging.grid import LPS_TO_RAS, Grid, check_size
from mcnet.imaging.volume import Volume
from mcnet.storage.files import visible

MASK_MODALITIES = ("SEG", "RTSTRUCT")
_NOT_SCANS = (*MASK_MODALITIES, "RTDOSE")
_VARYING = ("EchoTime", "EchoNumbers", "TriggerTime", "TemporalPositionIdentifier", "DiffusionBValue",
            "AcquisitionNumber", "ImageType", "AcquisitionTime")  # fmt: skip
_PLACEHOLDER_ID = re.compile(
    r"anon[a-z]*|de-?identified|removed|unknown|none|null|n/?a|no.?id|patient.?(id)?|id|[\W_0x]*", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a classic file, or one frame of a multi-frame file."""

    header: Any
    index: int = 0

    def get(self, group: str, keyword: str, default: Any = None) -> Any:
        """A tag from this frame's functional `group`, else from the shared one, else from the header."""
        own = self.header.get("PerFrameFunctionalGroupsSequence")
        for groups in ([own[self.index]] if own else []) + list(self.header.get("SharedFunctionalGroupsSequence", [])):
            if groups.get(group) and keyword in groups.get(group)[0]:
                return groups.get(group)[0].get(keyword)
        value = self.header.get(keyword)
        return default if value is None else value

    @property
    def position(self) -> Any:
        """Of the first pixel, in LPS millimetres."""
        return self.get("PlanePositionSequence", "ImagePositionPatient")

    @property
    def plane(self) -> np.ndarray:
        """The LPS steps from one column to the next, and from one row to the next."""
        cosines = self.get("PlaneOrientationSequence", "ImageOrientationPatient")
        spacing = self.get("PixelMeasuresSequence", "PixelSpacing")
        if cosines is None or spacing is None:
            raise Refusal(f"{self.header.filename}: has no orientation or no pixel spacing. Export the series again.")
        # PixelSpacing gives the distance between rows first.
        return np.array(cosines, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]


def is_dicom(path: Path) -> bool:
    """By its magic bytes or its ending."""
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with reading(path, "a file"), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or path.suffix.lower() == ".dcm"


def dicom_files(path: Path) -> Iterator[Path]:
    """Those at or under a path."""
    if is_dicom(path):
        yield path
    for entry in visible(path):
        yield from dicom_files(entry)


def read_header(path: Path) -> Any:
    """All but the pixels."""
    import pydicom

    with reading(path, "DICOM"), warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if "SOPClassUID" not in header:
            raise ValueError("it is truncated or not DICOM")
        if "ImageStorage" in header.SOPClassUID.keyword and "Rows" not in header:
            raise ValueError("it is truncated")
        return header


def read_pixels(header: Any) -> np.ndarray:
    """Stored values as (frames, rows, columns)."""
    from pydicom.pixels import get_decoder, pixel_array

    from mcnet.imaging.jpeg import plugin_for

    path, syntax = header.filename, header.file_meta.get("TransferSyntaxUID")
    plugin = plugin_for(syntax)
    try:
        decodable = get_decoder(syntax).is_available
    except (NotImplementedError, TypeError):
        decodable = False
    if not decodable:
        name = getattr(syntax, "name", "an unstated transfer syntax")
        raise Refusal(f"{path}: no decoder is installed for {name}. Export it uncompressed, or convert it to NIfTI.")
    with reading(path, "DICOM"):
        return pixel_array(path, decoding_plugin=plugin).reshape(-1, header.Rows, header.Columns)


def frames_of(header: Any) -> list[Frame]:
    """A file's slices."""
    count = int(header.get("NumberOfFrames") or 1)
    check_size(header.filename, (header.Columns, header.Rows, count))
    if count > 65535:
        raise Refusal(f"{header.filename}: declares {count:,} frames; the limit is 65,535. Export it again.")
    return [Frame(header, index) for index in range(count)]


def series_frames(path: Path, series: str | None) -> tuple[list[Frame], Grid]:
    """The slices of the one chosen series in `path`, in order along their normal, and their grid."""
    with reading(path, "DICOM"), warnings.catch_warnings(action="ignore"):
        frames = [frame for header in _chosen_series(path, series) for frame in frames_of(header)]
        first = frames[0].header
        shape = (int(first.Columns), int(first.Rows), len(frames))
        check_size(path, shape)
        if first.get("SamplesPerPixel", 1) != 1 or len(frames) == 1:
            raise Refusal(f"{path}: is a single slice or RGB, of shape {shape}. Give the folder of a grey 3D series.")
        if all(frame.header is first for frame in frames) and frames[0].position is None:
            return frames, Grid.plain(shape)
        return _stacked(path, frames, shape)


def read_dicom(path: Path, series: str | None) -> Volume:
    """A series in a folder, or a multi-frame file, in its modality's units."""
    frames, grid = series_frames(path, series)
    places = defaultdict(list)
    for place, frame in enumerate(frames):
        places[frame.header.filename].append((place, frame))
    with reading(path, "DICOM"), warnings.catch_warnings(action="ignore"):
        voxels = np.empty(grid.shape[::-1], np.float32)
        for members in places.values():
            pixels = read_pixels(members[0][1].header)
            for place, frame in members:
                slope = float(frame.get("PixelValueTransformationSequence", "RescaleSlope", 1))
                intercept = float(frame.get("PixelValueTransformationSequence", "RescaleIntercept", 0))
                voxels[place] = pixels[frame.index] * slope + intercept
    return Volume(voxels.T, grid, patient=_patient(frames[0].header))


def _patient(header: Any) -> str:
    """The PatientID, unless it is one that anonymisers give to everyone."""
    stated = str(header.get("PatientID") or "").strip()
    return "" if _PLACEHOLDER_ID.fullmatch(stated) else stated


def _chosen_series(path: Path, choice: str | None) -> list[Any]:
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for header in map(read_header, dicom_files(path)):
        if "Rows" in header and header.get("Modality") not in _NOT_SCANS:
            # A second copy of a file is not a second slice; some exporters give all slices one instance UID.
            identity = [header.get(key) for key in ("SOPInstanceUID", "ImagePositionPatient", *_VARYING)]
            found[header.get("SeriesInstanceUID", "")][str(identity)] = header
    everything = [list(members.values()) for members in found.values()]
    if not everything:
        raise Refusal(f"{path}: holds no DICOM images. Give a scan file or the folder of a series.")
    chosen = [headers for headers in everything if choice is None or choice in _series_names(headers[0])]
    if len(chosen) != 1:
        described = (
            "number {} {!r} ({count} slices, UID {})".format(
                *_series_names(headers[0]), count=sum(len(frames_of(header)) for header in headers)
            )
            for headers in everything
        )
        raise Refusal(
            f"{path}: holds {len(everything)} series: {listing(described)}. "
            "Choose one with --series and its number, description or UID."
        )
    return chosen[0]


def _series_names(header: Any) -> list[str]:
    return [str(header.get(key, "")) for key in ("SeriesNumber", "SeriesDescription", "SeriesInstanceUID")]


def _stacked(path: Path, frames: list[Frame], shape: tuple[int, int, int]) -> tuple[list[Frame], Grid]:
    plane = frames[0].plane
    for frame in frames:
        same_size = (frame.header.Columns, frame.header.Rows) == shape[:2]
        if frame.position is None or not same_size or not np.allclose(frame.plane, plane, atol=1e-3):
            raise Refusal(
                f"{frame.header.filename}: has no position, or another size or orientation than the rest of its "
                "series. Remove localisers and keep one stack."
            )
    normal = np.cross(*plane) / np.linalg.norm(np.cross(*plane))
    frames = sorted(frames, key=lambda frame: float(np.array(frame.position, float) @ normal))
    positions = np.array([frame.position for frame in frames], float)
    _check_stack(path, frames, positions, normal)
    affine = np.eye(4)
    step = normal * ((positions[-1] - positions[0]) @ normal) / (len(frames) - 1)
    affine[:3] = np.column_stack([*plane, step, positions[0]])
    return frames, Grid(shape, LPS_TO_RAS @ affine)


def _check_stack(path: Path, frames: list[Frame], positions: np.ndarray, normal: np.ndarray) -> None:
    depths = positions @ normal
    gaps = np.diff(depths)
    if gaps.min() < 1e-3:
        first = int(gaps.argmin())
        one, other = frames[first].header, frames[first + 1].header
        varying = [key for key in _VARYING if one.get(key) != other.get(key)]
        raise Refusal(
            f"{path}: slice positions repeat, differing in {listing(varying) or 'frame or instance number'}. "
            "Keep one echo, phase or time point."
        )
    causes = []
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    worst = int(np.abs(gaps - usual).argmax())
    drift = np.abs(depths - np.linspace(depths[0], depths[-1], len(depths))).max()
    if abs(gaps[worst] - usual) > 0.02 + 0.02 * usual or drift > 0.02 + 0.2 * usual:
        between = " and ".join(Path(frame.header.filename).name for frame in frames[worst : worst + 2])
        causes.append(
            f"a missing slice or uneven gaps ({gaps[worst]:.2f} mm after slice {worst + 1}, between {between}, "
            f"against {usual:.2f} mm elsewhere)"
        )
    sideways = np.linalg.norm(positions - positions[0] - np.outer(depths - depths[0], normal), axis=1).max()
    if sideways > 0.03 + 2e-3 * (depths[-1] - depths[0]):
        tilt = np.degrees(np.arctan2(sideways, depths[-1] - depths[0]))
        causes.append(f"{tilt:.1f} degrees of gantry tilt, which shears the grid")
    if causes:
        raise Refusal(
            f"{path}: has {' and '.join(causes)}. Restore any missing file, or resample the series to a regular grid "
            "with dcm2niix or 3D Slicer."
        )
