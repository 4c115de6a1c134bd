"""Connected components, with 26 neighbours.

They are found among the runs of voxels along the last axis, of which an organ has far fewer than it has voxels.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The whole numbers of each range, one range after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def _runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's first voxel as (3, runs), its length, and the number of its piece."""
    # The margin keeps the end of one row or plane from touching the start of the next.
    padded = np.zeros(np.add(mask.shape, (0, 1, 2)), bool)
    padded[:, :-1, 1:-1] = mask
    line, rows, row = padded.ravel(), mask.shape[1] + 1, mask.shape[2] + 2
    starts, ends = np.flatnonzero(line[1:] != line[:-1]).reshape(-1, 2).T.copy()
    own, other = [], []
    for offset in (row, (rows - 1) * row, rows * row, (rows + 1) * row):
        first = np.searchsorted(ends, starts + offset)
        touched = np.searchsorted(starts, ends + offset, "right") - first
        own.append(np.repeat(np.arange(len(starts)), touched))
        other.append(_ranges(first, touched))
    pairs = np.concatenate(own), np.concatenate(other)
    pieces = connected_components(coo_array((np.ones(len(pairs[0]), bool), pairs), (len(starts),) * 2), False)[1]
    return np.array(np.unravel_index(starts, padded.shape)), ends - starts, pieces


def in_several_pieces(mask: np.ndarray) -> bool:
    """Specks that add up to under 2% of the whole are slips of the brush, and do not count."""
    if not mask.any():
        return False
    _, lengths, pieces = _runs(mask)
    return bool(np.bincount(pieces, lengths).max() < 0.98 * lengths.sum())


def _islands(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """The indices of the voxels outside the largest piece."""
    (x, y, z), lengths, pieces = _runs(mask)
    lesser = pieces != np.bincount(pieces, lengths, 1).argmax()
    counts = lengths[lesser]
    return np.repeat(x[lesser], counts), np.repeat(y[lesser], counts), _ranges(z[lesser], counts)


def without_islands(indices: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """A copy with each of `classes`, in turn, cut down to its largest piece; 0 stands for all classes together."""
    cleaned = indices.copy()
    for index in classes:
        cleaned[_islands(cleaned == index if index else cleaned > 0)] = 0
    return cleaned


def largest_piece(mask: np.ndarray) -> np.ndarray:
    return without_islands(mask, (0,))
