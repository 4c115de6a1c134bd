"""The convolution, steered around PyTorch's slow and faulty paths."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FULL_WIDTH = 64
"""The channels that fill a GPU's matrix units."""


class Convolution(nn.Conv3d):
    """`nn.Conv3d`, with the same parameters."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda and torch.is_autocast_enabled("cuda") and (voxels := self.packed_voxels(input.shape[-1])) > 1:
            assert self.bias is not None
            return packed_convolution(input, self.weight, self.bias, voxels)
        if not input.is_cpu:
            return super().forward(input)
        mixed_precision = torch.is_autocast_enabled("cpu")
        if mixed_precision and any(
            side <= kernel > 2 for side, kernel in zip(input.shape[2:], self.kernel_size, strict=True)
        ):
            # In bfloat16, oneDNN gives wrong weight gradients, or crashes, when a padded kernel outgrows its input.
            with torch.autocast("cpu", enabled=False):
                return super().forward(input.float()).bfloat16()
        # PyTorch would give these to a kernel that is many times slower, and that changes the layout.
        is_small = len(input) == 1 or max(self.kernel_size) == 1
        if torch.compiler.is_compiling() or not (is_small and _has_onednn(mixed_precision)):
            return super().forward(input)
        assert isinstance(self.padding, tuple)
        return torch.mkldnn_convolution(input, self.weight, self.bias, self.padding, self.stride, self.dilation, 1)

    def packed_voxels(self, length: int) -> int:
        """How many voxels of a last axis of that length `packed_convolution` should take as one."""
        if self.kernel_size[-1] != 3 or self.stride != (1, 1, 1):
            return 1
        voxels = 8
        while voxels > 1 and (length % voxels or voxels * min(self.in_channels, self.out_channels) > _FULL_WIDTH):
            voxels //= 2
        return voxels


def packed_convolution(input: Tensor, weight: Tensor, bias: Tensor, voxels: int) -> Tensor:
    """A convolution that keeps the size, with each run of `voxels` along the last axis taken as one voxel's channels.

    Channels last, that is the same memory. The wider kernel is mostly zeros, but it fills a GPU's matrix units.
    """
    side = weight.shape[-1]
    starts = [(voxels - 1) * (side // 2) + voxel for voxel in range(voxels)]
    lines = torch.cat([F.pad(weight, (start, side * (voxels - 1) - start)) for start in starts])
    kernel = lines.unflatten(-1, (side, voxels)).movedim(-1, 1).flatten(1, 2)
    packed = input.movedim(1, -1).unflatten(3, (-1, voxels)).flatten(4).movedim(-1, 1)
    kernel = kernel.contiguous(memory_format=torch.channels_last_3d)
    output = F.conv3d(packed, kernel, padding=[size // 2 for size in weight.shape[2:]])
    return (output.movedim(1, -1).unflatten(4, (voxels, -1)).flatten(3, 4) + bias.to(output.dtype)).movedim(-1, 1)


def _has_onednn(mixed_precision: bool) -> bool:
    return torch.backends.mkldnn.is_available() and (
        not mixed_precision or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
