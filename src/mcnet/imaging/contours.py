"""From the closed contours on one slice to its pixels."""

from collections.abc import Sequence

import numpy as np

_ON_THE_LINE = 0.02
"""In pixels. Files round their millimetres, so a contour through a pixel's centre misses it by a little."""


def filled(contours: Sequence[np.ndarray], shape: tuple[int, ...], exclusive: bool) -> np.ndarray:
    """The pixels whose centre lies inside or on the contours.

    Args:
        contours: Each as (point, 2) pixel indices.
        shape: Of the slice.
        exclusive: Whether each contour inverts what it encloses (CLOSEDPLANAR_XOR). Otherwise they add up, and only one
            that lies wholly inside another is a hole.
    """
    plane = np.zeros(shape, bool)
    drawn: list[np.ndarray] = []
    for inside, border in sorted((_rasterised(points, shape) for points in contours), key=lambda one: -one[0].sum()):
        if exclusive:
            plane ^= inside
            plane |= border
        elif not any(np.array_equal(inside, other) for other in drawn):
            is_hole = sum(not (inside & ~other).any() for other in drawn) % 2
            plane[inside & ~border if is_hole else inside] = not is_hole
            drawn.append(inside)
    return plane


def _rasterised(points: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The pixels inside a contour or on it, and those on it."""
    points = np.where(np.abs(points - points.round()) < _ON_THE_LINE, points.round(), points)
    starts, ends = points, np.roll(points, -1, 0)
    border, crossed = np.zeros(shape, bool), np.zeros((shape[0], shape[1] + 1), np.uint8)
    for axis in (0, 1):
        lines, places, counts_once = _crossings(starts, ends, axis, shape[axis])
        is_centre = (
            (np.abs(places - places.round()) < _ON_THE_LINE) & (places > -0.5) & (places < shape[1 - axis] - 0.5)
        )
        np.moveaxis(border, axis, 0)[lines[is_centre], places[is_centre].round().astype(int)] = True
        if axis == 0:
            following = np.ceil(places[counts_once]).clip(0, shape[1]).astype(int)
            np.bitwise_xor.at(crossed, (lines[counts_once], following), 1)
    dots = points[(points == points.round()).all(1) & (points >= 0).all(1) & (points < shape).all(1)]
    border[tuple(dots.astype(int).T)] = True
    return np.bitwise_xor.accumulate(crossed, 1)[:, :-1].view(bool) | border, border


def _crossings(starts: np.ndarray, ends: np.ndarray, axis: int, size: int) -> tuple[np.ndarray, ...]:
    """Where edges meet the lines of pixel centres across an axis: the line, the place along it, and whether that is
    not the edge's upper end, so that a corner on a line counts once."""
    low, high = np.sort([starts[:, axis], ends[:, axis]], 0)
    first = np.ceil(low).clip(0, size).astype(int)
    counts = (np.floor(high).clip(-1, size - 1).astype(int) + 1 - first).clip(0) * (high > low)
    edges = np.repeat(np.arange(len(starts)), counts)
    lines = first[edges] + np.arange(len(edges)) - np.repeat(np.cumsum(counts) - counts, counts)
    steps = (ends - starts)[edges]
    places = starts[edges, 1 - axis] + (lines - starts[edges, axis]) / steps[:, axis] * steps[:, 1 - axis]
    return lines, places, lines < high[edges]
