"""Distance maps and largest components of patches.

On an accelerator they are tensor operations of fixed length, so that a step never waits for the host. On a CPU there
is nothing to wait for, and SciPy is faster.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from mcnet.metrics.components import largest_component

_FAR = 1e8
_MERGING_ROUNDS = 10


def signed_distances(masks: Tensor) -> Tensor:
    """For (patch, class, x, y, z) masks: -1 at the deepest voxel, 0 on the surface, 1 at the farthest voxel outside."""
    inside = masks > 0.5
    distance = distances_on_host if masks.is_cpu else distances_on_device
    depth, gap = distance(inside), distance(~inside)
    deepest, widest = (values.amax((2, 3, 4), keepdim=True).clamp(min=1) for values in (depth, gap))
    signed = torch.where(depth == 1, 0.0, gap / widest - depth / deepest)
    signed = torch.where(inside.flatten(2).all(2)[..., None, None, None], -1.0, signed)
    return signed * inside.flatten(2).any(2)[..., None, None, None]


@torch.compiler.disable
def distances_on_host(masks: Tensor) -> Tensor:
    """The Euclidean distance to the nearest false voxel, by SciPy."""
    distances = [ndimage.distance_transform_edt(mask) for mask in masks.flatten(0, 1).numpy()]
    return torch.from_numpy(np.stack(distances)).float().reshape(masks.shape)


def distances_on_device(masks: Tensor) -> Tensor:
    """The exact Euclidean distance to the nearest false voxel: a min-plus product along each axis in turn."""
    squared = masks * _FAR
    for _ in range(3):
        index = torch.arange(squared.shape[-1], device=masks.device, dtype=torch.float32)
        cost = (index[:, None] - index).square()
        # Compiled, the sum is never stored; uncompiled, it must be taken in parts.
        parts = [cost] if torch.compiler.is_compiling() else cost.split(8)
        squared = torch.cat([(squared[..., None, :] + part).amin(-1) for part in parts], -1).movedim(-1, 2)
    return squared.sqrt()


def largest_components(masks: Tensor) -> Tensor:
    """Each (patch, class) mask's largest 26-connected component."""
    return largest_on_host(masks) if masks.is_cpu else largest_on_device(masks)


@torch.compiler.disable
def largest_on_host(masks: Tensor) -> Tensor:
    """As `largest_components`, on the CPU."""
    kept = [largest_component(mask) for mask in masks.flatten(0, 1).contiguous().numpy()]
    return torch.from_numpy(np.stack(kept)).reshape(masks.shape)


def largest_on_device(masks: Tensor) -> Tensor:
    """Union-find in parallel: each round hangs every tree under its highest neighbour, then shortens the paths."""
    inside = masks.flatten(2)
    own = torch.arange(inside.shape[2], device=masks.device).expand(inside.shape)
    parent = own
    for _ in range(_MERGING_ROUNDS):
        # Float32 is exact for patches of up to 256 voxels a side.
        around = F.max_pool3d(torch.where(inside, parent, -1).float().reshape(masks.shape), 3, 1, 1)
        highest = torch.where(inside, around.flatten(2).long(), own)
        parent = highest.scatter_reduce(2, torch.where(highest > parent, parent, own), highest, "amax")
        for _ in range(4):
            parent = parent.gather(2, parent)
    sizes = torch.zeros_like(parent).scatter_add(2, parent, inside.long())
    return (inside & (parent == sizes.argmax(2, keepdim=True))).reshape(masks.shape)
