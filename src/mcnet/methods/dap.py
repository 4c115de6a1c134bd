from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Optimiser, Phase, Setup, Update
from mcnet.methods.losses import foreground_dice, hard_labels, masked_mean
from mcnet.networks.discriminator import halving_convolutions


def centred(maps: Tensor, shape: Sequence[int]) -> Tensor:
    """Cropped or zero-filled to `shape` around the middle voxel."""
    padding: list[int] = []
    for have, want in zip(maps.shape[-3:], shape, strict=True):
        padding = [want // 2 - have // 2, want - have - (want // 2 - have // 2), *padding]
    return F.pad(maps, padding)


def shown_voxels(batch: Batch) -> Tensor:
    """`valid`, with the labelled patches' unknown parts cut from all patches, or those would give true masks away."""
    gaps = (batch.valid - batch.known.amin(1, keepdim=True))[batch.labelled]
    return batch.valid * (1 - gaps.repeat(len(batch.valid), 1, 1, 1, 1)[: len(batch.valid)])


class MaskDiscriminator(nn.Module):
    """For each voxel, the logit that a map of probabilities is a true mask."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        widths = [setup.spec.classes, *(4 * setup.spec.widths[0] * 2**level for level in range(3)), 1]
        layers = [part for layer in halving_convolutions(widths, setup.patch) for part in (layer, nn.LeakyReLU(0.2))]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, maps: Tensor) -> Tensor:
        return F.interpolate(self.layers(maps).float(), maps.shape[2:], mode="trilinear", align_corners=True)


@dataclass(frozen=True)
class DAP(Method):
    """Adversarial training with an atlas prior (Zheng et al., MICCAI 2019)."""

    name = "dap"
    fast_path = True
    reconstruction = True

    prior_width: float = 0.25
    """How far from an atlas value of 0.5 a voxel still gets extra weight."""
    labelled_adversarial_weight: float = 0.1
    unlabelled_adversarial_weight: float = 0.001
    self_training_weight: float = 0.1
    """From a quarter of the run on."""
    trust_threshold: float = 0.2
    """The discriminator's probability above which a voxel is self-trained."""
    discriminator_rate: float = 1e-4
    """Adam's learning rate."""

    def build(self, setup: Setup) -> Nets:
        shapes = [mask.shape for mask in setup.masks()]
        shape = [max(sides) for sides in zip(*shapes, strict=True)]
        classes = torch.arange(1, setup.spec.classes).view(-1, 1, 1, 1)
        atlas = torch.zeros(len(classes), *shape)
        unknown = torch.zeros(shape)
        for mask in setup.masks():
            atlas += centred((mask == classes).float(), shape)
            unknown += centred((mask >= setup.spec.classes).float(), shape)
        atlas /= (len(shapes) - unknown).clamp(min=1)
        return Nets(setup.network(), discriminator=MaskDiscriminator(setup), atlas=atlas)

    def scan_extras(self, nets: Nets, image: Tensor) -> Tensor:
        return centred(nets.atlas, image.shape[1:])

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        adam = Optimiser("adamw", self.discriminator_rate)
        updates = [Update(self.losses), Update(self.discriminator_losses, ("discriminator",), ("student",), adam)]
        return [Phase(updates, (labelled, unlabelled))]

    def bayes_loss(self, logits: Tensor, targets: Tensor, atlas: Tensor, weight: Tensor) -> Tensor:
        prior = torch.exp(-(atlas - 0.5).square() / (2 * self.prior_width**2)).amax(1, keepdim=True)
        log_right = (logits.log_softmax(1) * targets).sum(1, keepdim=True)
        return masked_mean(-(prior + (1 - log_right.exp()).square()) * log_right, weight)

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        labelled, unlabelled, valid = batch.labelled, batch.unlabelled, batch.valid
        logits = nets.student(batch.images).logits[0]
        shown = shown_voxels(batch)
        verdict = nets.discriminator(logits.softmax(1) * shown)
        trusted = (
            valid[unlabelled] * (verdict[unlabelled].sigmoid() >= self.trust_threshold) * (batch.clock.progress >= 0.25)
        )
        self_training = self.bayes_loss(
            logits[unlabelled], hard_labels(logits[unlabelled]), batch.extras[unlabelled], trusted
        )
        caught = F.softplus(-verdict)
        return {
            "bayes": self.bayes_loss(logits[labelled], batch.targets, batch.extras[labelled], shown[labelled]),
            "dice": foreground_dice(logits, batch),
            "adversarial": self.labelled_adversarial_weight * masked_mean(caught[labelled], valid[labelled])
            + self.unlabelled_adversarial_weight * masked_mean(caught[unlabelled], valid[unlabelled]),
            "self_training": self.self_training_weight * self_training,
        }

    def discriminator_losses(self, nets: Nets, batch: Batch) -> Losses:
        with torch.no_grad():
            predicted = nets.student(batch.images).logits[0].softmax(1)
        shown = shown_voxels(batch)
        labelled = shown[batch.labelled]
        on_true = masked_mean(F.softplus(-nets.discriminator(batch.targets * labelled)), labelled)
        on_predicted = masked_mean(F.softplus(nets.discriminator(predicted * shown)), shown)
        return {"discriminator": (on_true + on_predicted) / 2}
