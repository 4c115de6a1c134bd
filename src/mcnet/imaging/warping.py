"""Resampling between any two grids, by where their voxels lie in the patient."""

import itertools
import math

import numpy as np

from mcnet.imaging.grid import Grid, check_size
from mcnet.imaging.volume import Volume


def warped(
    voxels: np.ndarray, source: Grid, target: Grid, linear: bool = False, outside: float | None = None
) -> np.ndarray:
    """One channel on another grid.

    Args:
        voxels: On `source`.
        source: Their grid.
        target: The result's.
        linear: Interpolate, in float32. Otherwise each voxel takes its nearest neighbour's value.
        outside: The value beyond the source's edge. Default: that of the edge.
    """
    from scipy import ndimage

    result = np.empty(target.shape, np.float32 if linear else voxels.dtype, "F")
    plane = np.indices((*target.shape[:2], 1)).reshape(3, -1).T
    last = np.array(source.shape) - 1
    for index in range(target.shape[2]):
        plane[:, 2] = index
        places = source.indices(target.points(plane))
        if linear:
            values = ndimage.map_coordinates(voxels, places.T, np.float32, order=1, mode="nearest")
        else:
            # The nudge settles a place exactly between two voxels the same way, whatever the header's rounding.
            values = voxels[tuple(np.floor(places + 0.5001).astype(int).clip(0, last).T)]
        if outside is not None:
            values[((places < -0.5001) | (places > last + 0.5001)).any(1)] = outside
        result[:, :, index] = values.reshape(target.shape[:2])
    return result


def corners_of(grid: Grid) -> np.ndarray:
    """The indices of its eight corner voxels."""
    return np.array(list(itertools.product(*((0, size - 1) for size in grid.shape))))


def straight_grid(grid: Grid) -> Grid:
    """One with right angles and even slices around a sheared or uneven grid, and parallel to its slices."""
    if grid.is_regular:
        return grid
    cosines = np.abs(grid.directions.T @ grid.directions - np.eye(3)).sum(0)
    order = np.argsort(cosines + 1e-3 * np.arange(3))
    directions, steps = np.linalg.qr(grid.affine[:3, order])
    axes = (directions * np.diag(steps))[:, np.argsort(order)]
    if grid.slice_places is not None:
        axes[:, 2] *= np.quantile(np.diff(grid.slice_places), 0.25, method="lower")
    corners = (grid.points(corners_of(grid)) - grid.affine[:3, 3]) @ np.linalg.inv(axes).T
    low, high = np.floor(corners.min(0) + 1e-3), corners.max(0)
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, grid.affine[:3, 3] + axes @ low])
    shape = tuple(math.ceil(side - 1e-3) + 1 for side in high - low)
    check_size("A sheared or uneven scan, once resampled", shape)
    return Grid(shape, affine, grid.geometry)


def straightened(scan: Volume) -> Volume:
    """A scan on its `straight_grid`."""
    if scan.grid.is_regular:
        return scan
    grid = straight_grid(scan.grid)
    channels = [warped(channel, scan.grid, grid, linear=True) for channel in scan.channels]
    return Volume(channels[0] if len(channels) == 1 else np.stack(channels, -1), grid)
