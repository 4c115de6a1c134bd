from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal

import torch

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Setup
from mcnet.methods.losses import foreground_dice, mse, sharpen
from mcnet.networks import Upsampling

_RELEASED = {"steps": 15000, "schedule": "constant", "ramp_share": 6000 / 15000, "dice_weight": 0.5, "tested": "first"}


@dataclass(frozen=True)
class MCNet(Method):
    """Two decoders, each taught by the other's sharpened prediction (Wu et al., MICCAI 2021)."""

    name = "mcnet"
    fast_path = True
    pointwise = True
    authors = _RELEASED

    decoders: tuple[Upsampling, ...] = ("transposed", "trilinear")
    """How each decoder upsamples. Naming one kind twice gives the paper's V2 ablation."""
    consistency: Literal["cpl", "spl", "none"] = "cpl"
    """Cycled pseudo labels; the difference between the sharpened predictions; or no term."""
    temperature: float = 0.1
    """Of the sharpening."""
    detach: bool = False
    """Stop the gradient at the pseudo labels."""
    consistency_weight: float = 1.0
    """At the top of the ramp."""
    dice_weight: float = 1.0
    """Of each decoder's Dice loss."""
    tested: Literal["mean", "first"] = "mean"
    """The prediction: the decoders' mean, or the first alone."""

    def __post_init__(self) -> None:
        if len(self.decoders) < 2 or self.temperature <= 0:
            raise ValueError("mutual consistency needs two decoders and a positive temperature")

    def build(self, setup: Setup) -> Nets:
        return Nets(setup.network(decoders=self.decoders))

    def tested_decoders(self) -> tuple[int, ...] | None:
        return (0,) if self.tested == "first" else None

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        logits = nets.student(batch.images, batch.sampled).logits
        dice = torch.stack([foreground_dice(own, batch, power=1, smooth=1e-8) for own in logits]).sum()
        if self.consistency == "none":
            return {"dice": self.dice_weight * dice}
        sharp = [sharpen(own, self.temperature) for own in logits]
        pseudo = [labels.detach() for labels in sharp] if self.detach else sharp
        taught = [own.softmax(1) for own in logits] if self.consistency == "cpl" else sharp
        # The sPL term is symmetric: it counts once for each pair, unless each side needs its own gradient.
        pairs = combinations if self.consistency == "spl" and not self.detach else permutations
        errors = [mse(taught[one], pseudo[other], batch.valid) for one, other in pairs(range(len(logits)), 2)]
        weight = self.consistency_weight * batch.clock.next_ramp
        return {"dice": self.dice_weight * dice, "consistency": weight * torch.stack(errors).sum()}


@dataclass(frozen=True)
class MCNetPlus(MCNet):
    """MC-Net with a third, nearest-neighbour decoder; the first alone is tested (Wu et al., 2022)."""

    name = "mcnet-plus"
    fast_path = True
    pointwise = True

    decoders: tuple[Upsampling, ...] = ("transposed", "trilinear", "nearest")
    """How each decoder upsamples."""
    dice_weight: float = 0.5
    """Of each decoder's Dice loss."""
    tested: Literal["mean", "first"] = "first"
    """The prediction: the decoders' mean, or the first alone."""
