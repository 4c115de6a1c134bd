"""The two benchmarks of the MC-Net paper: their splits, and the field's preprocessing of their archives."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mcnet.errors import Refusal, dimensions, note, reading
from mcnet.imaging.dicom import read_series
from mcnet.imaging.reading import read_file
from mcnet.storage.files import replacing

LA_TEST = """
    UPT6DX9IQY9JAZ7HJKA7 UTBUJIWZMKP64E3N73YC ULHWPWKKLTE921LQLH1P V0MZOWJ6MU3RMRCV9EXR VDOF02M8ZHEAADFMS6NP
    VG4C826RAAKVMV9BQLVD VIXBEFTNVHZWKAKURJBN VQ2L3WM8KEVF6L44E6G9 WBG9WYZ1B25WDT5WAT8T WMDG2EFA6L2SNDZXIRU0
    WNPKE0W404QE9AELX1LR WSJB9P4JCXUVHBOYFVWL WW8F5CO4S4K5IM5Z7EXX X18LU5AOBNNDMLTA0JZL XYDLYJ5CS19FDBVLJIPI
    Y7ZU0B2APPF54WG6PDMF YDKD1HVHSME6NVMA8I39 Z9GMG63CJLL0VW893BB1 ZIJLJAVQV3FJ6JSQOH1E ZQPMJ4XEC5A4BISD45P1
""".split()  # noqa: SIM905
PANCREAS_TRAINING = (
    57, 18, 62, 31, 20, 17, 32, 79, 61, 64, 70, 19, 48, 76, 41, 52, 49, 71, 72, 34, 10, 15, 77, 80, 27, 47, 22, 14, 68,
    58, 7, 11, 24, 42, 82, 35, 12, 55, 75, 78, 16, 13, 53, 23, 56, 33, 38, 30, 81, 29, 36, 44, 2, 45, 26, 65, 66, 43,
    28, 63, 69, 3,
)  # fmt: skip
PANCREAS_TEST = (1, 4, 5, 6, 8, 9, 21, 25, 37, 39, 40, 46, 50, 51, 54, 59, 60, 67, 73, 74)
PANCREAS_WITHDRAWN = (25, 70)
"""Further crops of case 2, which version 2 of the data set no longer has."""


def case_number(name: str) -> int | None:
    """The first number in a name."""
    digits = re.search(r"\d+", name)
    return int(digits[0]) if digits else None


def recognise(training: Sequence[str], test: Sequence[str]) -> str | None:
    """The benchmark whose published split this is, in its order."""
    if set(test) == set(LA_TEST) and len(training) == 80 and list(training) == sorted(training):
        return "la"
    if tuple(map(case_number, training)) == PANCREAS_TRAINING and set(map(case_number, test)) == set(PANCREAS_TEST):
        return "pancreas"
    return None


def _crop_in_plane(source: Path, mask: np.ndarray, side: int, margins: np.ndarray) -> tuple[slice, ...]:
    if not mask.any():
        raise Refusal(f"{source}: is empty, so there is nothing to crop around. Download it again.")
    box = []
    for indices, (before, after) in zip(np.nonzero(mask), margins, strict=False):
        low, high = int(indices.min()), int(indices.max())
        extra = max(side - (high - low), 0) // 2
        box.append(slice(max(low - extra - before, 0), high + extra + after))
    return tuple(box)


def _standardised(image: np.ndarray) -> np.ndarray:
    return ((image - image.mean(dtype=np.float64)) / image.std(dtype=np.float64)).astype(np.float32)


def _same_shape(source: Path, image: np.ndarray, mask: np.ndarray) -> None:
    if image.shape != mask.shape:
        raise Refusal(
            f"{source}: has {dimensions(mask.shape)} voxels, its scan {dimensions(image.shape)}. Download both again."
        )


def preprocess_la(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """One case of the challenge: standardised, then cropped in-plane around its mask."""
    image, mask = read_file(folder / "lgemri.nrrd").voxels, read_file(folder / "laendo.nrrd").voxels > 0
    _same_shape(folder / "laendo.nrrd", image, mask)
    # The original margins were unseeded; ours follow from the case's name.
    margins = np.random.default_rng(zlib.crc32(folder.name.encode())).integers(10, 20, (2, 2))
    box = _crop_in_plane(folder / "laendo.nrrd", mask, 112, margins)
    return _standardised(image)[box], mask[box]


def preprocess_pancreas(series: Path, label: Path) -> tuple[np.ndarray, np.ndarray]:
    """One case: resampled to 1 mm, cropped around its mask, windowed and standardised."""
    import SimpleITK as sitk

    with reading(series, "a numbered DICOM series"):
        order = np.argsort([int(frame.header.InstanceNumber) for frame in read_series(series, None).frames])
    image, outline = read_file(series).voxels[:, :, order], read_file(label)
    _same_shape(label, image, outline.voxels)
    mask = _lined_up(label, image, outline.voxels > 0)
    spacing = outline.grid.spacing.tolist()
    size = [int(side * step + 1e-3) for side, step in zip(image.shape, spacing, strict=True)]

    def millimetre(voxels: np.ndarray, interpolator: int) -> np.ndarray:
        stored = sitk.GetImageFromArray(voxels.T)
        stored.SetSpacing(spacing)
        return sitk.GetArrayFromImage(
            sitk.Resample(stored, size, sitk.Transform(), interpolator, useNearestNeighborExtrapolator=True)
        ).T

    image, mask = millimetre(image, sitk.sitkBSpline), millimetre(mask.astype(np.uint8), sitk.sitkNearestNeighbor)
    box = _crop_in_plane(label, mask, 96, np.full((2, 2), 25))
    # Scaling the window to [0, 1] first would change nothing after standardising.
    return _standardised(image[box].clip(-125, 275)), mask[box]


def _lined_up(label: Path, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The labels' headers do not relate them to the series, so check that the mask lies on soft tissue."""
    tissue = (image > 0) & (image < 250)
    flips = [(), (2,), (1,), (0,), (1, 2), (0, 2), (0, 1), (0, 1, 2)]
    shares = [float(tissue[np.flip(mask, axes)].mean()) if mask.any() else 0.0 for axes in flips]
    best = int(np.argmax(shares))
    if shares[best] < shares[0] + 0.2:
        return mask
    note(
        f"{label}: only {shares[0]:.0%} of the mask lay on soft tissue, so it was mirrored along axes {flips[best]} "
        f"({shares[best]:.0%}). Look at it with mcnet check -o."
    )
    return np.flip(mask, flips[best])


def write_hdf5(path: Path, image: np.ndarray, mask: np.ndarray) -> None:
    """In the field's layout."""
    import h5py

    with replacing(path) as partial, h5py.File(partial, "w") as file:
        file.create_dataset("image", data=image, compression="gzip")
        file.create_dataset("label", data=mask.astype(np.uint8), compression="gzip")
