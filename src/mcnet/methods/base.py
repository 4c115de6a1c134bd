"""What a method is, and what the training loop hands it."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from mcnet.networks import NetworkSpec, VNet

Losses = dict[str, Tensor]
"""Weighted terms, which the loop adds up and logs. A name that starts with an underscore is only logged."""


class Clock(NamedTuple):
    """Where the phase stands. Scalar tensors, so that a compiled step is not compiled again as they change."""

    progress: Tensor
    """From 0 to 1."""
    ramp: Tensor
    """The Gaussian warm-up, in stairs: r(t)."""
    next_ramp: Tensor
    """r(t + 1)."""
    smooth_ramp: Tensor
    """The same warm-up without stairs, over the whole phase."""


class Batch(NamedTuple):
    """Patches as (patch, channel, x, y, z), the labelled ones first."""

    images: Tensor
    targets: Tensor
    """One-hot masks, for the labelled patches only."""
    valid: Tensor
    """One channel: 1 where a voxel may enter a loss, 0 in padding."""
    extras: Tensor
    """The channels of `Method.scan_extras`, cut and turned like the images."""
    clock: Clock

    @property
    def labelled(self) -> slice:
        return slice(0, len(self.targets))

    @property
    def unlabelled(self) -> slice:
        return slice(len(self.targets), None)


@dataclass(frozen=True)
class Setup:
    """What a method may build its networks from."""

    spec: NetworkSpec
    patch: tuple[int, int, int]
    masks: Callable[[], Iterable[Tensor]]
    """Yields the class indices of each labelled scan, at the network's resolution."""

    def network(self, **changes: Any) -> VNet:
        """The recipe's V-Net, with a method's own decoders or heads."""
        return VNet(replace(self.spec, **changes))


class Nets(nn.Module):
    """All that a method keeps between steps: modules and tensors, which the loop moves, saves and restores.

    `student` becomes the model.
    """

    def __init__(self, student: VNet, **others: nn.Module | Tensor) -> None:
        super().__init__()
        self.student = student
        for name, part in others.items():
            if isinstance(part, Tensor):
                self.register_buffer(name, part)
            else:
                self.add_module(name, part)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@dataclass(frozen=True)
class Optimiser:
    kind: Literal["sgd", "adamw", "muon"]
    learning_rate: float
    momentum: float = 0.9
    second_momentum: float = 0.99
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Update:
    """One backward pass and one optimiser step."""

    losses: Callable[[Nets, Batch], Losses]
    trains: tuple[str, ...] = ("student",)
    evaluates: tuple[str, ...] = ()
    """The networks in evaluation mode meanwhile; all others are in training mode."""
    optimiser: Optimiser | None = None
    """At a constant rate. By default, the recipe's optimiser and schedule."""


@dataclass(frozen=True)
class Phase:
    """A stretch of training with fresh optimisers and a fresh clock. Each step runs its updates in order."""

    updates: Sequence[Update]
    patches: tuple[int, int]
    """Labelled and unlabelled patches in a batch."""
    share: float = 1.0
    """Its part of the budget."""
    constant_rate: bool = False
    begin: Callable[[Nets], None] | None = None
    drafted_by: str | None = None
    """A network that stays as it is during the phase. Its masks of whole unlabelled scans, cleaned as the plan says,
    become the targets of their patches, so that every patch of a `Batch` counts as labelled."""


@dataclass(frozen=True)
class Method:
    """What is learned from a batch. Subclass it as a frozen dataclass, whose fields are the settings."""

    name: ClassVar[str] = "custom"
    reconstruction: ClassVar[bool] = False
    """Whether it was rebuilt from its paper, for want of public training code."""
    authors: ClassVar[Mapping[str, Any]] = {}
    """The settings, its own or the recipe's, in which its authors departed from the `paper` recipe."""
    extras_every: ClassVar[int | None] = None
    """Steps after which `scan_extras` is asked again; by default never."""

    def for_budget(self, steps: int) -> "Method":
        """With the settings filled in that depend on about how many steps there will be."""
        return self

    def build(self, setup: Setup) -> Nets:
        return Nets(setup.network())

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        raise NotImplementedError

    def after_step(self, nets: Nets, step: int) -> None:
        """Runs without gradients after each step, counted from 0 in each phase."""

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        """Given the recipe's numbers of patches."""
        return [Phase([Update(self.losses)], (labelled, unlabelled))]

    def tested_decoders(self) -> tuple[int, ...] | None:
        """Those whose mean is the prediction; by default all."""
        return None

    def scan_extras(self, nets: Nets, image: Tensor) -> Tensor | None:
        """Further channels for one whole (channels, x, y, z) scan, such as an atlas or pseudo labels.

        For a resumed run to be exact, read only parts of `nets` that change just before each refresh.
        """
        return None


def frozen_copy(network: VNet) -> VNet:
    """A teacher: the same network, without gradients."""
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def follow(teacher: nn.Module, student: nn.Module, decay: float, buffers: bool = False) -> None:
    """teacher = decay * teacher + (1 - decay) * student"""

    def tensors(network: nn.Module) -> list[Tensor]:
        statistics = [buffer for buffer in network.buffers() if buffer.is_floating_point()] if buffers else []
        return [*network.parameters(), *statistics]

    torch._foreach_lerp_(tensors(teacher), tensors(student), 1 - decay)
