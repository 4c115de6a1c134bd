import warnings

import forms
import numpy as np
import pytest
import torch
from forms import LABELS, nifti
from medpy.metric import binary
from scipy import ndimage

import mcnet
from mcnet.metrics import score
from mcnet.metrics.components import Components, class_boxes, largest_component
from mcnet.metrics.statistics import bootstrap_mean, limits_of_agreement

SPACING = (0.8, 1.1, 2.5)


def blobs(seed):
    rng = np.random.default_rng(seed)
    return [ndimage.gaussian_filter(rng.normal(size=(18, 20, 12)), 2) > 0.03 for _ in range(2)]


@pytest.mark.parametrize("seed", range(6))
def test_scores_equal_medpys(seed):
    pair = blobs(seed)
    ours = score(*pair, SPACING)
    theirs = [
        binary.dc(*pair),
        binary.jc(*pair),
        *(one(*pair, SPACING) for one in (binary.hd95, binary.asd, binary.assd)),
    ]
    assert [ours.dice, ours.jaccard, ours.hd95, ours.asd, ours.assd] == pytest.approx(theirs)


def test_directed_hd95_and_surface_dice_equal_monais(monkeypatch):
    # MONAI 1.6 uses this decorator on import, for its networks, and torch 2.16 no longer has it.
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
    pair = blobs(1)
    tensors, ours = [torch.from_numpy(mask)[None, None] for mask in pair], score(*pair, SPACING, tolerance=2)
    with warnings.catch_warnings(action="ignore"):
        from monai.metrics import compute_hausdorff_distance, compute_surface_dice

        distance = compute_hausdorff_distance(*tensors, True, percentile=95, spacing=SPACING)
        overlap = compute_surface_dice(*tensors, [2], True, spacing=SPACING)
    assert (ours.hd95_directed, ours.surface_dice) == pytest.approx((float(distance), float(overlap)), rel=1e-5)


def test_two_voxels_one_slice_apart():
    first, second = np.zeros((2, 3, 3, 3), bool)
    first[1, 1, 0] = second[1, 1, 1] = True
    assert (score(first, second, SPACING).hd95, score(first, second).hd95) == (2.5, 1)


def test_statistics_by_hand():
    limits = limits_of_agreement([11, 12, 16], [10, 10, 13])
    assert (limits.mean, limits.low, limits.high) == pytest.approx((2, 0.04, 3.96))
    sample = np.random.default_rng(0).normal(size=400)
    interval = bootstrap_mean(sample)
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * sample.std() / 20, rel=0.05)
    assert bootstrap_mean([0.5]).low is None


def folders(root, pairs):
    for name, (predicted, true) in pairs.items():
        nifti(root / "truth" / f"{name}.nii.gz", true)
        if predicted is not None:
            nifti(root / "out" / f"{name}.nii.gz", predicted)
    return "-i", root / "out", "--truth", root / "truth"


def test_misses_are_penalised_and_absent_classes_left_out(tmp_path, run):
    one = LABELS % 2
    pairs = {"right": (LABELS, LABELS), "missed": (one, LABELS), "spurious": (LABELS, one), "absent": (one, one)}
    result = run("evaluate", *folders(tmp_path, pairs), "--json").json
    diagonal = np.linalg.norm([32, 52.8, 60])
    assert result["counts"] == {"scored": 5, "missed": 1, "spurious": 1, "absent": 1}
    assert result["cases"]["absent"]["label 2"]["dice"] is None
    assert (result["unit"], result["mean"]["dice"]) == ("mm", pytest.approx((1 + 1 / 3) / 2))
    assert result["classes"]["label 2"]["hd95"] == pytest.approx(2 * diagonal / 3)


def test_a_missing_prediction_is_refused_unless_the_cases_are_listed(tmp_path, run):
    arguments = folders(tmp_path, {"a": (LABELS, LABELS), "b": (None, LABELS)})
    assert "no mask for b" in run("evaluate", *arguments).err
    (tmp_path / "list").write_text("a.nii.gz\n")
    assert run("evaluate", *arguments, "--cases", tmp_path / "list", "--json").json["mean"]["dice"] == 1


def test_other_tools_masks_are_placed_in_the_world_and_matched_by_value(tmp_path):
    nifti(tmp_path / "truth/a_gt.nii", LABELS % 2 * 255)
    forms.itk(tmp_path / "out/a.mha", *forms.reoriented(LABELS % 2, (1, 2, 0), (-1, 1, -1)))
    with pytest.raises(mcnet.Refusal, match="--label-map"):
        mcnet.evaluate(tmp_path / "out", tmp_path / "truth")
    assert mcnet.evaluate(tmp_path / "out", tmp_path / "truth", label_map=["255=1"]).mean["dice"] == 1


def test_the_truth_decides_the_unit(tmp_path):
    forms.hdf5(tmp_path / "data/a.h5", image=forms.IMAGE, label=LABELS % 2)
    nifti(tmp_path / "out/a.nii", np.roll(LABELS % 2, 1, 2))
    results = [mcnet.evaluate(tmp_path / "out", tmp_path / "data", spacing=spacing) for spacing in (None, SPACING)]
    assert [(result.unit, result.mean["hd95"]) for result in results] == [("voxel", 1), ("mm", 2.5)]


def test_named_truth_is_matched_by_name(tmp_path):
    swapped = -LABELS.astype(int) % 3
    forms.slicer(tmp_path / "truth/a.seg.nrrd", LABELS, [("big", 1, 0), ("small", 2, 0)])
    forms.slicer(tmp_path / "truth/b.seg.nrrd", swapped, [("small", 1, 0), ("big", 2, 0)])
    for name in "ab":
        nifti(tmp_path / f"out/{name}.nii", LABELS)
    assert mcnet.evaluate(tmp_path / "out", tmp_path / "truth").mean["dice"] == 1


@pytest.mark.parametrize("seed", range(30))
def test_components_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 14, 3)) < rng.choice([0, 0.03, 0.1, 0.2, 0.6, 1])
    numbered = ndimage.label(mask, np.ones((3, 3, 3)))[0]
    sizes = np.bincount(numbered[mask], minlength=1)
    assert np.array_equal(largest_component(mask), mask & (numbered == sizes.argmax()))
    assert sorted(Components(mask).sizes) == sorted(sizes[1:])


@pytest.mark.parametrize("values", [(), (1,), (3,), (1, 2, 5)])
def test_class_boxes_are_those_of_scipy(values):
    rng, mask = np.random.default_rng(0), np.zeros((14, 12, 10), np.uint8)
    for value in values:
        mask[tuple(rng.integers(2, 9, (3, 3)))] = value
    assert class_boxes(mask) == {value: box for value, box in enumerate(ndimage.find_objects(mask), 1) if box}
