"""The few numbers about each scan and mask that checking and planning need, so that no voxels stay in memory."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mcnet.imaging import Grid, Mask, Volume
from mcnet.metrics.pieces import in_several_pieces

QUANTILES = (0.5, 5, 25, 50, 75, 95, 99.5)
_SAMPLE = 200_000


@dataclass(frozen=True, eq=False)
class ScanFacts:
    grid: Grid
    fingerprint: str
    """Shared by every copy of the scan, however it is stored."""
    identity: str
    """Changes with any voxel, or with the grid."""
    quantiles: np.ndarray
    """(channels, QUANTILES)"""


@dataclass(frozen=True, eq=False)
class StructureFacts:
    name: str | None
    voxels: int
    box: np.ndarray
    """The first index and the one past the last, (2, 3)."""
    centre: np.ndarray
    thickness: float
    """Twice the volume over the surface area: a slab's thickness, in the grid's unit."""
    one_piece: bool


@dataclass(frozen=True, eq=False)
class MaskFacts:
    structures: dict[int, StructureFacts]
    identity: str
    one_piece: bool
    """Whether all structures together form one piece."""
    intensities: np.ndarray
    """A sample of the scan's values under the mask, (channels, n)."""


def intensity_quantiles(scan: Volume) -> np.ndarray:
    step = max(1, round((math.prod(scan.grid.shape) / _SAMPLE) ** (1 / 3)))
    # One full sort is several times faster than the partial sorts of np.percentile.
    samples = np.array([np.sort(channel[::step, ::step, ::step], None) for channel in scan.channels])
    weight, below = np.modf(np.divide(QUANTILES, 100) * (samples.shape[1] - 1))
    return (1 - weight) * samples[:, below.astype(int)] + weight * samples[:, np.ceil(below + weight).astype(int)]


def fingerprint(voxels: np.ndarray) -> str:
    """The same for equal voxels in any format, number type or axis order."""
    slowest_first = np.argsort([-abs(stride) for stride in voxels.strides])
    voxels = voxels.transpose(slowest_first)
    sums = [np.zeros(size, np.uint64) for size in voxels.shape]
    for index, plane in enumerate(voxels):
        bits = (plane.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
        bits *= bits >> np.uint64(7) | np.uint64(1)
        sums[0][index] = bits.sum()
        sums[1] += bits.sum(1)
        sums[2] += bits.sum(0)
    profiles = sorted(min(line.tobytes(), line[::-1].tobytes()) for line in sums)
    return hashlib.sha256(b"".join(profiles)).hexdigest()


def _identity(voxels: np.ndarray, context: object) -> str:
    digest = hashlib.sha256(repr((voxels.shape, voxels.strides, voxels.dtype, context)).encode())
    digest.update(voxels.ravel("K").data)
    return digest.hexdigest()[:32]


def scan_identity(scan: Volume) -> str:
    return _identity(scan.voxels, scan.affine.round(4).tolist())


def scan_facts(scan: Volume) -> ScanFacts:
    return ScanFacts(
        scan.grid, "".join(map(fingerprint, scan.channels)), scan_identity(scan), intensity_quantiles(scan)
    )


def mask_facts(mask: Mask, scan: Volume) -> MaskFacts:
    boxes = ndimage.find_objects(mask.values)
    structures = {
        value: _structure(mask.values[box] == value, box, mask.names.get(value), scan.grid)
        for value, box in enumerate(boxes, 1)
        if box is not None
    }
    outlined = mask.values > 0
    under = np.stack([channel[outlined] for channel in scan.channels])
    sample = under[:, :: max(1, under.shape[1] // 5000)].astype(np.float32)
    return MaskFacts(structures, _identity(mask.values, mask.names), not in_several_pieces(outlined), sample)


def _structure(inside: np.ndarray, box: tuple[slice, ...], name: str | None, grid: Grid) -> StructureFacts:
    voxels = int(inside.sum())
    corners = np.array([[side.start for side in box], [side.stop for side in box]])
    faces = [np.count_nonzero(np.diff(np.pad(inside, 1), axis=axis)) for axis in range(3)]
    thickness = 2 * voxels / float(np.sum(faces / grid.spacing))
    centre = corners[0] + ndimage.center_of_mass(inside)
    return StructureFacts(name, voxels, corners, centre, thickness, not in_several_pieces(inside))
