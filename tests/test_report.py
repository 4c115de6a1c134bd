"""Cross-validation, the scans to outline next, and the page in a browser."""

import json
import re
import shutil

import forms
import numpy as np
import pytest
from forms import LABELS, clean, nifti, plain_cohort
from playwright.sync_api import sync_playwright

import mcnet
from mcnet.experiments.folds import make_folds
from mcnet.report.views import View

HOSTILE = "<img src=x onerror=alert(1)> $\\frac$ '"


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


def test_a_suggested_outline_goes_straight_back_into_the_cohort(clean_run, tmp_path):
    data = shutil.copytree(clean_run.parent / "data", tmp_path / "data")
    (data / "dataset.json").unlink()
    shutil.copy(clean_run / "outline_next/case4.seg.nrrd", data / "labels")
    checked = mcnet.check(data)
    assert (checked.problems, len(checked.cohort.labelled)) == ([], 4)
    assert checked.cohort.classes.by_value == {1: "big", 2: "small"}


def test_the_page_in_a_browser(tmp_path):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    root = plain_cohort(tmp_path / "data", 2, 3, names=["a", "b", "z9", "z10", "<b onclick=x>&amp;"])
    forms.dicom(root / "images" / "series", clean(8)[0], name="Phantom^Private{}.dcm".format)
    (root / "dataset.json").write_text(json.dumps({"labels": {HOSTILE: 1, "</script>": 2}}))
    nifti(root / "imagesTs/t.nii", clean(9)[0])
    nifti(root / "labelsTs/t.nii", LABELS)
    mcnet.train(root, tmp_path / "run", steps=60, learning_rate=0.02, patch=(16, 32, 32), random_convolution=0)
    path, trouble = tmp_path / "run/report.html", []
    assert not any(field in path.read_text() for field in ("Private", "PRIVATE-123", "19700101"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("data:", "blob:", path.parent.as_uri())) or trouble.append(request.url)
            ),
        )
        page.goto(path.as_uri())
        assert "not a medical device" in page.inner_text("header")
        assert HOSTILE in page.inner_text("#cases thead")

        def column(number):
            return page.locator(f"#cases td:nth-child({number})").all_inner_texts()

        assert column(1) == ["1", "2", "3", "4"]
        page.click("#cases th:nth-child(2)")
        assert column(2) == ["<b onclick=x>&amp;", "series", "z9", "z10"]
        for descending in (False, True):
            page.click("#cases th:nth-child(4)")
            assert column(4) == sorted(column(4), key=float, reverse=descending)

        viewer = page.locator(".viewer").first
        slices, surface = viewer.locator("canvas").first, viewer.locator("canvas").nth(3)

        def changes(canvas, act):
            before = canvas.evaluate("canvas => canvas.toDataURL()")
            canvas.hover()
            act()
            page.wait_for_timeout(300)
            return canvas.evaluate("canvas => canvas.toDataURL()") != before

        def drag():
            box = surface.bounding_box()
            page.mouse.down()
            page.mouse.move(box["x"] + 20, box["y"] + 40, steps=2)
            page.mouse.up()

        assert changes(slices, lambda: page.mouse.wheel(0, 100))
        assert changes(slices, viewer.get_by_label("Outline").uncheck)
        assert changes(slices, viewer.get_by_label("Uncertainty").check)
        assert changes(surface, drag)
        assert trouble == []

        page.goto(shutil.copy(path, forms.made(tmp_path / "mailed/report.html")).as_uri())
        assert page.locator("canvas").count() == 0
        assert page.locator(".without-viewer").first.is_visible()
        assert page.locator("img.planes").count() == 4


def test_the_page_holds_no_voxels_but_those_of_its_2d_pictures(clean_run):
    page = (clean_run / "report.html").read_text()
    without_pictures = re.sub(r'"data:image/(webp|png);base64,[^"]*"', "", page)
    assert not re.search(r"[A-Za-z0-9+/]{100}|(-?[\d.]+, ?){30}", without_pictures)
    assert sorted(path.name for path in (clean_run / "viewer").iterdir()) == ["case3.js", "case4.js"]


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
