"""One step of a phase: each update's forward pass, backward pass and optimiser step, with no wait for the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from mcnet.errors import note
from mcnet.inference.devices import has_fast_bfloat16
from mcnet.methods import Batch, Losses, Nets, Optimiser, Phase
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import Recipe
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


class Stepper:
    def __init__(self, phase: Phase, nets: Nets, recipe: Recipe, ranks: Ranks) -> None:
        self.phase, self.nets, self.recipe, self.ranks = phase, nets, recipe, ranks
        self._halved = has_fast_bfloat16(ranks.device) if recipe.precision == "auto" else recipe.precision == "bfloat16"
        self.optimisers = [
            make_optimiser(
                update.optimiser or recipe.optimiser_settings(),
                [parameter for name in update.trains for parameter in getattr(nets, name).parameters()],
            )
            for update in phase.updates
        ]
        self._losses: list[Callable[[Nets, Batch], Losses]] = [update.losses for update in phase.updates]
        self._on_trial = bool(recipe.compile)
        if recipe.compile:
            torch.compiler.reset()
            mode = "reduce-overhead" if ranks.device.type == "cuda" else None
            self._losses = [torch.compile(losses, mode=mode, dynamic=False) for losses in self._losses]

    def step(self, batch: Batch, progress: float) -> tuple[Losses, Tensor]:
        """The terms, and 1 if an update was skipped because its gradient was not finite, else 0."""
        rate = self.recipe.learning_rate * (1 if self.phase.constant_rate else rate_factor(self.recipe, progress))
        logged: Losses = {}
        skipped = []
        for number, (update, optimiser) in enumerate(zip(self.phase.updates, self.optimisers, strict=True)):
            for name, network in self.nets.named_children():
                if network.training == (name in update.evaluates):
                    network.train(name not in update.evaluates)
            group = optimiser.param_groups[0]
            if update.optimiser is None:
                group["lr"] = rate
            logged |= self._gradients(number, batch, group["params"])
            gradients = [parameter.grad for parameter in group["params"] if parameter.grad is not None]
            self.ranks.average(gradients)
            skipped.append(1 - get_total_norm(gradients).isfinite().float())
            # A fused optimiser reads this on the device, and leaves the weights alone if it is set.
            optimiser.found_inf = skipped[-1]  # type: ignore[attr-defined]
            optimiser.step()
            optimiser.zero_grad()
        self._on_trial = False
        return logged, torch.stack(skipped).amax()

    def _gradients(self, number: int, batch: Batch, parameters: list[Tensor]) -> Losses:
        try:
            if self.recipe.compile:
                torch.compiler.cudagraph_mark_step_begin()
            with torch.autocast(self.ranks.device.type, torch.bfloat16, self._halved):
                terms = self._losses[number](self.nets, batch)
            torch.stack([term for name, term in terms.items() if name[0] != "_"]).sum().backward(inputs=parameters)
        except RuntimeError as error:
            if not self._on_trial or isinstance(error, torch.OutOfMemoryError):
                raise
            note(f"Compilation failed ({type(error).__name__}); training goes on without it, more slowly.")
            self._losses, self._on_trial = [update.losses for update in self.phase.updates], False
            self.optimisers[number].zero_grad()
            return self._gradients(number, batch, parameters)
        # A CUDA graph overwrites its outputs when it is next replayed.
        return {name: term.detach().clone() for name, term in terms.items()}

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser in self.optimisers]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        for optimiser, own in zip(self.optimisers, state, strict=True):
            optimiser.load_state_dict(own)
