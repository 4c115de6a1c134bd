"""What one window yields: class probabilities, and one further channel of uncertainty from 0 to 1."""

import copy
import math
from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from mcnet.networks import VNet

_PROBE_DROPOUT = 0.1
"""The rate for a network trained without dropout, which the paper's 0.5 would wreck."""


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

    def each_decoder(model: VNet) -> list[Tensor]:
        return [logits.softmax(1) for logits in model(images).logits]

    probabilities = each_decoder(network)
    mean = tested(probabilities)
    if sampler is not None:
        drawn = torch.zeros_like(mean)
        for _ in range(passes):
            drawn += tested(each_decoder(sampler)) / passes
        uncertainty = normalised_entropy(drawn)
    else:
        uncertainty = disagreement(probabilities) if len(probabilities) > 1 else normalised_entropy(mean)
    return torch.cat([mean, uncertainty], 1)
