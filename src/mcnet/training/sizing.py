"""How large a network and how many steps a budget allows.

Speeds are estimated from what the hardware is, never timed, so that a command always gives the same plan.
"""

from typing import NamedTuple

import torch

from mcnet.inference.devices import has_fast_bfloat16


class Size(NamedTuple):
    least_work: float
    """In minutes of one CPU core without bfloat16."""
    patch_voxels: int
    width: int


_FOR_A_CPU, _FOR_A_GPU = Size(20, 72_000, 8), Size(400, 400_000, 16)
_SIZES = (
    Size(0, 36_000, 8),
    _FOR_A_CPU,
    Size(50, 72_000, 12),
    Size(120, 140_000, 16),
    _FOR_A_GPU,
    Size(1500, 1_000_000, 16),
)
"""Each starts where it can have some 4,000 steps or more."""
_VOXELS_A_MINUTE = 50e6
"""What that core trains on, at width 8."""


def speed(device: torch.device) -> float:
    """In CPU cores without bfloat16."""
    if device.type == "cuda":
        cores: float = torch.cuda.get_device_properties(device).multi_processor_count
    else:
        cores = torch.get_num_threads() ** 0.75 if device.type == "cpu" else 10
    return cores * (2.5 if has_fast_bfloat16(device) else 1)


def size_for(minutes: float | None, device: torch.device) -> Size:
    """With a budget in steps, only the kind of device counts."""
    if minutes is None:
        return _FOR_A_CPU if device.type == "cpu" else _FOR_A_GPU
    return max(size for size in _SIZES if size.least_work <= minutes * speed(device))


def steps_in(minutes: float, device: torch.device, batch_voxels: int, width: int) -> int:
    """A rough guess."""
    return int(minutes * speed(device) * _VOXELS_A_MINUTE / (batch_voxels * (width / 8) ** 1.3))
