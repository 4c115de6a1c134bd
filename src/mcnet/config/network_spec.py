"""The description from which a network is built, and rebuilt from a model folder."""

import math
from dataclasses import dataclass
from typing import Literal

Triple = tuple[int, int, int]
Upsampling = Literal["transposed", "trilinear", "nearest"]


@dataclass(frozen=True)
class NetworkSpec:
    """A V-Net. The defaults are the paper's."""

    channels: int = 1
    classes: int = 2
    """Background included."""
    widths: tuple[int, ...] = (16, 32, 64, 128, 256)
    depths: tuple[int, ...] = (1, 2, 3, 3, 3)
    """Convolutions in each level."""
    kernels: tuple[Triple, ...] = ((3, 3, 3),) * 5
    strides: tuple[Triple, ...] = ((2, 2, 2),) * 4
    stem: Triple = (1, 1, 1)
    """Blocks of this size are folded into channels on the way in and unfolded after the heads, so that no layer works
    at full resolution."""
    dropout: float = 0.5
    paper_upsampling: bool = True
    """Aligned corners, then a full convolution. Otherwise a pointwise convolution, then interpolation that does not
    depend on the input's size."""
    decoders: tuple[Upsampling, ...] = ("transposed",)
    distance_head: bool = False
    light_decoders: bool = False
    """One convolution in each level of a decoder, whatever the encoder has."""

    def __post_init__(self) -> None:
        levels = len(self.widths)
        if (len(self.depths), len(self.kernels), len(self.strides)) != (levels, levels, levels - 1):
            raise ValueError("widths, depths, kernels and strides describe different numbers of levels")
        sizes = [self.channels, *self.widths, *self.depths, *self.stem, *sum(self.kernels + self.strides, ())]
        if min(sizes) < 1 or self.classes < 2 or not self.decoders or not 0 <= self.dropout < 1:
            raise ValueError("a network needs positive sizes, two classes, a decoder and a dropout rate below 1")

    @property
    def multiple(self) -> tuple[int, ...]:
        """What each side of an input must be a multiple of."""
        return tuple(math.prod(stride[axis] for stride in (self.stem, *self.strides)) for axis in range(3))

    @property
    def fine_axes(self) -> list[int]:
        """Those that the network halves first: all but the one across thick slices."""
        first = next((stride for stride in (self.stem, *self.strides) if max(stride) > 1), (2, 2, 2))
        return [axis for axis in range(3) if first[axis] > 1]
