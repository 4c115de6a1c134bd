from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Phase, Setup, Update, follow, frozen_copy
from mcnet.methods.losses import box_mask, cross_entropy, dice_losses, hard_labels, sides
from mcnet.methods.morphology import largest_components


def region_loss(logits: Tensor, targets: Tensor, region: Tensor) -> Tensor:
    """The mean of cross-entropy and linear Dice, inside a region."""
    dice = dice_losses(logits.softmax(1), targets, region, power=1, pooled=(2, 3, 4)).mean()
    return (cross_entropy(logits, targets, region) + dice) / 2


@dataclass(frozen=True)
class BCP(Method):
    """Boxes are pasted both ways between labelled and unlabelled patches (Bai et al., CVPR 2023)."""

    name = "bcp"
    fast_path = True
    authors = {
        "steps": 17000,
        "decay_share": 2500 / 15000,
        "labelled_patches": 4,
        "unlabelled_patches": 4,
        "postprocess": "largest",
    }

    pretraining_share: float = 2 / 17
    """The part of the budget spent on labelled patches alone."""
    box_share: float = 2 / 3
    """Of each side of the patch."""
    unlabelled_weight: float = 0.5
    """Of the pseudo-labelled regions."""
    teacher_decay: float = 0.99
    """The decay of the teacher's EMA."""

    def build(self, setup: Setup) -> Nets:
        student = setup.network()
        return Nets(student, teacher=frozen_copy(student))

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        each = 2 * max(1, labelled // 2)  # Pasting both ways takes pairs, and as many of one kind as of the other.
        return [
            Phase([Update(self.pretraining_losses)], (4, 0), self.pretraining_share, constant_rate=True),
            Phase([Update(self.losses)], (each, each), 1 - self.pretraining_share, begin=self.copy_student),
        ]

    def copy_student(self, nets: Nets) -> None:
        nets.teacher.load_state_dict(nets.student.state_dict())

    def after_step(self, nets: Nets, step: int) -> None:
        follow(nets.teacher, nets.student, self.teacher_decay)

    def random_box(self, images: Tensor) -> Tensor:
        size = (sides(images) * self.box_share + 1e-3).floor()
        low = (torch.rand_like(size) * (sides(images) - size)).floor()
        return box_mask(images, low[None], (low + size)[None])

    def pretraining_losses(self, nets: Nets, batch: Batch) -> Losses:
        box = self.random_box(batch.images)
        images, targets, known = (
            torch.where(box, values.chunk(2)[1], values.chunk(2)[0])
            for values in (batch.images, batch.targets, batch.known)
        )
        return {"labelled": region_loss(nets.student(images).logits[0], targets, known)}

    def pseudo_labels(self, nets: Nets, images: Tensor) -> Tensor:
        foreground = largest_components(hard_labels(nets.teacher(images).logits[0])[:, 1:] > 0.5).float()
        return torch.cat([1 - foreground.sum(1, keepdim=True), foreground], 1)

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        box = self.random_box(batch.images)
        images, known, targets = batch.images.chunk(4), batch.known.chunk(4), batch.targets.chunk(2)
        from_labelled = (~box, box)
        mixed = torch.cat([torch.where(from_labelled[pair], images[pair], images[2 + pair]) for pair in range(2)])
        # The authors take the two directions in two passes, of two patches each. Batch norm must not see one alone.
        passes = 2 if len(images[0]) > 1 else 1
        pseudo = torch.cat([self.pseudo_labels(nets, part) for part in batch.images[batch.unlabelled].chunk(passes)])
        logits = torch.cat([nets.student(part).logits[0] for part in mixed.chunk(passes)])
        on_true, on_pseudo = [], []
        for pair, (own, taught) in enumerate(zip(logits.chunk(2), pseudo.chunk(2), strict=True)):
            on_true.append(region_loss(own, targets[pair], known[pair] * from_labelled[pair]))
            on_pseudo.append(region_loss(own, taught, known[2 + pair] * ~from_labelled[pair]))
        return {"labelled": on_true[0] + on_true[1], "pseudo": self.unlabelled_weight * (on_pseudo[0] + on_pseudo[1])}
