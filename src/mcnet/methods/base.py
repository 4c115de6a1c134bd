"""What a method is, and what the training loop hands it."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from mcnet.cohort.cohort import Drawing
from mcnet.data.batch import Batch
from mcnet.networks import NetworkSpec, VNet

Losses = dict[str, Tensor]
"""Weighted terms, which the loop adds up and logs. A name that starts with an underscore is only logged."""


@dataclass(frozen=True)
class Setup:
    """What a method may build its networks from."""

    spec: NetworkSpec
    """The recipe's network."""
    patch: tuple[int, int, int]
    """In voxels."""
    masks: Callable[[], Iterable[Tensor]]
    """Yields the class indices of each labelled scan, at the network's resolution. Higher numbers mean unknown."""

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
    """An update's own optimiser. The momenta are Adam's betas."""

    kind: Literal["sgd", "adamw", "muon"]
    learning_rate: float
    momentum: float = 0.9
    second_momentum: float = 0.99
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Update:
    """One backward pass and one optimiser step."""

    losses: Callable[[Nets, Batch], Losses]
    """From the networks and a batch to the terms to minimise."""
    trains: tuple[str, ...] = ("student",)
    """The networks whose weights it changes."""
    evaluates: tuple[str, ...] = ()
    """The networks in evaluation mode meanwhile; all others are in training mode."""
    optimiser: Optimiser | None = None
    """At a constant rate. By default, the recipe's optimiser and schedule."""


@dataclass(frozen=True)
class Phase:
    """A stretch of training with fresh optimisers and a fresh clock. Each step runs its updates in order."""

    updates: Sequence[Update]
    """What each step does."""
    patches: tuple[int, int]
    """Labelled and unlabelled patches in a batch."""
    share: float = 1.0
    """Its part of the budget."""
    constant_rate: bool = False
    """Whether to leave out the recipe's schedule."""
    begin: Callable[[Nets], None] | None = None
    """Runs without gradients as the phase starts."""
    teacher: str | None = None
    """The name of a network that stays as it is during the phase. Its masks of whole unlabelled scans, post-processed
    like the model's, become the batch's `pseudo_labels`."""
    trusted_share: float = 1.0
    """The share of the unlabelled scans that take part: those on which the teacher is most confident."""


@dataclass(frozen=True)
class Method:
    """What is learned from a batch. Subclass it as a frozen dataclass, whose fields are the settings."""

    name: ClassVar[str] = "custom"
    """What records and tables call it."""
    fast_path: ClassVar[bool] = False
    """Set it if `losses` keeps no state in Python and never branches on a tensor's value. On CUDA the step is then
    recorded once as a graph and replayed. A subclass must set it again."""
    pointwise: ClassVar[bool] = False
    """Set it if `losses` treats each voxel alike and calls `network(batch.images, batch.sampled)`. It then gets a
    sample of the voxels, which is faster. A subclass must set it again."""
    reconstruction: ClassVar[bool] = False
    """Whether it was rebuilt from its paper, for want of public training code."""
    authors: ClassVar[Mapping[str, Any]] = {}
    """The settings, its own or the recipe's, in which its authors departed from the `paper` recipe."""
    extras_every: ClassVar[int | None] = None
    """Steps after which `scan_extras` is asked again; by default never."""

    def for_masks(self, count: int, drawing: Drawing = "complete", classes: int = 1) -> Method:
        """With the settings filled in that depend on how many scans are outlined, on whether most are drawn
        completely, in slices or in strokes, and on the number of foreground classes. It comes before `for_budget`."""
        return self

    def for_budget(self, steps: int) -> Method:
        """With the settings filled in that depend on about how many steps there will be."""
        return self

    def build(self, setup: Setup) -> Nets:
        """The networks and any other state. By default, the recipe's V-Net alone."""
        return Nets(setup.network())

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        """The weighted terms of one step, by name."""
        raise NotImplementedError

    def after_step(self, nets: Nets, step: int) -> None:
        """Runs without gradients after each step, counted from 0 in each phase."""

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        """Given the recipe's numbers of patches."""
        return [Phase([Update(self.losses)], (labelled, unlabelled))]

    def tested_decoders(self) -> tuple[int, ...] | None:
        """Those whose mean is the prediction; by default all."""
        return None

    def scan_extras(self, nets: Nets, image: Tensor) -> Tensor:
        """Further channels for one whole (channels, x, y, z) scan, such as an atlas. By default there are none.

        For a resumed run to be exact, read only parts of `nets` that change just before each refresh.
        """
        raise NotImplementedError


def frozen_copy(network: VNet) -> VNet:
    """A teacher: the same network, without gradients."""
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def follow(teacher: nn.Module, student: nn.Module, decay: float, buffers: bool = False) -> None:
    """One EMA update: teacher = decay * teacher + (1 - decay) * student.

    Args:
        teacher: It is changed in place.
        student: A network of the same shape.
        decay: From 0 to 1.
        buffers: Whether batch norm's statistics are averaged too.
    """

    def tensors(network: nn.Module) -> list[Tensor]:
        statistics = [buffer for buffer in network.buffers() if buffer.is_floating_point()] if buffers else []
        return [*network.parameters(), *statistics]

    torch._foreach_lerp_(tensors(teacher), tensors(student), 1 - decay)
