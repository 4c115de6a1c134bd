"""The state of a training run, and how it advances by one step. It knows no method by name."""

from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcnet.config.run_config import RunConfig
from mcnet.data.loader import Loader, Patches
from mcnet.data.store import Store
from mcnet.errors import Refusal, unknown
from mcnet.methods import Losses, Method, Setup, frozen_copy
from mcnet.networks import VNet
from mcnet.runtime.devices import searching_kernels, upload
from mcnet.runtime.ranks import Ranks
from mcnet.runtime.replay import Replay
from mcnet.training.schedule import clock_values
from mcnet.training.stepper import Stepper

_MOST_BAD_STEPS = 5


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    phase: int = -1
    phase_start: int = 0
    seconds: float = 0.0
    """In the loop, over all sittings."""
    bad_steps: int = 0
    """Skipped in a row."""


def _declares(method: Method, promise: str) -> bool:
    """Not inherited, since a subclass's own `losses` may not keep its parent's promise."""
    return promise in vars(type(method)) and bool(getattr(method, promise))


def _learn(loader: Loader, stepper: Stepper, patches: Patches, rate: float | Tensor) -> tuple[Losses, Tensor]:
    return stepper.step(loader.batch_of(patches, stepper.phase.patches[0]), rate)


class Trainer:
    """A run's networks, optimisers, loader and position.

    Args:
        method: What is learned from a batch.
        config: All the rest.
        store: The prepared scans.
        ranks: The processes that train together.

    Attributes:
        ramp: Of the latest step.
        replays: Whether the step is replayed as a graph on CUDA.
    """

    def __init__(self, method: Method, config: RunConfig, store: Store, ranks: Ranks) -> None:
        self.method, self.config, self.ranks = method, config, ranks
        torch.default_generator.manual_seed(config.seed)
        self.nets = method.build(Setup(config.spec, config.plan.patch, store.whole_masks))
        self.nets.to(ranks.device)
        for module in self.nets.modules():
            if isinstance(module, torch.nn.Conv3d | torch.nn.ConvTranspose3d):
                module.to(memory_format=torch.channels_last_3d)
        self.ema = frozen_copy(self.nets.student) if config.optimiser.averaging else None
        has_extras = type(method).scan_extras is not Method.scan_extras
        extras = partial(method.scan_extras, self.nets) if has_extras else None
        self.loader = Loader(store, config, ranks, extras, _declares(method, "pointwise"))
        self.phases = method.phases(config.budget.labelled_patches, config.budget.unlabelled_patches)
        self._check_names()
        self.position = Position()
        self.ramp = 0.0
        self.replays = _declares(method, "fast_path")
        self._stepper: Stepper | None = None
        self._whole_step: Replay[tuple[Losses, Tensor]] | None = None
        self._pending: list[tuple[Losses, Tensor]] = []
        self._statistics = [buffer for name, buffer in self.nets.named_buffers() if ".running_" in name]
        self._valid_statistics = [buffer.clone() for buffer in self._statistics]
        # Listed once: walking the modules takes the host four times as long as averaging their weights.
        self._weights: list[Tensor] = list(self.nets.student.parameters())
        self._averaged_weights: list[Tensor] = list(self.network.parameters())

    def start_from(self, network: VNet) -> None:
        """Give the student and its teachers an earlier model's weights, in the layers that they share with it."""
        weights = network.state_dict()
        for target in (*self.nets.children(), self.ema):
            if not isinstance(target, VNet):
                continue
            is_trained = any(parameter.requires_grad for parameter in target.parameters())
            if target is self.nets.student or not is_trained:
                shapes = {name: value.shape for name, value in target.state_dict().items()}
                fitting = {name: value for name, value in weights.items() if shapes.get(name) == value.shape}
                target.load_state_dict(fitting, strict=False)

    def _check_names(self) -> None:
        known = dict(self.nets.named_children())
        for phase in self.phases:
            names = [phase.teacher] if phase.teacher else []
            for update in phase.updates:
                names += [*update.trains, *update.evaluates]
            for name in names:
                if name not in known:
                    raise unknown(f"network in the phases of {self.method.name}", name, known)

    @property
    def network(self) -> VNet:
        """What becomes the model."""
        return self.nets.student if self.ema is None else self.ema

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        budget = self.config.budget
        if budget.steps:
            return self.position.step / budget.steps
        return self.position.seconds / (60 * budget.minutes)

    def step(self) -> None:
        """Nothing in here waits for the device, but for the rare segmenting of a whole scan."""
        position, schedule = self.position, self.config.optimiser
        progress, next_progress = self._enter_phase()
        assert self._stepper is not None
        self._reseed()
        if self.method.extras_every and position.step % self.method.extras_every == 0:
            self.loader.extras.forget()
        counts = self._stepper.phase.patches
        clock = clock_values(schedule, progress, next_progress)
        patches, self.ramp = self.loader.cut(position.step, counts, clock), clock[1]
        rate = self._stepper.rate(progress)
        with searching_kernels():
            if self._whole_step is None:
                terms, skipped = _learn(self.loader, self._stepper, patches, rate)
            else:
                terms, skipped = self._whole_step(patches, upload([rate], self.ranks.device)[0])
        self._pending.append(({name: term.clone() for name, term in terms.items()}, skipped.clone()))
        with torch.no_grad():
            self.ranks.average(self._statistics)
            self.method.after_step(self.nets, position.step - position.phase_start)
            if self.ema is not None:
                decay = min(schedule.averaging, position.step / (position.step + 9))
                torch._foreach_lerp_(self._averaged_weights, self._weights, 1 - decay)
        if counts[1]:
            self.loader.search_foreground(self.nets.student, position.step)
        position.step += 1

    def settle(self) -> dict[str, float]:
        """Wait for the steps since the last call; return their mean losses; stop a run that has diverged."""
        pending, self._pending = self._pending, []
        skipped = torch.stack([flag for _, flag in pending]).tolist()
        for flag in skipped:
            self.position.bad_steps = self.position.bad_steps + 1 if flag else 0
        if self.position.bad_steps >= min(_MOST_BAD_STEPS, self.config.budget.steps or _MOST_BAD_STEPS):
            raise Refusal(
                f"Training diverged: the loss was not finite for {self.position.bad_steps} steps up to step "
                f"{self.position.step}. The last good checkpoint is kept. Start again with a lower --learning-rate "
                "or --precision float32."
            )
        self._keep_statistics(valid=not any(skipped))
        good = [terms for (terms, _), flag in zip(pending, skipped, strict=True) if not flag]
        names = dict.fromkeys(name for terms in good for name in terms)
        return {name: float(torch.stack([terms[name] for terms in good if name in terms]).mean()) for name in names}

    def _keep_statistics(self, valid: bool) -> None:
        """A skipped step spares the weights, but its forward pass has already spoilt batch norm's statistics."""
        if not self._statistics:
            return
        if valid:
            torch._foreach_copy_(self._valid_statistics, self._statistics)
        else:
            torch._foreach_copy_(self._statistics, self._valid_statistics)
        if self.ema is not None:
            # They trail the weights by some ten steps already, which makes them an average too.
            torch._foreach_copy_(list(self.ema.buffers()), list(self.nets.student.buffers()))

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
        return progress, progress + (1 / self.config.budget.steps / length if self.config.budget.steps else 0)

    def _take_up_phase(self) -> Stepper:
        phase = self.phases[self.position.phase]
        teacher = getattr(self.nets, phase.teacher) if phase.teacher else None
        self.loader.set_teacher(teacher, self.position.phase_start, phase.trusted_share)
        stepper = Stepper(phase, self.nets, self.config, self.ranks, self.replays)
        # Several ranks exchange gradients in the middle of a step, so there each update is a graph of its own.
        if self.replays and self.ranks.device.type == "cuda" and self.ranks.size == 1:
            self._whole_step = Replay(partial(_learn, self.loader, stepper), self.ranks.device)
        return stepper

    def _reseed(self) -> None:
        """Each step's random draws follow from its number, so a resumed run needs no saved generator."""
        seed = int(np.random.SeedSequence([self.config.seed, self.ranks.rank, self.position.step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type != "cpu":
            torch.get_device_module(self.ranks.device).manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        """All that a checkpoint needs."""
        assert self._stepper is not None
        return {
            "position": asdict(self.position),
            "nets": self.nets.state_dict(),
            "average": None if self.ema is None else self.ema.state_dict(),
            "optimisers": self._stepper.state_dict(),
            "loader": self.loader.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what `state_dict` returned."""
        self.position = Position(**state["position"])
        self.nets.load_state_dict(state["nets"])
        if self.ema is not None:
            self.ema.load_state_dict(state["average"])
        self._stepper = self._take_up_phase()
        self._stepper.load_state_dict(state["optimisers"])
        self.loader.load_state_dict(state["loader"])
        self._keep_statistics(valid=True)
