"""Several processes under torchrun. With one process, everything here does nothing."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from mcnet.config.sizing import Machine
from mcnet.errors import Refusal
from mcnet.runtime.devices import choose_device, describe


@dataclass(frozen=True)
class Ranks:
    """This process's device, and its place among those that work together."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: str | None) -> Ranks:
        """Join the group that torchrun describes, if there is one. Each process takes its own GPU."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
            return cls(choose_device(device))
        if device in (None, "cuda") and torch.cuda.is_available():
            device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        chosen = choose_device(device)
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        if not distributed.is_initialized():
            # Ranks that share out cases or whole runs may wait long for one another.
            backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" and distributed.is_nccl_available() else "gloo"
            distributed.init_process_group(backend, timeout=timedelta(days=2))
            atexit.register(distributed.destroy_process_group)
        return cls(chosen, distributed.get_rank(), distributed.get_world_size())

    @property
    def first(self) -> bool:
        """Whether this is the rank that decides and writes."""
        return self.rank == 0

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of the work."""
        return items[self.rank :: self.size]

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, in one message."""
        if self.size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            parts = (flat / self.size).split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def on_first[T](self, work: Callable[[], T]) -> T:
        """Only the first rank does the work. All get its result, or its refusal."""
        result: Any = None
        with self.together():
            if self.first:
                result = work()
        return self.gather(result)[0]

    def machine(self) -> Machine:
        """The first rank's, so that unequal nodes size one network."""
        return self.on_first(lambda: describe(self.device))

    @contextmanager
    def together(self) -> Iterator[None]:
        """All ranks leave the block at once, and one rank's refusal stops them all."""
        message = None
        try:
            yield
        except Refusal as refusal:
            if self.size == 1:
                raise
            message = str(refusal)
        for refused in filter(None, self.gather(message)):
            raise Refusal(refused)
