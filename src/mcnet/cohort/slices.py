"""Masks that are drawn on a few slices. Editors store an undrawn slice as 0, so only their shape tells them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mcnet.metrics.components import occupied_box

Slices = frozenset[tuple[int, int]]
"""Each with the array axis that it lies across, and its index."""

_THIN = 2
"""The most neighbouring slices that count as drawn on their own."""
_FLAT_IF_CONTINUED, _PERHAPS_FLAT, _FLAT = 2, 3, 7
"""A slice's width over its thickness. A whole structure that lies in one slice is about as wide as that is thick."""
_CONTINUED = 0.3
"""The share of the smaller of two drawn slices that the other covers, if both cut one structure."""


class Stack(NamedTuple):
    """How a mask lies along one axis."""

    slices: Slices
    """Those on which it has an area, and not just the line where another axis's slice crosses."""
    runs: int
    """Of neighbouring slices."""
    is_continued: bool
    """Whether it goes on beyond a gap, as a structure does that is drawn on every few slices."""
    flatness: float
    """Of its widest single slice, where no run is thicker; else 0."""

    @property
    def is_drawn_in_slices(self) -> bool:
        """Beyond doubt."""
        return self.is_continued or self.flatness >= _FLAT

    @property
    def is_in_doubt(self) -> bool:
        """Whether it could be either a drawn slice or a flat structure among thick slices."""
        return not self.is_drawn_in_slices and self.flatness >= _PERHAPS_FLAT


def stacks_of(inside: np.ndarray, spacing: np.ndarray) -> list[Stack]:
    """For each axis of a binary mask that is not empty."""
    box = occupied_box(inside)
    assert box is not None
    return [_stack(inside[box], axis, box[axis].start, spacing) for axis in range(3)]


def _stack(inside: np.ndarray, axis: int, start: int, spacing: np.ndarray) -> Stack:
    planes = np.moveaxis(inside, axis, 0)
    squares = planes[:, 1:] & planes[:, :-1]
    counts = np.pad(np.count_nonzero(planes, (1, 2)), 1)
    is_alone = (counts[1:-1] > 0) & (counts[:-2] + counts[2:] == 0)
    has_area = (squares[:, :, 1:] & squares[:, :, :-1]).any((1, 2)) | is_alone
    slices = frozenset((axis, start + index) for index in np.flatnonzero(has_area).tolist())
    runs = np.flatnonzero(np.diff(has_area, prepend=False, append=False)).reshape(-1, 2)
    lengths = runs[:, 1] - runs[:, 0]
    if not (lengths <= _THIN).any():
        return Stack(slices, len(runs), False, 0)
    areas = np.array([counts[first + 1 : stop + 1].max() for first, stop in runs])
    # A thin wall has an area on few slices too, but just as many voxels on the next.
    stands_out = areas >= 2 * np.maximum(counts[runs[:, 0]], counts[runs[:, 1] + 1])
    flatness = np.sqrt(areas * np.delete(spacing, axis).prod()) / (lengths * spacing[axis])
    flatness *= stands_out
    is_thin = (lengths <= _THIN) & (flatness >= _FLAT_IF_CONTINUED)
    is_continued = False
    for (one, other), (before, after) in zip(pairwise(range(len(runs))), pairwise(runs), strict=True):
        shared = np.count_nonzero(planes[before[1] - 1] & planes[after[0]])
        if (is_thin[one] or is_thin[other]) and shared >= _CONTINUED * min(areas[one], areas[other]):
            is_continued = True
    is_mostly_thin = 2 * areas[is_thin].sum() >= areas.sum()
    return Stack(
        slices,
        len(runs),
        is_continued and is_mostly_thin,
        float(flatness.max()) * bool(lengths.max() == 1 and is_mostly_thin),
    )


def drawn_slices(inside: np.ndarray, stacks: Sequence[Stack]) -> Slices:
    """Those of a mask that is known to be drawn in slices."""
    # Neighbouring slices have an area along the other axes too, so those that explain the most come first.
    ranked = sorted(range(3), key=lambda axis: (not stacks[axis].is_drawn_in_slices, len(stacks[axis].slices)))
    rest = inside.copy()
    found: set[tuple[int, int]] = set()
    for axis in ranked:
        found |= stacks[axis].slices & stacks_of(rest, np.ones(3))[axis].slices
        rest &= ~voxels_of(frozenset(found), inside.shape)
        if not rest.any():
            return frozenset(found)
    # A speck too small to have an area still lies on a drawn slice.
    axis = min(found)[0] if found else ranked[0]
    return frozenset(found | {(axis, index) for index in np.unique(np.nonzero(rest)[axis]).tolist()})


def voxels_of(slices: Slices, shape: Sequence[int]) -> np.ndarray:
    """True on the slices."""
    inside = np.zeros(shape, bool)
    for axis, index in slices:
        np.moveaxis(inside, axis, 0)[index] = True
    return inside


def spread_slices(inside: np.ndarray, axes: Sequence[int]) -> Slices:
    """One slice for each entry of `axes`, in the middles of equal parts of the target, as a person would draw them."""
    box, found = occupied_box(inside), set()
    for axis in set(axes) if box else ():
        assert box is not None
        count, extent = axes.count(axis), box[axis].stop - box[axis].start
        found |= {(axis, int(box[axis].start + (part + 0.5) * extent / count)) for part in range(count)}
    return frozenset(found)
