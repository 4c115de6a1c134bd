import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Phase, Setup, Update, follow, frozen_copy
from mcnet.methods.losses import (
    box_mask,
    cross_entropy,
    dice_losses,
    entropy,
    hard_labels,
    labelled_cross_entropy,
    sides,
)


class Turns(nn.Module):
    """Which teacher is active at each step. The table stays on the host, and the run's seed fixes it."""

    second: Tensor

    def __init__(self, longest: int) -> None:
        super().__init__()
        periods = torch.randint(1, longest + 1, (4096,)).tolist()
        self.table = [turn % 2 == 1 for turn, period in enumerate(periods) for _ in range(period)]
        self.register_buffer("second", torch.tensor(False))

    def at(self, step: int) -> bool:
        """Whether it is the second teacher's turn."""
        return self.table[step % len(self.table)]


def intensity_view(images: Tensor) -> Tensor:
    """The strong view of the first teacher's turn: contrast, brightness and noise."""
    draws = torch.rand(5, len(images), 1, 1, 1, 1, device=images.device)
    low = images.amin((1, 2, 3, 4), keepdim=True)
    # Scaling to [0, 1] and back cancels, but for the offset.
    scaled = (images - low) * (0.5 + draws[0])
    jittered = low + scaled + (draws[1] - 0.5) * scaled.mean((1, 2, 3, 4), keepdim=True)
    noise = (0.1 + 0.9 * draws[2]) * torch.randn_like(images).clamp(-2, 2)
    return torch.where(draws[3] < 0.8, jittered, images) + noise * (draws[4] < 0.2)


def cutmix_boxes(images: Tensor) -> Tensor:
    """One random box for each patch."""
    size = sides(images)
    # The fourth smallest of seven uniform draws follows Beta(4, 4).
    half = (size * (1 - torch.rand(7, device=images.device).sort().values[3]).sqrt() / 2).floor()
    centre = (size * (1 + 7 * torch.rand(len(images), 3, device=images.device)) / 8).floor()
    return box_mask(images, centre - half, centre + half)


def fused(first: Tensor, second: Tensor) -> Tensor:
    """The two teachers' probabilities, each weighted by e to the minus its entropy in bits."""
    one, other = (torch.exp(-entropy(probabilities) / math.log(2)) for probabilities in (first, second))
    return (one * first + other * second) / (one + other)


@dataclass(frozen=True)
class ADMT(Method):
    """Two teachers take turns, and the student settles their conflicts (Zhao et al., ECCV 2024)."""

    name = "ad-mt"
    fast_path = True
    authors = {"steps": 15000, "schedule": "poly", "ramp_share": 6000 / 15000, "postprocess": "largest"}

    consistency_weight: float = 2.0
    """At the top of the ramp."""
    confidence: float = 0.8
    """The least confidence at which a pseudo label counts."""
    longest_turn: int = 19
    """In steps. The authors used 14 on Pancreas-CT."""
    teacher_decay: float = 0.99
    """The decay of the active teacher's EMA."""

    def build(self, setup: Setup) -> Nets:
        student = setup.network()
        return Nets(student, active=frozen_copy(student), resting=frozen_copy(student), turns=Turns(self.longest_turn))

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        # CutMix needs a second unlabelled patch to take boxes from.
        return [Phase([Update(self.losses, evaluates=("resting",))], (labelled, max(unlabelled, 2)))]

    def after_step(self, nets: Nets, step: int) -> None:
        decay = min(1 - 1 / max(step // 2 - 39, 1), self.teacher_decay)
        follow(nets.active, nets.student, decay, buffers=True)
        if nets.turns.at(step + 1) != nets.turns.at(step):
            # The teachers trade weights, not roles, so that one compiled step serves both.
            retiring = {name: value.clone() for name, value in nets.active.state_dict().items()}
            nets.active.load_state_dict(nets.resting.state_dict())
            nets.resting.load_state_dict(retiring)
            nets.turns.second.logical_not_()

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        labelled, unlabelled = batch.labelled, batch.unlabelled
        weak = batch.images[unlabelled]
        first, second = (teacher(weak).logits[0].softmax(1) for teacher in (nets.active, nets.resting))
        box, donors = cutmix_boxes(weak) & nets.turns.second, torch.rand(len(weak), device=weak.device).argsort()
        strong = torch.where(nets.turns.second, torch.where(box, weak[donors], weak), intensity_view(weak))
        logits = nets.student(torch.cat([batch.images, strong])).logits[0]
        on_weak, on_strong = logits[len(batch.targets) :].chunk(2)

        teachers, own = fused(first, second), on_weak.detach().softmax(1)
        conflict = (hard_labels(first) != hard_labels(second)).any(1, keepdim=True)
        differs = (hard_labels(own) != hard_labels(teachers)).any(1, keepdim=True)
        surer = own.amax(1, keepdim=True) > teachers.amax(1, keepdim=True)
        settled = torch.where(conflict & differs & surer, own, teachers)
        settled, valid = (torch.where(box, values[donors], values) for values in (settled, batch.valid[unlabelled]))
        counted = valid * (settled.amax(1, keepdim=True) >= self.confidence)

        dice = dice_losses(logits[labelled].softmax(1), batch.targets, batch.known[labelled]).mean()
        weight = self.consistency_weight * batch.clock.ramp
        return {
            "supervised": (labelled_cross_entropy(logits, batch) + dice) / 2,
            "consistency": weight * cross_entropy(on_strong, hard_labels(settled), counted),
        }
