from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import torch

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Phase, Setup, Update, frozen_copy
from mcnet.methods.losses import mse, segmentation_loss, sharpen

_MANY_MASKS = 8
"""From here on, the first teacher is about as good on any scan as on the outlined ones."""
_STEPS_FOR_A_MASK = 250
_SHORTEST_ROUND = 400
_LEAST_TRUSTED_SHARE = 0.4
_USUAL_ROUNDS = 2


@dataclass(frozen=True)
class MCNetST(Method):
    """MC-Net with self-training: rounds in which its own masks of whole scans serve as pseudo labels."""

    name = "mcnet-st"
    fast_path = True
    pointwise = True

    rounds: int | None = None
    """Of self-training, after a first round on the labelled scans. Default: as many as the budget allows, up to 2,
    or 3 while not all scans are trusted."""
    round_steps: int | None = None
    """The fewest steps that a round may have. Default: 250 for each mask, from 400 to 2,000."""
    trusted_share: float | None = None
    """The first round of self-training takes this share of the unlabelled scans, those on which the teacher is most
    confident, and each later one takes more. Default: about a half with one mask, and all from 8 masks on."""
    consistency_weight: float = 1.0
    """Of teaching each decoder by the other's sharpened prediction."""
    temperature: float = 0.1
    """Of the sharpening."""

    def __post_init__(self) -> None:
        if self.temperature <= 0 or not isinstance(self.rounds or 0, int) or (self.rounds or 0) < 0:
            raise ValueError("temperature must be positive, and rounds a whole number from 0 on")
        if self.round_steps is not None and self.round_steps < 1:
            raise ValueError("round_steps must be at least 1")
        if self.trusted_share is not None and not 0 < self.trusted_share <= 1:
            raise ValueError("trusted_share must be above 0, and at most 1")

    def for_masks(self, count: int) -> "MCNetST":
        count = min(count, _MANY_MASKS)
        share = _LEAST_TRUSTED_SHARE + (1 - _LEAST_TRUSTED_SHARE) * count / _MANY_MASKS
        return replace(
            self,
            round_steps=self.round_steps or max(_STEPS_FOR_A_MASK * count, _SHORTEST_ROUND),
            trusted_share=self.trusted_share or round(share, 3),
        )

    def for_budget(self, steps: int) -> "MCNetST":
        # A teacher that has barely learned would only pass on its mistakes.
        affordable = max(steps // (self.round_steps or _STEPS_FOR_A_MASK * _MANY_MASKS) - 1, 0)
        most = _USUAL_ROUNDS + ((self.trusted_share or 1) < 1)
        return replace(self, rounds=min(affordable, most)) if self.rounds is None else self

    def build(self, setup: Setup) -> Nets:
        student = setup.network(decoders=("transposed", "trilinear"))
        return Nets(student, teacher=frozen_copy(student))

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        """Each round decays the rate to zero, so the next one's teacher has settled weights and batch statistics."""
        updates = [Update(self.losses)]
        rounds, first = _USUAL_ROUNDS if self.rounds is None else self.rounds, self.trusted_share or 1.0
        later = Phase(updates, (labelled, unlabelled), begin=self.copy_student, teacher="teacher")
        phases = [Phase(updates, (labelled + unlabelled, 0))]
        for number in range(rounds):
            phases.append(replace(later, trusted_share=first + (1 - first) * number / rounds))
        return phases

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
