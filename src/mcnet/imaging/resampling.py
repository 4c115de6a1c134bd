"""Linear resampling between two grids that cover the same box, one axis at a time and in slabs.

Each axis is a small matrix product, which is far faster than a general 3D interpolation and smooths before it shrinks.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

Array = Any
_SLAB_VALUES = 2**24
_SLAB_ROWS = 24


def linear_weights(source: int, target: int) -> np.ndarray:
    """The (target, source) matrix that resamples one axis."""
    ratio = source / target
    centres = (np.arange(target) + 0.5) * ratio - 0.5
    # Enlarging interpolates; shrinking averages over the larger voxel's footprint.
    reach = (1 + max(ratio, 1)) / 2
    weights = np.clip(reach - np.abs(centres[:, None] - np.arange(source)), 0, 1)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _bands(weights: np.ndarray) -> list[tuple[slice, slice]]:
    """Groups of target voxels, each with the source voxels that it needs. All other weights are 0."""
    bands = []
    for start in range(0, len(weights), _SLAB_ROWS):
        rows = slice(start, start + _SLAB_ROWS)
        needed = np.flatnonzero(weights[rows].any(0))
        bands.append((rows, slice(needed[0], needed[-1] + 1)))
    return bands


def resample_slabs(
    slabs: Iterable[Array], source: Sequence[int], target: Sequence[int], library: ModuleType = np
) -> Iterator[tuple[slice, Array]]:
    """Take consecutive (channels, rows, y, z) slabs of a volume; yield rows of the result as soon as they are known.

    The slabs are float32 arrays of `library`, which may be any with NumPy's functions, and stay on their device.
    """
    weights = list(map(linear_weights, source, target, strict=True))
    lowest = (weights[0] > 0).argmax(1).tolist()
    highest = (source[0] - (weights[0][:, ::-1] > 0).argmax(1)).tolist()
    y_bands, z_bands = _bands(weights[1]), _bands(weights[2])
    held, held_from, done = None, 0, 0
    for slab in slabs:
        if held is None:
            along_x, along_y, along_z = (library.asarray(axis, device=slab.device) for axis in weights)
        held = slab if held is None or not held.shape[1] else library.concat([held, slab], axis=1)
        ready = bisect_right(highest, held_from + held.shape[1])
        rows = max(1, _SLAB_VALUES // (len(held) * max(source[1] * source[2], target[1] * target[2])))
        for start in range(done, ready, rows):
            stop = min(start + rows, ready)
            low, high = lowest[start], highest[stop - 1]
            part = held[:, low - held_from : high - held_from]
            if source[0] != target[0]:
                flat = along_x[start:stop, low:high] @ part.reshape(len(part), high - low, -1)
                part = flat.reshape(len(part), stop - start, *source[1:])
            if source[1] != target[1]:
                part = library.concat([along_y[band] @ part[:, :, band[1]] for band in y_bands], axis=2)
            if source[2] != target[2]:
                part = library.concat([part[..., band[1]] @ along_z[band].T for band in z_bands], axis=3)
            yield slice(start, stop), part
        done = ready
        if done < target[0]:
            held, held_from = library.asarray(held[:, lowest[done] - held_from :], copy=True), lowest[done]


def _slabs(voxels: np.ndarray, channels: int) -> Iterator[np.ndarray]:
    # Thin slabs spare the products with the zeros of the first axis's weights.
    rows = max(1, min(_SLAB_VALUES // (channels * voxels[0].size), _SLAB_ROWS))
    return (voxels[None, row : row + rows] for row in range(0, len(voxels), rows))


def resample(voxels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A 3D array in float32, at another size over the same box."""
    result = np.empty(shape, np.float32)
    slabs = (np.ascontiguousarray(slab, np.float32) for slab in _slabs(voxels, 1))
    for rows, part in resample_slabs(slabs, voxels.shape, shape):
        result[rows] = part[0]
    return result


def resample_labels(labels: np.ndarray, shape: Sequence[int], unknown: int | None = None) -> np.ndarray:
    """Each voxel takes the class that covers most of it. It is `unknown` only if all that lies in it is."""
    if labels.shape == tuple(shape):
        return np.ascontiguousarray(labels)
    present = np.flatnonzero(np.bincount(labels.ravel("K"))).astype(labels.dtype)
    has_unknown = len(present) > 1 and present[-1] == unknown
    present = present[:-1] if has_unknown else present
    one_hot = ((slab == present[:, None, None, None]).astype(np.float32, "C") for slab in _slabs(labels, len(present)))
    result = np.empty(shape, labels.dtype)
    for done, shares in resample_slabs(one_hot, labels.shape, shape):
        # Halving makes exact ties common; giving them all to the background would shrink every structure.
        shares[0] += 1e-4 * (np.indices(shares.shape[1:]).sum(0) % 2 * 2 - 1)
        result[done] = present[shares.argmax(0)]
    if has_unknown:
        result[~_any_inside(labels != unknown, shape)] = unknown
    return result


def _any_inside(marked: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Whether a voxel of the new grid holds the centre of a marked voxel, or else lies in one."""
    for axis, size in enumerate(shape):
        ratio = marked.shape[axis] / size
        if ratio > 1:
            marked = np.logical_or.reduceat(marked, np.ceil(np.arange(size) * ratio - 0.5).astype(int), axis)
        else:
            marked = marked.take(((np.arange(size) + 0.5) * ratio).astype(int), axis)
    return marked
