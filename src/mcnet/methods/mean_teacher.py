from dataclasses import dataclass

import torch
from torch import Tensor

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Setup, follow, frozen_copy
from mcnet.methods.losses import mse, supervised_loss
from mcnet.networks import Output


@dataclass(frozen=True)
class TeacherMethod(Method):
    """The part that all Mean Teacher methods share: an EMA of the student that sees noisy input."""

    teacher_decay: float = 0.99
    """The decay of the teacher's EMA."""
    teacher_noise: float = 0.1
    """The deviation of the noise on the teacher's input, which is clipped at twice that."""
    consistency_weight: float = 0.1
    """At the top of the ramp."""

    def build(self, setup: Setup) -> Nets:
        student = setup.network()
        return Nets(student, teacher=frozen_copy(student))

    def after_step(self, nets: Nets, step: int) -> None:
        follow(nets.teacher, nets.student, min(1 - 1 / (step + 1), self.teacher_decay))

    def ask_teacher(self, nets: Nets, images: Tensor) -> Output:
        """Its output for a noisy view."""
        return nets.teacher(images + self.teacher_noise * torch.randn_like(images).clamp(-2, 2))


@dataclass(frozen=True)
class MeanTeacher(TeacherMethod):
    """The student agrees with an EMA of itself on unlabelled patches (Tarvainen and Valpola, 2017)."""

    name = "mean-teacher"
    fast_path = True
    authors = {"steps": 30000, "schedule": "poly", "ramp_stairs": 200}

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        unlabelled = batch.unlabelled
        logits = nets.student(batch.images).logits[0]
        target = self.ask_teacher(nets, batch.images[unlabelled]).logits[0].softmax(1)
        consistency = mse(logits[unlabelled].softmax(1), target, batch.valid[unlabelled])
        return {
            "supervised": supervised_loss(logits, batch),
            "consistency": self.consistency_weight * batch.clock.ramp * consistency,
        }
