from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Phase, Setup, Update
from mcnet.methods.losses import cross_entropy, hard_labels, supervised_loss
from mcnet.networks import VNet


def initialised(network: VNet, initialise: Callable[[Tensor], Tensor]) -> VNet:
    """The network, with its convolutions' weights drawn again."""
    for module in network.modules():
        if isinstance(module, nn.Conv3d):
            initialise(module.weight)
    return network


@dataclass(frozen=True)
class CPS(Method):
    """Two networks, each taught by the other's hard labels; the first is tested (Chen et al., CVPR 2021)."""

    name = "cps"
    fast_path = True
    authors = {"steps": 30000, "schedule": "poly", "ramp_stairs": 200}

    consistency_weight: float = 0.1
    """At the top of the ramp."""

    def build(self, setup: Setup) -> Nets:
        student = initialised(setup.network(), nn.init.kaiming_normal_)
        return Nets(student, peer=initialised(setup.network(), nn.init.xavier_normal_))

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        # Both optimisers treat each parameter on its own, so one over two networks equals one for each.
        return [Phase([Update(self.losses, ("student", "peer"))], (labelled, unlabelled))]

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        first, second = nets.student(batch.images).logits[0], nets.peer(batch.images).logits[0]
        unlabelled = batch.unlabelled
        crossed = cross_entropy(first[unlabelled], hard_labels(second[unlabelled]), batch.valid[unlabelled])
        crossed = crossed + cross_entropy(second[unlabelled], hard_labels(first[unlabelled]), batch.valid[unlabelled])
        return {
            "supervised": supervised_loss(first, batch) + supervised_loss(second, batch),
            "consistency": self.consistency_weight * batch.clock.ramp * crossed,
        }
