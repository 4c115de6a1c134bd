"""Counting a network's parameters and multiply-accumulates."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from mcnet.config.network_spec import NetworkSpec
from mcnet.networks.vnet import VNet


def cost(spec: NetworkSpec, patch: Sequence[int]) -> tuple[int, int]:
    """Parameters, and convolution MACs for one patch.

    As in the paper, a transposed convolution counts its whole kernel for each output voxel.
    """
    macs = []
    with torch.device("meta"):
        network = VNet(spec).eval()
        for layer in network.modules():
            if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
                taps = layer.in_channels * math.prod(layer.kernel_size)
                layer.register_forward_hook(lambda _, __, output, taps=taps: macs.append(output.numel() * taps))
        network(torch.zeros(1, spec.channels, *patch))
    return sum(parameter.numel() for parameter in network.parameters()), sum(macs)
