"""The convolution, steered around PyTorch's slow and faulty CPU paths."""

import torch
from torch import Tensor, nn


class Convolution(nn.Conv3d):
    """`nn.Conv3d`, with the same parameters."""

    def forward(self, input: Tensor) -> Tensor:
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


def _has_onednn(mixed_precision: bool) -> bool:
    return torch.backends.mkldnn.is_available() and (
        not mixed_precision or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
