"""The plan: how any scan becomes the network's input, and what the training scans looked like."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mcnet.cohort.appearance import Appearance
from mcnet.cohort.facts import intensity_quantiles
from mcnet.errors import Refusal, dimensions
from mcnet.imaging import Grid, Volume
from mcnet.imaging.alignment import Turn, slice_axis, turn_towards
from mcnet.imaging.resampling import resample, resample_labels
from mcnet.imaging.volume import MAX_VOXELS, Geometry

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Normalisation:
    kind: Literal["z-score", "ct", "keep-standardised", "none"] = "z-score"
    window: tuple[float, float] = (0.0, 0.0)
    """For CT: the Hounsfield range kept, and the centre and scale applied to every scan."""
    mean: float = 0.0
    deviation: float = 1.0

    def apply(self, voxels: np.ndarray) -> None:
        """In place, since a whole-body scan is large."""
        if self.kind == "none":
            return
        mean, deviation = self.mean, self.deviation
        if self.kind == "ct":
            voxels.clip(*self.window, out=voxels)
        else:
            mean = float(voxels.mean(dtype=np.float64))
            deviation = float(np.sqrt(np.mean([np.square(plane - np.float64(mean)).mean() for plane in voxels])))
            # The benchmarks were standardised before cropping, so they sit near mean 0 and deviation 1, not on them.
            if self.kind == "keep-standardised" and abs(mean) < 2 and 0.4 < deviation < 3 and voxels.min() < 0:
                return
        voxels -= mean
        voxels /= deviation or 1.0


@dataclass(frozen=True)
class Plan:
    geometry: Geometry
    frame: tuple[tuple[float, float, float], ...]
    """Columns: the directions in the patient of the network's three axes."""
    slice_axis: int | None
    """The network's axis across thick slices."""
    spacing: tuple[float, float, float]
    """In millimetres, or in the scans' own voxels where they have no geometry."""
    normalisation: tuple[Normalisation, ...]
    patch: Triple
    kernels: tuple[Triple, ...]
    strides: tuple[Triple, ...]
    flip_axes: tuple[int, ...] = ()
    sparse: bool = False
    """Whether a random patch would often miss the target."""
    one_piece: tuple[int, ...] = ()
    """Classes that every labelled mask has in one piece; 0 stands for all classes together."""
    class_sizes: tuple[tuple[float, float], ...] = ()
    """Each class's smallest and largest labelled volume, in millilitres or else voxels."""
    appearance: Appearance | None = None

    def shares_unit(self, grid: Grid) -> bool:
        """Whether plan and scan are both in millimetres, or both in voxels."""
        return grid.measured == (self.geometry != "none")

    def unlike(self, scan: Volume) -> list[str]:
        """The traits in which a scan is far from the training scans."""
        if self.appearance is None:
            return []
        return self.appearance.differences(intensity_quantiles(scan), scan.grid, self.shares_unit(scan.grid))

    def turn(self, grid: Grid) -> Turn:
        if self.geometry == "none" or not grid.measured:
            return Turn()
        return turn_towards(grid, np.array(self.frame), None if self.slice_axis is None else slice_axis(grid))

    def shape(self, grid: Grid) -> Triple:
        """The size of a scan as the network sees it."""
        turned = self.turn(grid).grid(grid)
        if not self.shares_unit(grid):
            return (turned.shape[0], turned.shape[1], turned.shape[2])
        # The nudge keeps a size of exactly one half from being settled by the header's rounding.
        x, y, z = (max(1, round(size + 0.01)) for size in turned.spacing * turned.shape / self.spacing)
        if x * y * z > MAX_VOXELS:
            raise Refusal(
                f"A scan of {grid} would have {dimensions((x, y, z))} voxels at the model's spacing; the limit is "
                f"{MAX_VOXELS:,}. Check the scan's spacing and its unit."
            )
        return x, y, z

    def prepare(self, scan: Volume) -> np.ndarray:
        """(channels, x, y, z) in float32: turned, resampled and normalised."""
        turn, shape = self.turn(scan.grid), self.shape(scan.grid)
        channels = [resample(turn.apply(channel), shape) for channel in scan.channels]
        for channel, normalisation in zip(channels, self.normalisation, strict=True):
            normalisation.apply(channel)
        return channels[0][None] if len(channels) == 1 else np.stack(channels)

    def prepare_labels(self, indices: np.ndarray, grid: Grid) -> np.ndarray:
        return resample_labels(self.turn(grid).apply(indices), self.shape(grid))
