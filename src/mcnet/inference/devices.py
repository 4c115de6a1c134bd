"""Choosing a device, and what it can do."""

import re
from contextlib import AbstractContextManager

import torch

from mcnet.errors import Refusal

GIB = 2**30


def choose_device(name: str | None) -> torch.device:
    """By default CUDA if there is one, else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,2})?", name):
        raise Refusal(f"--device takes cpu, cuda, cuda:N or mps, not {name!r}.")
    device = torch.device(name)
    count = {"cpu": 1, "mps": int(torch.backends.mps.is_available()), "cuda": torch.cuda.device_count()}[device.type]
    if (device.index or 0) >= count:
        raise Refusal(f"--device {name}: torch finds {count} such device(s) here. Choose another, such as cpu.")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} thread(s)" if device.type == "cpu" else device.type


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Whatever is seeded or drawn inside the block, the caller's generators are left as they were."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def memory_budget(device: torch.device, gigabytes: float | None) -> float:
    """Bytes to plan with: a quarter of a GPU, or an amount that any laptop has."""
    if gigabytes is not None:
        return gigabytes * GIB
    return torch.cuda.get_device_properties(device).total_memory / 4 if device.type == "cuda" else 2 * GIB
