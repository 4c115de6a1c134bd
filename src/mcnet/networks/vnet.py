"""V-Net: one encoder and any number of decoders, which differ in how they upsample."""

import copy
import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mcnet.config.network_spec import NetworkSpec, Triple, Upsampling
from mcnet.networks.convolution import Convolution
from mcnet.networks.upsampling import Trilinear


class Output(NamedTuple):
    """What a `VNet` returns."""

    logits: list[Tensor]
    """One (batch, classes, x, y, z) float32 tensor for each decoder."""
    bottleneck: Tensor
    """The encoder's deepest features, before dropout."""
    features: Tensor
    """What the first decoder's heads see."""
    distances: Tensor | None
    """Signed distances from -1 to 1 for each foreground class, where the network has that head."""


def _unit(convolution: nn.Conv3d | nn.ConvTranspose3d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm3d(convolution.out_channels), nn.ReLU(inplace=True)]


def _stage(inputs: int, outputs: int, depth: int, kernel: Triple) -> nn.Sequential:
    padding = (kernel[0] // 2, kernel[1] // 2, kernel[2] // 2)
    widths = [inputs] + [outputs] * (depth - 1)
    return nn.Sequential(*(part for width in widths for part in _unit(Convolution(width, outputs, kernel, 1, padding))))


def _up(spec: NetworkSpec, level: int, kind: Upsampling) -> nn.Sequential:
    inputs, outputs, stride = spec.widths[level + 1], spec.widths[level], spec.strides[level]
    if kind == "transposed":
        return nn.Sequential(*_unit(nn.ConvTranspose3d(inputs, outputs, stride, stride)))
    enlarge = Trilinear(stride, spec.paper_upsampling) if kind == "trilinear" else nn.Upsample(scale_factor=stride)
    if spec.paper_upsampling:
        return nn.Sequential(enlarge, *_stage(inputs, outputs, 1, spec.kernels[level]))
    return nn.Sequential(*_unit(Convolution(inputs, outputs, 1)), enlarge)


def _fold(images: Tensor, stem: Triple) -> Tensor:
    blocks = images.unflatten(4, (-1, stem[2])).unflatten(3, (-1, stem[1])).unflatten(2, (-1, stem[0]))
    return blocks.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4).contiguous().movedim(-1, 1)


class Head(Convolution):
    """A pointwise convolution whose output is float32, at the input's resolution, with the classes outermost: losses
    reduce over them, which is slow when they are the innermost axis."""

    def __init__(self, spec: NetworkSpec, outputs: int) -> None:
        super().__init__(spec.widths[0], outputs * math.prod(spec.stem), 1)
        self.stem = spec.stem
        for parameter in self.parameters():
            # Neighbours start alike, so that no checkerboard has to be unlearned.
            blocks = parameter.detach().unflatten(0, (outputs, -1))
            blocks[:, 1:] = blocks[:, :1]

    def forward(self, input: Tensor) -> Tensor:
        return self.unfolded(self.blocks(input))

    def blocks(self, features: Tensor) -> Tensor:
        """The output as (patch, output, voxel of the stem's block, x, y, z), which pointwise work can use as it is."""
        assert self.bias is not None
        if features.is_cuda and features.requires_grad:
            # The product's gradient would sum each patch's voxels on one multiprocessor.
            outputs = super().forward(features).contiguous()
        else:
            voxels = features.movedim(1, -1).flatten(1, 3).mT
            outputs = torch.baddbmm(self.bias[:, None], self.weight.flatten(1).expand(len(voxels), -1, -1), voxels)
            outputs = outputs.unflatten(2, features.shape[2:])
        return outputs.float().unflatten(1, (-1, math.prod(self.stem)))

    def unfolded(self, blocks: Tensor) -> Tensor:
        """What is laid out like `blocks`, as (patch, channel, x, y, z) at the input's resolution."""
        interleaved = blocks.unflatten(2, self.stem).permute(0, 1, 5, 2, 6, 3, 7, 4)
        return interleaved.contiguous().flatten(6).flatten(4, 5).flatten(2, 3)

    def at(self, features: Tensor, sampled: Tensor) -> Tensor:
        """One voxel of each of the stem's blocks: for each patch, the one with that number."""
        assert self.bias is not None
        block = math.prod(self.stem)
        weights = torch.cat([self.weight.flatten(1), self.bias[:, None]], 1).unflatten(0, (-1, block))
        # A block's voxels share most of each gradient, or a rare class would have to be learned once for each of them.
        shared = weights / 2 + weights.mean(1, keepdim=True)
        weights = weights.detach() + (shared - shared.detach())
        # A product with a one-hot choice has a plain gradient, which indexing has not.
        choice = (sampled[:, None] == torch.arange(block, device=sampled.device)).float()
        chosen = torch.einsum("pb,obi->pio", choice, weights)
        outputs = torch.baddbmm(chosen[:, -1:], features.movedim(1, -1).flatten(1, 3), chosen[:, :-1])
        return outputs.mT.contiguous().float().unflatten(2, features.shape[2:])


class Encoder(nn.Module):
    """From images to the features of each level, finest first."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.stem = spec.stem
        inputs = (spec.channels * math.prod(spec.stem), *spec.widths[1:])
        self.stages = nn.ModuleList(map(_stage, inputs, spec.widths, spec.depths, spec.kernels, strict=True))
        self.downs = nn.ModuleList(
            nn.Sequential(*_unit(Convolution(spec.widths[level], spec.widths[level + 1], stride, stride)))
            for level, stride in enumerate(spec.strides)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [self.stages[0](_fold(images, self.stem))]
        for level, down in enumerate(self.downs):
            levels.append(self.stages[level + 1](down(levels[-1])))
        return levels


class Decoder(nn.Module):
    """From the deepest features and the skips to the features for its head."""

    def __init__(self, spec: NetworkSpec, kind: Upsampling) -> None:
        super().__init__()
        levels = range(len(spec.strides))
        depths = [1 if spec.light_decoders else depth for depth in spec.depths]
        self.ups = nn.ModuleList(_up(spec, level, kind) for level in levels)
        self.stages = nn.ModuleList(
            _stage(spec.widths[level], spec.widths[level], depths[level], spec.kernels[level]) for level in levels
        )
        self.dropout = nn.Dropout3d(spec.dropout)
        self.head = Head(spec, spec.classes)

    def forward(self, features: Tensor, skips: list[Tensor]) -> Tensor:
        for level in reversed(range(len(skips))):
            features = self.stages[level](self.ups[level](features) + skips[level])
        return self.dropout(features)


class VNet(nn.Module):
    """One encoder, and the decoders and heads that `spec` names."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.encoder = Encoder(spec)
        self.dropout = nn.Dropout3d(spec.dropout)
        self.decoders = nn.ModuleList(Decoder(spec, kind) for kind in spec.decoders)
        self.distance_head = Head(spec, spec.classes - 1) if spec.distance_head else None

    def forward(self, images: Tensor, sampled: Tensor | None = None) -> Output:
        """Segment (patch, channel, x, y, z) images.

        Args:
            images: Each side must be a multiple of `spec.multiple`.
            sampled: `Batch.sampled`, to have logits only at the voxels that the batch has targets for.
        """
        bottleneck, features = self.decode(images)
        if sampled is not None and len(sampled):
            logits = [head.at(own, sampled) for head, own in zip(self.heads, features, strict=True)]
        else:
            logits = [head(own) for head, own in zip(self.heads, features, strict=True)]
        distances = None if self.distance_head is None else self.distance_head(features[0]).tanh()
        return Output(logits, bottleneck, features[0], distances)

    @property
    def heads(self) -> list[Head]:
        """Each decoder's."""
        return [cast(Decoder, decoder).head for decoder in self.decoders]

    def decode(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """All but the heads: the bottleneck, and each decoder's last features."""
        *skips, bottleneck = self.encoder(images)
        dropped = self.dropout(bottleneck)
        return bottleneck, [decoder(dropped, skips) for decoder in self.decoders]

    def folded(self) -> VNet:
        """A copy for prediction, with each batch norm folded into its convolution."""
        network = copy.deepcopy(self).eval()
        for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
            for index in range(len(layers) - 1):
                convolution, norm = layers[index], layers[index + 1]
                if isinstance(norm, nn.BatchNorm3d) and isinstance(convolution, nn.Conv3d | nn.ConvTranspose3d):
                    layers[index] = fuse_conv_bn_eval(convolution, norm, isinstance(convolution, nn.ConvTranspose3d))
                    layers[index + 1] = nn.Identity()
        return network.requires_grad_(False)
