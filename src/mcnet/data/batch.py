"""What the loader hands a method at each step."""

from typing import Literal, NamedTuple

from torch import Tensor


class Clock(NamedTuple):
    """Where the phase stands. Scalar tensors, so that a compiled step is not compiled again as they change."""

    progress: Tensor
    """From 0 to 1."""
    ramp: Tensor
    """The Gaussian warm-up, in stairs: r(t)."""
    next_ramp: Tensor
    """r(t + 1)."""
    smooth_ramp: Tensor
    """The same warm-up without stairs, over the whole phase."""


class Batch(NamedTuple):
    """Patches as (patch, channel, x, y, z). Those of labelled scans come first, in every phase."""

    images: Tensor
    """Normalised and augmented."""
    targets: Tensor
    """The user's masks, one-hot, for the labelled patches only. A voxel of unknown class is 0 in all channels."""
    valid: Tensor
    """One channel: each voxel's weight in a loss, which is 0 in padding."""
    extras: Tensor
    """The channels of `Method.scan_extras`, cut and warped like the images."""
    clock: Clock
    """The phase's progress and ramps."""
    pseudo_labels: Tensor
    """The masks of the phase's teacher, like `targets`, for the unlabelled patches; empty in a phase without one."""
    sampled: Tensor
    """Empty, unless the method is `pointwise` and the recipe samples voxels. Then `targets`, `pseudo_labels`, `known`
    and `valid` hold one voxel of each of the stem's blocks, and this is that voxel's number in each patch."""
    dice: Literal["present", "published"]
    """Which Dice term the recipe gives `segmentation_loss`."""
    known: Tensor
    """The weight for any loss on `targets` or `pseudo_labels`: `valid`, but 0 where those say neither yes nor no. It
    has one channel, or one for each class if some mask says nothing of a class."""

    @property
    def labelled(self) -> slice:
        """The patches that have `targets`."""
        # Not len, which older releases of torch.compile cannot trace in a named tuple's property.
        return slice(0, self.targets.shape[0])

    @property
    def unlabelled(self) -> slice:
        """The patches of scans without a mask."""
        return slice(self.targets.shape[0], None)
