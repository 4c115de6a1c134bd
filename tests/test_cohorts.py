"""Layouts, and the problems that only show across a cohort."""

import json
import os
import shutil
import subprocess
import sys

import forms
import numpy as np
import pytest
from forms import IMAGE, LABELS, clean, nifti, plain_cohort

import mcnet

NAMES = {"background": 0, "big": 1, "small": 2}
CASES = [("a", True), ("b", True), ("c", False)]


def declare(root, **content):
    (root / "dataset.json").write_text(json.dumps(content or {"labels": NAMES}))
    return root


def laid_out(image, mask):
    def write(root):
        for seed, (name, labelled) in enumerate(CASES):
            nifti(root / image.format(name), clean(seed)[0])
            if labelled:
                nifti(root / mask.format(name), LABELS)
        return declare(root)

    return write


def decathlon(root):
    laid_out("imagesTr/{}.nii.gz", "labelsTr/{}.nii.gz")(root)
    return declare(root, modality={"0": "MRI"}, labels={str(value): name for name, value in NAMES.items()})


def monai_label(root):
    nifti(root / "labels/original/c.nii.gz", LABELS)
    return laid_out("{}.nii.gz", "labels/final/{}.nii.gz")(root)


def benchmark(pattern):
    def write(root):
        for seed, (name, labelled) in enumerate(CASES):
            forms.hdf5(root / pattern.format(name), image=clean(seed)[0], **({"label": LABELS} if labelled else {}))
        (root / "train.list").write_bytes(b"\xef\xbb\xbfa \r\n\r\n b\r\nc")
        return declare(root)

    return write


def table(text):
    def write(root):
        laid_out("x/{} scan.nii", "y/{}.nii")(root)
        (root / "t.csv").write_bytes(text.encode())
        return root / "t.csv"

    return write


def dicom_folders(root):
    for seed, (name, labelled) in enumerate(CASES):
        series = forms.dicom(root / name / "study" / "series", clean(seed)[0])
        if labelled:
            forms.dicom_seg(root / name / "study" / "outline" / "1.dcm", series)
    return root


def with_litter(root):
    laid_out("images/{}.nii.gz", "labels/{}.nii.gz")(root)
    for name in ("images/._a.nii.gz", "labels/.DS_Store", "images/notes.txt", "images/Thumbs.db"):
        (root / name).write_bytes(b"\0\5")
    return root


def per_structure(root):
    for seed, (name, labelled) in enumerate(CASES):
        nifti(root / "images" / f"{name}.nii", clean(seed)[0])
        for structure in ("big", "small") if labelled else ():
            nifti(root / "labels" / name / f"{structure}.nii", (NAMES[structure] == LABELS).astype(np.uint8))
    return root


def swapped_segments(root):
    for seed, (name, _) in enumerate(CASES):
        nifti(root / "images" / f"{name}.nii", clean(seed)[0])
    forms.slicer(root / "labels/a.seg.nrrd", LABELS, [("big", 1, 0), ("small", 2, 0)])
    forms.slicer(root / "labels/b.seg.nrrd", -LABELS.astype(int) % 3, [("small", 1, 0), ("big", 2, 0)])
    return root


ROWS = "a,x/a scan.nii,y/a.nii,1\nb,x/b scan.nii,y/b.nii,2\nc,x/c scan.nii,,3\n"
LAYOUTS = {
    "plain": laid_out("images/{}.nii.gz", "labels/{}.nii.gz"),
    "nnU-Net": laid_out("imagesTr/{}_0000.nii.gz", "labelsTr/{}.nii.gz"),
    "Decathlon": decathlon,
    "MONAI Label": monai_label,
    "LA": benchmark("2018LA_Seg_Training Set/{}/mri_norm2.h5"),
    "Pancreas-CT": benchmark("Pancreas_h5/{}_norm.h5"),
    "ACDC": benchmark("data/{}.h5"),
    "a folder a case": laid_out("{}/lgemri.nii", "{}/laendo.nii"),
    "a DICOM folder a case": dicom_folders,
    "a file a structure": per_structure,
    "swapped segments": swapped_segments,
    "litter": with_litter,
    "masks with a suffix": laid_out("images/{}.nii.gz", "labels/{}_seg.nii"),
    "masks with a prefix": laid_out("images/{}.nii.gz", "labels/GT-{}.nii"),
    "CSV": table("case,image,mask,patient\n" + ROWS),
    "CSV from a spreadsheet": table(
        "\ufeffMy cohort\r\n\r\n" + ("Case , Image,Mask,Patient\n,,,\n" + ROWS).replace(",", ";").replace("\n", " \r\n")
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_cases_and_classes(layout, tmp_path):
    checked = mcnet.check(LAYOUTS[layout](tmp_path))
    cohort = checked.cohort
    assert checked.problems == []
    assert [(case.name, case.mask is not None) for case in cohort.cases] == CASES
    assert cohort.classes.by_value == {1: "big", 2: "small"}
    assert [[part.voxels for _, part in cohort.structures(index)] for index in (1, 2)] == [[1176] * 2, [320] * 2]
    assert any("paired" in text for text in checked.notes) == layout.startswith("masks with")


def adding(name, voxels, **declared):
    def change(root):
        nifti(root / name, voxels)
        return declare(root, **declared) if declared else root

    return change


def with_stray_voxel(value):
    labels = LABELS.copy()
    labels[0, 0, 0] = value
    return labels


def one_patient_on_both_sides(root):
    rows = ["image,mask,patient,split", "images/case0.nii.gz,labels/case0.nii.gz,P1,train"]
    (root / "cases.csv").write_text("\n".join([*rows, "images/case1.nii.gz,labels/case1.nii.gz,p1,test"]))


def copy_held_out(root):
    voxels, affine = forms.reoriented(clean(2)[0].astype(np.float32), (1, 2, 0), (1, -1, 1))
    forms.itk(root / "images/copy.mha", voxels, affine)
    (root / "test.list").write_text("copy")


def unoriented_and_sided(root):
    forms.patched_nifti(root / "images/bare.nii", clean(9)[0], sform_code=0, qform_code=0)
    declare(root, labels={"left kidney": 1, "right kidney": 2})


def escaping_name(root):
    (root / "cases.csv").write_text("case,image,mask\n../x,images/case0.nii.gz,labels/case0.nii.gz")


PROBLEMS = {
    "undeclared": (
        adding("labels/case1.nii.gz", with_stray_voxel(9), labels=NAMES),
        "case1.nii.gz: 1 voxels hold the value 9",
    ),
    "stray": (adding("labels/case1.nii.gz", with_stray_voxel(9)), "case1.nii.gz: 1 voxels hold the value 9"),
    "two conventions": (adding("labels/case1.nii.gz", (LABELS > 0).astype(np.uint8) * 255), "--label-map 255=1"),
    "empty": (adding("labels/case1.nii.gz", LABELS * 0), "case1.nii.gz: is empty. Is it a true negative"),
    "class in no mask": (lambda root: declare(root, labels=NAMES | {"spleen": 3}), "holds the class spleen"),
    "sided": (unoriented_and_sided, "bare.nii: the orientation is unknown"),
    "mask alone": (adding("labels/ghost.nii.gz", LABELS), "ghost.nii.gz: no scan"),
    "not a suffix": (adding("labels/case21.nii.gz", LABELS), "case21.nii.gz: no scan"),
    "one name twice": (adding("images/case0.nii", IMAGE), "case0.nii.gz: these have one case name"),
    "copy held out": (copy_held_out, "copy.mha: are the same scan"),
    "one patient": (one_patient_on_both_sides, "one patient (p1)"),
    "no masks": (lambda root: shutil.rmtree(root / "labels"), "no training scan has a mask"),
    "mixed geometry": (lambda root: forms.hdf5(root / "images/bare.h5", image=clean(8)[0]), "--spacing"),
    "unsafe name": (escaping_name, "cannot name a file"),
    "broken dataset.json": (
        lambda root: (root / "dataset.json").write_text("{,}"),
        "dataset.json: cannot be read as JSON",
    ),
}


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("command", ["check", "train"])
def test_problem_is_refused_before_anything_is_written(problem, command, tmp_path, run):
    change, message = PROBLEMS[problem]
    change(plain_cohort(tmp_path / "data"))
    outcome = run(command, tmp_path / "data", *(["-o", tmp_path / "run", "--steps", 1] if command == "train" else []))
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


def test_all_problems_come_at_once_and_valid_masks_are_drawn(tmp_path, run):
    root = plain_cohort(tmp_path / "data", 3, labels={1: IMAGE, 2: LABELS[1:]})
    (root / "images/case3.nii.gz").write_text("")
    outcome = run("check", root, "-o", tmp_path / "pictures", "--json")
    assert [problem.split(":")[0][-12:] for problem in outcome.json["problems"]] == [
        f"case{n}.nii.gz" for n in (1, 2, 3)
    ]
    assert [path.name for path in (tmp_path / "pictures").iterdir()] == ["case0.png"]


def test_empty_masks_once_explained(tmp_path):
    root = plain_cohort(tmp_path, labels={1: LABELS * 0})
    counts = [len(mcnet.check(root, empty_masks=meaning).cohort.labelled) for meaning in ("negative", "unlabelled")]
    assert counts == [2, 1]
    nifti(root / "labels/case0.nii.gz", LABELS * 0)
    assert "all of its masks are empty" in mcnet.check(root, empty_masks="negative").problems[0]


def test_a_class_may_be_absent_from_one_case(tmp_path):
    assert mcnet.check(plain_cohort(tmp_path, labels={1: LABELS % 2})).problems == []


@pytest.mark.parametrize("values", [(0, 4, 255), (0, 2, 300)], ids=["255", "300"])
def test_the_users_values_come_back(tmp_path, values, run):
    labels = np.array(values, np.uint16)[LABELS]
    root = plain_cohort(tmp_path / "data", labels={0: labels, 1: labels})
    outcome = run("train", root, "-o", tmp_path / "run", "--steps", 2, "--patch", 8, 16, 16, "--no-predict")
    assert "outputs keep your values" in outcome.err
    classes = mcnet.load(tmp_path / "run").card.classes
    assert np.array_equal(classes.user_values(LABELS), labels)


def test_a_4d_file_equals_one_file_a_channel_and_a_missing_one_is_named(tmp_path, run):
    for seed, name in enumerate("ab"):
        channels = [clean(seed)[0], -clean(seed + 5)[0]]
        nifti(tmp_path / f"4d/imagesTr/{name}.nii", np.stack(channels, -1))
        for number, channel in enumerate(channels):
            nifti(tmp_path / f"split/imagesTr/{name}_000{number}.nii", channel)
    masks = []
    for layout, key in (("4d", "modality"), ("split", "channel_names")):
        nifti(tmp_path / layout / "labelsTr/a.nii", LABELS)
        declare(tmp_path / layout, **{key: {"0": "T1", "1": "T2"}})
        model = mcnet.train(tmp_path / layout, tmp_path / f"{layout}-run", steps=2, patch=(8, 16, 16), predict=False)
        masks.append(model.predict(tmp_path / "4d/imagesTr/b.nii").uncertainty.voxels)
    assert np.array_equal(*masks)
    (tmp_path / "split/imagesTr/b_0001.nii").unlink()
    predicting = ("predict", "-m", tmp_path / "4d-run", "-i", tmp_path / "split/imagesTr", "-o", tmp_path / "out")
    for outcome in (run("check", tmp_path / "split"), run(*predicting)):
        assert outcome.status in (1, 2)
        assert "case b lacks the channel b_0001" in outcome.err


def test_numbered_cases_are_not_taken_for_channels(tmp_path):
    root = plain_cohort(tmp_path, names=["case_0000", "case_0001", "case_0002"])
    assert [case.name for case in mcnet.check(root).cohort.cases] == ["case_0000", "case_0001", "case_0002"]


def test_labelled_follows_the_data_sets_order_and_unlabelled_adds_scans(tmp_path):
    root = plain_cohort(tmp_path / "data", 3, 0)
    declare(root, training=[{"image": f"./images/case{number}.nii.gz"} for number in (2, 0, 1)])
    forms.dicom(tmp_path / "more" / "extra", clean(7)[0])
    cohort = mcnet.check(root, labelled=1, unlabelled=[tmp_path / "more"]).cohort
    assert [case.name for case in cohort.labelled] == ["case2"]
    assert [case.name for case in cohort.unlabelled] == ["case0", "case1", "extra"]


def test_letter_case_and_odd_names(tmp_path):
    root = plain_cohort(tmp_path, names=["Müller v1.2", "b", "c"])
    (root / "labels/Müller v1.2.nii.gz").rename(root / "labels/MU\u0308LLER V1.2.nii.gz")
    assert [case.name for case in mcnet.check(root).cohort.labelled] == ["Müller v1.2", "b"]


def test_test_scans_without_masks_can_join_as_unlabelled(tmp_path):
    nifti(plain_cohort(tmp_path) / "imagesTs/late.nii", clean(9)[0])
    counts = [len(mcnet.check(tmp_path, unlabelled=more).cohort.unlabelled) for more in ([], [tmp_path / "imagesTs"])]
    assert counts == [1, 2]


def test_a_mask_in_a_format_that_is_not_read_is_named(tmp_path):
    np.save(plain_cohort(tmp_path) / "labels/case2.npy", LABELS)
    assert "case2.npy are not read" in mcnet.check(tmp_path).notes[0]


def test_an_unexplained_volume_beside_a_series_is_not_taken_for_the_scan(tmp_path):
    nifti(forms.dicom(tmp_path / "a") / "liver.nii", LABELS)
    assert "holds several volumes (liver.nii, a)" in mcnet.check(tmp_path).problems[0]


@pytest.mark.skipif(sys.platform != "linux", reason="it gives up root's rights with setpriv")
def test_a_series_in_a_folder_that_cannot_be_entered_is_not_passed_over(tmp_path):
    series = plain_cohort(tmp_path) / "images" / "locked"
    forms.dicom(series, name="IM{}".format)
    series.chmod(0o644)
    as_a_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    command = [*as_a_user, sys.executable, "-m", "mcnet", "check", tmp_path]
    outcome = subprocess.run(command, capture_output=True, text=True)
    series.chmod(0o755)
    assert outcome.returncode
    assert f"Permission denied: '{series}" in outcome.stderr
