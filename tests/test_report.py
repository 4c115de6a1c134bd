"""Cross-validation, and what the report holds."""

import json
import re

import numpy as np
import pytest
from forms import LABELS, clean, nifti, plain_cohort

import mcnet
from mcnet.experiments.folds import make_folds
from mcnet.report.views import View


def test_folds_keep_each_patient_and_each_copy_on_one_side(tmp_path, caplog):
    root = plain_cohort(tmp_path, 5, 2)
    nifti(root / "images/case6.nii.gz", clean(4)[0])
    rows = [
        f"images/case{n}.nii.gz,{f'labels/case{n}.nii.gz' if n < 5 else ''},{patient}"
        for n, patient in enumerate(["NA", "NA", "B", "C", "D", "NA", "E"])
    ]
    (root / "cases.csv").write_text("\n".join(["image,mask,patient", *rows]))
    folds = make_folds(mcnet.check(root).cohort, 9, 0)
    assert "there are 4 folds" in caplog.text
    left_out = {
        "".join(case.name[-1] for case in scored): set("0123456") - {case.name[-1] for case in rest.cases}
        for rest, scored in folds
    }
    assert left_out == {"01": set("015"), "2": {"2"}, "3": {"3"}, "4": set("46")}


def test_folds_measure_accuracy_and_the_gain_then_fit_on_all(phantoms, tmp_path):
    model = mcnet.train(phantoms, tmp_path, method="mcnet", folds=2, steps=25, width=4, learning_rate=0.02)
    crossed, held_out = json.loads((tmp_path / "accuracy.json").read_text())
    assert sorted(crossed["case_dice"]) == [f"phantom_0{n}" for n in range(4)]
    assert (
        crossed["dice"]["low"] < crossed["dice"]["mean"] == pytest.approx(np.mean(list(crossed["case_dice"].values())))
    )
    assert crossed["gain"]["low"] < crossed["gain"]["high"]
    wall = held_out["classes"][1]
    assert wall["volume_difference"]["mean"] == pytest.approx(np.mean(wall["predicted"]) - np.mean(wall["true"]))
    assert model.card.training["labelled"] == 4
    assert "Did the unlabelled scans help?" in (tmp_path / "report.html").read_text()


def test_the_page_holds_no_voxels_but_those_of_its_2d_pictures(clean_run):
    page = (clean_run / "report.html").read_text()
    without_pictures = re.sub(r'"data:image/(webp|png);base64,[^"]*"', "", page)
    assert not re.search(r"[A-Za-z0-9+/]{100}|(-?[\d.]+, ?){30}", without_pictures)
    assert sorted(path.name for path in clean_run.glob("viewer/*.js")) == ["case3.js", "case4.js"]


def test_held_out_scans_with_nothing_to_find_measure_no_accuracy(tmp_path):
    root = plain_cohort(tmp_path / "data", 2, 0, labels={1: LABELS * 0})
    (root / "test.list").write_text("case1")
    mcnet.train(root, tmp_path / "run", steps=2, patch=(8, 16, 16), empty_masks="negative")
    assert "Accuracy unmeasured" in (tmp_path / "run/report.html").read_text()


def test_a_large_scan_is_thinned_for_its_pictures_and_keeps_its_proportions():
    voxels = np.arange(800 * 6 * 5, dtype=np.float32).reshape(800, 6, 5)
    mask = np.zeros(voxels.shape, np.uint8)
    mask[300:600, 2:4, 1:3] = 7
    grid = mcnet.Grid(voxels.shape, np.eye(4))
    view = View.of(mcnet.Volume(voxels, grid), [mcnet.Volume(mask, grid)], values=(3, 7), cropped=False)
    assert (view.grey.shape, view.spacing.tolist()) == ((267, 6, 5), [3, 1, 1])
    assert np.array_equal(view.masks[0], 2 * (mask[::3] > 0))
