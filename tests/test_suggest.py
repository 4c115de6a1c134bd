"""Which scans to outline."""

import shutil

import numpy as np
import pytest
from forms import nifti

import mcnet
from mcnet.cohort.selection import representatives
from mcnet.outputs.suggestion import next_to_outline, signs_of_failure
from mcnet.report.results import CaseResult


def on_a_line(*places):
    return [[[place]] for place in places]


def test_the_typical_one_comes_first_and_then_another_group_and_not_the_outlier():
    places = on_a_line(0, 1, 2, 3, 4, 5, 6, 30, 31, 32, -45)
    assert representatives(places, [], 2) == [4, 8]
    assert representatives(places, on_a_line(3), 1) == [8]
    assert sorted(representatives(places, [], 99)) == list(range(11))
    assert representatives([], on_a_line(3), 2) == []


def test_a_model_points_to_the_group_that_it_is_unsure_of():
    def group(name, confidence, place, unlike=()):
        return [CaseResult(f"{name}{n}", {}, None, {}, unlike, confidence, (place + n,), "") for n in range(3)]

    results = group("sure", 0.95, -20) + group("unsure", 0.5, 20) + group("ct", 0, 60, ("intensity scale",))
    assert next_to_outline(results, [(0.0,)], 1) == ["unsure1"]
    assert len(next_to_outline(results, [(0.0,)], 9)) == 6


@pytest.mark.parametrize(
    ("flagged_classes", "unlike", "expected"),
    [
        ([2, 1, 1, 0], (), "4 of the 8 structures"),
        ([1, 1, 1, 0], (), None),
        ([2, 2], (), None),
        ([2, 2, 2, 2], ("contrast",), None),
    ],
)
def test_a_confident_model_has_failed_if_half_of_its_structures_are_flagged(flagged_classes, unlike, expected):
    results = []
    for count in flagged_classes:
        flags = {name: ["volume far from the labelled cases"] if name in "ab"[:count] else [] for name in "ab"}
        results.append(CaseResult("case", {}, None, flags, unlike, 0.9, (), ""))
    assert expected in signs_of_failure(results) if expected else not signs_of_failure(results)


@pytest.fixture
def two_scanners(tmp_path):
    """Five scans of a bright ball and three of a dark one, without masks."""
    rng, distance = np.random.default_rng(0), np.linalg.norm(np.indices((20, 20, 20)) - 9.5, axis=0)
    for name, count, sign in (("bright", 5, 1), ("dark", 3, -1)):
        for number in range(count):
            voxels = 200 + 100 * sign * (distance < rng.uniform(4, 5)) + rng.normal(0, 5, distance.shape)
            nifti(tmp_path / "images" / f"{name}{number}.nii", voxels.astype(np.float32), np.eye(4))
    return tmp_path


def test_before_any_mask_and_after_the_first(two_scanners, run):
    first, second = run("suggest", two_scanners, "-n", 2, "--json").json["cases"]
    assert (first[:-1], second[:-1]) == ("bright", "dark")
    nifti(two_scanners / "labels" / f"{first}.nii", np.pad(np.ones((8, 8, 8), np.uint8), 6), np.eye(4))
    assert run("suggest", two_scanners, "-n", 1).out == f"{second}\n"
    assert first not in mcnet.suggest(two_scanners, 99)


def test_a_damaged_scan_and_a_bad_count_are_refused(two_scanners, run):
    assert "count must" in run("suggest", two_scanners, "-n", 0).err
    (two_scanners / "images/dark1.nii").write_bytes(b"cut short")
    outcome = run("suggest", two_scanners)
    assert (outcome.status, "dark1.nii" in outcome.err) == (2, True)


def test_held_out_scans_are_never_named(phantoms):
    assert sorted(mcnet.suggest(phantoms, 99)) == [f"phantom_0{number}" for number in range(4, 8)]


def test_a_run_and_its_bare_model_name_what_the_run_put_in_outline_next(clean_run, tmp_path):
    for name in ("model.json", "model.safetensors"):
        shutil.copy(clean_run / name, tmp_path)
    named = mcnet.suggest(clean_run.parent / "data", model=clean_run)
    assert named == mcnet.suggest(clean_run.parent / "data", model=tmp_path)
    assert sorted(f"{name}.seg.nrrd" for name in named) == sorted(p.name for p in clean_run.glob("outline_next/*"))
