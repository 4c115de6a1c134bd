import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Nets
from mcnet.methods.losses import cross_entropy, entropy, masked_mean, supervised_loss
from mcnet.methods.mean_teacher import TeacherMethod


def feature_uncertainty(features: Tensor) -> Tensor:
    """For (pass, patch, channel, x, y, z): the mean absolute difference between passes of min-max scaled maps."""
    maps = features.float().flatten(3)
    low, high = maps.amin(3, keepdim=True), maps.amax(3, keepdim=True)
    scaled = (maps - low) / (high - low).clamp(min=1e-6)
    passes = len(maps)
    return (scaled[:, None] - scaled[None]).abs().mean() * passes / (passes - 1)


@dataclass(frozen=True)
class DUWM(TeacherMethod):
    """Mean Teacher weighted by segmentation and feature uncertainty (Wang et al., MICCAI 2020)."""

    name = "duwm"
    fast_path = True
    reconstruction = True

    passes: int = 16
    """Noisy teacher passes behind both uncertainties."""
    uncertainty_penalty: float = 0.001
    """The paper's beta. The term has no gradient."""
    weight_cap: float = 0.1
    """The most that the consistency term can weigh. At 1 it outweighs the masks, and the model fails on other scans."""

    def __post_init__(self) -> None:
        if self.passes < 2 or self.weight_cap < 0:
            raise ValueError("passes must be at least 2, and weight_cap not negative")

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        logits = nets.student(batch.images).logits[0]
        mean, bottlenecks = torch.zeros_like(logits), []
        for _ in range(self.passes):
            draw = self.ask_teacher(nets, batch.images)
            mean = mean + draw.logits[0].softmax(1) / self.passes
            bottlenecks.append(draw.bottleneck)
        uncertainty = (entropy(mean) / math.log(logits.shape[1])).clamp(0, 1 - 1e-6)
        target = (1 - uncertainty) * mean + uncertainty * logits.detach().softmax(1)
        penalty = self.uncertainty_penalty * masked_mean((1 - uncertainty).log(), batch.valid)
        in_masks = masked_mean(uncertainty, batch.valid).clamp(min=1e-6)
        in_features = feature_uncertainty(torch.stack(bottlenecks)).clamp(min=1e-6)
        weight = self.consistency_weight * batch.clock.smooth_ramp * -in_masks.log() / in_features
        weight = weight.clamp(max=self.weight_cap)
        return {
            "supervised": supervised_loss(logits, batch),
            "consistency": weight * (cross_entropy(logits, target, batch.valid) - penalty),
            "_weight": weight,
        }
