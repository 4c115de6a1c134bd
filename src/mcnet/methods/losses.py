"""Loss terms for any number of classes. Tensors are (patch, class, x, y, z); `weight` has one channel, or one for
each class."""

import torch
from torch import Tensor

from mcnet.data.batch import Batch

_ALL_BUT_CLASSES = (0, 2, 3, 4)
_NEVER = -1e4
"""A log-probability."""


def masked_mean(values: Tensor, weight: Tensor) -> Tensor:
    """The mean over channels and over the voxels that `weight` admits; 0 if there are none."""
    return (values * weight).sum() / (weight.sum() * (values.shape[1] / weight.shape[1])).clamp(min=1e-8)


def mse(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    """The mean squared difference."""
    return masked_mean((first - second).square(), weight)


def cross_entropy(logits: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Against one-hot or soft targets. With a weight for each class, any class of weight 0 counts as right too."""
    if weight.shape[1] == 1:
        return masked_mean(-(logits.log_softmax(1) * targets).sum(1, keepdim=True), weight)
    is_ruled_out = (targets == 0) & (weight > 0)
    right = logits.log_softmax(1).masked_fill(is_ruled_out, _NEVER).logsumexp(1, keepdim=True)
    return masked_mean(-right, weight.amax(1, keepdim=True))


def dice_losses(
    probabilities: Tensor,
    targets: Tensor,
    weight: Tensor,
    power: int = 2,
    smooth: float = 1e-5,
    pooled: tuple[int, ...] = _ALL_BUT_CLASSES,
) -> Tensor:
    """One loss for each class, background first, with the sums taken over the axes in `pooled`."""
    weighted = probabilities * weight
    overlap = (weighted * targets).sum(pooled)
    sizes = (weighted * probabilities if power == 2 else weighted).sum(pooled) + (targets * weight).sum(pooled)
    return 1 - (2 * overlap + smooth) / (sizes + smooth)


def foreground_dice(logits: Tensor, batch: Batch, power: int = 2, smooth: float = 1e-5) -> Tensor:
    """On the labelled patches, which come first in `logits`."""
    labelled = batch.labelled
    return dice_losses(logits[labelled].softmax(1), batch.targets, batch.known[labelled], power, smooth)[1:].mean()


def labelled_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """On the labelled patches, which come first in `logits`."""
    return cross_entropy(logits[batch.labelled], batch.targets, batch.known[batch.labelled])


def present_dice(probabilities: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """The linear Dice loss, as the mean over the foreground classes that the targets hold.

    A class that a batch lacks would otherwise only ever be pushed down, and under squared Dice it never recovers.
    """
    is_present = (targets * weight).sum(_ALL_BUT_CLASSES)[1:] > 0
    return (dice_losses(probabilities, targets, weight, power=1)[1:] * is_present).sum() / is_present.sum().clamp(min=1)


def segmentation_loss(logits: Tensor, targets: Tensor, batch: Batch) -> Tensor:
    """The mean of cross-entropy and the recipe's Dice loss, on the batch's first patches, which `targets` is for."""
    first = slice(len(targets))
    weight = batch.known[first]
    entropy_term = cross_entropy(logits[first], targets, weight)
    if batch.dice == "present":
        return (entropy_term + present_dice(logits[first].softmax(1), targets, weight)) / 2
    return (entropy_term + dice_losses(logits[first].softmax(1), targets, weight)[1:].mean()) / 2


def supervised_loss(logits: Tensor, batch: Batch) -> Tensor:
    """The field's usual loss: `segmentation_loss` on the labelled patches, which come first in `logits`."""
    return segmentation_loss(logits, batch.targets, batch)


def sharpen(logits: Tensor, temperature: float) -> Tensor:
    """p^(1/T), renormalised. From logits it cannot underflow."""
    return (logits / temperature).softmax(1)


def entropy(probabilities: Tensor) -> Tensor:
    """In nats, one channel."""
    return -(probabilities * (probabilities + 1e-6).log()).sum(1, keepdim=True)


def hard_labels(scores: Tensor) -> Tensor:
    """The one-hot argmax, without gradient; a tie is shared."""
    scores = scores.detach()
    best = (scores == scores.amax(1, keepdim=True)).float()
    return best / best.sum(1, keepdim=True)


def box_mask(like: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """True inside each patch's box, given (patch, 3) first indices and indices past the last."""
    x, y, z = (
        (index >= low[:, axis, None]) & (index < high[:, axis, None])
        for axis, index in enumerate(torch.arange(side, device=like.device) for side in like.shape[2:])
    )
    return x[:, None, :, None, None] & y[:, None, None, :, None] & z[:, None, None, None, :]


def sides(like: Tensor) -> Tensor:
    """The patch's size as a tensor, made on the device and not copied to it."""
    return torch.stack([like.new_full((), side) for side in like.shape[2:]])
