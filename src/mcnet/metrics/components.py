"""Connected components, with 26 neighbours.

They are found among the runs of voxels along the last axis, of which an organ has far fewer than it has voxels.
"""

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The whole numbers of each range, one range after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def occupied_box(mask: np.ndarray) -> tuple[slice, ...] | None:
    """The smallest box around all that is not 0, if anything is."""
    plane = mask.max(0)
    lines = [np.flatnonzero(line) for line in (mask.max((1, 2)), plane.max(1), plane.max(0))]
    return tuple(slice(line[0], line[-1] + 1) for line in lines) if len(lines[0]) else None


def class_boxes(mask: np.ndarray) -> dict[int, tuple[slice, ...]]:
    """The smallest box around each positive value. One box is far quicker to find, so the others are sought in it."""
    outer = occupied_box(mask)
    if outer is None:
        return {}
    if mask[outer].max() == 1:
        return {1: outer}
    return {
        value: tuple(slice(at.start + side.start, at.start + side.stop) for at, side in zip(outer, box, strict=True))
        for value, box in enumerate(ndimage.find_objects(mask[outer]), 1)
        if box is not None
    }


class Components:
    """The connected components of a binary mask, numbered from 0.

    Attributes:
        sizes: Each one's number of voxels.
    """

    def __init__(self, mask: np.ndarray) -> None:
        # The margin keeps the end of one row or plane from touching the start of the next.
        padded = np.zeros(np.add(mask.shape, (0, 1, 2)), bool)
        padded[:, :-1, 1:-1] = mask
        line = padded.ravel()
        rows, row = mask.shape[1] + 1, mask.shape[2] + 2
        starts, ends = np.flatnonzero(line[1:] != line[:-1]).reshape(-1, 2).T.copy()
        runs, neighbours = [], []
        for offset in (row, (rows - 1) * row, rows * row, (rows + 1) * row):
            first = np.searchsorted(ends, starts + offset)
            touched = np.searchsorted(starts, ends + offset, "right") - first
            runs.append(np.repeat(np.arange(len(starts)), touched))
            neighbours.append(_ranges(first, touched))
        pairs = np.concatenate(runs), np.concatenate(neighbours)
        graph = coo_array((np.ones(len(pairs[0]), bool), pairs), (len(starts), len(starts)))
        self._numbers = connected_components(graph, False)[1]
        self._starts: tuple[np.ndarray, ...] = np.unravel_index(starts, padded.shape)
        self._lengths = ends - starts
        self.sizes = np.bincount(self._numbers, self._lengths).astype(int)

    @property
    def lesser(self) -> np.ndarray:
        """For each component, whether it is another than the largest."""
        lesser = np.ones(len(self.sizes), bool)
        if len(lesser):
            lesser[self.sizes.argmax()] = False
        return lesser

    def voxels(self, chosen: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """The indices of the voxels in the components for which `chosen` is true, and each voxel's component."""
        runs = chosen[self._numbers]
        x, y, z = self._starts
        lengths = self._lengths[runs]
        indices = (np.repeat(x[runs], lengths), np.repeat(y[runs], lengths), _ranges(z[runs], lengths))
        return indices, np.repeat(self._numbers[runs], lengths)


def largest_component(mask: np.ndarray) -> np.ndarray:
    """A copy of a binary mask with only its largest component."""
    components = Components(mask)
    kept = mask.copy()
    kept[components.voxels(components.lesser)[0]] = False
    return kept
