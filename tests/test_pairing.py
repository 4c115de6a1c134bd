"""Which mask belongs to which scan, where names alone do not say."""

import json

import numpy as np
from forms import IMAGE, LABELS, SHAPE, clean, nifti

import mcnet


def pairs(root):
    checked = mcnet.check(root)
    assert checked.problems == []
    return [(case.name, *(path and path.name for path in (*case.images, case.mask))) for case in checked.cohort.cases]


def test_the_pairs_of_dataset_json_hold(tmp_path):
    for number in range(3):
        nifti(tmp_path / f"imagesTr/img{number}.nii", clean(number)[0])
    nifti(tmp_path / "labelsTr/label0.nii", LABELS)
    nifti(tmp_path / "labelsTr/img0.nii", LABELS)
    listed = [("img0", "label0"), ("img1", "img0"), ("img2", "removed")]
    training = [{"image": f"./imagesTr/{image}.nii", "label": f"./labelsTr/{label}.nii"} for image, label in listed]
    (tmp_path / "dataset.json").write_text(json.dumps({"training": training}))
    assert [case[2] for case in pairs(tmp_path)] == ["label0.nii", "img0.nii", None]

    (tmp_path / "imagesTr").rename(tmp_path / "raw")
    dataset = {"first": {"images": ["raw/img1.nii"], "label": "labelsTr/label0.nii"}}
    (tmp_path / "dataset.json").write_text(json.dumps({"dataset": dataset}))
    assert pairs(tmp_path) == [("first", "img1.nii", "label0.nii")]


def test_a_brain_mask_is_not_the_target_and_no_file_goes_unmentioned(tmp_path):
    for name, voxels in (("t1", IMAGE), ("brain_mask", np.ones(SHAPE, np.uint8)), ("tumour", LABELS % 2)):
        nifti(tmp_path / f"a/{name}.nii", voxels)
    (tmp_path / "a/other.mnc").write_text("")
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "T1"}, "labels": {"tumour": 1}}')
    assert pairs(tmp_path) == [("a", "t1.nii", "tumour.nii")]
    assert all(name in " ".join(mcnet.check(tmp_path).notes) for name in ("brain_mask.nii", "other.mnc"))
    (tmp_path / "a/tumour.nii").rename(tmp_path / "a/lesion.nii")
    assert "brain_mask.nii may not be the target" in mcnet.check(tmp_path).problems[0]


def test_bids_with_derivatives_and_a_linked_subject(tmp_path):
    root = tmp_path / "data"
    for number, parent in enumerate((root, tmp_path)):
        for seed, suffix in enumerate(("T1w", "T2w")):
            nifti(parent / f"sub-0{number}/ses-1/anat/sub-0{number}_ses-1_{suffix}.nii", clean(2 * number + seed)[0])
    (root / "sub-01").symlink_to(tmp_path / "sub-01")
    (root / "dataset_description.json").write_text("{}")
    nifti(root / "derivatives/labels/sub-00/ses-1/anat/sub-00_ses-1_T2w_label-lesion_seg.nii", LABELS)
    nifti(root / "derivatives/prep/sub-01/ses-1/anat/sub-01_ses-1_desc-brain_mask.nii", LABELS)
    assert pairs(root) == [
        ("sub-00_ses-1", "sub-00_ses-1_T2w.nii", "sub-00_ses-1_T1w.nii", "sub-00_ses-1_T2w_label-lesion_seg.nii"),
        ("sub-01_ses-1", "sub-01_ses-1_T2w.nii", "sub-01_ses-1_T1w.nii", None),
    ]
