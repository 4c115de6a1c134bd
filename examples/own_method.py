"""A method of your own: confident predictions on a clean view teach a noisy one. Run: python own_method.py DATA RUN"""

import sys
from dataclasses import dataclass

import torch

import mcnet
from mcnet.methods import Batch, Losses, Method, Nets
from mcnet.methods.losses import cross_entropy, hard_labels, supervised_loss


@dataclass(frozen=True)
class NoisyStudent(Method):
    name = "noisy-student"

    threshold: float = 0.9
    noise: float = 0.3

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        clean = batch.images[batch.unlabelled]
        logits = nets.student(torch.cat([batch.images, clean + self.noise * torch.randn_like(clean)])).logits[0]
        on_clean, on_noisy = logits[batch.unlabelled].chunk(2)
        sure = batch.valid[batch.unlabelled] * (on_clean.softmax(1).amax(1, keepdim=True) > self.threshold)
        return {
            "supervised": supervised_loss(logits, batch),
            "pseudo": batch.clock.ramp * cross_entropy(on_noisy, hard_labels(on_clean), sure),
        }


mcnet.train(sys.argv[1], sys.argv[2], method=NoisyStudent(threshold=0.8), steps=200)
