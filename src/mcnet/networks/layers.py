"""Standard layers, steered around PyTorch's slow CPU paths."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LANES = 16


class Convolution(nn.Conv3d):
    """For a batch of one, PyTorch gives small layers to a kernel that is many times slower than oneDNN's."""

    def forward(self, input: Tensor) -> Tensor:
        alone = input.is_cpu and not torch.compiler.is_compiling() and len(input) == 1 and _has_onednn(input)
        if not alone:
            return super().forward(input)
        assert isinstance(self.padding, tuple)
        return torch.mkldnn_convolution(input, self.weight, self.bias, self.padding, self.stride, self.dilation, 1)


def _has_onednn(input: Tensor) -> bool:
    if not torch.backends.mkldnn.is_available() or input.dtype == torch.float64:
        return False
    return not torch.is_autocast_enabled("cpu") or torch.ops.mkldnn._is_mkldnn_bf16_supported()


class BatchNorm(nn.BatchNorm3d):
    """The CPU kernel is several times slower below 16 channels, so neighbouring voxels stand in as further channels.

    Each of the interleaved sub-grids then has its own batch statistics, which differ from the pooled ones by next to
    nothing. The paper's network has no layer this narrow.
    """

    def forward(self, input: Tensor) -> Tensor:
        batch, channels, x, y, z = input.shape
        copies = _LANES // channels
        if not (self.training and input.is_cpu and copies > 1 and z % copies == 0 and x * y * z >= 4096):
            return super().forward(input)
        assert self.running_mean is not None and self.running_var is not None
        wide = input.movedim(1, -1).reshape(batch, x, y, z // copies, copies * channels).movedim(-1, 1)
        mean, variance = self.running_mean.repeat(copies), self.running_var.repeat(copies)
        wide = F.batch_norm(wide, mean, variance, self.weight.repeat(copies), self.bias.repeat(copies), True)
        with torch.no_grad():
            self.running_mean.copy_(mean.view(copies, -1).mean(0))
            self.running_var.copy_(variance.view(copies, -1).mean(0))
        return wide.movedim(1, -1).reshape(batch, x, y, z, channels).movedim(-1, 1)
