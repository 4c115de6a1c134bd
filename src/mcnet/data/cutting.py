"""Cutting a batch's patches out of their scans, in one resampling on the device."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mcnet.data.sampler import Placement
from mcnet.data.store import Box
from mcnet.runtime.devices import upload


def source_box(placement: Placement, patch: Sequence[int], shape: Sequence[int]) -> Box:
    """The part of its scan that a patch reads."""
    reach = np.abs(placement.matrix) @ (np.array(patch) - 1) / 2
    if placement.deformation is not None:
        reach += np.abs(placement.deformation).max((0, 1, 2))
    low = np.clip(np.floor(placement.centre - reach), 0, np.array(shape) - 1).astype(int)
    high = np.clip(np.ceil(placement.centre + reach) + 1, low + 1, shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist(), strict=True))


class Cutter:
    """Cuts the same patches out of anything that follows the scans.

    Args:
        placements: One for each patch.
        boxes: The `source_box` of each.
        patch: The patches' size.
        device: Where they are wanted.
    """

    def __init__(
        self, placements: Sequence[Placement], boxes: Sequence[Box], patch: Sequence[int], device: torch.device
    ) -> None:
        corners = np.array([[(side.start, side.stop) for side in box] for box in boxes])
        size = (corners[..., 1] - corners[..., 0]).max(0)
        # grid_sample wants positions from -1 to 1, with the last axis first.
        maps = []
        for placement, corner in zip(placements, corners[..., 0], strict=True):
            maps.append(np.column_stack([2 * placement.matrix, 2 * (placement.centre - corner) + 1 - size]))
        along_x, along_y, along_z, middle = upload((np.array(maps) / size[:, None])[:, ::-1].copy(), device).unbind(2)
        x, y, z = (_offsets(side, device) for side in patch)
        rows = (middle[:, None] + x * along_x[:, None])[:, :, None] + (y * along_y[:, None])[:, None]
        self._grid = rows[:, :, :, None] + (z * along_z[:, None])[:, None, None]
        if placements[0].deformation is not None:
            knots = np.array([placement.deformation for placement in placements])
            self._grid += _spread(upload((2 * knots / size)[..., ::-1].copy(), device), patch)
        self._size = size.tolist()

    def cut(self, blocks: Sequence[Tensor], nearest: bool = False, parts: Sequence[Box] = ()) -> Tensor:
        """(patch, channel, x, y, z) in float32, with 0 outside the scans.

        Args:
            blocks: Each scan's maps inside its box.
            nearest: For labels.
            parts: For each patch, the voxels that are wanted. Default: all.
        """
        grid = self._grid
        if parts:
            grid = torch.stack([points[part] for points, part in zip(grid, parts, strict=True)])
        stacked = torch.zeros(len(blocks), len(blocks[0]), *self._size, device=self._grid.device)
        for target, block in zip(stacked, blocks, strict=True):
            target[:, : block.shape[1], : block.shape[2], : block.shape[3]].copy_(block, non_blocking=True)
        return F.grid_sample(stacked, grid, "nearest" if nearest else "bilinear", align_corners=False)


@cache
def _offsets(side: int, device: torch.device) -> Tensor:
    """Of a patch's voxels from its middle, as a column."""
    return torch.arange(side, device=device)[:, None] - (side - 1) / 2


@cache
def _knot_weights(side: int, knots: int, device: torch.device) -> Tensor:
    places = torch.linspace(0, knots - 1, side, device=device)
    return (1 - (places[:, None] - torch.arange(knots, device=device)).abs()).clamp(min=0)


def _spread(knots: Tensor, patch: Sequence[int]) -> Tensor:
    """Linear interpolation of (patch, x, y, z, 3) values, as three matrix products."""
    for axis in (3, 2, 1):
        shape = knots.shape
        weights = _knot_weights(patch[axis - 1], shape[axis], knots.device)
        knots = (weights @ knots.flatten(axis + 1)).reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return knots
