"""Linear resampling between two grids that cover the same box, one axis at a time and in slabs.

Each axis is a small matrix product, which is far faster than a general 3D interpolation and smooths before it shrinks.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

_SLAB_VALUES = 2**24


def _weights(source: int, target: int) -> np.ndarray:
    ratio = source / target
    centres = (np.arange(target) + 0.5) * ratio - 0.5
    # Enlarging interpolates; shrinking averages over the larger voxel's footprint.
    reach = (1 + max(ratio, 1)) / 2
    weights = np.clip(reach - np.abs(centres[:, None] - np.arange(source)), 0, 1)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def resample_slabs(
    slabs: Iterable[np.ndarray], source: Sequence[int], target: Sequence[int]
) -> Iterator[tuple[slice, np.ndarray]]:
    """Take consecutive (channels, rows, y, z) slabs of a volume; yield rows of the result as soon as they are known."""
    along_x, along_y, along_z = map(_weights, source, target)
    lowest = (along_x > 0).argmax(1)
    highest = source[0] - (along_x[:, ::-1] > 0).argmax(1)
    held, held_from, done = None, 0, 0
    for slab in slabs:
        held = slab if held is None or not held.shape[1] else np.concatenate([held, slab], 1)
        ready = int(np.searchsorted(highest, held_from + held.shape[1], "right"))
        rows = max(1, _SLAB_VALUES // (len(held) * max(source[1] * source[2], target[1] * target[2])))
        for start in range(done, ready, rows):
            stop = min(start + rows, ready)
            low, high = lowest[start], highest[stop - 1]
            part = np.ascontiguousarray(held[:, low - held_from : high - held_from], np.float32)
            if source[0] != target[0]:
                flat = along_x[start:stop, low:high] @ part.reshape(len(part), high - low, -1)
                part = flat.reshape(len(part), stop - start, *source[1:])
            if source[1] != target[1]:
                part = along_y @ part
            if source[2] != target[2]:
                part = part @ along_z.T
            yield slice(start, stop), part
        done = ready
        if done < target[0]:
            held, held_from = held[:, lowest[done] - held_from :].copy(), lowest[done]


def resample(voxels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    result = np.empty(shape, np.float32)
    for rows, part in resample_slabs([voxels[None]], voxels.shape, shape):
        result[rows] = part[0]
    return result


def resample_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Each voxel takes the class that covers most of it."""
    if labels.shape == tuple(shape):
        return np.ascontiguousarray(labels)
    present = np.flatnonzero(np.bincount(labels.ravel("K"))).astype(labels.dtype)
    rows = max(1, _SLAB_VALUES // (len(present) * labels[0].size))
    one_hot = (labels[None, row : row + rows] == present[:, None, None, None] for row in range(0, len(labels), rows))
    result = np.empty(shape, labels.dtype)
    for done, shares in resample_slabs(one_hot, labels.shape, shape):
        # Halving makes exact ties common; giving them all to the background would shrink every structure.
        shares[0] += 1e-4 * (np.indices(shares.shape[1:]).sum(0) % 2 * 2 - 1)
        result[done] = present[shares.argmax(0)]
    return result
