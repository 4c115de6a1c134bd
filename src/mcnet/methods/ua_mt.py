import math
from dataclasses import dataclass

import torch

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Nets
from mcnet.methods.losses import entropy, mse, supervised_loss
from mcnet.methods.mean_teacher import TeacherMethod


@dataclass(frozen=True)
class UAMT(TeacherMethod):
    """Mean Teacher on the voxels where the teacher is sure (Yu et al., MICCAI 2019)."""

    name = "ua-mt"
    fast_path = True

    passes: int = 8
    """Noisy teacher passes behind the uncertainty, run two at a time."""

    def __post_init__(self) -> None:
        if self.passes < 2 or self.passes % 2:
            raise ValueError("passes must be even and at least 2")

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        unlabelled = batch.unlabelled
        logits = nets.student(batch.images).logits[0]
        target = self.ask_teacher(nets, batch.images[unlabelled]).logits[0].softmax(1)
        twice = torch.cat([batch.images[unlabelled]] * 2)
        draws = torch.cat([self.ask_teacher(nets, twice).logits[0].softmax(1) for _ in range(self.passes // 2)])
        uncertainty = entropy(draws.unflatten(0, (self.passes, -1)).mean(0))
        sure = uncertainty < (0.75 + 0.25 * batch.clock.smooth_ramp) * math.log(logits.shape[1])
        consistency = mse(logits[unlabelled].softmax(1), target, batch.valid[unlabelled] * sure)
        return {
            "supervised": supervised_loss(logits, batch),
            "consistency": self.consistency_weight * batch.clock.ramp * consistency,
        }
