"""One step of a phase: each update's forward pass, backward pass and optimiser step, with no wait for the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from mcnet.config.groups import HardwareConfig
from mcnet.config.run_config import RunConfig
from mcnet.errors import note
from mcnet.methods import Batch, Losses, Nets, Optimiser, Phase, Update
from mcnet.runtime.ranks import Ranks
from mcnet.runtime.replay import Replay
from mcnet.training.optimisers import make_optimiser
from mcnet.training.schedule import rate_factor


def _trained(update: Update, nets: Nets) -> list[nn.Module]:
    return [getattr(nets, name) for name in update.trains]


class _Gradients:
    """An update's loss terms, and the gradient of their sum for each parameter."""

    def __init__(
        self, update: Update, nets: Nets, hardware: HardwareConfig, device: torch.device, fast_path: bool
    ) -> None:
        self._update, self._nets, self._device = update, nets, device
        self.parameters = [parameter for network in _trained(update, nets) for parameter in network.parameters()]
        self._mixed_precision = hardware.precision == "bfloat16"
        self._on_trial = hardware.compile
        self._losses = torch.compile(update.losses, dynamic=False) if hardware.compile else update.losses
        self.of = Replay(self._compute, device) if fast_path and device.type == "cuda" else self._compute

    def _compute(self, batch: Batch) -> tuple[Losses, Sequence[Tensor | None]]:
        try:
            with torch.autocast(self._device.type, torch.bfloat16, self._mixed_precision):
                terms = self._losses(self._nets, batch)
            total = torch.stack([term for name, term in terms.items() if name[0] != "_"]).sum()
            found = torch.autograd.grad(total, self.parameters, allow_unused=True)
        except RuntimeError as error:
            if not self._on_trial or isinstance(error, torch.OutOfMemoryError):
                raise
            note(f"Compilation failed ({type(error).__name__}); training goes on without it, more slowly.")
            self._losses, self._on_trial = self._update.losses, False
            return self._compute(batch)
        self._on_trial = False
        # A fused optimiser takes each gradient in the layout of its parameter.
        gradients = []
        for parameter, gradient in zip(self.parameters, found, strict=True):
            if gradient is not None and gradient.stride() != parameter.stride():
                gradient = torch.empty_like(parameter).copy_(gradient)
            gradients.append(gradient)
        return {name: term.detach() for name, term in terms.items()}, gradients


class Stepper:
    """One phase's optimisers, and its step. With `fast_path`, each update can be replayed as a graph on CUDA."""

    def __init__(self, phase: Phase, nets: Nets, config: RunConfig, ranks: Ranks, fast_path: bool) -> None:
        self.phase, self.nets, self.ranks = phase, nets, ranks
        self._schedule = usual = config.optimiser
        if config.hardware.compile:
            torch.compiler.reset()
        recipes = Optimiser(usual.optimiser, usual.learning_rate, usual.momentum, weight_decay=usual.weight_decay)
        self.optimisers, self._passes = [], []
        for update in phase.updates:
            self.optimisers.append(make_optimiser(update.optimiser or recipes, _trained(update, nets)))
            self._passes.append(_Gradients(update, nets, config.hardware, ranks.device, fast_path))

    def rate(self, progress: float) -> float:
        """The learning rate at that point of the phase."""
        factor = 1.0 if self.phase.constant_rate else rate_factor(self._schedule, progress)
        return self._schedule.learning_rate * factor

    def step(self, batch: Batch, rate: float | Tensor) -> tuple[Losses, Tensor]:
        """The terms, and 1 if an update was skipped because its gradient was not finite, else 0."""
        is_recorded = self.ranks.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        logged: Losses = {}
        skipped = []
        for update, backward, optimiser in zip(self.phase.updates, self._passes, self.optimisers, strict=True):
            for name, network in self.nets.named_children():
                if network.training == (name in update.evaluates):
                    network.train(name not in update.evaluates)
            if update.optimiser is None:
                optimiser.param_groups[0]["lr"] = rate
            optimiser.param_groups[0]["capturable"] = is_recorded
            terms, found = backward.of(batch)
            logged |= terms
            for parameter, gradient in zip(backward.parameters, found, strict=True):
                parameter.grad = gradient
            gradients = [gradient for gradient in found if gradient is not None]
            self.ranks.average(gradients)
            skipped.append(1 - get_total_norm(gradients).isfinite().float())
            optimiser.found_inf = skipped[-1]  # type: ignore[attr-defined]
            optimiser.step()
        return logged, torch.stack(skipped).amax()

    def state_dict(self) -> list[dict[str, Any]]:
        """The optimisers' state."""
        return [optimiser.state_dict() for optimiser in self.optimisers]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        """Take up what `state_dict` returned."""
        for optimiser, saved in zip(self.optimisers, state, strict=True):
            optimiser.load_state_dict(saved)
