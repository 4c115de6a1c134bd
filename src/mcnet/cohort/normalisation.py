"""Bringing a channel's values to the scale on which a network learns."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

Scheme = Literal["robust", "z-score", "ct", "keep-standardised", "min-max", "8-bit", "none"]
DECLARED_SCHEMES: dict[str, Scheme] = {
    "ct": "ct",
    "zscore": "z-score",
    "rescale_to_0_1": "min-max",
    "rgb_to_0_1": "8-bit",
    "nonorm": "none",
}
"""By channel name in lower case, as in nnU-Net."""

_SAMPLE = 200_000
_PADDED_FACE = 0.75
"""A value that fills this share of one of the scan's six faces is padding."""
_TAIL = 0.005
"""The share of values at each end that count as no more extreme than the next."""
_LINEAR_RANGE = 5.0
"""In standard deviations. Values beyond it are compressed and not clipped, since a PET's hot spots lie there."""


@dataclass(frozen=True)
class Normalisation:
    """One channel's scheme.

    Attributes:
        kind: The scheme's name.
        window: For CT: the range of Hounsfield units that is kept.
        mean: For CT: the centre, for every scan.
        deviation: For CT: the scale, for every scan.
    """

    kind: Scheme = "z-score"
    window: tuple[float, float] = (0.0, 0.0)
    mean: float = 0.0
    deviation: float = 1.0

    def before_resampling(self, voxels: np.ndarray) -> np.ndarray:
        """What must see the stored values, since resampling smears outliers and the edge of padding."""
        return _robust_z_score(voxels) if self.kind == "robust" else voxels

    def after_resampling(self, voxels: np.ndarray) -> None:
        """In place, since a whole-body scan is large."""
        if self.kind in ("none", "robust"):
            return
        if self.kind == "ct":
            voxels.clip(*self.window, out=voxels)
            centre, scale = self.mean, self.deviation
        elif self.kind == "min-max":
            centre, scale = float(voxels.min()), float(np.ptp(voxels))
        elif self.kind == "8-bit":
            centre, scale = 0.0, 255.0
        else:
            centre = float(voxels.mean(dtype=np.float64))
            scale = float(np.sqrt(np.mean([np.square(plane - np.float64(centre)).mean() for plane in voxels])))
            # The benchmarks were standardised before cropping, so they sit near mean 0 and deviation 1, not on them.
            if self.kind == "keep-standardised" and abs(centre) < 2 and 0.4 < scale < 3 and voxels.min() < 0:
                return
        voxels -= centre
        voxels /= scale or 1.0


def subsample(voxels: np.ndarray) -> np.ndarray:
    """Some 200,000 evenly spread voxels, still in three dimensions."""
    step = max(1, round((math.prod(voxels.shape) / _SAMPLE) ** (1 / 3)))
    return voxels[::step, ::step, ::step]


def _padding_values(voxels: np.ndarray) -> set[float]:
    """Zero always counts, since scanners and skull stripping blank out part of a scan in any shape."""
    found = {0.0}
    for axis in range(3):
        for face in np.moveaxis(voxels, axis, 0)[[0, -1]]:
            middle = np.partition(face, face.size // 2, None)[face.size // 2]
            if np.mean(face == middle) >= _PADDED_FACE:
                found.add(float(middle))
    return found


def _usual_range(ordered: np.ndarray) -> tuple[float, float]:
    if not len(ordered):
        return 0.0, 0.0
    tail = int(_TAIL * len(ordered))
    return float(ordered[tail]), float(ordered[-1 - tail])


def _robust_z_score(voxels: np.ndarray) -> np.ndarray:
    """A z-score whose mean and deviation neither padding nor outliers can move."""
    scores = voxels.astype(np.float32)
    padding = _padding_values(scores)
    # All voxels, and not every nth, so that the axis order of a file makes no difference.
    values = np.sort(scores[~np.isin(scores, list(padding))])
    low, high = _usual_range(values)
    if low == high:
        # Nothing else varies, as in a drawing without noise, so what looked like padding is the background.
        values = np.sort(scores, None)
        low, high = float(values[0]), float(values[-1])
    for value in padding:
        if not low <= value <= high:
            scores[scores == value] = low
    sample = values[:: max(1, len(values) // _SAMPLE)].astype(np.float64).clip(low, high)
    scores -= float(sample.mean())
    scores /= float(sample.std()) or 1.0
    is_extreme = np.abs(scores) > _LINEAR_RANGE
    extreme = scores[is_extreme]
    scores[is_extreme] = np.sign(extreme) * (_LINEAR_RANGE + np.log1p(np.abs(extreme) - _LINEAR_RANGE))
    return scores
