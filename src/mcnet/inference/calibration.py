"""Holding a teacher's volumes to those of the outlined scans.

Dice loss rewards claiming a voxel that is less likely than not, the more so the worse a class is learned. A network
that learns from its own masks would add that rim again in every round.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mcnet.cohort.labels import Labels


class Claims(NamedTuple):
    """A mask's foreground voxels, in the order of its array."""

    classes: np.ndarray
    runners_up: np.ndarray
    margins: np.ndarray
    """The class's logit less the runner-up's."""

    @classmethod
    def of(cls, probabilities: Tensor, indices: Tensor) -> Claims:
        """From (classes, x, y, z) probabilities and their argmax."""
        best = probabilities[:, indices > 0].topk(2, 0)
        classes = indices[indices > 0]
        # Of two equal probabilities, either may come first.
        runners_up = (best.indices.sum(0) - classes).clamp(0, len(probabilities) - 1).byte()
        margins = best.values[0].log() - best.values[1].clamp(min=1e-12).log()
        return cls(*(values.cpu().numpy() for values in (classes, runners_up, margins)))

    @classmethod
    def joined(cls, parts: Sequence[Claims]) -> Claims:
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
    def of(cls, examples: Sequence[tuple[np.ndarray, Claims, Labels]]) -> Calibration:
        """From a teacher's class indices and claims on some outlined scans, each with the user's labels."""
        count = examples[0][2].possible.shape[1]
        outlined, checked = [], []
        for indices, claims, labels in examples:
            outlined.append(np.bincount(labels.indices.ravel(), minlength=count))
            codes = labels.codes[indices > 0]
            is_known = (codes < count) | ~labels.possible[codes, claims.classes]
            checked.append(Claims(*(values[is_known] for values in claims)))
        margins = Claims.joined(checked).excess_margins(np.sum(outlined, 0))
        whole = Claims.joined([claims for _, claims, _ in examples])
        kept = np.bincount(whole.classes[whole.margins >= margins[whole.classes]], minlength=count)
        return cls(margins, kept // np.maximum(np.count_nonzero(outlined, 0), 1))

    def trim(self, indices: np.ndarray, claims: Claims) -> None:
        """Give the excess to each voxel's runner-up, in place.

        No class is trimmed below its usual size: on a scan unlike the outlined ones, a teacher finds too little.
        """
        limits = np.minimum(self.margins, claims.excess_margins(self.usual_voxels))
        indices[indices > 0] = np.where(claims.margins < limits[claims.classes], claims.runners_up, claims.classes)
