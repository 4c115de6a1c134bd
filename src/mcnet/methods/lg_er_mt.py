from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from mcnet.data.batch import Batch
from mcnet.methods.base import Losses, Nets
from mcnet.methods.losses import masked_mean, mse, supervised_loss
from mcnet.methods.mean_teacher import TeacherMethod


def self_information(probabilities: Tensor) -> Tensor:
    """In bits, for each class."""
    return -probabilities * (probabilities + 1e-6).log2()


def random_cubes(like: Tensor, count: int, side: int) -> Tensor:
    """Flat voxel indices, (patch, cube, voxel)."""
    index = torch.zeros(len(like), count, 1, dtype=torch.long, device=like.device)
    for size in like.shape[2:]:
        span = min(side, size)
        corner = torch.randint(size - span + 1, (len(like), count, 1, 1), device=like.device)
        index = (index[..., None] * size + corner + torch.arange(span, device=like.device)).flatten(2)
    return index


def local_structure_loss(first: Tensor, second: Tensor, valid: Tensor, cubes: Tensor) -> Tensor:
    """The mean squared difference between the two inputs' voxel-to-voxel cosine similarities inside each cube."""

    def inside(values: Tensor) -> Tensor:
        index = cubes.flatten(1)[:, None].expand(-1, values.shape[1], -1)
        return values.flatten(2).gather(2, index).unflatten(2, cubes.shape[1:]).float()

    def products(left: Tensor, right: Tensor) -> Tensor:
        return (left[:, :, None] * right[:, None]).sum(-1)

    weight = inside(valid)
    one, other = (F.normalize(inside(values), dim=1) * weight for values in (first, second))
    # |A'A - B'B|^2 from channel-by-channel products, which never forms the voxel-by-voxel matrices.
    plus, minus = one + other, one - other
    crossed = products(plus, minus)
    squares = (products(plus, plus) * products(minus, minus)).sum()
    return (squares + (crossed * crossed.transpose(1, 2)).sum()) / (2 * weight.sum(-1).square().sum().clamp(min=1))


@dataclass(frozen=True)
class LGERMT(TeacherMethod):
    """Mean Teacher with local and global structure terms and entropy minimisation (Hang et al., MICCAI 2020)."""

    name = "lg-er-mt"
    fast_path = True
    reconstruction = True

    local_weight: float = 0.1
    global_weight: float = 0.1
    entropy_weight: float = 0.01
    cubes: int = 16
    """Regions in each patch for the local term."""
    cube_side: int = 8
    local_input: Literal["probabilities", "features"] = "probabilities"
    """What the local term compares: the class probabilities, or the last feature map."""

    def losses(self, nets: Nets, batch: Batch) -> Losses:
        unlabelled, valid, ramp = batch.unlabelled, batch.valid[batch.unlabelled], batch.clock.ramp
        student, teacher = nets.student(batch.images), self.ask_teacher(nets, batch.images[unlabelled])
        ours, target = student.logits[0][unlabelled].softmax(1), teacher.logits[0].softmax(1)
        compared = (
            (student.features[unlabelled], teacher.features) if self.local_input == "features" else (ours, target)
        )
        local = local_structure_loss(*compared, valid, random_cubes(valid, self.cubes, self.cube_side))
        information = self_information(ours)
        return {
            "supervised": supervised_loss(student.logits[0], batch),
            "consistency": ramp * self.consistency_weight * mse(ours, target, valid),
            "local": ramp * self.local_weight * local,
            "global": ramp * self.global_weight * mse(information, self_information(target), valid),
            "entropy": ramp * self.entropy_weight * masked_mean(information.sum(1, keepdim=True), valid),
        }
