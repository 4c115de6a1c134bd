"""Whether left and right tell a cohort's classes apart, which decides whether patches may be mirrored."""

import re
from itertools import combinations

import numpy as np

from mcnet.cohort.classes import Classes
from mcnet.cohort.cohort import Cohort
from mcnet.cohort.facts import StructureFacts

_SIDE_WORDS = {"left", "right", "l", "r", "lt", "rt"}
_CENTRAL = 0.1
_APART = 0.25
"""Both are distances between centres, as a share of a structure's width."""


def named_for_a_side(classes: Classes) -> bool:
    """Whether any class has left or right in its name."""
    for name in classes.names:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
        if _SIDE_WORDS & set(re.split(r"[^a-z]+", spaced.lower())):
            return True
    return False


def _offset(structure: StructureFacts, point: np.ndarray, direction: np.ndarray) -> float:
    width = np.abs(direction) @ (structure.box[1] - structure.box[0])
    return float(direction @ (structure.centre - point) / width)


def _midline_offsets(cohort: Cohort, index: int) -> np.ndarray:
    """For each mask with that class: how far right it lies of the scan's middle, and of the body's."""
    offsets = []
    for scan, structure in cohort.structures(index):
        middle = (np.array(scan.grid.shape) - 1) / 2
        rightwards = scan.grid.affine[0, :3]
        offsets.append([_offset(structure, middle, rightwards), _offset(structure, scan.body_centre, rightwards)])
    return np.array(offsets)


def _keeps_to_one_side(offsets: np.ndarray | list[float]) -> bool:
    return len(offsets) > 0 and bool(np.min(offsets) > _APART or np.max(offsets) < -_APART)


def is_symmetric(cohort: Cohort) -> bool:
    """Whether every class lies on the midline in every mask. Anything less leaves a flip in doubt."""
    if named_for_a_side(cohort.classes) or not cohort.is_oriented:
        return False
    return all(np.abs(_midline_offsets(cohort, index)).max() <= _CENTRAL for index in cohort.classes.indices)


def is_sided(cohort: Cohort) -> bool:
    """Whether a class is named for a side, or keeps to one side of the midline or of another class."""
    if named_for_a_side(cohort.classes):
        return True
    if cohort.is_oriented:
        for index in cohort.classes.indices:
            if _keeps_to_one_side(_midline_offsets(cohort, index)[:, 1]):
                return True
    # Without an orientation, any axis may be the one from left to right.
    for axis in range(1 if cohort.is_oriented else 3):
        for first, second in combinations(cohort.classes.indices, 2):
            others = dict(cohort.structures(second))
            offsets = [
                _offset(structure, others[scan].centre, scan.grid.affine[axis, :3])
                for scan, structure in cohort.structures(first)
                if scan in others
            ]
            if _keeps_to_one_side(offsets):
                return True
    return False
