import forms
import nibabel as nib
import numpy as np
import pytest
import torch
from forms import AFFINE, LABELS, clean, nifti, plain_cohort

import mcnet
from mcnet.imaging.resampling import linear_weights, resample, resample_labels, resample_slabs


def cohort_of(root, scans):
    for number, (image, labels, affine) in enumerate(scans):
        nifti(root / f"images/{number}.nii", image, affine)
        nifti(root / f"labels/{number}.nii", labels, affine)
    return root


def test_stacks_to_either_side_of_45_degrees_share_a_slice_axis(tmp_path):
    scans = []
    for seed, (angle, order) in enumerate([(40, (0, 1, 2)), (50, (2, 0, 1)), (44, (1, 2, 0)), (48, (0, 1, 2))]):
        affine = forms.rotated(angle)
        image, turned = forms.reoriented(clean(seed)[0], order, (1, -1, 1), affine)
        scans.append((image, forms.reoriented(LABELS, order, (1, -1, 1), affine)[0], turned))
    checked = mcnet.check(cohort_of(tmp_path, scans))
    plan = checked.plan
    assert (plan.slice_axis, plan.kernels[0][0], plan.strides[0][0]) == (0, 1, 1)
    assert plan.spacing[0] == pytest.approx(2.5)
    seen = [plan.prepare_labels(scan[1], checked.cohort.scans[str(n)].grid) for n, scan in enumerate(scans)]
    assert all(np.array_equal(labels, seen[0]) for labels in seen)


def test_thin_and_thick_slices_mix(tmp_path):
    thin = (clean(0)[0].repeat(5, 2)[..., ::2], LABELS.repeat(5, 2)[..., ::2], np.diag([0.8, 1.1, 1, 1]))
    thick = (clean(1)[0][..., ::2], LABELS[..., ::2], np.diag([0.8, 1.1, 5, 1]))
    model = mcnet.train(cohort_of(tmp_path / "data", [thin, thick]), tmp_path / "run", steps=2)
    results = [model.predict(nib.Nifti1Image(image, affine)) for image, _, affine in (thin, thick)]
    assert [result.mask.voxels.shape for result in results] == [(40, 48, 60), (40, 48, 12)]
    assert len({model.card.plan.shape(result.mask.grid) for result in results}) == 1


def test_ct_is_recognised_and_rescaled_ct_is_unlike(tmp_path):
    air = np.indices(forms.SHAPE)[1] > 42
    scans = [(np.where(air, -1000, clean(seed)[0] - 200).astype(np.int16), LABELS, AFFINE) for seed in range(3)]
    plan = mcnet.check(cohort_of(tmp_path, scans)).plan
    assert plan.normalisation[0].kind == "ct"
    assert mcnet.check(plain_cohort(tmp_path / "mr")).plan.normalisation[0].kind == "robust"

    def unlike(image):
        return plan.unlike(mcnet.read_volume(nib.Nifti1Image(image.astype(np.float32), AFFINE)))

    assert not unlike(scans[0][0])
    assert "intensity scale" in unlike((scans[0][0] + 1000) / 1400 * 255)
    assert "intensity scale" in unlike(clean(0)[0])


def test_flips_need_symmetry_and_no_sided_names(tmp_path):
    middle = np.zeros_like(LABELS)
    middle[14:26, 8:22, 4:11] = 1
    root = plain_cohort(tmp_path / "middle", labels={0: middle, 1: middle})
    plan = mcnet.check(root).plan
    assert [plan.frame[0][axis] for axis in plan.flip_axes] == [1]
    (root / "dataset.json").write_text('{"labels": {"Kidney_L": 1}}')
    checked = mcnet.check(root)
    assert checked.plan.flip_axes == ()
    assert any("flips are off" in text for text in checked.notes)
    assert mcnet.check(plain_cohort(tmp_path / "aside")).plan.flip_axes == ()


def test_hidden_masks_reach_nothing(tmp_path):
    weights = []
    for name, hidden in (("a", LABELS), ("b", np.roll(LABELS, 9, 0) * 7)):
        root = plain_cohort(tmp_path / name, 3, 0, labels={1: hidden, 2: hidden})
        mcnet.train(root, tmp_path / f"run-{name}", method="dap", labelled=1, steps=3, patch=(8, 16, 16), predict=False)
        weights.append(mcnet.load(tmp_path / f"run-{name}").checksum)
    assert weights[0] == weights[1]


@pytest.mark.parametrize("seed", range(5))
def test_resampling_in_slabs_equals_torchs_interpolation(seed):
    rng = np.random.default_rng(seed)
    source = rng.integers(2, 14, 3)
    target = (source + rng.integers(0, 15, 3)).tolist()
    values = rng.normal(size=(2, *source)).astype(np.float32)
    slabs = [slab for slab in np.array_split(values, rng.integers(1, source[0] + 1), 1) if slab.size]
    ours = np.concatenate([part for _, part in resample_slabs(slabs, source, target)], 1)
    theirs = torch.nn.functional.interpolate(torch.from_numpy(values)[None], target, mode="trilinear")[0]
    assert np.allclose(ours, theirs, atol=1e-5)


def test_halving_averages_blocks_and_keeps_volumes():
    values = np.random.default_rng(0).normal(size=(8, 6, 4))
    assert np.allclose(resample(values, (4, 3, 2)), values.reshape(4, 2, 3, 2, 2, 2).mean((1, 3, 5)), atol=1e-6)
    halved = resample_labels(LABELS, (20, 24, 12))
    assert 8 * (halved == 1).sum() == pytest.approx((LABELS == 1).sum(), rel=0.1)


@pytest.mark.parametrize("shape", [(30, 25, 49), (7, 131, 20), (9, 60, 150)])
def test_resampling_in_bands_equals_the_whole_products(shape):
    values = np.random.default_rng(0).normal(size=(9, 60, 73))
    expected = np.einsum(
        "xyz,ix,jy,kz->ijk", values, *map(linear_weights, values.shape, shape, strict=True), optimize=True
    )
    assert np.allclose(resample(values, shape), expected, atol=1e-5)


def test_two_segments_of_one_class_count_as_one_mask_of_both(tmp_path):
    found = []
    for name, labels, segments in (
        ("two", LABELS, [("liver lesion", 1, 0), ("Liver_lesion", 2, 0)]),
        ("one", LABELS > 0, [("liver lesion", 1, 0)]),
    ):
        nifti(tmp_path / name / "images/a.nii")
        forms.slicer(tmp_path / name / "labels/a.seg.nrrd", labels, segments)
        checked = mcnet.check(tmp_path / name)
        assert checked.plan.class_sizes == pytest.approx(np.full((1, 2), (1176 + 320) * 0.8 * 1.1 * 2.5 / 1000))
        found.append(checked.cohort.structures(1)[0][1])
    for name in ("box", "centre", "thickness", "component_voxels", "component_thicknesses"):
        assert getattr(found[0], name) == pytest.approx(getattr(found[1], name))
