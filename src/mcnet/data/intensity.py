"""Augmentation of grey values, on (patch, channel, x, y, z) tensors."""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

_RANDOM_WIDTHS = (1, 2, 2, 1)


def convolve_randomly(images: Tensor, shares: Tensor, slice_axis: int | None) -> Tensor:
    """Blend a share of each channel's patches with what a small random network makes of them (Ouyang et al., 2022).

    Shapes stay, and so do the mean and the deviation, while any tissue may turn brighter or darker than its neighbour.
    """
    maps, device = images.shape[0] * images.shape[1], images.device
    kernel = [1 if axis == slice_axis else 3 for axis in range(3)]
    features = images.reshape(1, maps, *images.shape[2:])
    for number, (inputs, outputs) in enumerate(pairwise(_RANDOM_WIDTHS)):
        sides = [1, 1, 1] if number else kernel
        weight = torch.randn(maps * outputs, inputs, *sides, device=device) / math.sqrt(inputs * math.prod(sides))
        bias = torch.randn(maps * outputs, device=device) / 2
        features = F.conv3d(F.leaky_relu(features) if number else features, weight, bias, padding="same", groups=maps)
    chance, amount = torch.rand(2, *images.shape[:2], 1, 1, 1, device=device)
    is_chosen = chance < shares.view(-1, 1, 1, 1)
    blended = images.lerp(_matched(features.reshape(images.shape), images), amount)
    return torch.where(is_chosen, _matched(blended, images), images)


def _matched(values: Tensor, like: Tensor) -> Tensor:
    (deviation, mean), (wanted_deviation, wanted_mean) = _moments(values), _moments(like)
    return (values - mean) * (wanted_deviation / (deviation + 1e-3)) + wanted_mean


def vary_texture(images: Tensor, strength: Tensor, slice_axis: int | None) -> Tensor:
    """Blurring or sharpening, and a wavy curve of grey values, at one strength for each channel."""
    draws = 2 * torch.rand(4, *images.shape[:2], 1, 1, 1, device=images.device) - 1
    blurred, strength = images, strength.view(-1, 1, 1, 1)
    for axis in (axis + 2 for axis in range(3) if axis != slice_axis):
        blurred = blurred.lerp((blurred.roll(1, axis) + blurred.roll(-1, axis)) / 2, 0.5)
    images = images.lerp(blurred, draws[0] * strength)
    return images + 0.35 * strength * draws[1] * torch.sin((1.5 + draws[2]) * images + torch.pi * draws[3])


def vary_intensity(images: Tensor, strength: Tensor) -> Tensor:
    """Gamma, a smooth bias field, contrast, brightness and noise, at one strength for each channel."""
    axes = (2, 3, 4)
    draws = (2 * torch.rand(10, *images.shape[:2], 1, 1, 1, device=images.device) - 1) * strength.view(-1, 1, 1, 1)
    low, high = images.amin(axes, keepdim=True), images.amax(axes, keepdim=True)
    varied = ((images - low) / (high - low).clamp(min=1e-6)) ** torch.exp(0.4 * draws[0])
    for axis in axes:
        line = torch.linspace(-1, 1, images.shape[axis], device=images.device).view(-1, *[1] * (4 - axis))
        varied = varied * torch.exp(0.2 * (draws[axis - 1] * line + draws[axis + 2] * line.square()))
    (deviation, mean), (new_deviation, new_mean) = (_moments(values) for values in (images, varied))
    gain = deviation / new_deviation.clamp(min=1e-6) * torch.exp(0.25 * draws[7])
    noise = torch.randn_like(images) * (0.2 * draws[9].clamp(min=0))
    return (varied - new_mean) * gain + (mean + 0.25 * draws[8]) + noise


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    mean = values.mean((2, 3, 4), keepdim=True)
    return (values - mean).square().mean((2, 3, 4), keepdim=True).sqrt(), mean
