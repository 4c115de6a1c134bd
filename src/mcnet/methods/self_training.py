import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from mcnet.cohort.cohort import Drawing
from mcnet.config.sizing import FEW_CLASSES
from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Phase, Setup, Update, frozen_copy
from mcnet.methods.edges import edge_loss
from mcnet.methods.losses import cross_entropy, mse, segmentation_loss, sharpen

_MANY_MASKS = 8
"""From here on, the first teacher is about as good on any scan as on the outlined ones."""
_STEPS_FOR_A_MASK = 250
_SHORTEST_ROUND = 400
_LEAST_TRUSTED_SHARE = 0.4
_USUAL_ROUNDS = 2
_EDGE_WEIGHTS = {"complete": 0.0, "slices": 1.0, "strokes": 8.0}
_EDGE_RAMP = 0.25
"""The share of a round over which that weight rises."""


@dataclass(frozen=True)
class MCNetST(Method):
    """MC-Net with self-training: rounds in which its own masks of whole scans serve as pseudo labels."""

    name = "mcnet-st"
    fast_path = True

    rounds: int | None = None
    """Of self-training, after a first round on the labelled scans. Default: as many as the budget allows, up to 2,
    or 3 while not all scans are trusted; none for slices and strokes."""
    round_steps: int | None = None
    """The fewest steps that a round may have. Default: 250 for each mask, from 400 to 2,000."""
    trusted_share: float | None = None
    """The first round of self-training takes this share of the unlabelled scans, those on which the teacher is most
    confident, and each later one takes more. Default: about a half with one mask, and all from 8 masks on."""
    pseudo_share: float | None = None
    """Of a batch's unlabelled patches, this share is cut from pseudo-labelled scans, and the rest from labelled ones.
    Default: all, or a half with more than three classes."""
    consistency_weight: float = 1.0
    """Of teaching each decoder by the other's sharpened prediction."""
    temperature: float = 0.1
    """Of the sharpening."""
    edge_weight: float | None = None
    """Of drawing borders to the image's edges. Default: 0 for complete masks, 1 for slices and 8 for strokes."""
    with_dice: bool | None = None
    """Whether the masks' loss has a Dice term beside cross-entropy. Default: on, except for strokes."""

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        """The edge term needs each voxel's neighbours."""
        return not self.edge_weight

    def __post_init__(self) -> None:
        if self.temperature <= 0 or not isinstance(self.rounds or 0, int) or (self.rounds or 0) < 0:
            raise ValueError("temperature must be positive, and rounds a whole number from 0 on")
        if self.round_steps is not None and self.round_steps < 1:
            raise ValueError("round_steps must be at least 1")
        for name, share in (("trusted_share", self.trusted_share), ("pseudo_share", self.pseudo_share)):
            if share is not None and not 0 < share <= 1:
                raise ValueError(f"{name} must be above 0, and at most 1")
        if (self.edge_weight or 0) < 0:
            raise ValueError("edge_weight must not be negative")

    def for_masks(self, count: int, drawing: Drawing = "complete", classes: int = 1) -> MCNetST:
        count = min(count, _MANY_MASKS)
        share = _LEAST_TRUSTED_SHARE + (1 - _LEAST_TRUSTED_SHARE) * count / _MANY_MASKS
        return replace(
            self,
            # A teacher repeats its errors at the borders that nobody has drawn.
            rounds=0 if drawing != "complete" and self.rounds is None else self.rounds,
            round_steps=self.round_steps or max(_STEPS_FOR_A_MASK * count, _SHORTEST_ROUND),
            trusted_share=self.trusted_share or round(share, 3),
            pseudo_share=self.pseudo_share or (1.0 if classes <= FEW_CLASSES else 0.5),
            edge_weight=_EDGE_WEIGHTS[drawing] if self.edge_weight is None else self.edge_weight,
            with_dice=drawing != "strokes" if self.with_dice is None else self.with_dice,
        )

    def for_budget(self, steps: int) -> MCNetST:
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
        pseudo = math.ceil(unlabelled * (self.pseudo_share or 1))
        later = Phase(updates, (labelled + unlabelled - pseudo, pseudo), begin=self.copy_student, teacher="teacher")
        phases = [Phase(updates, (labelled + unlabelled, 0))]
        for number in range(rounds):
            phases.append(replace(later, trusted_share=first + (1 - first) * number / rounds))
        return phases

    def copy_student(self, nets: Nets) -> None:
        nets.teacher.load_state_dict(nets.student.state_dict())

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        logits = nets.student(batch.images, batch.sampled).logits
        targets = torch.cat([batch.targets, batch.pseudo_labels])
        if self.with_dice is False:
            on_masks = [cross_entropy(own[: len(targets)], targets, batch.known[: len(targets)]) for own in logits]
        else:
            on_masks = [segmentation_loss(own, targets, batch) for own in logits]
        terms = {"masks": torch.stack(on_masks).mean()}
        probabilities = [own.softmax(1) for own in logits]
        if self.consistency_weight:
            sharp = [sharpen(own.detach(), self.temperature) for own in reversed(logits)]
            errors = [mse(own, other, batch.valid) for own, other in zip(probabilities, sharp, strict=True)]
            terms["consistency"] = self.consistency_weight * batch.clock.ramp * torch.stack(errors).mean()
        if self.edge_weight:
            weight = self.edge_weight * (batch.clock.progress / _EDGE_RAMP).clamp(max=1)
            mean = torch.stack(probabilities).mean(0)
            terms["edges"] = weight * edge_loss(mean, batch.images, batch.valid, nets.student.spec.fine_axes)
        return terms
