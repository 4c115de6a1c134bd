"""The plan keeps what was outlined, and mirrors nothing that has a side."""

import forms
import numpy as np
import pytest
from forms import LABELS, plain_cohort
from scipy import ndimage
from test_methods import request_for
from test_planning import cohort_of

import mcnet


def balls(shape, *parts):
    """Each part is (value, centre, radius)."""
    labels = np.zeros(shape, np.uint8)
    for value, centre, radius in parts:
        labels[
            sum((axis - at) ** 2 for axis, at in zip(np.indices(shape, sparse=True), centre, strict=True)) <= radius**2
        ] = value
    return labels


def checked(root, masks, bodies=None, **settings):
    scans = []
    for seed, mask in enumerate(masks):
        body = mask > 0 if bodies is None else bodies[seed]
        scans.append(
            ((100 * body + np.random.default_rng(seed).normal(50, 3, mask.shape)).astype(np.int16), mask, np.eye(4))
        )
    return mcnet.check(cohort_of(root, scans), **settings)


LARGE = (1, (30, 30, 30), 27)
SMALL = [(1, (70, 10 + 14 * number, 60), 2.5) for number in range(4)]


@pytest.mark.parametrize("with_small", [(4, 4, 4), (4, 0, 0), (1, 1, 0)], ids=["all masks", "one mask", "one in most"])
def test_small_lesions_beside_a_large_one_keep_the_spacing_fine(tmp_path, with_small):
    masks = [balls((80, 64, 70), LARGE, *SMALL[:count]) for count in with_small]
    assert max(checked(tmp_path, masks, patch_voxels=2000).plan.spacing) < 5 / 2.5
    assert min(mcnet.check(tmp_path, patch_voxels=2000, keep_small_components=False).plan.spacing) > 3


@pytest.mark.parametrize("seed", range(5))
def test_every_component_keeps_a_voxel_at_any_spacing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    specks = [(1 + number % 2, (70 + rng.integers(5), 8 + 16 * number, rng.integers(5, 60)), 1) for number in range(4)]
    mask = balls((80, 64, 70), LARGE, *specks)
    found = checked(tmp_path, [mask], target_spacing=rng.uniform(3, 6, 3))
    prepared = found.plan.prepare_labels(mask, found.cohort.scans["0"].grid)
    assert [ndimage.label(prepared == value, np.ones((3, 3, 3)))[1] for value in (1, 2)] == [3, 2]


SHAPE = (60, 20, 20)


def pair(shift):
    return balls(SHAPE, (1, (24.5 + shift, 10, 10), 4), (2, (34.5 + shift, 10, 10), 4))


def test_an_unnamed_pair_is_not_flipped_however_the_patients_lie(tmp_path):
    assert checked(tmp_path, [pair(shift) for shift in (-14, 14, -11, 11)]).plan.flip_axes == ()


def test_one_of_a_pair_is_not_flipped_when_it_happens_to_lie_in_the_middle(tmp_path):
    both = pair(5)
    assert checked(tmp_path / "one", [both % 2] * 2, [both > 0] * 2).plan.flip_axes == ()
    assert checked(tmp_path / "alone", [both % 2] * 2).plan.flip_axes == (0,)


def test_the_papers_recipe_mirrors_only_what_has_no_side(tmp_path):
    def mirrors(cohort, **flags):
        return request_for("mcnet", "paper", **flags).resolved(cohort).augmentation.quarter_turns

    unnamed = checked(tmp_path / "pair", [pair(-14), pair(14)], recipe="paper")
    assert (mirrors(unnamed.cohort), mirrors(unnamed.cohort, quarter_turns=True)) == (False, True)
    assert "mirroring is off" in unnamed.notes[-1]
    forms.hdf5(tmp_path / "benchmark/a.h5", image=forms.IMAGE, label=LABELS % 2)
    assert mirrors(mcnet.check(tmp_path / "benchmark").cohort)


def test_the_note_on_named_sides_is_true_under_every_recipe(tmp_path):
    root = plain_cohort(tmp_path)
    (root / "dataset.json").write_text('{"labels": {"left lung": 1, "right lung": 2}}')
    assert "flips are off" in mcnet.check(root, recipe="paper").notes[-1]
    assert "mirrors them" in mcnet.check(root, recipe="paper", quarter_turns=True).notes[-1]
