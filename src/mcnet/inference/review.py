"""Signs, needing no true mask, that a segmentation should be looked at."""

import numpy as np
from torch import Tensor

from mcnet.cohort import Classes, Plan
from mcnet.imaging import Grid
from mcnet.metrics.pieces import in_several_pieces

EMPTY = "empty"
AT_EDGE = "touches the edge of the scan"
IN_PIECES = "in several pieces"
ODD_VOLUME = "volume far from the labelled cases"
UNLIKE = "scan unlike the training data"

_VOLUME_FACTOR = 1.5


class Confidence:
    """Sums over the network's output, from which one number from 0 to 1 ranks scans. It is not a Dice estimate."""

    def __init__(self, classes: int) -> None:
        self.claimed, self.mass, self.overlap = np.zeros((3, classes))
        self.doubt = 0.0

    def add(self, slab: Tensor) -> None:
        """Take (classes + 1, rows, y, z): probabilities, then uncertainty."""
        probabilities = slab[1:-1].flatten(1)
        chosen = probabilities >= slab[:-1].amax(0).flatten()
        self.claimed += chosen.sum(1).cpu().numpy()
        self.mass += probabilities.sum(1).cpu().numpy()
        self.overlap += (probabilities * chosen).sum(1).cpu().numpy()
        self.doubt += float(slab[-1].sum())

    def value(self, kept_share: float) -> float:
        """The soft Dice of the probabilities with their own mask, lowered by doubt and by what clean-up removed."""
        soft_dice = float(np.mean(2 * self.overlap / np.maximum(self.claimed + self.mass, 1e-6)))
        agreement = 1 / (1 + self.doubt / max(2 * float(self.claimed.sum()), 1))
        return soft_dice * agreement * 2 * kept_share / (1 + kept_share)


def class_flags(
    indices: np.ndarray, uncleaned: np.ndarray, grid: Grid, plan: Plan, classes: Classes
) -> dict[str, tuple[str, ...]]:
    """Pieces are counted before clean-up, since a large piece that was removed deserves a look."""
    faces = np.concatenate([np.take(indices, [0, -1], axis).ravel() for axis in range(3)])
    comparable = bool(plan.class_sizes) and plan.shares_unit(grid)
    flags = {}
    for index, name in enumerate(classes.names, 1):
        size = np.count_nonzero(indices == index) * (grid.voxel_ml or 1.0)
        smallest, largest = plan.class_sizes[index - 1] if comparable else (size, size)
        raised = {
            EMPTY: size == 0,
            AT_EDGE: index in faces,
            IN_PIECES: in_several_pieces(uncleaned == index),
            ODD_VOLUME: size > 0 and not smallest / _VOLUME_FACTOR <= size <= largest * _VOLUME_FACTOR,
        }
        flags[name] = tuple(flag for flag, is_raised in raised.items() if is_raised)
    return flags
