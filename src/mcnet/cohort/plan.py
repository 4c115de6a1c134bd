"""The plan: how any scan becomes the network's input, and what the training scans looked like."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mcnet.cohort.appearance import Appearance
from mcnet.cohort.facts import intensity_quantiles
from mcnet.cohort.labels import UNKNOWN
from mcnet.cohort.normalisation import Normalisation
from mcnet.errors import Refusal, dimensions
from mcnet.imaging import Grid, Volume
from mcnet.imaging.alignment import Reorientation, reorientation_towards, slice_axis
from mcnet.imaging.grid import MAX_VOXELS, Geometry
from mcnet.imaging.resampling import resample, resample_labels
from mcnet.imaging.warping import straight_grid, straightened, warped
from mcnet.metrics.components import Components

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Usual:
    """What the user's masks have of one class or region, beside its range of volumes."""

    volumes: int = 0
    """How many that range comes from."""
    pieces: int = 1
    """The most connected components in one mask, specks aside."""
    at_edge: bool = False
    """Whether it comes near the edge of any scan."""


@dataclass(frozen=True)
class Plan:
    """How any scan becomes the network's input, and what the training scans looked like."""

    geometry: Geometry
    """What the training scans stored: their place in the patient (world), their spacing, or none."""
    frame: tuple[tuple[float, float, float], ...]
    """Columns: the directions in the patient of the network's three axes."""
    slice_axis: int | None
    """The network's axis across thick slices."""
    spacing: tuple[float, float, float]
    """In millimetres, or in the scans' own voxels where they have no geometry."""
    normalisation: tuple[Normalisation, ...]
    """For each channel."""
    patch: Triple
    """In voxels."""
    kernels: tuple[Triple, ...]
    """Of each level of the network."""
    strides: tuple[Triple, ...]
    """From each level to the next."""
    flip_axes: tuple[int, ...] = ()
    """Those that may be mirrored in training."""
    sparse: bool = False
    """Whether a random patch would often miss the target."""
    class_sizes: tuple[tuple[float, float], ...] = ()
    """Each class's or region's smallest and largest labelled volume, in millilitres or else voxels; 0 if no mask has
    the whole of it."""
    smallest_components: tuple[float, ...] = ()
    """Each class's smallest outlined connected component, in the same unit; 0 where that is unknown."""
    appearance: Appearance | None = None
    """The range of the training scans' intensities and fields of view."""
    usual: tuple[Usual, ...] = ()
    """For each class or region; empty where that was not recorded."""

    def shares_unit(self, grid: Grid) -> bool:
        """Whether plan and scan are both in millimetres, or both in voxels."""
        return grid.measured == (self.geometry != "none")

    @property
    def voxel_size(self) -> float:
        """Of the network's voxels, in the unit of `class_sizes`."""
        return math.prod(self.spacing) / (1 if self.geometry == "none" else 1000)

    def unlike(self, scan: Volume) -> list[str]:
        """The traits in which a scan is far from the training scans."""
        if self.appearance is None:
            return []
        return self.appearance.differences(intensity_quantiles(scan), scan.grid, self.shares_unit(scan.grid))

    def reorientation(self, grid: Grid) -> Reorientation:
        """What brings a scan's axes to the network's."""
        if self.geometry == "none" or not grid.measured:
            return Reorientation()
        return reorientation_towards(grid, np.array(self.frame), None if self.slice_axis is None else slice_axis(grid))

    def shape(self, grid: Grid) -> Triple:
        """The size of a scan as the network sees it."""
        grid = straight_grid(grid)
        reoriented = self.reorientation(grid).grid(grid)
        if not self.shares_unit(grid):
            return (reoriented.shape[0], reoriented.shape[1], reoriented.shape[2])
        # The nudge keeps a size of exactly one half from being settled by the header's rounding.
        x, y, z = (max(1, round(size + 0.01)) for size in reoriented.spacing * reoriented.shape / self.spacing)
        if x * y * z > MAX_VOXELS:
            raise Refusal(
                f"A scan of {grid} would have {dimensions((x, y, z))} voxels at the model's spacing; the limit is "
                f"{MAX_VOXELS:,}. Check the scan's spacing and its unit."
            )
        return x, y, z

    def prepare(self, scan: Volume) -> np.ndarray:
        """(channels, x, y, z) in float32: reoriented, resampled and normalised."""
        scan = straightened(scan)
        reorientation, shape = self.reorientation(scan.grid), self.shape(scan.grid)
        channels = []
        for channel, normalisation in zip(scan.channels, self.normalisation, strict=True):
            channels.append(resample(reorientation.apply(normalisation.before_resampling(channel)), shape))
            normalisation.after_resampling(channels[-1])
        return channels[0][None] if len(channels) == 1 else np.stack(channels)

    def prepare_labels(self, codes: np.ndarray, grid: Grid) -> np.ndarray:
        """`Labels.codes` at the network's resolution, where each component and each stroke keeps at least one voxel."""
        if not grid.is_regular:
            codes, grid = warped(codes, grid, straight_grid(grid)), straight_grid(grid)
        codes = self.reorientation(grid).apply(codes)
        resampled = resample_labels(codes, self.shape(grid), UNKNOWN)
        if resampled.shape != codes.shape:
            _restore_lost_components(codes, resampled, len(self.smallest_components))
        return resampled


def _restore_lost_components(original: np.ndarray, resampled: np.ndarray, classes: int) -> None:
    scale = np.divide(resampled.shape, original.shape)
    for index, box in enumerate(ndimage.find_objects(original, classes), 1):
        if box is None:
            continue
        components = Components(original[box] == index)
        voxels, numbers = components.voxels(np.ones(len(components.sizes), bool))
        places = [((voxels[axis] + box[axis].start + 0.5) * scale[axis]).astype(int) for axis in range(3)]
        flat = np.ravel_multi_index(places, resampled.shape)
        surviving = np.bincount(numbers, resampled.flat[flat] == index)
        for lost in np.flatnonzero(surviving == 0):
            covered, counts = np.unique(flat[numbers == lost], return_counts=True)
            resampled.flat[covered[counts.argmax()]] = index
