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
    sample = partial(F.grid_sample, grid=grid, align_corners=False)
    scans = stacked(blocks)
    images = sample(scans[:, :-1])
    return Cut(images, sample(scans[:, -1:], mode="nearest"), sample(stacked(extras)) if extras else images[:, :0])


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
