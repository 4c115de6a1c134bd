"""Choosing a device, and what it can do."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import Tensor

from mcnet.config.sizing import Machine, device_kind
from mcnet.errors import Refusal

GIB = 2**30


def choose_device(name: str | None) -> torch.device:
    """By default CUDA if there is one, else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    device_kind(name)
    device = torch.device(name)
    count = {"cpu": 1, "mps": int(torch.backends.mps.is_available()), "cuda": torch.cuda.device_count()}[device.type]
    if (device.index or 0) >= count:
        raise Refusal(f"--device {name}: torch finds {count} such device(s) here. Choose another, such as cpu.")
    if device.type == "mps" and torch.__version__ < "2.13":
        raise Refusal("--device mps needs torch 2.13 or later, to cut patches from masks. Upgrade torch, or use cpu.")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def describe(device: torch.device) -> Machine:
    """What sizing and the records need to know of a device."""
    has_bfloat16 = has_fast_bfloat16(device)
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        return Machine("cuda", card.name, card.multi_processor_count, has_bfloat16, card.total_memory / GIB / 4)
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return Machine.cpu(threads, has_bfloat16)
    return Machine(device.type, device.type, 1, has_bfloat16)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether mixed precision pays on a device."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Whatever is seeded or drawn inside the block, the caller's generators are left as they were."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def searching_kernels() -> Iterator[None]:
    """cuDNN times its kernels for each new shape. That pays for patches, which are all alike, and not for scans."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def upload(values: Sequence[float] | np.ndarray, device: torch.device) -> Tensor:
    """To the device, in float32, without waiting for it."""
    tensor = torch.tensor(values, dtype=torch.float32)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
