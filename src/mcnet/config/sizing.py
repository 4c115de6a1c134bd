"""How large a network and how many steps a budget allows.

Speeds are estimated from what the hardware is, never timed, so that a command always gives the same plan.
"""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from mcnet.errors import Refusal

FEW_CLASSES = 3
"""With more, each gets few of a run's patches, so more of them go to the foreground and to the user's masks."""


@dataclass(frozen=True)
class Machine:
    """What sizing needs to know of a device."""

    kind: str
    """cpu, cuda or mps."""
    description: str
    units: int
    """A CPU's threads, or a CUDA GPU's multiprocessors."""
    has_bfloat16: bool
    memory_gb: float = 2.0
    """To plan with: a quarter of a GPU, or an amount that any laptop has."""

    @classmethod
    def cpu(cls, threads: int, has_bfloat16: bool) -> Machine:
        """Its description names all that sizing asks of it, since timed runs share a table by that text."""
        name = "CPU with bfloat16" if has_bfloat16 else "CPU"
        return cls("cpu", f"{name}, {threads} thread(s)", threads, has_bfloat16)

    @classmethod
    def typical(cls, device: str) -> Machine:
        """A guess that needs no torch: this machine's cores, or a middling GPU."""
        kind = device_kind(device)
        if kind != "cpu":
            return cls(kind, f"a typical {kind} device", 64, kind == "cuda")
        limit = os.environ.get("OMP_NUM_THREADS", "")
        threads = max(int(limit), 1) if limit.isdigit() else os.cpu_count() or 1
        return cls.cpu(threads, has_bfloat16=False)

    @property
    def speed(self) -> float:
        """In CPU cores without bfloat16."""
        cores = {"cuda": self.units, "cpu": self.units**0.75, "mps": 10}[self.kind]
        return cores * (2.5 if self.has_bfloat16 else 1)


def device_kind(device: str) -> str:
    """cpu, cuda or mps, from the value of --device."""
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,2})?", device):
        raise Refusal(f"--device takes cpu, cuda, cuda:N or mps, not {device!r}.")
    return device.partition(":")[0]


class Size(NamedTuple):
    """A network's size, and the budget from which it is chosen."""

    least_work: float
    """In minutes of one CPU core without bfloat16, for one class."""
    patch_voxels: int
    width: int


_FOR_A_CPU, _FOR_A_GPU = Size(20, 72_000, 8), Size(400, 400_000, 16)
_SIZES = (
    Size(0, 36_000, 8),
    _FOR_A_CPU,
    Size(45, 72_000, 12),
    Size(120, 140_000, 16),
    _FOR_A_GPU,
    Size(1500, 1_000_000, 16),
)
"""Each starts where it can have some 4,000 steps or more."""
_VOXELS_A_MINUTE = 85e6
"""What that core trains on, at width 8."""
_COST_OF_A_CLASS = 0.007
"""In the losses and the heads, as a share of a step at width 8."""
DEFAULT_STEPS = {"cpu": 4000, "cuda": 12000, "mps": 12000}


def _voxel_cost(width: int, classes: int) -> float:
    return (width / 8) ** 1.3 + _COST_OF_A_CLASS * (classes - 1)


def size_for(minutes: float | None, machine: Machine, classes: int) -> Size:
    """With a budget in steps, only the kind of device counts."""
    if minutes is None:
        return _FOR_A_CPU if machine.kind == "cpu" else _FOR_A_GPU
    affordable = []
    for size in _SIZES:
        slowdown = _voxel_cost(size.width, classes) / _voxel_cost(size.width, 1)
        if size.least_work * slowdown <= minutes * machine.speed:
            affordable.append(size)
    return max(affordable)


def steps_in(minutes: float, machine: Machine, batch_voxels: int, width: int, classes: int) -> int:
    """A rough guess."""
    return int(minutes * machine.speed * _VOXELS_A_MINUTE / (batch_voxels * _voxel_cost(width, classes)))
