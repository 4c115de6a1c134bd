"""Signs, needing no true mask, that a segmentation should be looked at."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mcnet.cohort import Plan
from mcnet.imaging import Grid
from mcnet.inference.postprocessing import ClassComponents

EMPTY = "empty"
AT_EDGE = "touches the edge of the scan"
IN_PIECES = "in several pieces"
ODD_VOLUME = "volume far from the labelled cases"
UNLIKE = "scan unlike the training data"
UNORIENTED = "orientation unknown"

_VOLUME_FACTOR = 1.5
_REMOVED_SHARE = 0.02
"""More than this of a class deserves a look, even though post-processing removed it."""


class Confidence:
    """Sums over the network's output, from which one number from 0 to 1 ranks scans. It is not a Dice estimate."""

    def __init__(self, classes: int) -> None:
        self.claimed, self.mass, self.overlap = np.zeros((3, classes))
        self.uncertainty = 0.0

    def add(self, slab: Tensor) -> None:
        """Take (classes + 1, rows, y, z): probabilities, then uncertainty."""
        probabilities = slab[1:-1].flatten(1)
        chosen = torch.ge(probabilities, slab[:-1].amax(0).flatten(), out=torch.empty_like(probabilities))
        self.claimed += chosen.sum(1).cpu().numpy()
        self.mass += probabilities.sum(1).cpu().numpy()
        self.overlap += chosen.mul_(probabilities).sum(1).cpu().numpy()
        self.uncertainty += float(slab[-1].sum())

    def value(self, found: Collection[ClassComponents]) -> float:
        """The soft Dice of the probabilities with their own mask, lowered by uncertainty and by what was removed."""
        soft_dice = float(np.mean(2 * self.overlap / np.maximum(self.claimed + self.mass, 1e-6)))
        agreement = 1 / (1 + self.uncertainty / max(2 * float(self.claimed.sum()), 1))
        kept = sum(one.voxels for one in found)
        removed = sum(one.removed_voxels for one in found)
        return soft_dice * agreement * 2 * kept / max(2 * kept + removed, 1)


def class_flags(
    indices: np.ndarray, found: Mapping[str, ClassComponents], grid: Grid, plan: Plan
) -> dict[str, tuple[str, ...]]:
    """By class name, the flags of a mask of class indices. `found` is what post-processing says of each class."""
    faces = np.concatenate([np.moveaxis(indices, axis, 0)[[0, -1]].ravel() for axis in range(3)])
    comparable = bool(plan.class_sizes) and plan.shares_unit(grid)
    flags = {}
    for index, (name, one) in enumerate(found.items(), 1):
        size = one.voxels * grid.voxel_size
        smallest, largest = plan.class_sizes[index - 1] if comparable else (size, size)
        raised = {
            EMPTY: size == 0,
            AT_EDGE: index in faces,
            IN_PIECES: one.components > 1 or one.removed_voxels > _REMOVED_SHARE * one.voxels,
            ODD_VOLUME: size > 0 and not smallest / _VOLUME_FACTOR <= size <= largest * _VOLUME_FACTOR,
        }
        flags[name] = tuple(flag for flag, is_raised in raised.items() if is_raised)
    return flags


def scan_flags(grid: Grid, plan: Plan, unlike: Sequence[str]) -> tuple[str, ...]:
    """The flags that hold for every class of a scan."""
    raised = {UNLIKE: bool(unlike), UNORIENTED: plan.geometry == "world" and grid.geometry == "spacing"}
    return tuple(flag for flag, is_raised in raised.items() if is_raised)
