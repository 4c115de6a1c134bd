from collections.abc import Sequence
from dataclasses import dataclass

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Method, Nets, Phase, Update
from mcnet.methods.losses import supervised_loss


@dataclass(frozen=True)
class Supervised(Method):
    """A V-Net on the labelled scans alone, with as many patches in a batch as the other methods."""

    name = "supervised"
    fast_path = True
    pointwise = True

    def phases(self, labelled: int, unlabelled: int) -> Sequence[Phase]:
        return [Phase([Update(self.losses)], (labelled + unlabelled, 0))]

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        return {"supervised": supervised_loss(nets.student(batch.images, batch.sampled).logits[0], batch)}
