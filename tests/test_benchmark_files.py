"""prepare and import, on generated files in the archives' own forms."""

import os

import forms
import h5py
import numpy as np
import pytest
import torch
from conftest import ROOT
from torch.nn import functional as F

import mcnet
from mcnet.cohort.benchmarks import LA_TEST

NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def stored(path):
    with h5py.File(path) as file:
        return file["image"][()], file["label"][()]


def test_prepare_la(tmp_path, run):
    mask = np.zeros((200, 180, 6), np.uint8)
    mask[70:121, 20:161, 2:4] = 255
    for seed, name in enumerate(("Training Set/B", "Training Set/A", f"Training Set/{LA_TEST[0]}", "Testing Set/C")):
        image = np.random.default_rng(seed).integers(0, 100, mask.shape).astype(np.uint8) + mask // 2
        forms.itk(tmp_path / "raw" / name / "lgemri.nrrd", image)
        forms.itk(tmp_path / "raw" / name / "laendo.nrrd", mask)
        if name.endswith("/A"):
            whole = (image - image.mean()) / image.std()
    done = run("prepare", "la", tmp_path / "raw", "-o", tmp_path / "la", "--json").json
    assert (done["training"], done["test"]) == (["A", "B"], LA_TEST[:1])
    image, label = stored(tmp_path / "la/2018LA_Seg_Training Set/A/mri_norm2.h5")
    x, y, _ = np.argwhere(label).min(0)
    assert (image.dtype, label.dtype, label.sum(), image.shape[2]) == (np.float32, np.uint8, 51 * 141 * 2, 6)
    assert all(10 <= margin <= 19 for margin in (x - 31, y, image.shape[0] - x - 50 - 31, image.shape[1] - y - 140))
    assert np.allclose(image, whole[70 - x :, 20 - y :][: image.shape[0], : image.shape[1]], atol=1e-5)
    assert mcnet.check(tmp_path / "la", recipe="paper").plan.normalisation[0].kind == "keep-standardised"


@pytest.mark.parametrize("withdrawn", [False, True], ids=["82 cases", "80 cases"])
def test_prepare_pancreas(tmp_path, run, withdrawn):
    mask = np.zeros((100, 100, 8), np.uint8)
    mask[40:50, 45:55, 1:3] = 1
    downwards = np.diag([2, 2, -2.5, 1])
    for number in (57, 18, 1) if withdrawn else (57, 18, 1, 25):
        image = np.random.default_rng(number).integers(-110, -90, mask.shape) + 200 * mask.astype(int)
        image[:, :25] = -1000
        forms.dicom(tmp_path / f"raw/Pancreas-CT/PANCREAS_{number:04d}/study/series", image.astype(np.int16), downwards)
        label = mask[:, :, ::-1] if number == 18 else mask
        forms.nifti(tmp_path / f"raw/labels/label{number:04d}.nii.gz", label, np.diag([2, 2, 2.5, 1]))
    outcome = run("prepare", "pancreas", tmp_path / "raw", "-o", tmp_path / "out", "--json")
    assert outcome.json["training"] == ["image0057", "image0018"]
    assert ("withdrawn" in outcome.err, "82-case split leaks" in outcome.err) == (withdrawn, True)
    assert outcome.err.count("mirrored") == 1
    for name in outcome.json["training"]:
        image, label = stored(tmp_path / f"out/Pancreas_h5/{name}_norm.h5")
        assert image.shape == (19 + 2 * 38 + 50, 19 + 2 * 38 + 50, 20)
        assert (image.mean(), image.std(), label.sum()) == pytest.approx((0, 1, 20 * 20 * 5), abs=1e-3)
        assert image[label > 0].mean() > 5
    assert len(mcnet.check(tmp_path / "out").cohort.labelled) == 2


def authors_weights(decoders):
    """Random weights under the names of the released checkpoints."""
    weights = {}

    def unit(name, index, *shape, outputs=None):
        weights[f"{name}.conv.{index}.weight"] = torch.randn(shape) * (1.5 / np.prod(shape[1:])) ** 0.5
        norm = f"{name}.conv.{index + 1}"
        for key in (
            f"{name}.conv.{index}.bias",
            f"{norm}.bias",
            f"{norm}.running_mean",
            f"{norm}.weight",
            f"{norm}.running_var",
        ):
            weights[key] = 0.1 * torch.rand(outputs or shape[0]) + key.endswith(("weight", "var"))
        weights[f"{norm}.num_batches_tracked"] = torch.tensor(7)

    for side in ["encoder"] + [f"decoder{number + 1}" for number in range(decoders)]:
        for block in range(5) if side == "encoder" else range(5, 9):
            level = min(block, 8 - block)
            width = 16 * 2**level
            for index in range(min(level + 1, 3)):
                unit(f"{side}.block_{NUMBERS[block]}", 3 * index, width, width if block else 1, 3, 3, 3)
            if block < 4:
                unit(f"{side}.block_{NUMBERS[block]}_dw", 0, 2 * width, width, 2, 2, 2)
            elif side == "decoder1":
                unit(f"{side}.block_{NUMBERS[block - 1]}_up", 0, 2 * width, width, 2, 2, 2, outputs=width)
            elif side != "encoder":
                unit(f"{side}.block_{NUMBERS[block - 1]}_up", 1, width, 2 * width, 3, 3, 3)
        if side != "encoder":
            weights |= {f"{side}.out_conv.weight": torch.randn(2, 16, 1, 1, 1), f"{side}.out_conv.bias": torch.randn(2)}
    return weights


def plain_forward(weights, x, decoder):
    def unit(x, name, index, convolve=F.conv3d, **options):
        x = convolve(x, weights[f"{name}.conv.{index}.weight"], weights[f"{name}.conv.{index}.bias"], **options)
        norm = (weights[f"{name}.conv.{index + 1}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(x, *norm).relu()

    def block(x, name):
        for index in (index for index in (0, 3, 6) if f"{name}.conv.{index}.weight" in weights):
            x = unit(x, name, index, padding=1)
        return x

    skips = []
    for number in NUMBERS[:4]:
        skips.append(block(x, f"encoder.block_{number}"))
        x = unit(skips[-1], f"encoder.block_{number}_dw", 0, stride=2)
    x = block(x, "encoder.block_five")
    for index in range(4, 8):
        up = f"decoder{decoder}.block_{NUMBERS[index]}_up"
        if decoder == 1:
            x = unit(x, up, 0, F.conv_transpose3d, stride=2)
        else:
            options = {"mode": "trilinear", "align_corners": True} if decoder == 2 else {}
            x = unit(F.interpolate(x, scale_factor=2, **options), up, 1, padding=1)
        x = block(x + skips.pop(), f"decoder{decoder}.block_{NUMBERS[index + 1]}")
    return F.conv3d(x, weights[f"decoder{decoder}.out_conv.weight"], weights[f"decoder{decoder}.out_conv.bias"])


def test_the_generated_weights_have_the_released_names_and_shapes():
    source = ROOT.parent / "shared/data/released-checkpoint-keys.txt"
    if not source.exists():
        pytest.skip("the list of the released checkpoints' tensors is not beside the checkout")
    ours = {name: "x".join(map(str, value.shape)) or "scalar" for name, value in authors_weights(3).items()}
    assert ours == dict(line.split() for line in source.read_text().splitlines())


@pytest.mark.parametrize("decoders", [1, 2, 3])
def test_an_imported_model_computes_what_its_weights_say(decoders, tmp_path, run):
    torch.manual_seed(0)
    weights, x = authors_weights(decoders), torch.randn(1, 1, 32, 16, 32)
    torch.save(weights, tmp_path / "best.pth")
    assert run("import", tmp_path / "best.pth", "-o", tmp_path / "run").status == 0
    model = mcnet.load(tmp_path / "run")
    expected = [plain_forward(weights, x, number + 1) for number in range(decoders)]
    torch.testing.assert_close(model.network.folded()(x).logits, expected, atol=1e-3, rtol=1e-3)
    assert (model.card.testing.windows, model.card.testing.decoders) == ("paper", (0, 1) if decoders == 2 else (0,))
    with pytest.raises(mcnet.Refusal, match="--voxel-for-voxel"):
        model.predict(forms.nifti(tmp_path / "a.nii"))


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path, run):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    assert "could run code" in run("import", tmp_path / "trap.pth", "-o", tmp_path / "run").err
    assert "authors' V-Net" in run("import", tmp_path / "other.pth", "-o", tmp_path / "run").err
    assert {path.name for path in tmp_path.iterdir()} == {"trap.pth", "other.pth"}
