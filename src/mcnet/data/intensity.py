"""Augmentation of grey values, on (patch, channel, x, y, z) tensors."""

import torch
from torch import Tensor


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
