"""A scan is never silently treated as something else."""

import json

import forms
import nibabel as nib
import numpy as np
import pytest
from forms import AFFINE, IMAGE, LABELS, clean, nifti, plain_cohort
from test_planning import cohort_of

import mcnet
from mcnet.cohort import Normalisation
from mcnet.inference.review import UNORIENTED


@pytest.mark.parametrize(("order", "signs"), [((0, 1, 2), (-1, -1, 1)), ((2, 0, 1), (1, -1, 1))])
def test_one_scan_gives_one_mask_by_every_route(model, tmp_path, order, signs):
    voxels, affine = forms.reoriented(IMAGE, order, signs)
    path = nifti(tmp_path / "a.nii.gz", voxels, affine)
    scan, codes = mcnet.read_volume(path), "".join(nib.aff2axcodes(affine))
    by_path = model.predict(path).mask.voxels
    for result in (
        model.predict(nib.load(path)),
        model.predict(scan),
        model.predict(scan.voxels, affine=scan.affine),
        model.predict(scan.voxels, spacing=scan.grid.spacing, orientation=codes),
    ):
        assert np.array_equal(result.mask.voxels, by_path)


def test_an_array_without_its_affine_is_refused_by_every_route(model):
    for call in (
        lambda: model.predict(IMAGE),
        lambda: model.predict(IMAGE, spacing=(0.8, 1.1, 2.5)),
        lambda: model.predict(mcnet.read_volume(IMAGE, spacing=(0.8, 1.1, 2.5))),
    ):
        with pytest.raises(mcnet.Refusal, match=r"affine=scan\.affine"):
            call()


def test_a_file_without_orientation_is_flagged_and_reads_alike_as_a_nibabel_image(model, tmp_path):
    path = forms.patched_nifti(tmp_path / "a.nii", sform_code=0, qform_code=0)
    by_path, as_image = model.predict(path), model.predict(nib.load(path))
    assert np.array_equal(by_path.mask.voxels, as_image.mask.voxels)
    assert UNORIENTED in by_path.flags["big"]
    assert UNORIENTED not in model.predict(path, orientation="RAS").flags["big"]


def normalised(voxels):
    return Normalisation("robust").before_resampling(voxels)


@pytest.mark.parametrize("value", [0, -1, -32768, 30000])
def test_padding_does_not_move_the_normalisation(value):
    padded = normalised(np.pad(IMAGE, ((30, 0), (5, 9), (0, 0)), constant_values=value))
    assert np.allclose(padded[30:, 5:-9], normalised(IMAGE), atol=1e-4)
    assert abs(padded[0, 0, 0]) < 3


def test_outliers_do_not_move_the_normalisation_and_keep_their_order():
    image = IMAGE.astype(np.float32)
    image[3, 3, 3:6] = 1e4, 1e6, 1e30
    moved, ordinary = normalised(image), image < 1e4
    assert np.allclose(moved[ordinary], normalised(IMAGE)[ordinary], atol=0.02)
    assert 5 < moved[3, 3, 3] < moved[3, 3, 4] < moved[3, 3, 5] < 100


@pytest.mark.parametrize("kind", ["continuous", "few levels", "striped"])
def test_the_robust_z_score_is_that_of_the_values_clipped_at_both_tails(kind):
    image = np.random.default_rng(0).gamma(3, 20, (50, 45, 40)).astype(np.float32) + 1
    if kind == "few levels":
        image = np.ceil(image / 10)
    if kind == "striped":
        # Evenly spaced probes see only the darkest voxels, so their bound leaves too short a tail.
        image.ravel()[::23] /= 1000
    ordered = np.sort(image, None).astype(float)
    clipped = ordered.clip(ordered[450], ordered[-451])
    expected = (image - clipped.mean()) / clipped.std()
    assert np.allclose(normalised(image)[expected < 5], expected[expected < 5], atol=1e-5)
    assert np.array_equal(normalised(np.ascontiguousarray(image.T)).T, normalised(image))


def test_a_drawing_without_noise_keeps_its_contrast():
    scores = normalised((LABELS == 1).astype(np.uint8))
    assert scores[LABELS == 1].min() > 3 > 0 > scores[LABELS == 0].max()


def test_one_very_bright_voxel_leaves_the_mask_as_it_is(model):
    image = IMAGE.astype(np.float32)
    image[38, 2, 22] = 1e7
    plain, spiked = (model.predict(voxels, affine=AFFINE).mask.voxels for voxels in (IMAGE, image))
    assert np.mean(plain[LABELS > 0] == spiked[LABELS > 0]) > 0.995


def ct(seed):
    return np.where(np.indices(forms.SHAPE)[1] > 42, -1000, clean(seed)[0] - 200).astype(np.int16)


@pytest.mark.parametrize(
    ("channel", "expected"),
    [
        ("zscore", lambda x: (x - x.mean()) / x.std()),
        ("rescale_to_0_1", lambda x: (x - x.min()) / (x.max() - x.min())),
        ("rgb_to_0_1", lambda x: x / 255),
        ("noNorm", lambda x: x),
    ],
)
def test_a_declared_normalisation_is_honoured_even_on_ct(tmp_path, channel, expected):
    root = cohort_of(tmp_path, [(ct(0), LABELS, np.eye(4))])
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"0": channel}}))
    prepared = mcnet.check(root).plan.prepare(mcnet.read_volume(root / "images/0.nii"))
    assert np.allclose(prepared[0], expected(ct(0).astype(float)), atol=1e-4)


def test_deep_padding_neither_hides_a_ct_nor_moves_its_window_nor_makes_one_of_an_mr(tmp_path):
    def scheme(name, image):
        return mcnet.check(cohort_of(tmp_path / name, [(image, LABELS, AFFINE)])).plan.normalisation[0]

    edge = np.indices(forms.SHAPE)[0] > 33
    assert scheme("padded", np.where(edge, -32768, ct(0)).astype(np.int16)) == scheme("plain", ct(0))
    assert scheme("mr", np.where(edge, -32768, IMAGE).astype(np.int16)).kind == "robust"


@pytest.mark.parametrize("stray", [ct(9) + 1024, IMAGE, (ct(9) - ct(9).mean()) / 400], ids=["offset", "MR", "z-score"])
def test_another_intensity_scale_among_cts_is_a_problem(tmp_path, stray):
    root = cohort_of(tmp_path, [(ct(seed), LABELS, AFFINE) for seed in range(3)])
    nifti(root / "images/stray.nii", stray.astype(np.float32))
    assert ["stray.nii: are not in Hounsfield" in problem for problem in mcnet.check(root).problems] == [True]


def test_a_ct_among_mrs_is_a_problem(tmp_path):
    nifti(plain_cohort(tmp_path) / "images/stray.nii", ct(9))
    assert "stray.nii: are CT" in mcnet.check(tmp_path).problems[0]


def test_nested_scans_are_segmented_under_their_paths_and_our_own_outputs_are_not(model, tmp_path):
    for seed, name in enumerate(["top", "site/visit1/t1", "site/visit2/t1", "site/loose/deeper/t1"]):
        nifti(tmp_path / f"{name}.nii", clean(seed)[0])
    for _ in range(2):
        done = mcnet.predict(model, tmp_path, tmp_path / "out", resume=True)
        assert sorted(one.name for one in done.results) == ["site_loose_deeper", "site_visit1", "site_visit2", "top"]


@pytest.mark.parametrize("nested", ["images/site/visit/a.nii", "labels/site/visit/a.nii"])
def test_nested_volumes_that_a_layout_cannot_use_are_a_problem(tmp_path, nested):
    nifti(plain_cohort(tmp_path) / nested)
    assert "site: holds volumes in further sub-folders" in mcnet.check(tmp_path).problems[0]


def test_a_second_scan_inside_a_cases_folder_is_refused(model, tmp_path):
    nifti(tmp_path / "scans/p1/t1.nii")
    nifti(tmp_path / "scans/p1/later/t1.nii", clean(1)[0])
    with pytest.raises(mcnet.Refusal, match=r"also holds later.t1\.nii"):
        mcnet.predict(model, tmp_path / "scans", tmp_path / "out")
