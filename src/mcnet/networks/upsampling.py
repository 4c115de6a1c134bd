"""Interpolation layers of the decoders."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcnet.config.network_spec import Triple


def separable_trilinear(features: Tensor, factors: Triple, aligned_corners: bool) -> Tensor:
    """Trilinear interpolation as three matrix products, whose gradient needs no atomic adds."""
    values = features.movedim(1, -1)
    for axis in (3, 2, 1):
        if factors[axis - 1] == 1:
            continue
        shape = values.shape
        weights = _linear_weights(shape[axis], factors[axis - 1], aligned_corners, values.device).to(values.dtype)
        lines = values.flatten(axis + 1).flatten(0, axis - 1)
        values = torch.bmm(weights.expand(len(lines), -1, -1), lines).reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return values.movedim(-1, 1)


def _linear_weights(size: int, factor: int, aligned_corners: bool, device: torch.device) -> Tensor:
    target = torch.arange(size * factor, device=device, dtype=torch.float32)
    if aligned_corners:
        position = target * ((size - 1) / (size * factor - 1))
    else:
        position = ((target + 0.5) / factor - 0.5).clamp(0, size - 1)
    return (1 - (position[:, None] - torch.arange(size, device=device)).abs()).clamp(min=0)


class Trilinear(nn.Module):
    """Trilinear upsampling by whole factors."""

    def __init__(self, factors: Triple, aligned_corners: bool) -> None:
        super().__init__()
        self.factors, self.aligned_corners = factors, aligned_corners

    def forward(self, features: Tensor) -> Tensor:
        if features.requires_grad and not (features.is_cpu and self.aligned_corners):
            return separable_trilinear(features, self.factors, self.aligned_corners)
        return F.interpolate(features, scale_factor=self.factors, mode="trilinear", align_corners=self.aligned_corners)
