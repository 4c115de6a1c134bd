"""Removing connected components from a mask, on evidence about each one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcnet.config.settings import Postprocessing
from mcnet.metrics.components import Components, class_boxes, occupied_box

_SMALL = 0.5
"""As a share of the smallest component that was outlined for the class."""
_MINOR = 0.25
"""As a share of the class's largest component. Between two of like size, a weak model may be surer of the wrong one."""
_UNCERTAIN = 0.8
"""A component's mean probability, as a share of that of its class's largest."""


class ClassComponents(NamedTuple):
    """What a mask holds of one class after post-processing."""

    voxels: int = 0
    component_voxels: tuple[int, ...] = ()
    removed_voxels: int = 0


def postprocess(
    indices: np.ndarray, certainty: np.ndarray, rule: Postprocessing, smallest_outlined: Sequence[float]
) -> list[ClassComponents]:
    """Remove components from a mask, in place. A class's largest component always stays.

    Args:
        indices: Class indices.
        certainty: For each voxel, the probability of its class, on any scale.
        rule: `planned` removes a component only if it is both small and uncertain.
        smallest_outlined: For each foreground class, its smallest outlined component in this mask's voxels; 0 where
            that is unknown, which keeps every component.

    Returns:
        An entry for each foreground class.
    """
    found = [ClassComponents()] * len(smallest_outlined)
    for index, box in class_boxes(indices).items():
        components = Components(indices[box] == index)
        if rule == "planned":
            removed = _small_and_uncertain(components, certainty[box], smallest_outlined[index - 1])
        else:
            removed = components.lesser & (rule == "largest")
        indices[box][components.voxels(removed)[0]] = 0
        kept = components.sizes[~removed]
        found[index - 1] = ClassComponents(int(kept.sum()), tuple(kept.tolist()), int(components.sizes[removed].sum()))
    return found


def counted(inside: np.ndarray, parts: Sequence[ClassComponents]) -> ClassComponents:
    """What a binary mask holds that was made from these post-processed classes."""
    box = occupied_box(inside)
    sizes = Components(inside[box]).sizes if box else np.zeros(0, int)
    return ClassComponents(int(sizes.sum()), tuple(sizes.tolist()), sum(part.removed_voxels for part in parts))


def _small_and_uncertain(components: Components, certainty: np.ndarray, smallest_outlined: float) -> np.ndarray:
    is_small = components.sizes < min(_SMALL * smallest_outlined, _MINOR * components.sizes.max())
    if not is_small.any():
        return is_small
    voxels, numbers = components.voxels(is_small | ~components.lesser)
    means = np.bincount(numbers, certainty[voxels], len(components.sizes)) / components.sizes
    return is_small & (means < _UNCERTAIN * means[components.sizes.argmax()])
