"""A loss that draws borders to the image's edges, for masks that leave most borders undrawn."""

from itertools import combinations

import torch
from torch import Tensor

_CONTRAST = 0.3
"""In the image's standard deviations. Voxels that differ by much more may have different classes at no cost."""


def _offsets(axes: list[int]) -> list[dict[int, int]]:
    """Near and further neighbours, each as its distance along some axes."""
    if len(axes) == 2:
        one, other = axes
        diagonals = [{one: reach, other: sign * reach} for reach in (1, 4) for sign in (1, -1)]
        return [*diagonals, {one: 3}, {other: 3}]
    diagonals = [{one: 2, other: -2 if one else 2} for one, other in combinations(axes, 2)]
    return [*diagonals, *({axis: 1} for axis in axes)]


def edge_loss(probabilities: Tensor, images: Tensor, valid: Tensor, axes: list[int]) -> Tensor:
    """The chance that two neighbours get different classes, weighted by how alike they look.

    This is the Potts model, on a few neighbours along `axes`.
    """
    images, terms = images.contiguous(), []
    for offset in _offsets(axes):
        shifts = [offset.get(axis, 0) for axis in range(3)]
        if any(abs(shift) >= side for shift, side in zip(shifts, images.shape[2:], strict=True)):
            continue
        here = (..., *(slice(max(shift, 0), min(shift, 0) or None) for shift in shifts))
        there = (..., *(slice(max(-shift, 0), min(-shift, 0) or None) for shift in shifts))
        distance = (images[here] - images[there]).square().mean(1, keepdim=True)
        likeness = torch.exp(-distance / (2 * _CONTRAST**2)) * valid[here] * valid[there]
        terms.append((likeness * (1 - (probabilities[here] * probabilities[there]).sum(1, keepdim=True))).mean())
    return torch.stack(terms).mean()
