"""The strided convolutions that SASSNet's and DAP's discriminators are made of."""

from collections.abc import Sequence
from itertools import pairwise

from mcnet.networks.convolution import Convolution


def halving_convolutions(widths: Sequence[int], patch: Sequence[int]) -> list[Convolution]:
    """Kernel 4, stride 2, padding 1, between each pair of widths. An axis that is down to one voxel is left alone."""
    layers = []
    for level, (inputs, outputs) in enumerate(pairwise(widths)):
        x, y, z = (2 if side >> level >= 2 else 1 for side in patch)
        layers.append(Convolution(inputs, outputs, (x + 2, y + 2, z + 2), (x, y, z), 1))
    return layers
