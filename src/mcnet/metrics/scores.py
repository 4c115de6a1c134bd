"""Overlap and surface distance between two binary masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from mcnet.metrics.components import class_boxes, occupied_box

SCORE_NAMES = ("dice", "jaccard", "hd95", "asd", "assd", "hd95_directed", "surface_dice")
_NEAR_VOXELS = 6
_FAR_QUERY_COST = 400
"""In voxels of a distance transform. A tree searches much of a surface for a point that is far from all of it."""


@dataclass(frozen=True)
class Scores:
    """Distances are in the unit of the spacing. Where both masks are empty, no score applies and each is None."""

    status: Literal["scored", "missed", "spurious", "absent"]
    """Whether both masks have the class, only the true one, only the predicted one, or neither."""
    dice: float | None = None
    """From 0 to 1."""
    jaccard: float | None = None
    """From 0 to 1."""
    hd95: float | None = None
    """The 95th percentile of both directions' distances pooled, as in MedPy and the paper."""
    asd: float | None = None
    """The mean distance from the predicted surface to the true one, as in MedPy and the paper."""
    assd: float | None = None
    """The mean of both directions' distances pooled."""
    hd95_directed: float | None = None
    """The larger of the two directions' 95th percentiles, as in MONAI."""
    surface_dice: float | None = None
    """The share of both surfaces' voxels within the tolerance of the other surface."""


def surface(mask: np.ndarray) -> np.ndarray:
    """Indices of the voxels that one 6-neighbour erosion removes."""
    box = class_boxes(mask)[1]
    inner = mask[box]
    return np.argwhere(inner & ~ndimage.binary_erosion(inner)) + [side.start for side in box]


def borders_the_unknown(inside: np.ndarray, known: np.ndarray) -> bool:
    """Whether a binary mask may go on into voxels that are not `known`."""
    box = occupied_box(inside)
    if box is None:
        return False
    box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
    return not known[box][ndimage.binary_dilation(inside[box])].all()


def _distances(points: np.ndarray, targets: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From each of `points` to the nearest of `targets`; both are voxel indices."""
    tree = KDTree(targets * spacing, balanced_tree=False)
    distances = tree.query(points * spacing, distance_upper_bound=_NEAR_VOXELS * spacing.min())[0]
    is_far = np.isinf(distances)
    if not is_far.any():
        return distances
    far = points[is_far]
    corner = np.minimum(far.min(0), targets.min(0))
    shape = np.maximum(far.max(0), targets.max(0)) + 1 - corner
    if len(far) * _FAR_QUERY_COST < shape.prod():
        distances[is_far] = tree.query(far * spacing)[0]
        return distances
    elsewhere = np.ones(shape, bool)
    elsewhere[tuple((targets - corner).T)] = False
    nearest = ndimage.distance_transform_edt(elsewhere, spacing, return_distances=False, return_indices=True)
    offsets = nearest[:, *(far - corner).T].T - (far - corner)
    distances[is_far] = np.linalg.norm(offsets * spacing, axis=1)
    return distances


def score(
    predicted: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float] = (1, 1, 1),
    tolerance: float = 1.0,
    points: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Scores:
    """If only one mask is empty, the overlaps are 0 and each distance is the image's diagonal.

    On a sheared or uneven grid, `points` takes voxel indices to their places.
    """
    predicted, truth = np.asarray(predicted, bool), np.asarray(truth, bool)
    in_predicted, in_truth = int(np.count_nonzero(predicted)), int(np.count_nonzero(truth))
    if not in_predicted and not in_truth:
        return Scores("absent")
    if not in_predicted or not in_truth:
        diagonal = float(np.linalg.norm(np.multiply(truth.shape, spacing)))
        return Scores("missed" if in_truth else "spurious", 0.0, 0.0, diagonal, diagonal, diagonal, diagonal, 0.0)
    shared = int(np.count_nonzero(predicted & truth))
    ours, theirs = surface(predicted), surface(truth)
    if points is None:
        outward = _distances(ours, theirs, np.asarray(spacing, float))
        inward = _distances(theirs, ours, np.asarray(spacing, float))
    else:
        outward, inward = (KDTree(points(to)).query(points(of))[0] for of, to in ((ours, theirs), (theirs, ours)))
    both = np.concatenate([outward, inward])
    return Scores(
        "scored",
        dice=2 * shared / (in_predicted + in_truth),
        jaccard=shared / (in_predicted + in_truth - shared),
        hd95=float(np.percentile(both, 95)),
        asd=float(outward.mean()),
        assd=float(both.mean()),
        hd95_directed=float(max(np.percentile(outward, 95), np.percentile(inward, 95))),
        surface_dice=float(np.mean(both <= tolerance * (1 + 1e-6))),
    )
