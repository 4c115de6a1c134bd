"""The state of a training run, and how it advances by one step. It knows no method by name."""

from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcnet.cohort import Plan
from mcnet.errors import Refusal
from mcnet.methods import METHODS, Losses, Method, Setup, follow, frozen_copy
from mcnet.networks import NetworkSpec, VNet
from mcnet.training.loader import Loader
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import Recipe
from mcnet.training.schedule import clock_values
from mcnet.training.stepper import Stepper
from mcnet.training.store import Store

_MOST_BAD_STEPS = 5


@dataclass
class Position:
    step: int = 0
    phase: int = -1
    phase_start: int = 0
    seconds: float = 0.0
    """In the loop, over all sittings."""
    bad_steps: int = 0
    """Skipped in a row."""


class Trainer:
    def __init__(
        self, method: Method, recipe: Recipe, plan: Plan, spec: NetworkSpec, store: Store, seed: int, ranks: Ranks
    ) -> None:
        self.method, self.recipe, self.seed, self.ranks = method, recipe, seed, ranks
        torch.default_generator.manual_seed(seed)
        self.nets = method.build(Setup(spec, plan.patch, store.masks))
        self.nets.to(ranks.device)
        if ranks.device.type == "cuda":
            torch.backends.cudnn.benchmark = True  # Every batch has the same shape.
        for module in self.nets.modules():
            if isinstance(module, torch.nn.Conv3d | torch.nn.ConvTranspose3d):
                module.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.average = frozen_copy(self.nets.student) if recipe.averaging else None
        self.loader = Loader(store, plan, recipe, method, seed, ranks)
        self.phases = method.phases(recipe.labelled_patches, recipe.unlabelled_patches)
        self.position = Position()
        self._stepper: Stepper | None = None
        self._pending: list[tuple[Losses, Tensor]] = []
        self._statistics = [buffer for name, buffer in self.nets.named_buffers() if ".running_" in name]
        self._sound_statistics = [buffer.clone() for buffer in self._statistics]

    def start_from(self, network: VNet) -> None:
        """Give the student and its teachers an earlier model's weights, in the layers that they share with it."""
        weights = network.state_dict()
        for own in (*self.nets.children(), self.average):
            frozen = isinstance(own, VNet) and not any(parameter.requires_grad for parameter in own.parameters())
            if own is not None and (frozen or own is self.nets.student):
                fitting = {
                    name: weights[name]
                    for name, value in own.state_dict().items()
                    if name in weights and weights[name].shape == value.shape
                }
                own.load_state_dict(fitting, strict=False)

    @property
    def network(self) -> VNet:
        """What becomes the model."""
        return self.nets.student if self.average is None else self.average

    @property
    def progress(self) -> float:
        if self.recipe.steps:
            return self.position.step / self.recipe.steps
        assert self.recipe.minutes
        return self.position.seconds / (60 * self.recipe.minutes)

    def step(self) -> None:
        """Nothing in here waits for the device, but for the rare scouting of a whole scan."""
        position = self.position
        progress, next_progress = self._enter_phase()
        assert self._stepper is not None
        self._reseed()
        counts = self._stepper.phase.patches
        batch = self.loader.batch(self.nets, position.step, counts, clock_values(self.recipe, progress, next_progress))
        self._pending.append(self._stepper.step(batch, progress))
        with torch.no_grad():
            self.ranks.average(self._statistics)
            self.method.after_step(self.nets, position.step - position.phase_start)
        if self.average is not None:
            follow(self.average, self.nets.student, min(self.recipe.averaging, position.step / (position.step + 9)))
        if counts[1]:
            self.loader.scout(self.nets, position.step)
        position.step += 1

    def settle(self) -> dict[str, float]:
        """Wait for the steps since the last call; return their mean losses; stop a run that has diverged."""
        pending, self._pending = self._pending, []
        skipped = torch.stack([flag for _, flag in pending]).tolist()
        for flag in skipped:
            self.position.bad_steps = self.position.bad_steps + 1 if flag else 0
        if self.position.bad_steps >= min(_MOST_BAD_STEPS, self.recipe.steps or _MOST_BAD_STEPS):
            raise Refusal(
                f"Training diverged: the loss was not finite for {self.position.bad_steps} steps up to step "
                f"{self.position.step}. The last good checkpoint is kept. Start again with a lower --learning-rate "
                "or --precision float32."
            )
        self._keep_statistics(sound=not any(skipped))
        good = [terms for (terms, _), flag in zip(pending, skipped, strict=True) if not flag]
        names = dict.fromkeys(name for terms in good for name in terms)
        return {name: float(torch.stack([terms[name] for terms in good if name in terms]).mean()) for name in names}

    def _keep_statistics(self, sound: bool) -> None:
        """A skipped step spares the weights, but its forward pass has already spoilt batch norm's statistics."""
        if not self._statistics:
            return
        if sound:
            torch._foreach_copy_(self._sound_statistics, self._statistics)
        else:
            torch._foreach_copy_(self._statistics, self._sound_statistics)
        if self.average is not None:
            # They trail the weights by some ten steps already, which makes them an average too.
            torch._foreach_copy_(list(self.average.buffers()), list(self.nets.student.buffers()))

    def _enter_phase(self) -> tuple[float, float]:
        """Start the next phase if its time has come; return the phase's progress at this step and at the next."""
        total = sum(phase.share for phase in self.phases)
        edges = [share / total for share in accumulate((phase.share for phase in self.phases), initial=0.0)]
        index = max(number for number in range(len(self.phases)) if edges[number] <= self.progress + 1e-9)
        if index != self.position.phase:
            self.position.phase, self.position.phase_start = index, self.position.step
            if begin := self.phases[index].begin:
                with torch.no_grad():
                    begin(self.nets)
            self._stepper = self._take_up_phase()
        length = edges[index + 1] - edges[index]
        progress = min(max(self.progress - edges[index], 0) / length, 1)
        return progress, progress + (1 / self.recipe.steps / length if self.recipe.steps else 0)

    def _take_up_phase(self) -> Stepper:
        phase = self.phases[self.position.phase]
        teacher = getattr(self.nets, phase.drafted_by) if phase.drafted_by else None
        self.loader.draft_with(teacher, self.position.phase_start)
        # A user's own method may keep state in Python, which a recording of its kernels would silently freeze.
        replayable = type(self.method) in METHODS.values()
        return Stepper(phase, self.nets, self.recipe, self.ranks, replayable)

    def _reseed(self) -> None:
        """Each step's random draws follow from its number, so a resumed run needs no saved generator."""
        seed = int(np.random.SeedSequence([self.seed, self.ranks.rank, self.position.step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type != "cpu":
            torch.get_device_module(self.ranks.device).manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        assert self._stepper is not None
        return {
            "position": asdict(self.position),
            "nets": self.nets.state_dict(),
            "average": None if self.average is None else self.average.state_dict(),
            "optimisers": self._stepper.state_dict(),
            "loader": self.loader.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = Position(**state["position"])
        self.nets.load_state_dict(state["nets"])
        if self.average is not None:
            self.average.load_state_dict(state["average"])
        self._stepper = self._take_up_phase()
        self._stepper.load_state_dict(state["optimisers"])
        self.loader.load_state_dict(state["loader"])
        self._keep_statistics(sound=True)
