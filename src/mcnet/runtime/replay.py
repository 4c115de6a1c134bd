"""Recording a function's GPU kernels once as a CUDA graph, which then costs the host one launch."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_WARM_UPS = 2
"""Compilation and cuDNN's search for kernels wait for the device, which a recording must not."""
_IS_INSIDE = ContextVar("is_inside_replay", default=False)


def _tensors(inputs: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]


class Replay[T]:
    """`work` takes tensors of fixed shapes, or values that never change, and must launch the same kernels each time.

    Each call overwrites the tensors that the last one returned. Inside another replay's work, it just does its own.
    """

    def __init__(self, work: Callable[..., T], device: torch.device) -> None:
        self._work, self._device, self._calls = work, device, 0
        self._stream = torch.cuda.Stream(device)
        self._held: tuple[Any, ...] = ()
        self._recording: tuple[torch.cuda.CUDAGraph, T] | None = None

    def __call__(self, *inputs: Any) -> T:
        if _IS_INSIDE.get():
            return self._work(*inputs)
        # Warm-ups get the recording's very tensors, so that nothing is compiled again for it.
        self._held = self._held or tree_map_only(torch.Tensor, torch.clone, inputs)
        torch._foreach_copy_(_tensors(self._held), _tensors(inputs))
        self._calls += 1
        if self._calls <= _WARM_UPS:
            return self._warm_up()
        if self._recording is None:
            graph = torch.cuda.CUDAGraph()
            # Thread-local, because other threads read scans ahead and watch over the ranks.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._recording = graph, self._run()
        graph, outputs = self._recording
        graph.replay()
        return outputs

    def _warm_up(self) -> T:
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            outputs = self._run()
        torch.cuda.synchronize(self._device)
        return outputs

    def _run(self) -> T:
        token = _IS_INSIDE.set(True)
        try:
            return self._work(*self._held)
        finally:
            _IS_INSIDE.reset(token)
