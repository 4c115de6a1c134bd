"""The baseline: the same V-Net in eager float32, with patches cut and windows summed on the host."""

import copy
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcnet.data.sampler import Placement
from mcnet.networks import VNet
from mcnet.networks.upsampling import Trilinear


class PlainNet(nn.Module):
    """A copy of a paper network's weights, run through PyTorch's standard layers in their default layout."""

    def __init__(self, network: VNet) -> None:
        super().__init__()
        self.net = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
        for module in list(self.net.modules()):
            if isinstance(module, nn.Conv3d):
                module.__class__ = nn.Conv3d
            elif isinstance(module, nn.Sequential) and isinstance(module[0], Trilinear):
                module[0] = nn.Upsample(scale_factor=2, mode="trilinear", align_corners=True)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Each decoder's foreground probability."""
        encoder = self.net.encoder
        skips = [encoder.stages[0](images)]
        for down, stage in zip(encoder.downs, encoder.stages[1:], strict=True):
            skips.append(stage(down(skips[-1])))
        deepest = self.net.dropout(skips.pop())
        return [decoder.head(decoder(deepest, skips)).softmax(1)[:, 1] for decoder in self.net.decoders]


def host_patch(voxels: np.ndarray, placement: Placement, patch: Sequence[int]) -> np.ndarray:
    """The tuned path's patch, by turning, mirroring and slicing an array."""
    order = np.abs(placement.matrix).argmax(0)
    mirrored = [axis for axis in range(3) if placement.matrix[order[axis], axis] < 0]
    turned = np.flip(voxels.transpose(order), mirrored)
    middle = placement.matrix.T @ (placement.centre - (np.array(voxels.shape) - 1) / 2)
    corner = np.round(middle + (np.array(turned.shape) - patch) / 2).astype(int)
    padding = np.maximum([-corner, corner + patch - turned.shape], 0).T
    padded = np.pad(turned, padding) if padding.any() else turned
    return padded[tuple(slice(start, start + side) for start, side in zip(corner + padding[:, 0], patch, strict=True))]


def mcnet_loss(network: PlainNet, images: Tensor, labels: Tensor, ramp: float) -> Tensor:
    first, second = network(images)

    def dice(p: Tensor) -> Tensor:
        return 1 - (2 * (p[:2] * labels).sum() + 1e-8) / (p[:2].sum() + labels.sum() + 1e-8)

    def sharpened(p: Tensor) -> Tensor:
        return p**10 / (p**10 + (1 - p) ** 10)

    return (
        dice(first)
        + dice(second)
        + ramp * (F.mse_loss(first, sharpened(second)) + F.mse_loss(second, sharpened(first)))
    )


@torch.no_grad()
def sliding_windows(network: PlainNet, image: np.ndarray, patch: Sequence[int], stride: Sequence[int]) -> np.ndarray:
    """The mean foreground probability of a scan at least as large as the patch."""
    device = next(network.parameters()).device
    total, count = np.zeros((2, *image.shape), np.float32)
    starts = [
        [min(k * step, side - size) for k in range(math.ceil((side - size) / step) + 1)]
        for side, size, step in zip(image.shape, patch, stride, strict=True)
    ]
    for corner in itertools.product(*starts):
        box = tuple(slice(start, start + size) for start, size in zip(corner, patch, strict=True))
        first, second = network(torch.from_numpy(image[box].copy())[None, None].to(device))
        total[box] += ((first + second) / 2)[0].cpu().numpy()
        count[box] += 1
    return total / count
