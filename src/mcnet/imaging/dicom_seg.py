"""Writing a mask as DICOM-SEG."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mcnet import __version__
from mcnet.errors import Refusal, reading
from mcnet.imaging.dicom import Series, read_series
from mcnet.imaging.exports import class_colour
from mcnet.imaging.volume import Volume
from mcnet.storage.files import replacing

_UTF_8 = "ISO_IR 192"
# Tags that DICOM-SEG must copy from its source, and that anonymisers often drop.
_COPIED_TAGS = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime",
                "AccessionNumber")  # fmt: skip
_SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


def write_dicom_seg(path: Path, mask: Volume, names: Mapping[int, str], source: Path, choice: str | None) -> None:
    """The file refers to each slice of the source series, and carries its patient and study as DICOM requires."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    series = read_series(source, choice)
    if not series.grid.measured:
        raise Refusal(f"{source}: has no slice positions, which DICOM-SEG needs. Leave out dicom-seg.")
    frames, tissue = series.frames, codes.SCT.Tissue
    planes = mask.voxels.T[np.argsort([frame.index for frame in frames], kind="stable")]
    with reading(source, "the source of a DICOM-SEG"), warnings.catch_warnings(action="ignore"):
        algorithm = hd.AlgorithmIdentificationSequence("mcnet", codes.DCM.ArtificialIntelligence, __version__)
        segments = []
        for number, name in enumerate(names.values(), 1):
            colour = hd.color.CIELabColor.from_rgb(*class_colour(number - 1))
            label = " ".join(name.replace("\\", "/").split())[:64]
            segments.append(
                hd.seg.SegmentDescription(number, label, tissue, tissue, "AUTOMATIC", algorithm, display_color=colour)
            )
        numbers = np.searchsorted([0, *names], planes).astype(np.uint8)
        segmentation = hd.seg.Segmentation(
            _mended_headers(series), numbers, "BINARY", segments, hd.UID(), 900, hd.UID(), 1, "mcnet", "mcnet",
            __version__, "0", series_description="mcnet, for research only", pixel_measures=_pixel_measures(series),
        )  # fmt: skip
        segmentation.SpecificCharacterSet = _UTF_8
    with replacing(path) as partial:
        segmentation.save_as(partial)


def _pixel_measures(series: Series) -> Any:
    """From the slices' positions, since the source's own tags may be stale."""
    import highdicom as hd

    first, grid = series.frames[0], series.grid
    gap = float(f"{abs(np.linalg.det(grid.affine[:3, :3])) / grid.spacing[:2].prod():.6g}")
    spacing = [float(size) for size in first.get("PixelMeasuresSequence", "PixelSpacing")]
    return hd.PixelMeasuresSequence(spacing, gap, gap if grid.slice_places is None else None)


def _mended_headers(series: Series) -> list[Any]:
    """The source files' headers, as alike and as complete as the library wants them."""
    from pydicom import uid

    headers = list({id(frame.header): frame.header for frame in series.frames}.values())
    first = headers[0]
    shared = {keyword: first.get(keyword) or uid.generate_uid() for keyword in _SHARED_UIDS}
    shared |= {
        keyword: first.get(keyword) for keyword in ("ImageOrientationPatient", "PixelSpacing") if keyword in first
    }
    for header in headers:
        _decode_text(header)
        header.update(shared | {keyword: "" for keyword in _COPIED_TAGS if keyword not in header})
        header.SOPInstanceUID = header.get("SOPInstanceUID") or uid.generate_uid()
        header.SOPClassUID = header.SOPClassUID or uid.SecondaryCaptureImageStorage
        header.SliceThickness = f"{series.grid.spacing[2]:.6g}"
        header.pop("SpacingBetweenSlices", None)
        if header.PatientSex not in ("M", "F", "O"):
            header.PatientSex = ""
        for keyword in ("PatientBirthDate", "StudyDate", "StudyTime"):
            if not _is_date_or_time(header[keyword]):
                setattr(header, keyword, "")
    return headers


def _decode_text(header: Any) -> None:
    """What is copied into the SEG must not keep the bytes of the source's character set."""
    for element in header.iterall():
        if element.VR == "PN" and element.VM == 1:
            element.value = str(element.value)
    header.SpecificCharacterSet = _UTF_8


def _is_date_or_time(element: Any) -> bool:
    from pydicom.valuerep import DA, TM

    try:
        (DA if element.VR == "DA" else TM)(element.value)
    except ValueError:
        return False
    return True
