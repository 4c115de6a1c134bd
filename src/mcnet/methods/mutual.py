from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal

from mcnet.methods.base import Batch, Losses, Method, Nets, Setup
from mcnet.methods.losses import foreground_dice, labelled_cross_entropy, mse, sharpen
from mcnet.networks import Upsampling

_RELEASED = {"steps": 15000, "schedule": "constant", "ramp_share": 6000 / 15000, "dice_weight": 0.5}


@dataclass(frozen=True)
class MCNet(Method):
    """Two decoders, each taught by the other's sharpened prediction (Wu et al., MICCAI 2021)."""

    name = "mcnet"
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
    cross_entropy_weight: float = 0.0
    """Of each decoder's cross-entropy; the paper has none."""

    def __post_init__(self) -> None:
        if len(self.decoders) < 2 or self.temperature <= 0:
            raise ValueError("mutual consistency needs two decoders and a positive temperature")

    def build(self, setup: Setup) -> Nets:
        return Nets(setup.network(decoders=self.decoders))

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        logits = nets.student(batch.images).logits
        terms = {"dice": [self.dice_weight * foreground_dice(own, batch, power=1, smooth=1e-8) for own in logits]}
        if self.cross_entropy_weight:
            terms["cross_entropy"] = [self.cross_entropy_weight * labelled_cross_entropy(own, batch) for own in logits]
        if self.consistency != "none":
            sharp = [sharpen(own, self.temperature) for own in logits]
            pseudo = [labels.detach() for labels in sharp] if self.detach else sharp
            taught = [own.softmax(1) for own in logits] if self.consistency == "cpl" else sharp
            # The sPL term is symmetric: it counts once for each pair, unless each side needs its own gradient.
            pairs = combinations if self.consistency == "spl" and not self.detach else permutations
            weight = self.consistency_weight * batch.clock.next_ramp
            terms["consistency"] = [
                weight * mse(taught[one], pseudo[other], batch.valid) for one, other in pairs(range(len(logits)), 2)
            ]
        return {name: sum(values[1:], values[0]) for name, values in terms.items()}


@dataclass(frozen=True)
class MCNetPlus(MCNet):
    """MC-Net with a third, nearest-neighbour decoder; the first alone is tested (Wu et al., 2022)."""

    name = "mcnet-plus"
    tested_decoders = (0,)

    decoders: tuple[Upsampling, ...] = ("transposed", "trilinear", "nearest")
    """How each decoder upsamples."""
    dice_weight: float = 0.5
    """Of each decoder's Dice loss."""
