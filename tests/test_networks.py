import pytest
import torch
from torch.nn import functional as F

from mcnet.networks import NetworkSpec, VNet
from mcnet.networks.convolution import Convolution, packed_convolution
from mcnet.networks.cost import cost
from mcnet.networks.upsampling import separable_trilinear

A, B, C = "transposed", "trilinear", "nearest"


@pytest.mark.parametrize(
    ("decoders", "parameters", "gigamacs"),
    [
        ((A,), 9_448_866, 46.85),
        ((B,), 10_275_746, 65.16),
        ((A, B), 12_347_716, 94.57),
        ((A, A), 11_520_836, None),
        ((A, B, C), 15_246_566, None),
    ],
)
def test_the_papers_networks_have_the_published_size(decoders, parameters, gigamacs):
    counted, macs = cost(NetworkSpec(decoders=decoders), (112, 112, 80))
    assert counted == parameters
    assert gigamacs in (None, round(macs / 1e9, 2))


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("factors", [(2, 2, 2), (1, 2, 2)])
def test_separable_upsampling_equals_torchs_with_its_gradient(aligned, factors):
    features = torch.randn(2, 3, 5, 1, 7, requires_grad=True)
    ours = separable_trilinear(features, factors, aligned)
    theirs = F.interpolate(features, scale_factor=factors, mode="trilinear", align_corners=aligned)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), features)[0] for out in (ours, theirs)))


@pytest.mark.parametrize("paper", [True, False])
def test_folding_batch_norm_changes_nothing(paper):
    torch.manual_seed(0)
    network = VNet(NetworkSpec(2, 3, (4, 8, 8, 8, 8), decoders=(A, B, C), paper_upsampling=paper))
    network(torch.randn(2, 2, 16, 32, 16))
    images, folded = torch.randn(1, 2, 16, 32, 16), network.folded()
    assert not any(isinstance(module, torch.nn.BatchNorm3d) for module in folded.modules())
    torch.testing.assert_close(folded(images).logits, network.eval()(images).logits, atol=1e-4, rtol=1e-4)


def test_a_stem_puts_each_voxels_answer_back_in_its_place():
    spec = NetworkSpec(1, 2, (4, 8), (1, 1), ((1, 1, 1),) * 2, ((1, 1, 1),), stem=(1, 2, 2), dropout=0)
    network = VNet(spec).eval()
    images = torch.rand(1, 1, 3, 4, 6)
    network.encoder.stages[0] = network.decoders[0].stages[0] = torch.nn.Identity()
    with torch.no_grad():
        network.decoders[0].ups[0][1].weight.zero_()
        network.decoders[0].head.weight.copy_(torch.cat([torch.eye(4), -torch.eye(4)]).view(8, 4, 1, 1, 1))
        network.decoders[0].head.bias.zero_()
    torch.testing.assert_close(network(images).logits[0], torch.cat([images, -images], 1))


def test_the_convolution_of_one_patch_equals_torchs():
    torch.manual_seed(0)
    features = torch.randn(1, 8, 32, 32, 32) * 2 + 1
    layer = Convolution(8, 4, (1, 3, 3), 1, (0, 1, 1))
    torch.testing.assert_close(layer(features), F.conv3d(features, layer.weight, layer.bias, padding=(0, 1, 1)))


@pytest.mark.parametrize(("kernel", "stride", "shape"), [(3, 1, (2, 7, 7)), (4, 2, (6, 2, 5)), (3, 1, (4, 6, 5))])
def test_half_precision_gradients_are_right_on_thin_inputs(kernel, stride, shape):
    layer = Convolution(32, 32, kernel, stride, 1).to(memory_format=torch.channels_last_3d)
    features, gradients = torch.randn(3, 32, *shape), []
    for mixed_precision in (False, True):
        with torch.autocast("cpu", torch.bfloat16, mixed_precision):
            gradients += torch.autograd.grad(layer(features).float().square().sum(), layer.weight)
    assert (gradients[0] - gradients[1]).abs().max() < 0.05 * gradients[0].abs().max()


@pytest.mark.parametrize("kernel", [(3, 3, 3), (1, 3, 3)])
@pytest.mark.parametrize("voxels", [2, 4, 8])
def test_packing_voxels_into_channels_changes_no_value_or_gradient(kernel, voxels):
    torch.manual_seed(0)
    layer = torch.nn.Conv3d(3, 5, kernel, padding="same").double()
    images = torch.randn(2, 3, 4, 5, 16, dtype=torch.float64, requires_grad=True)
    plain, packed = layer(images), packed_convolution(images, layer.weight, layer.bias, voxels)
    torch.testing.assert_close(packed, plain)
    gradients = [torch.autograd.grad(output.sin().sum(), [images, *layer.parameters()]) for output in (packed, plain)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("layer", "length", "voxels"),
    [
        ((1, 16, 3), 80, 8),
        ((32, 16, 3), 80, 4),
        ((16, 16, 3), 10, 2),
        ((16, 16, 3), 5, 1),
        ((64, 64, 3), 80, 1),
        ((16, 16, (3, 3, 1)), 80, 1),
        ((16, 16, 3, (2, 2, 1)), 80, 1),
    ],
)
def test_only_narrow_layers_that_keep_the_size_are_packed(layer, length, voxels):
    assert Convolution(*layer).packed_voxels(length) == voxels
