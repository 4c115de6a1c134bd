"""What one window yields: class probabilities, and one further channel of uncertainty from 0 to 1."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from mcnet.networks import VNet

_PROBE_DROPOUT = 0.1
"""The rate for a network trained without dropout, which the paper's 0.5 would wreck."""
_CACHED_VALUES = 2**18


def argmax(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Over the first axis: the index, and its probability from 0 to 255, both in uint8.

    torch's own is many times slower on a CPU.
    """
    best, indices = probabilities[0], torch.zeros_like(probabilities[0], dtype=torch.uint8)
    for index, values in enumerate(probabilities[1:], 1):
        indices = torch.maximum(indices, (values > best).byte() * index)
        best = torch.maximum(best, values)
    return indices, (255 * best.clip(0, 1)).byte()


def normalised_entropy(probabilities: Tensor) -> Tensor:
    """One channel, from 0 to 1."""
    return torch.special.entr(probabilities).sum(1, keepdim=True) / math.log(probabilities.shape[1])


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    """Without stacking them, which would copy every class of every voxel once more."""
    mean = tensors[0]
    for count, tensor in enumerate(tensors[1:], 2):
        mean = mean.lerp(tensor, 1 / count)
    return mean


def disagreement(probabilities: Sequence[Tensor]) -> Tensor:
    """Half the summed absolute difference of two decoders' probabilities, averaged over the pairs."""
    pairs = [(one - other).abs_().sum(1, keepdim=True) / 2 for one, other in combinations(probabilities, 2)]
    return _mean(pairs)


def with_dropout(network: VNet) -> VNet:
    """A copy whose dropout stays on."""
    sampler = copy.deepcopy(network)
    for module in sampler.modules():
        if isinstance(module, nn.Dropout3d):
            module.p = module.p or _PROBE_DROPOUT
            module.train()
    return sampler


def predict_window(
    images: Tensor, network: VNet, decoders: Sequence[int], sampler: VNet | None = None, passes: int = 0
) -> Tensor:
    """The uncertainty is Monte Carlo entropy given a `sampler`, else the decoders' disagreement, else entropy."""
    images = images.contiguous(memory_format=torch.channels_last_3d)

    def tested(probabilities: list[Tensor]) -> Tensor:
        return _mean([probabilities[index] for index in decoders])

    def with_uncertainty(probabilities: list[Tensor]) -> Tensor:
        mean = tested(probabilities)
        return torch.cat([mean, disagreement(probabilities) if len(probabilities) > 1 else normalised_entropy(mean)], 1)

    if sampler is None:
        return _pointwise(images, network, with_uncertainty)
    mean = _pointwise(images, network, tested)
    drawn = torch.zeros_like(mean)
    for _ in range(passes):
        drawn += _pointwise(images, sampler, tested) / passes
    return torch.cat([mean, normalised_entropy(drawn)], 1)


def _pointwise(images: Tensor, network: VNet, combine: Callable[[list[Tensor]], Tensor]) -> Tensor:
    """`combine` of each decoder's probabilities. A CPU takes a few rows at a time, which then stay in its cache."""
    heads, features = network.heads, network.decode(images)[1]

    def combined(rows: Sequence[Tensor]) -> Tensor:
        return heads[0].unfolded(combine([head.blocks(own).softmax(1) for head, own in zip(heads, rows, strict=True)]))

    if not images.is_cpu or torch.compiler.is_compiling():
        return combined(features)
    count = math.ceil(_CACHED_VALUES / (heads[0].out_channels * features[0][:, 0, 0].numel()))
    return torch.cat([combined(rows) for rows in zip(*(own.split(count, 2) for own in features), strict=True)], 2)
