"""After training: the study's table, scores as a table, the correction loop, and the flags."""

import csv
import json
import shutil
from dataclasses import replace

import forms
import nibabel as nib
import nrrd
import numpy as np
import pytest
from forms import IMAGE, LABELS, SHAPE, clean, nifti, plain_cohort, slicer

import mcnet
from mcnet.cohort.plan import Usual
from mcnet.inference import review

VOXEL_ML = 0.8 * 1.1 * 2.5 / 1000
BIG, SMALL = 12 * 14 * 7, 8 * 8 * 5


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_measure_takes_each_class_from_the_first_folder_that_has_the_whole_of_it(tmp_path, run):
    data = plain_cohort(tmp_path / "data", 0, 4)
    (data / "dataset.json").write_text('{"labels": {"big": 1, "=small": 2}}')
    slicer(tmp_path / "mine/case0_seg.seg.nrrd", np.choose(LABELS, [0, 2, 1]), [("=small", 1, 0), ("big", 2, 0)])
    nifti(tmp_path / "mine/case1_seg/big.nii", LABELS % 2)
    nifti(tmp_path / "mine/case2_seg.nii", LABELS * (np.arange(24) % 2 == 0))
    for number in range(3):
        nifti(tmp_path / f"later/case{number}.nii", LABELS * (np.arange(24) > 4))
    outcome = run("measure", "-i", data, "--masks", tmp_path / "mine", tmp_path / "later", "-o", tmp_path / "t.csv")
    rows = table(tmp_path / "t.csv")
    assert [(row["case"], row["class"], row["voxels"], row["folder"][-4:]) for row in rows] == [
        ("case0", "big", str(BIG), "mine"), ("case0", "'=small", str(SMALL), "mine"),
        ("case1", "big", str(BIG), "mine"), ("case1", "'=small", str(SMALL), "ater"),
        ("case2", "big", str(BIG * 6 // 7), "ater"), ("case2", "'=small", str(SMALL), "ater"),
        ("case3", "big", "", ""), ("case3", "'=small", "", ""),
    ]  # fmt: skip
    assert (outcome.status, "case3: no folder" in outcome.err) == (0, True)
    values = IMAGE[LABELS == 1]
    found = [float(rows[0][name]) for name in ("volume_ml", "intensity_mean", "intensity_sd", "intensity_median")]
    assert found == pytest.approx([BIG * VOXEL_ML, values.mean(), values.std(), np.median(values)], rel=1e-6)


def test_measure_replaces_only_its_own_table_and_a_bad_mask_costs_one_case(tmp_path, run):
    data = plain_cohort(tmp_path / "data", 2, 0)
    (data / "labels/case1.nii.gz").write_bytes(b"cut")
    command = ("measure", "-i", data / "images", "--masks", data / "labels", "-o", tmp_path / "t.csv")
    assert [run(*command).status, run(*command).status] == [1, 1]
    assert {row["case"] for row in table(tmp_path / "t.csv")} == {"case0"}
    (tmp_path / "t.csv").write_text("case,my notes\n")
    assert (run(*command).status, (tmp_path / "t.csv").read_text()) == (2, "case,my notes\n")


def test_trains_table_covers_every_scan_and_agrees_with_measure(clean_run):
    rows, data = table(clean_run / "volumes.csv"), clean_run.parent / "data"
    assert {row["case"]: row["drawn_by"] for row in rows} == {
        f"case{n}": "model" if n > 2 else "user" for n in range(5)
    }
    measured = mcnet.measure(data, [data / "labels", clean_run]).rows
    assert {(row["case"], row["class"], row["volume_ml"], row["drawn_by"]) for row in measured} == {
        (row["case"], row["class"], float(row["volume_ml"]), row["drawn_by"]) for row in rows
    }


def test_evaluate_writes_each_case_and_sums_up_spread_and_volumes(tmp_path, run):
    for number in range(3):
        nifti(tmp_path / f"true/c{number}.nii", LABELS % 2)
        nifti(tmp_path / f"made/c{number}.nii", LABELS % 2 * (np.arange(24) >= 4 + number))
    outcome = run("evaluate", "-i", tmp_path / "made", "--truth", tmp_path / "true", "-o", tmp_path / "s.csv", "--json")
    dice, slab = [1, 12 / 13, 10 / 12], 12 * 14 * VOXEL_ML
    rows, summary = table(tmp_path / "s.csv"), outcome.json["summary"]["label 1"]
    assert [float(row["dice"]) for row in rows] == pytest.approx(dice)
    assert [float(row["predicted_volume"]) for row in rows] == pytest.approx([7 * slab, 6 * slab, 5 * slab])
    assert [summary[name] for name in ("sd", "min", "volume_bias", "volume_high")] == pytest.approx(
        [np.std(dice, ddof=1), 10 / 12, -slab, 0.96 * slab]
    )
    assert 10 / 12 <= summary["low"] < np.mean(dice) < summary["high"] <= 1
    assert "95% limits" in run("evaluate", "-i", tmp_path / "made", "--truth", tmp_path / "true").out


def corrected(outline, target):
    """As an editor saves it: other voxels, under the same header."""
    _, header = nrrd.read(str(outline))
    nrrd.write(str(target), LABELS, header)


def test_the_correction_loop_twice_round(tmp_path):
    data, quick = plain_cohort(tmp_path / "data", 2, 3), {"steps": 30, "learning_rate": 0.02}
    for path in (data / "labels").iterdir():
        path.rename(path.with_name(path.name.replace(".nii", "_seg.nii")))
    mcnet.train(data, tmp_path / "run1", patch=(16, 32, 32), random_convolution=0, **quick)
    first, second, _ = sorted((tmp_path / "run1/outline_next").iterdir())
    corrected(first, data / "labels" / first.name)
    shutil.copy(second, data / "labels")
    shutil.copy(tmp_path / "run1/masks/case4.nii.gz", data / "labels")
    checked = mcnet.check(data)
    assert [case.name for case in checked.cohort.unlabelled] == ["case3", "case4"]
    assert any(text.startswith("case3, case4: the mask is a model's outline") for text in checked.notes)
    assert mcnet.check(data, trust_masks=True, empty_masks="negative").cohort.unlabelled == []

    (data / "dataset.json").write_text('{"labels": {"big": 1, "small": 2}}')
    assert mcnet.train(data, tmp_path / "run2", start_from=tmp_path / "run1", **quick).card.training["labelled"] == 3
    corrected(tmp_path / "run2/outline_next/case3.seg.nrrd", data / "labels/case3.seg.nrrd")
    assert mcnet.train(data, tmp_path / "run3", start_from=tmp_path / "run2", **quick).card.training["labelled"] == 4
    rows = mcnet.measure(data, [data / "labels", tmp_path / "run3"]).rows
    assert [(row["voxels"], row["drawn_by"]) for row in rows if row["class"] == "small"][:4] == [(SMALL, "user")] * 4


def test_one_changed_voxel_makes_a_models_mask_the_users(clean_run, tmp_path):
    data = shutil.copytree(clean_run.parent / "data", tmp_path / "data")
    image = nib.load(clean_run / "masks/case4.nii.gz")
    voxels = np.asarray(image.dataobj)
    voxels[10, 15, 11] = 1 - voxels[10, 15, 11]
    nib.save(nib.Nifti1Image(voxels, image.affine, image.header), data / "labels/case4.nii.gz")
    assert len(mcnet.check(data).cohort.labelled) == 4


def test_two_masks_of_one_scan_are_refused(tmp_path):
    plain_cohort(tmp_path, 1, 0)
    nifti(tmp_path / "labels/case0_seg.nii.gz", LABELS)
    assert "its scan also has the mask case0.nii.gz" in mcnet.check(tmp_path).problems[0]


def test_a_flag_says_what_was_found_against_what_the_users_masks_have(model):
    scan = mcnet.Volume(np.roll(IMAGE, -5, 0), mcnet.Grid(SHAPE, forms.AFFINE))

    def flags(**changes):
        changed = replace(model, card=replace(model.card, plan=replace(model.card.plan, **changes)))
        return changed.predict(scan).flag_details.get("big", {})

    assert review.AT_EDGE in flags()
    assert review.AT_EDGE not in flags(usual=(Usual(3, at_edge=True), Usual(3)))
    assert flags(class_sizes=((96, 125), (1, 1)))[review.ODD_VOLUME].endswith("mL; the outlined scans have 96.0 to 125")
    assert review.ODD_VOLUME not in flags(class_sizes=((0, 0), (1, 1)))


def test_the_plan_records_what_is_usual(tmp_path):
    labels = LABELS.copy()
    labels[24:32, 10:18, 19:] = 2
    plan = mcnet.check(plain_cohort(tmp_path, 2, 0, labels={1: labels})).plan
    assert plan.usual == (Usual(2, 1, False), Usual(2, 2, True))


def test_a_class_that_is_never_found_is_named_and_a_measured_model_stays_measured(clean_run, tmp_path, caplog):
    for number in range(2):
        image = np.where(LABELS == 2, clean(number + 2)[0][::-1], clean(number)[0])
        nifti(tmp_path / f"scans/{number}.nii", image)
    run = shutil.copytree(clean_run, tmp_path / "run")
    dice = {"mean": 0.876, "low": None, "high": None}
    measured = {"basis": "held-out scans", "case_dice": {"x": 0.876}, "dice": dice, "classes": [], "volume_unit": "mL"}
    (run / "accuracy.json").write_text(json.dumps([measured]))
    mcnet.predict(run, tmp_path / "scans", tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "finds nothing of small (2 of 2)" in page and "finds nothing of small" in caplog.text
    assert "Dice 0.88" in page and "unmeasured" not in page
