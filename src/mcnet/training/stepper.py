"""One step of a phase: each update's forward pass, backward pass and optimiser step, with no wait for the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from mcnet.errors import note
from mcnet.inference.devices import has_fast_bfloat16
from mcnet.methods import Batch, Losses, Nets, Optimiser, Phase, Update
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import Recipe
from mcnet.training.replay import Replay
from mcnet.training.schedule import rate_factor


def make_optimiser(settings: Optimiser, parameters: list[Tensor]) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.kind == "adamw":
        betas = (settings.momentum, settings.second_momentum)
        return torch.optim.AdamW(parameters, rate, betas, weight_decay=decay, fused=True)
    optimiser = torch.optim.SGD(parameters, rate, settings.momentum, weight_decay=decay, fused=True)
    # The fused kernel leaves its momentum uninitialised if the first step is skipped.
    for parameter in parameters if settings.momentum else ():
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimiser


class _Gradients:
    """An update's loss terms, and the gradient of their sum for each parameter."""

    def __init__(self, update: Update, nets: Nets, recipe: Recipe, device: torch.device) -> None:
        self._update, self._nets, self._device = update, nets, device
        self.parameters = [parameter for name in update.trains for parameter in getattr(nets, name).parameters()]
        self._halved = has_fast_bfloat16(device) if recipe.precision == "auto" else recipe.precision == "bfloat16"
        self._on_trial = bool(recipe.compile)
        self._losses = torch.compile(update.losses, dynamic=False) if recipe.compile else update.losses

    def __call__(self, batch: Batch) -> tuple[Losses, Sequence[Tensor | None]]:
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
            return self(batch)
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
        passes = [_Gradients(update, nets, recipe, ranks.device) for update in phase.updates]
        self.optimisers = [
            make_optimiser(update.optimiser or recipe.optimiser_settings(), own.parameters)
            for update, own in zip(phase.updates, passes, strict=True)
        ]
        replayed = replayable and ranks.device.type == "cuda"
        self._passes = [Replay(own, ranks.device) if replayed else own for own in passes]

    def step(self, batch: Batch, progress: float) -> tuple[Losses, Tensor]:
        """The terms, and 1 if an update was skipped because its gradient was not finite, else 0."""
        rate = self.recipe.learning_rate * (1 if self.phase.constant_rate else rate_factor(self.recipe, progress))
        logged: Losses = {}
        skipped = []
        for update, run, optimiser in zip(self.phase.updates, self._passes, self.optimisers, strict=True):
            for name, network in self.nets.named_children():
                if network.training == (name in update.evaluates):
                    network.train(name not in update.evaluates)
            group = optimiser.param_groups[0]
            if update.optimiser is None:
                group["lr"] = rate
            terms, found = run(batch)
            logged |= {name: term.clone() for name, term in terms.items()}
            for parameter, gradient in zip(group["params"], found, strict=True):
                parameter.grad = gradient
            gradients = [gradient for gradient in found if gradient is not None]
            self.ranks.average(gradients)
            skipped.append(1 - get_total_norm(gradients).isfinite().float())
            # A fused optimiser reads this on the device, and leaves the weights alone if it is set.
            optimiser.found_inf = skipped[-1]  # type: ignore[attr-defined]
            optimiser.step()
            optimiser.zero_grad()
        return logged, torch.stack(skipped).amax()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser in self.optimisers]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        for optimiser, own in zip(self.optimisers, state, strict=True):
            optimiser.load_state_dict(own)
