"""Post-processing removes a component only on evidence about that component."""

import csv
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from forms import AFFINE, IMAGE, LABELS, nifti, plain_cohort
from scipy import ndimage

import mcnet
from mcnet.inference.postprocessing import ClassComponents, postprocess
from mcnet.inference.review import IN_PIECES


def with_extra(side, certainty):
    """An organ of 1,000 voxels at 0.95, and a cube of the same class apart from it."""
    indices, certainties = np.zeros((30, 12, 12), np.uint8), np.full((30, 12, 12), 0.95)
    indices[:10, :10, :10] = indices[15 : 15 + side, :side, :side] = 1
    certainties[15:] = certainty
    return indices, certainties


@pytest.mark.parametrize(
    ("side", "certainty", "smallest_outlined", "removed"),
    [
        pytest.param(3, 0.6, 900, 27, id="small and uncertain"),
        pytest.param(3, 0.9, 900, 0, id="small but confident"),
        pytest.param(3, 0.6, 40, 0, id="uncertain but as large as one outlined"),
        pytest.param(7, 0.6, 900, 0, id="uncertain but a third of the largest"),
        pytest.param(3, 0.6, 0, 0, id="no outlined size known"),
    ],
)
def test_an_extra_component_goes_only_if_it_is_both_small_and_uncertain(side, certainty, smallest_outlined, removed):
    indices, certainties = with_extra(side, certainty)
    kept = 1000 + side**3 - removed
    found = postprocess(indices, certainties, "planned", [smallest_outlined])
    assert found == [ClassComponents(kept, (1000,) if removed else (1000, side**3), removed)]
    assert indices.sum() == kept


def test_none_and_largest_do_as_they_say():
    assert postprocess(*with_extra(3, 0.1), "none", [900]) == [ClassComponents(1027, (1000, 27), 0)]
    assert postprocess(*with_extra(9, 1.0), "largest", [0]) == [ClassComponents(1000, (1000,), 729)]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("rule", ["planned", "largest"])
def test_no_class_is_ever_lost_and_only_whole_components_go(seed, rule):
    rng = np.random.default_rng(seed)
    before = (rng.integers(1, 5, (14, 12, 10)) * (rng.random((14, 12, 10)) < rng.choice([0.01, 0.4]))).astype(np.uint8)
    after = before.copy()
    found = postprocess(after, rng.random(before.shape), rule, [1e9] * 5)
    assert set(np.unique(after)) == set(np.unique(before))
    for index, one in enumerate(found, 1):
        numbered = ndimage.label(before == index, np.ones((3, 3, 3)))[0]
        assert not set(numbered[after == index]) & set(numbered[after != index])
        assert (one.voxels, one.voxels + one.removed_voxels) == ((after == index).sum(), (before == index).sum())


def test_a_confident_second_lesion_is_kept_and_flagged(model):
    image = IMAGE.copy()
    image[26:34, 4:12, 3:8] += 300
    result = model.predict(nib.Nifti1Image(image, AFFINE))
    assert (result.mask.voxels[26:34, 4:12, 3:8] == 1).mean() > 0.5
    assert IN_PIECES in result.flags["big"]


def test_the_outputs_say_how_much_was_removed(model, tmp_path):
    image = IMAGE.copy()
    image[26:34, 4:12, 3:8] += 300
    strict = replace(model, card=replace(model.card, testing=replace(model.card.testing, postprocess="largest")))
    scan = nifti(tmp_path / "a.nii", image)
    removed = strict.predict(scan, postprocess=False).voxels["big"] - strict.predict(scan).voxels["big"]
    assert mcnet.predict(strict, scan, tmp_path / "out").results[0].removed_voxels["big"] == removed > 100
    rows = csv.DictReader((tmp_path / "out/volumes.csv").read_text("utf-8-sig").splitlines())
    assert next(rows)["removed_voxels"] == str(removed)
    assert f"Post-processing removed {removed} voxels of big" in (tmp_path / "out/report.html").read_text()


def test_the_plan_knows_each_class_smallest_component_but_for_specks(tmp_path):
    split = LABELS.copy()
    split[2:6, 40:46, 18:22] = split[38, 2, 2] = 1
    plan = mcnet.check(plain_cohort(tmp_path, 3, labels={2: split})).plan
    assert plan.smallest_components == pytest.approx([96 * 0.0022, 320 * 0.0022])
