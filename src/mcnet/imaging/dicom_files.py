"""DICOM files, loose or in a ZIP archive: finding them, and their headers, frames and pixels."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from mcnet.errors import Refusal, reading
from mcnet.imaging.grid import MAX_VOXELS, check_size
from mcnet.storage.files import is_visible, visible

MASK_MODALITIES = ("SEG", "RTSTRUCT")
File = Path | zipfile.Path

_PLACEHOLDER_ID = re.compile(
    r"anon[a-z]*|de-?identified|removed|unknown|none|null|n/?a|no.?id|patient.?(id)?|id|[\W_0x]*", re.IGNORECASE
)
_FIRST_TAG = re.compile(rb"\x08\x00[\x00\x01\x05\x08\x12\x13\x16]\x00(UL|CS|DA|TM|UI|.\x00\x00\x00)", re.DOTALL)
"""How a file without the preamble and the file meta begins."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a classic file, or one frame of a multi-frame file."""

    header: Any
    index: int = 0

    @cached_property
    def _groups(self) -> list[Any]:
        own = self.header.get("PerFrameFunctionalGroupsSequence")
        return ([own[self.index]] if own else []) + list(self.header.get("SharedFunctionalGroupsSequence") or [])

    def get(self, group: str, keyword: str, default: Any = None) -> Any:
        """A tag from this frame's functional `group`, else from the shared one, else from the header."""
        for groups in self._groups:
            if groups.get(group) and keyword in groups.get(group)[0]:
                return groups.get(group)[0].get(keyword)
        value = self.header.get(keyword)
        return default if value is None else value

    def _of_detector(self, keyword: str) -> Any:
        """A reconstructed SPECT keeps its geometry there."""
        detectors = self.header.get("DetectorInformationSequence")
        return detectors[0].get(keyword) if detectors and "RECON TOMO" in self.header.get("ImageType", "") else None

    @cached_property
    def position(self) -> np.ndarray | None:
        """Of the first pixel, in LPS millimetres."""
        if stated := self.get("PlanePositionSequence", "ImagePositionPatient"):
            return np.array(stated, float)
        first, gap = self._of_detector("ImagePositionPatient"), self.header.get("SpacingBetweenSlices")
        return np.array(first, float) + self.index * float(gap) * self.normal if first and gap else None

    @cached_property
    def cosines(self) -> np.ndarray | None:
        """The LPS directions of a row and of a column."""
        stated = self.get("PlaneOrientationSequence", "ImageOrientationPatient")
        stated = stated or self._of_detector("ImageOrientationPatient")
        return np.array(stated, float).reshape(2, 3) if stated else None

    @cached_property
    def plane(self) -> np.ndarray:
        """The LPS steps from one column to the next, and from one row to the next."""
        spacing = self.get("PixelMeasuresSequence", "PixelSpacing")
        if self.cosines is None or spacing is None:
            raise Refusal(f"{self.header.source}: has no orientation or no pixel spacing. Export the series again.")
        # PixelSpacing gives the distance between rows first.
        return self.cosines * np.array(spacing, float)[::-1, None]

    @property
    def normal(self) -> np.ndarray:
        """Of its plane, with length 1."""
        normal = np.cross(*self.plane)
        return normal / np.linalg.norm(normal)


def is_dicom(path: File) -> bool:
    """By its first bytes or its ending."""
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() == ".dcm":
        return True
    with reading(path, "a file"), path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (path.suffix.lower() != ".raw" and bool(_FIRST_TAG.match(start)))


def is_archive(path: Path) -> bool:
    """Whether it is a ZIP file."""
    return path.suffix.lower() == ".zip" and path.is_file()


def dicom_files(path: Path) -> Iterator[File]:
    """Those at or under a path."""
    if is_archive(path):
        with reading(path, "a ZIP archive"):
            root = zipfile.Path(path)
            names = sorted(name for name in root.root.namelist() if all(map(is_visible, name.split("/"))))
        yield from filter(is_dicom, (root / name for name in names))
    elif is_dicom(path):
        yield path
    for entry in visible(path):
        yield from dicom_files(entry)


def _opened(path: File) -> IO[bytes]:
    if isinstance(path, Path):
        return path.open("rb")
    if path.root.getinfo(path.at).file_size > 2 * MAX_VOXELS:
        raise Refusal(f"{path}: unpacks to more than the limit of {2 * MAX_VOXELS:,} bytes. Export the series again.")
    # Read to its end, so that the archive's checksum is verified.
    return io.BytesIO(path.read_bytes())


def read_header(path: File) -> Any:
    """All but the pixels, and in `source` the path."""
    import pydicom

    with reading(path, "DICOM"), warnings.catch_warnings(action="ignore"), _opened(path) as file:
        header: Any = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        header.source, header.pixels_start, header.buffer = path, file.tell(), None
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if not (kind or "Rows" in header):
            raise ValueError("it is truncated or not DICOM")
        if kind and "ImageStorage" in kind.keyword and "Rows" not in header:
            raise ValueError("it is truncated")
        header.SOPClassUID = kind
        return header


def read_pixels(header: Any) -> np.ndarray:
    """Stored values as (frames, rows, columns)."""
    import pydicom
    from pydicom.pixels import get_decoder

    from mcnet.imaging.jpeg import plugin_for

    path, uid = header.source, pydicom.uid
    unstated = uid.ImplicitVRLittleEndian if header.original_encoding[0] else uid.ExplicitVRLittleEndian
    syntax = header.file_meta.get("TransferSyntaxUID") or unstated
    with reading(path, "DICOM"), _opened(path) as file:
        if syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian):
            plain = _plain_pixels(header, file, syntax.is_implicit_VR)
            if plain is not None:
                return plain
        plugin = plugin_for(syntax)
        try:
            decodable = get_decoder(syntax).is_available
        except NotImplementedError:
            decodable = False
        if not decodable:
            raise Refusal(f"{path}: no decoder is installed for {syntax.name}. Export it uncompressed, or as NIfTI.")
        file.seek(0)
        whole = pydicom.dcmread(file, force=True)
        whole.file_meta.TransferSyntaxUID = syntax
        return pydicom.pixels.pixel_array(whole, decoding_plugin=plugin).reshape(-1, header.Rows, header.Columns)


def _plain_pixels(header: Any, file: IO[bytes], is_implicit: bool) -> np.ndarray | None:
    """Uncompressed 16-bit pixels, as most CT and MR has them, without parsing the header a second time."""
    shape = (int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns)
    size = 2 * shape[0] * shape[1] * shape[2]
    file.seek(header.pixels_start)
    start = file.read(8 if is_implicit else 12)
    if header.BitsAllocated != 16 or start[:4] != b"\xe0\x7f\x10\x00" or start[-4:] != size.to_bytes(4, "little"):
        return None
    pixels = np.frombuffer(file.read(size), "<i2" if header.PixelRepresentation else "<u2").reshape(shape)
    unused = 16 - header.BitsStored
    return pixels << unused >> unused if unused else pixels


def frames_of(header: Any) -> list[Frame]:
    """A file's slices."""
    count = int(header.get("NumberOfFrames") or 1)
    check_size(header.source, (header.Columns, header.Rows, count))
    if count > 65535:
        raise Refusal(f"{header.source}: declares {count:,} frames; the limit is 65,535. Export it again.")
    return [Frame(header, index) for index in range(count)]


def patient_id(header: Any) -> str:
    """The PatientID, unless it is one that anonymisers give to everyone."""
    stated = str(header.get("PatientID") or "").strip()
    return "" if _PLACEHOLDER_ID.fullmatch(stated) else stated
