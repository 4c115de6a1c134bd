"""A method of your own: an EMA teacher's confident predictions on a clean view teach a noisy one.

In this folder, run: mcnet train DATA -o RUN --method own_method:NoisyStudent --threshold 0.8
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from mcnet.methods import Batch, Losses, Method, Nets, Phase, Setup, Update, follow, frozen_copy
from mcnet.methods.losses import cross_entropy, hard_labels, supervised_loss


@dataclass(frozen=True)
class NoisyStudent(Method):
    """The fields are its settings, and become flags."""

    name = "noisy-student"
    fast_path = True

    threshold: float = 0.9
    """The least probability at which a pseudo label counts."""
    noise: float = 0.3
    """The deviation of the noise on the student's unlabelled patches."""
    pseudo_weight: float = 0.2
    """At the top of the ramp."""

    def build(self, setup: Setup) -> Nets:
        student = setup.network()
        return Nets(student, teacher=frozen_copy(student))

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        # As many labelled patches as `supervised` has: with two, a short run can lose a class.
        return [Phase([Update(self.losses)], (labelled + unlabelled, unlabelled))]

    def after_step(self, nets: Nets, step: int) -> None:
        follow(nets.teacher, nets.student, decay=min(step / (step + 9), 0.99))

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        clean = batch.images[batch.unlabelled]
        noisy = clean + self.noise * torch.randn_like(clean)
        logits = nets.student(torch.cat([batch.images[batch.labelled], noisy])).logits[0]
        teachers = nets.teacher(clean).logits[0].softmax(1)
        is_sure = teachers.amax(1, keepdim=True) > self.threshold
        pseudo = cross_entropy(logits[batch.unlabelled], hard_labels(teachers), batch.valid[batch.unlabelled] * is_sure)
        return {"supervised": supervised_loss(logits, batch), "pseudo": self.pseudo_weight * batch.clock.ramp * pseudo}
