from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import torch

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Phase, Setup, Update, frozen_copy
from mcnet.methods.losses import mse, segmentation_loss, sharpen

_LEAST_STEPS_OF_A_ROUND = 1200
_MOST_ROUNDS = 2


@dataclass(frozen=True)
class MCNetST(Method):
    """MC-Net with self-training: rounds in which its own masks of whole scans serve as pseudo labels."""

    name = "mcnet-st"
    fast_path = True
    pointwise = True

    rounds: int | None = None
    """Of self-training, after a first round on the labelled scans. Default: up to 2, as the budget allows."""
    consistency_weight: float = 1.0
    """Of teaching each decoder by the other's sharpened prediction."""
    temperature: float = 0.1
    """Of the sharpening."""

    def __post_init__(self) -> None:
        if self.temperature <= 0 or not isinstance(self.rounds or 0, int) or (self.rounds or 0) < 0:
            raise ValueError("temperature must be positive, and rounds a whole number from 0 on")

    def for_budget(self, steps: int) -> "MCNetST":
        # A teacher that has barely learned would only pass on its mistakes.
        affordable = min(max(steps // _LEAST_STEPS_OF_A_ROUND - 1, 0), _MOST_ROUNDS)
        return replace(self, rounds=affordable) if self.rounds is None else self

    def build(self, setup: Setup) -> Nets:
        student = setup.network(decoders=("transposed", "trilinear"))
        return Nets(student, teacher=frozen_copy(student))

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        """Each round decays the rate to zero, so the next one's teacher has settled weights and batch statistics."""
        updates = [Update(self.losses)]
        later = Phase(updates, (labelled, unlabelled), begin=self.copy_student, teacher="teacher")
        return [
            Phase(updates, (labelled + unlabelled, 0)),
            *[later] * (_MOST_ROUNDS if self.rounds is None else self.rounds),
        ]

    def copy_student(self, nets: Nets) -> None:
        nets.teacher.load_state_dict(nets.student.state_dict())

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        logits = nets.student(batch.images, batch.sampled).logits
        targets = torch.cat([batch.targets, batch.pseudo_labels])
        masks = torch.stack([segmentation_loss(own, targets, batch) for own in logits]).mean()
        if not self.consistency_weight:
            return {"masks": masks}
        errors = [
            mse(own.softmax(1), sharpen(other.detach(), self.temperature), batch.valid)
            for own, other in permutations(logits, 2)
        ]
        return {"masks": masks, "consistency": self.consistency_weight * batch.clock.ramp * torch.stack(errors).mean()}
