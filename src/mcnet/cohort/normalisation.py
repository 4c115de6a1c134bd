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
_PROBES = 4_000
_CACHED = 2**16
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
            centre, scale = _mean_and_deviation(voxels.ravel("K"))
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


def _nth_lowest(values: np.ndarray, rank: int) -> float:
    """Exact, and quick for a rank in the tail: a sample's bound leaves only a few of the values to be ordered."""
    bound = np.quantile(values[:: 1 + len(values) // _PROBES], 4 * _TAIL, method="higher")
    tail = values[values <= bound]
    return float(np.partition(tail if len(tail) > rank else values, rank)[rank])


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    if not len(values):
        return 0.0, 0.0
    rank = int(_TAIL * len(values))
    return _nth_lowest(values, rank), -_nth_lowest(-values, rank)


def _mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    """Summed in float64, so that the order of the voxels does not show; in parts, since a whole-body scan is large."""
    mean, squares = values.mean(dtype=np.float64), 0.0
    for part in np.array_split(values, 1 + len(values) // _CACHED):
        centred = part - mean
        squares += float(np.einsum("i,i", centred, centred))
    return float(mean), math.sqrt(squares / len(values))


def _robust_z_score(voxels: np.ndarray) -> np.ndarray:
    """A z-score whose mean and deviation neither padding nor outliers can move."""
    scores = voxels.astype(np.float32)
    padding = _padding_values(scores)
    # All voxels, and not every nth, so that the axis order of a file makes no difference.
    values = scores.ravel("K")
    for value in padding:
        values = values[values != value]
    low, high = _usual_range(values)
    if low == high:
        # Nothing else varies, as in a drawing without noise, so what looked like padding is the background.
        values = scores.flatten("K")
        low, high = float(values.min()), float(values.max())
    for value in padding:
        if not low <= value <= high:
            scores[scores == value] = low
    mean, deviation = _mean_and_deviation(values.clip(low, high, out=values))
    scores -= mean
    scores /= deviation or 1.0
    is_extreme = (scores > _LINEAR_RANGE) | (scores < -_LINEAR_RANGE)
    extreme = scores[is_extreme]
    scores[is_extreme] = np.sign(extreme) * (_LINEAR_RANGE + np.log1p(np.abs(extreme) - _LINEAR_RANGE))
    return scores
