from dataclasses import dataclass

import torch

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Setup
from mcnet.methods.losses import foreground_dice, mse
from mcnet.methods.morphology import signed_distances
from mcnet.networks import Output


@dataclass(frozen=True)
class DistanceMethod(Method):
    """The part that DTC and SASSNet share: a second head that learns each class's signed distance map."""

    distance_weight: float = 0.3
    """Of the distance maps' error on labelled patches."""

    def labelled_losses(self, output: Output, batch: Batch) -> Losses:
        """Dice, and the error of the distance maps."""
        assert output.distances is not None
        labelled = batch.labelled
        # A distance depends on voxels far away, so it is known only in a patch where all of them are.
        is_complete = (batch.known == batch.valid)[labelled].flatten(1).all(1).view(-1, 1, 1, 1, 1)
        weight = batch.valid[labelled] * is_complete
        error = mse(output.distances[labelled], signed_distances(batch.targets[:, 1:]), weight)
        return {"dice": foreground_dice(output.logits[0], batch), "distance": self.distance_weight * error}


@dataclass(frozen=True)
class DTC(DistanceMethod):
    """The mask and the distance map must agree (Luo et al., AAAI 2021)."""

    name = "dtc"
    fast_path = True
    authors = {"postprocess": "largest"}

    consistency_weight: float = 1.0
    """At the top of the ramp."""
    steepness: float = 1500.0
    """Of the sigmoid that turns distances into a mask."""

    def build(self, setup: Setup) -> Nets:
        return Nets(setup.network(distance_head=True))

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        output = nets.student(batch.images)
        implied = torch.sigmoid(-self.steepness * output.distances)
        consistency = mse(implied, output.logits[0].softmax(1)[:, 1:], batch.valid)
        weight = self.consistency_weight * batch.clock.ramp
        return self.labelled_losses(output, batch) | {"consistency": weight * consistency}
