"""Choosing the scans that stand best for a cohort."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from mcnet.imaging import Volume
from mcnet.imaging.alignment import reorientation_towards
from mcnet.imaging.resampling import resample

_SIDE = 64
_THUMBNAIL = (4, 4, 4)
_PERCENTILES = (5, 25, 50, 75, 95)
_FAR = 90
"""A percentile of all distances. A scan that lies further off is no more in need of an outline."""

Traits = Sequence[Sequence[float] | np.ndarray]
"""Groups of numbers that describe one scan. Each group counts alike, however many it has."""


def traits_of(scan: Volume) -> Traits:
    """Without a mask: the scan's layout, the grey values and the edges of its middle, and its field of view."""
    grid, channels = scan.grid, scan.channels
    if grid.geometry == "world":
        reorientation = reorientation_towards(grid, np.eye(3))
        grid, channels = reorientation.grid(grid), [reorientation.apply(channel) for channel in channels]
    layout, values, edges = [], [], []
    for channel in channels:
        image = resample(channel, [min(side, _SIDE) for side in channel.shape])
        low, high = np.percentile(image, [0.5, 99.5])
        image = (image.clip(low, high) - low) / max(high - low, 1e-12)
        middle = image[tuple(slice(side // 4, side - side // 4) for side in image.shape)]
        layout += [resample(part, _THUMBNAIL).ravel() for part in (image, middle)]
        values.append(np.percentile(middle, _PERCENTILES))
        edges.append(np.percentile(np.linalg.norm(np.gradient(middle), axis=0), _PERCENTILES))
    return [*map(np.concatenate, (layout, values, edges)), np.log(grid.shape * grid.spacing)]


def _distances(scans: Sequence[Traits]) -> np.ndarray:
    columns = []
    for group in zip(*scans, strict=True):
        table = np.array(group)
        columns.append(table / table.std(0).clip(1e-6) / np.sqrt(table.shape[1]))
    points = np.hstack(columns)
    distances = cdist(points, points)
    return distances.clip(max=np.percentile(distances, _FAR))


def representatives(
    candidates: Sequence[Traits], outlined: Sequence[Traits], count: int, need: Sequence[float] | None = None
) -> list[int]:
    """The numbers of the candidates to outline, in order: each brings the others nearest to an outlined scan.

    With nothing outlined, the first is therefore the most typical one.

    Args:
        candidates: The scans without a mask.
        outlined: Those with one.
        count: How many to choose, if there are as many.
        need: How much each candidate counts; by default all alike.
    """
    if not candidates:
        return []
    distances = _distances([*candidates, *outlined])[:, : len(candidates)]
    nearest = distances[len(candidates) :].min(0, initial=np.inf)
    weights = np.ones(len(candidates)) if need is None else np.array(need)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        remaining = np.minimum(distances[: len(candidates)], nearest) @ weights
        remaining[chosen] = np.inf
        chosen.append(int(remaining.argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return chosen
