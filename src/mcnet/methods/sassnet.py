from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Nets, Optimiser, Phase, Setup, Update
from mcnet.methods.dtc import DistanceMethod
from mcnet.networks.discriminator import halving_convolutions


class ShapeDiscriminator(nn.Module):
    """Tells from an image and its predicted distance maps whether the scan is a labelled one."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        widths = [4 * setup.spec.widths[0] * 2**level for level in range(4)]
        # One convolution over the stacked inputs equals the sum of one over each.
        inputs = setup.spec.classes - 1 + setup.spec.channels
        layers: list[nn.Module] = []
        for convolution in halving_convolutions([inputs, *widths], setup.patch):
            layers += [convolution, nn.LeakyReLU(0.2), nn.Dropout3d(0.5)]
        self.features, self.verdict = nn.Sequential(*layers[:-1]), nn.Linear(widths[-1], 2)

    def forward(self, distances: Tensor, images: Tensor) -> Tensor:
        """Log-probabilities of 'unlabelled' and 'labelled'."""
        features = self.features(torch.cat([distances, images], 1))
        return self.verdict(features.mean((2, 3, 4))).float().log_softmax(1)


@dataclass(frozen=True)
class SASSNet(DistanceMethod):
    """A discriminator makes unlabelled scans' shapes look like labelled ones' (Li et al., MICCAI 2020)."""

    name = "sassnet"
    fast_path = True

    adversarial_weight: float = 0.01
    """At the top of the ramp. The authors used 0.01 with 16 labels and 0.015 with 8."""
    discriminator_rate: float = 1e-4
    """Adam's learning rate."""

    def build(self, setup: Setup) -> Nets:
        return Nets(setup.network(distance_head=True), discriminator=ShapeDiscriminator(setup))

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        adam = Optimiser("adamw", self.discriminator_rate)
        segment = Update(self.losses, evaluates=("discriminator",))
        discriminate = Update(self.discriminator_losses, ("discriminator",), ("student",), adam)
        return [Phase([segment, discriminate], (labelled, unlabelled))]

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        output, unlabelled = nets.student(batch.images), batch.unlabelled
        verdict = nets.discriminator((output.distances * batch.valid)[unlabelled], batch.images[unlabelled])
        weight = self.adversarial_weight * batch.clock.ramp
        return self.labelled_losses(output, batch) | {"adversarial": -weight * verdict[:, 1].mean()}

    def discriminator_losses(self, nets: Nets, batch: Batch) -> Losses:
        with torch.no_grad():
            distances = nets.student(batch.images).distances * batch.valid
        verdict = nets.discriminator(distances, batch.images)
        return {"discriminator": -torch.cat([verdict[batch.labelled, 1], verdict[batch.unlabelled, 0]]).mean()}
