"""Cutting a batch: one resampling on the device for all of its patches, then changes of intensity."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mcnet.training.placement import Placement


class Cut(NamedTuple):
    images: Tensor
    labels: Tensor
    """Class index + 1, and 0 in padding."""
    extras: Tensor


def upload(values: Sequence[float] | np.ndarray, device: torch.device) -> Tensor:
    """To the device without waiting for it."""
    tensor = torch.tensor(values, dtype=torch.float32)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def source_box(placement: Placement, patch: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    """The part of its scan that a patch reads."""
    reach = np.abs(placement.matrix) @ (np.array(patch) - 1) / 2
    if placement.bend is not None:
        reach += np.abs(placement.bend).max((0, 1, 2))
    low = np.clip(np.floor(placement.centre - reach), 0, np.array(shape) - 1).astype(int)
    high = np.clip(np.ceil(placement.centre + reach) + 1, low + 1, shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist()))


def cut(
    placements: Sequence[Placement],
    boxes: Sequence[tuple[slice, ...]],
    blocks: Sequence[Tensor],
    extras: Sequence[Tensor],
    patch: Sequence[int],
    device: torch.device,
) -> Cut:
    """`blocks` are the stored scans inside `boxes`, and `extras`, if there are any, a method's channels there."""
    size = np.max([block.shape[1:] for block in blocks], 0)

    def stacked(parts: Sequence[Tensor]) -> Tensor:
        whole = torch.zeros(len(parts), len(parts[0]), *size.tolist(), device=device)
        for target, part in zip(whole, parts, strict=True):
            target[:, : part.shape[1], : part.shape[2], : part.shape[3]].copy_(part, non_blocking=True)
        return whole

    # grid_sample wants positions from -1 to 1, with the last axis first.
    maps = [
        np.column_stack([2 * placement.matrix, 2 * (placement.centre - [side.start for side in box]) + 1 - size])
        for placement, box in zip(placements, boxes, strict=True)
    ]
    along_x, along_y, along_z, middle = upload((np.array(maps) / size[:, None])[:, ::-1].copy(), device).unbind(2)
    x, y, z = (torch.arange(side, device=device)[:, None] - (side - 1) / 2 for side in patch)
    rows = (middle[:, None] + x * along_x[:, None])[:, :, None] + (y * along_y[:, None])[:, None]
    grid = rows[:, :, :, None] + (z * along_z[:, None])[:, None, None]
    if bends := [placement.bend for placement in placements if placement.bend is not None]:
        grid += _spread(upload((2 * np.array(bends) / size)[..., ::-1].copy(), device), patch)
    sample = partial(F.grid_sample, grid=grid, align_corners=False)
    scans = stacked(blocks)
    images = sample(scans[:, :-1])
    return Cut(images, sample(scans[:, -1:], mode="nearest"), sample(stacked(extras)) if extras else images[:, :0])


def _spread(knots: Tensor, patch: Sequence[int]) -> Tensor:
    """Linear interpolation of (patch, x, y, z, 3) values, as three matrix products."""
    for axis in (3, 2, 1):
        count, shape = knots.shape[axis], knots.shape
        places = torch.linspace(0, count - 1, patch[axis - 1], device=knots.device)
        weights = (1 - (places[:, None] - torch.arange(count, device=knots.device)).abs()).clamp(min=0)
        knots = (weights @ knots.flatten(axis + 1)).reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return knots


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
