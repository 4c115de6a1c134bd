import csv
import itertools
import json
import math
import shutil
from dataclasses import replace

import forms
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from forms import AFFINE, IMAGE, LABELS, clean, nifti
from scipy import ndimage
from scipy.stats import entropy

import mcnet
from mcnet.cohort.phantoms import phantom
from mcnet.inference import uncertainty
from mcnet.inference.postprocessing import postprocess
from mcnet.inference.review import AT_EDGE, EMPTY, ODD_VOLUME, class_flags
from mcnet.inference.sliding_windows import Windows, auto_windows, averaged_slabs, with_shifted_pass
from mcnet.inference.uncertainty import predict_window
from mcnet.networks import NetworkSpec

SCAN = nib.Nifti1Image(IMAGE, AFFINE)
CPU = torch.device("cpu")


def dice(first, second):
    return 2 * ((first == second) & (first > 0)).sum() / ((first > 0).sum() + (second > 0).sum())


@pytest.mark.parametrize("seed", range(8))
def test_streamed_windows_equal_windows_summed_one_by_one(seed):
    rng, size = np.random.default_rng(seed), (6, 8, 4)
    shape, stride = rng.integers(2, 40, 3).tolist(), rng.integers(1, 5, 3).tolist()
    image = torch.from_numpy(rng.normal(size=(1, *shape))).float()

    def answer(windows):
        return torch.cat([windows.cumsum(2), windows.flip(3, 4)], 1)

    padding = [
        (max(want - have, 0) // 2, (max(want - have, 0) + 1) // 2) for want, have in zip(size, shape, strict=True)
    ]
    padded = torch.from_numpy(np.pad(image[0], padding))
    total, count = torch.zeros(2, *padded.shape), torch.zeros(padded.shape)
    starts = [
        [min(k * s, n - p) for k in range(math.ceil((n - p) / s) + 1)]
        for n, p, s in zip(padded.shape, size, stride, strict=True)
    ]
    for corner in itertools.product(*starts):
        box = tuple(slice(start, start + side) for start, side in zip(corner, size, strict=True))
        total[(..., *box)] += answer(padded[box][None, None])[0]
        count[box] += 1
    inner = tuple(slice(low, low + side) for (low, _), side in zip(padding, shape, strict=True))
    slabs = averaged_slabs(image, Windows(padded.shape, size, tuple(stride), False, 3), answer, CPU)
    torch.testing.assert_close(torch.cat(list(slabs), 1), (total / count)[(..., *inner)], atol=1e-4, rtol=1e-4)


def test_a_tiny_memory_budget_gives_the_same_mask_or_the_memory_needed(model):
    scan = nib.Nifti1Image(np.tile(IMAGE, (2, 2, 2)), AFFINE)
    plan = model.card.plan
    windows = auto_windows(plan.shape(mcnet.read_volume(scan).grid), plan.patch, model.card.network, 0.04 * 2**30)
    assert math.prod(len(windows.starts(axis)) for axis in range(3)) > 4
    whole, parts = (model.predict(scan, memory_gb=budget, postprocess=False).mask.voxels for budget in (None, 0.04))
    assert dice(whole, parts) > 0.995
    with pytest.raises(mcnet.Refusal, match=r"needs 0.0\d+ GiB"):
        model.predict(scan, memory_gb=1e-4)


def test_out_of_memory_takes_smaller_windows(model, monkeypatch, caplog):
    def cramped(images, **options):
        if images.numel() > 150_000:
            raise torch.OutOfMemoryError
        return predict_window(images, **options)

    scan = nib.Nifti1Image(np.tile(IMAGE, (2, 2, 2)), AFFINE)
    roomy = model.predict(scan, postprocess=False).mask.voxels
    monkeypatch.setattr("mcnet.inference.model.predict_window", cramped)
    assert dice(model.predict(scan, postprocess=False).mask.voxels, roomy) > 0.995
    assert "smaller windows" in caplog.text


def test_uncertainty_is_the_decoders_disagreement_and_the_mask_their_mean(model):
    plain = {"windows": "auto", "probabilities": True, "postprocess": False}
    both, a, b = (model.predict(SCAN, decoder=one, **plain) for one in (None, "A", "B"))
    first, second = a.probabilities.voxels, b.probabilities.voxels
    assert np.allclose(both.uncertainty.voxels, np.abs(first - second).sum(-1) / 2, atol=1e-3)
    assert np.array_equal(both.mask.voxels, (first + second).argmax(-1))
    assert np.allclose(a.uncertainty.voxels, -(first * np.log(first + 1e-30)).sum(-1) / np.log(3), atol=1e-3)
    with pytest.raises(mcnet.Refusal, match="only A, B"):
        model.predict(SCAN, decoder="C")


def test_monte_carlo_dropout_repeats_and_leaves_the_mask_alone(model):
    state = torch.get_rng_state()
    plain, drawn, again = (model.predict(SCAN, uncertainty=kind) for kind in ("decoders", "dropout", "dropout"))
    assert np.array_equal(plain.mask.voxels, drawn.mask.voxels)
    assert np.array_equal(drawn.uncertainty.voxels, again.uncertainty.voxels)
    undisturbed = entropy(model.predict(SCAN, probabilities=True).probabilities.voxels, base=3, axis=-1)
    assert 0.8 < np.corrcoef(drawn.uncertainty.voxels.ravel(), undisturbed.ravel())[0, 1] < 0.999
    assert torch.equal(state, torch.get_rng_state())


def test_volumes_and_flags_by_hand(model):
    def flags_of(labels):
        found = dict(zip(("big", "small"), postprocess(labels, labels, "none", (0, 0)), strict=True))
        flags = class_flags(
            labels, model.card.classes, found, np.ones(2), mcnet.read_volume(SCAN).grid, model.card.plan
        )
        return {name: tuple(raised) for name, raised in flags.items()}

    box = np.zeros(forms.SHAPE, np.uint8)
    box[5:15, 5:15, 5:9] = 2
    assert flags_of(box) == {"big": (EMPTY,), "small": ()}
    assert flags_of(np.roll(box, -5, 0)) == {"big": (EMPTY,), "small": (AT_EDGE,)}
    assert flags_of(box // 2)["big"] == (ODD_VOLUME,)
    assert replace(model.predict(SCAN), voxels={"small": 400}).volumes_ml == {"small": pytest.approx(0.88)}


def test_a_batch_goes_past_bad_scans_ranks_the_rest_and_can_be_continued(clean_run, tmp_path, run):
    scans, out = tmp_path / "scans", tmp_path / "out"
    nifti(scans / "=SUM(1).nii", IMAGE)
    nifti(scans / "ct.nii", np.where(np.indices(forms.SHAPE)[0] < 3, -1000, IMAGE).astype(np.int16))
    nifti(scans / "noisy.nii", IMAGE + np.random.default_rng(0).normal(0, 60, forms.SHAPE))
    (scans / "bad.nii.gz").write_text("text")
    command = ("predict", "-m", clean_run, "-i", scans, "-o", out)
    outcome = run(*command)
    assert (outcome.status, "bad.nii.gz" in outcome.err) == (1, True)
    rows = list(csv.DictReader((out / "volumes.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["case"], row["review_rank"]) for row in rows[::2]] == [("ct", "1"), ("noisy", "2"), ("'=SUM(1)", "3")]
    assert "unlike the training data" in rows[0]["flags"]
    saved = np.asarray(nib.load(out / "masks/=SUM(1).nii.gz").dataobj)
    assert float(rows[4]["volume_ml"]) == pytest.approx((saved == 1).sum() * 0.0022, rel=1e-5)

    corrected = nifti(out / "masks/noisy.nii.gz", LABELS).read_bytes()
    assert "--resume" in run(*command).err
    assert "postprocess was True" in run(*command, "--resume", "--no-postprocess").err
    nifti(scans / "bad.nii.gz", clean(3)[0])
    assert run(*command, "--resume").status == 0
    assert sorted(path.name for path in (out / "masks").iterdir()) == [
        f"{n}.nii.gz" for n in ("=SUM(1)", "bad", "ct", "noisy")
    ]
    nifti(scans / "noisy.nii", clean(4)[0])
    assert "was not made from this scan" in run(*command, "--resume").err
    assert (out / "masks/noisy.nii.gz").read_bytes() == corrected


def test_nothing_is_overwritten(clean_run, tmp_path, run):
    scan = nifti(tmp_path / "scans/a.nii.gz")
    data, before = clean_run.parent / "data", (clean_run / "model.safetensors").read_bytes()
    for command in (
        ("predict", "-m", clean_run, "-i", scan.parent, "-o", scan.parent, "--resume"),
        ("predict", "-m", clean_run, "-i", scan, "-o", clean_run),
        ("train", data, "-o", clean_run, "--steps", 1),
        ("train", data, "-o", data, "--steps", 1, "--resume"),
        ("export", "-m", clean_run, "-o", scan),
        ("demo", "-o", clean_run),
    ):
        outcome = run(*command)
        assert (outcome.status, "not be overwritten" in outcome.err) == (2, True), command
    assert (clean_run / "model.safetensors").read_bytes() == before


def test_outputs_for_other_tools_read_back(model, tmp_path):
    import pydicom

    affine = forms.rotated(10, "z")
    series = forms.dicom(tmp_path / "scans" / "one", affine=affine)
    classes = replace(model.card.classes, values=(4, 300), names=("Größe", "small"))
    renamed = replace(model, card=replace(model.card, classes=classes))
    out = tmp_path / "out"
    result = mcnet.predict(
        renamed, tmp_path / "scans", out, probabilities=True, also=("slicer", "dicom-seg", "stl")
    ).results[0]
    mask = np.asarray(nib.load(out / "masks/one.nii.gz").dataobj)
    assert np.unique(mask).tolist() == [0, 4, 300]

    probabilities = sitk.GetArrayFromImage(sitk.ReadImage(out / "probabilities/one.nii.gz"))
    assert np.allclose(probabilities.sum(0), 1, atol=1e-4)
    assert dice(classes.user_values(probabilities.argmax(0).T), mask) > 0.99

    slicer = sitk.ReadImage(out / "slicer/one.seg.nrrd")
    assert np.array_equal(sitk.GetArrayFromImage(slicer).T, mask)
    assert slicer.TransformIndexToPhysicalPoint((3, 4, 5)) == pytest.approx(
        (forms.LPS @ affine @ [3, 4, 5, 1])[:3], abs=1e-3
    )
    assert [slicer.GetMetaData(f"Segment0_{key}") for key in ("Name", "LabelValue", "Color")] == [
        "Größe",
        "4",
        "0.3373 0.7059 0.9137",
    ]

    seg, painted = pydicom.dcmread(out / "dicom-seg/one.dcm"), np.zeros_like(mask)
    slices = {one.SOPInstanceUID: one.InstanceNumber - 1 for one in map(pydicom.dcmread, series.iterdir())}
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        source = frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        painted[:, :, slices[source]][pixels.T > 0] = classes.values[number - 1]
    assert np.array_equal(painted, mask)
    assert seg.SegmentSequence[0].SegmentLabel == "Größe"

    import stl

    surface = stl.Mesh.from_file(out / "stl/one/4_Größe.stl")
    volume, centre, _ = surface.get_mass_properties()
    assert volume / 1000 == pytest.approx(result.volumes_ml["Größe"], rel=0.05)
    assert centre == pytest.approx((forms.LPS @ affine @ [*ndimage.center_of_mass(mask == 4), 1])[:3], abs=0.2)
    assert "PRIVATE" not in (out / "report.html").read_text()


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_onnx_gives_the_same_probabilities_at_another_size(recipe, phantoms, tmp_path, run):
    import onnxruntime

    flags = {} if recipe == "auto" else {"patch": (32, 16, 16), "width": 2}
    model = mcnet.train(phantoms, tmp_path / "run", recipe=recipe, steps=12, predict=False, **flags)
    assert run("export", "-m", tmp_path / "run", "-o", tmp_path / "model.onnx").status == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["mcnet"])["plan"]["patch"] == list(
        model.card.plan.patch
    )
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    scan = phantom(50, (32, 16, 48))[0]
    theirs, doubt = session.run(None, {"image": model.card.plan.prepare(scan)[None]})
    ours = model.predict(scan, windows="auto" if recipe == "paper" else None, probabilities=True, postprocess=False)
    assert np.allclose(np.moveaxis(theirs[0], 0, -1), ours.probabilities.voxels, atol=1e-4)
    assert (theirs[0].argmax(0) == ours.mask.voxels).mean() > 0.9999
    assert np.allclose(doubt[0, 0], ours.uncertainty.voxels, atol=1e-3)


def test_a_model_needs_only_its_two_files(clean_run, model, tmp_path):
    for name in ("model.json", "model.safetensors"):
        shutil.copy(clean_run / name, tmp_path)
    assert np.array_equal(mcnet.load(tmp_path).predict(SCAN).mask.voxels, model.predict(SCAN).mask.voxels)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("model.json", b'"format": 3', b'"format": 4', "format 4, newer"),
        ("model.json", b"2.5", b"3.5", "damaged or was edited"),
        ("model.json", b"{", b"", "JSON"),
        ("model.safetensors", b"F32", b"F16", "damaged or was edited"),
    ],
)
def test_a_damaged_or_newer_model_is_refused_by_name(clean_run, tmp_path, name, old, new, cause):
    for file in clean_run.glob("model.*"):
        shutil.copy(file, tmp_path)
    forms.damaged(tmp_path / name, lambda content: content.replace(old, new, 1))
    with pytest.raises(mcnet.Refusal, match=cause) as caught:
        mcnet.load(tmp_path)
    assert name in str(caught.value)


@pytest.mark.parametrize("stem", [(2, 2, 2), (1, 2, 2)])
def test_the_shifted_pass_evens_out_odd_and_even_voxels_and_moves_nothing(stem):
    images, spec = torch.rand(2, 1, 4, 6, 8), NetworkSpec(stem=stem)
    odd = (torch.arange(8) % 2).float()
    answer = with_shifted_pass(images, lambda given: given + odd, spec)
    # The last plane of a shifted axis is seen only once.
    inner = slice(-1 if stem[0] == 2 else None)
    torch.testing.assert_close(answer[..., inner, :-1, :-1], images[..., inner, :-1, :-1] + 0.5)
    torch.testing.assert_close(answer[..., -1, :], (images + odd)[..., -1, :])


@pytest.mark.parametrize("values", [1, 5000])
def test_a_window_taken_in_rows_is_the_mean_of_the_decoders_softmax(model, monkeypatch, values):
    monkeypatch.setattr(uncertainty, "_CACHED_VALUES", values)
    network = model.network.folded()
    images = torch.randn(2, 1, 16, 32, 16, generator=torch.Generator().manual_seed(0))
    first, second = (logits.softmax(1) for logits in network(images).logits)
    expected = torch.cat([(first + second) / 2, (first - second).abs().sum(1, keepdim=True) / 2], 1)
    torch.testing.assert_close(uncertainty.predict_window(images, network, (0, 1)), expected, atol=1e-5, rtol=1e-4)
