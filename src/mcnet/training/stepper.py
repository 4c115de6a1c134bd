"""One step of a phase: each update's forward pass, backward pass and optimiser step, with no wait for the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from mcnet.errors import note
from mcnet.inference.devices import has_fast_bfloat16
from mcnet.methods import Batch, Losses, Nets, Phase, Update
from mcnet.training.optimisers import make_optimiser
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import Recipe
from mcnet.training.replay import Replay
from mcnet.training.schedule import rate_factor


def _trained(update: Update, nets: Nets) -> list[nn.Module]:
    return [getattr(nets, name) for name in update.trains]


class _Gradients:
    """An update's loss terms, and the gradient of their sum for each parameter."""

    def __init__(self, update: Update, nets: Nets, recipe: Recipe, device: torch.device, replayable: bool) -> None:
        self._update, self._nets, self._device = update, nets, device
        self.parameters = [parameter for network in _trained(update, nets) for parameter in network.parameters()]
        self._halved = has_fast_bfloat16(device) if recipe.precision == "auto" else recipe.precision == "bfloat16"
        self._on_trial = bool(recipe.compile)
        self._losses = torch.compile(update.losses, dynamic=False) if recipe.compile else update.losses
        self.of = Replay(self._compute, device) if replayable and device.type == "cuda" else self._compute

    def _compute(self, batch: Batch) -> tuple[Losses, Sequence[Tensor | None]]:
        try:
            with torch.autocast(self._device.type, torch.bfloat16, self._halved):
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
        gradients = [
            own if own is None or own.stride() == parameter.stride() else torch.empty_like(parameter).copy_(own)
            for parameter, own in zip(self.parameters, found, strict=True)
        ]
        return {name: term.detach() for name, term in terms.items()}, gradients


class Stepper:
    def __init__(self, phase: Phase, nets: Nets, recipe: Recipe, ranks: Ranks, replayable: bool) -> None:
        self.phase, self.nets, self.recipe, self.ranks = phase, nets, recipe, ranks
        if recipe.compile:
            torch.compiler.reset()
        self.optimisers = [
            make_optimiser(update.optimiser or recipe.optimiser_settings(), _trained(update, nets))
            for update in phase.updates
        ]
        self._passes = [_Gradients(update, nets, recipe, ranks.device, replayable) for update in phase.updates]

    def step(self, batch: Batch, progress: float) -> tuple[Losses, Tensor]:
        """The terms, and 1 if an update was skipped because its gradient was not finite, else 0."""
        rate = self.recipe.learning_rate * (1 if self.phase.constant_rate else rate_factor(self.recipe, progress))
        logged: Losses = {}
        skipped = []
        for update, own, optimiser in zip(self.phase.updates, self._passes, self.optimisers, strict=True):
            for name, network in self.nets.named_children():
                if network.training == (name in update.evaluates):
                    network.train(name not in update.evaluates)
            if update.optimiser is None:
                optimiser.param_groups[0]["lr"] = rate
            terms, found = own.of(batch)
            logged |= {name: term.clone() for name, term in terms.items()}
            for parameter, gradient in zip(own.parameters, found, strict=True):
                parameter.grad = gradient
            gradients = [gradient for gradient in found if gradient is not None]
            self.ranks.average(gradients)
            skipped.append(1 - get_total_norm(gradients).isfinite().float())
            optimiser.found_inf = skipped[-1]  # type: ignore[attr-defined]
            optimiser.step()
        return logged, torch.stack(skipped).amax()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser in self.optimisers]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        for optimiser, own in zip(self.optimisers, state, strict=True):
            optimiser.load_state_dict(own)
