"""Holding a teacher's volumes to those of the outlined scans.

Dice loss rewards claiming a voxel that is less likely than not, the more so the worse a class is learned. A network
that learns from its own masks would add that rim again in every round.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Claims(NamedTuple):
    """A mask's foreground voxels, in the order of its array."""

    classes: np.ndarray
    runners_up: np.ndarray
    margins: np.ndarray
    """The class's logit less the runner-up's."""

    @classmethod
    def of(cls, probabilities: Tensor, indices: Tensor) -> "Claims":
        """From (classes, x, y, z) probabilities and their argmax."""
        best = probabilities[:, indices > 0].topk(2, 0)
        classes = indices[indices > 0]
        # Of two equal probabilities, either may come first.
        runners_up = (best.indices.sum(0) - classes).clamp(0, len(probabilities) - 1).byte()
        margins = best.values[0].log() - best.values[1].clamp(min=1e-12).log()
        return cls(*(values.cpu().numpy() for values in (classes, runners_up, margins)))

    @classmethod
    def joined(cls, parts: Sequence["Claims"]) -> "Claims":
        """Of consecutive slabs, or of several scans."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def excess_margins(self, voxels: np.ndarray) -> np.ndarray:
        """For each class, the margin that this many voxels reach; 0 where it has no more, or none is asked for."""
        limits = np.zeros(len(voxels))
        for index, wanted in enumerate(voxels.tolist()):
            margins = self.margins[self.classes == index]
            if 0 < wanted < len(margins):
                limits[index] = np.partition(margins, -wanted)[-wanted]
        return limits


class Calibration(NamedTuple):
    """What the outlined scans say of a teacher, by class."""

    margins: np.ndarray
    """Below these, it claims more of the outlined scans than the user did."""
    usual_voxels: np.ndarray
    """The mean over the outlined scans that have the class."""

    @classmethod
    def of(cls, claims: Sequence[Claims], outlined_voxels: np.ndarray) -> "Calibration":
        """From the teacher's claims on some outlined scans, and the user's voxel counts as (scan, class)."""
        totals = outlined_voxels.sum(0)
        usual = totals // np.maximum(np.count_nonzero(outlined_voxels, 0), 1)
        return cls(Claims.joined(claims).excess_margins(totals), usual)

    def trim(self, indices: np.ndarray, claims: Claims) -> None:
        """Give the excess to each voxel's runner-up, in place.

        No class is trimmed below its usual size: on a scan unlike the outlined ones, a teacher finds too little.
        """
        limits = np.minimum(self.margins, claims.excess_margins(self.usual_voxels))
        indices[indices > 0] = np.where(claims.margins < limits[claims.classes], claims.runners_up, claims.classes)
