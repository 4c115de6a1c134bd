"""Each form of a mask gives the clean case's labels, or is refused with its cause."""

import forms
import numpy as np
import pytest
from forms import AFFINE, IMAGE, LABELS, SHAPE, nifti, shifted, slicer

from mcnet import Refusal
from mcnet.cohort import Classes
from mcnet.imaging import Grid, ReadOptions, read_mask

CLASSES = Classes((1, 2), ("big", "small"))
LAYERS = np.stack([LABELS == 1, LABELS == 2], -1)
SEGMENTS = [("big", 1, 0), ("small", 2, 0)]
BOXES = {"big": [((5, 8, 4), (17, 22, 11))], "small": [((24, 30, 14), (32, 38, 19))]}
OVERLAPPING = np.stack([LABELS > 0, LABELS == 2], -1)


def per_structure(folder, layers=LAYERS):
    for name, inside in zip(CLASSES.names, np.moveaxis(layers, -1, 0), strict=True):
        nifti(folder / f"{name}.nii.gz", inside.astype(np.uint8) * 255)
    return folder


def finer(path):
    return nifti(path, LABELS.repeat(2, 0), shifted([-0.25, 0, 0]) @ np.diag([0.5, 1, 1, 1]))


def overlapping(folder):
    return slicer(folder / "a.seg.nrrd", OVERLAPPING, [("big", 1, 0), ("small", 1, 1)])


def labels_of(path, **options):
    return CLASSES.to_indices(path, read_mask(path, Grid(SHAPE, AFFINE), ReadOptions(**options)))


SAME = {
    "nrrd": (lambda p: forms.itk(p / "a.nrrd", LABELS), {}),
    "mha": (lambda p: forms.itk(p / "a.mha", LABELS), {}),
    "trailing axis": (lambda p: nifti(p / "a.nii", LABELS[..., None]), {}),
    "hdf5": (lambda p: forms.hdf5(p / "a.h5", image=IMAGE, label=LABELS), {}),
    "reoriented": (lambda p: nifti(p / "a.nii", *forms.reoriented(LABELS, (2, 0, 1), (-1, 1, -1))), {}),
    "perturbed": (lambda p: nifti(p / "a.nii", LABELS, AFFINE + 1e-6 * np.tri(4).T * [[1], [1], [1], [0]]), {}),
    "resampled on request": (lambda p: finer(p / "a.nii"), {"mask_grid": "resample"}),
    "geometry adopted": (lambda p: nifti(p / "a.nii", LABELS, np.eye(4)), {"mask_grid": "adopt"}),
    "declared crop": (lambda p: nifti(p / "a.nii", LABELS[:, :, 1:], shifted([0, 0, 1])), {"mask_grid": "cropped"}),
    "almost whole": (lambda p: nifti(p / "a.nii", LABELS.astype(np.float32) - 5e-4), {}),
    "mapped": (lambda p: nifti(p / "a.nii", np.where(LABELS == 1, 255, LABELS)), {"label_map": ("255=1",)}),
    "one file a structure": (per_structure, {}),
    "cropped": (lambda p: slicer(p / "a.seg.nrrd", LABELS[5:32, 8:38, 4:19], SEGMENTS, shifted([5, 8, 4])), {}),
    "layers": (lambda p: slicer(p / "a.seg.nrrd", LAYERS, [("big", 1, 0), ("small", 1, 1)]), {}),
    "values swapped": (
        lambda p: slicer(p / "a.seg.nrrd", -LABELS.astype(int) % 3, [("Small", 1, 0), ("big", 2, 0)]),
        {},
    ),
    "with a priority": (overlapping, {"priority": ("small",)}),
    "SEG": (lambda p: forms.dicom_seg(p / "seg.dcm", forms.dicom(p / "series")), {}),
    "RTSTRUCT": (lambda p: forms.rtstruct(p / "rs.dcm", BOXES), {}),
    "chosen structures": (
        lambda p: forms.rtstruct(p / "rs.dcm", {"BODY": [((1, 1, 1), (39, 47, 23))], **BOXES}),
        {"structures": ("big", "small")},
    ),
}
REFUSED = {
    "other resolution": (lambda p: finer(p / "a.nii"), "80x48x24 voxels of 0.4x.*40x48x24 voxels of 0.8x.*resample"),
    "origin off": (lambda p: nifti(p / "a.nii", LABELS, shifted([0, 0, 20])), "57.0.*7.0.*adopt"),
    "identity": (lambda p: nifti(p / "a.nii", LABELS, np.eye(4)), "1x1x1 mm"),
    "a slice fewer": (lambda p: nifti(p / "a.nii", LABELS[:, :, :-1]), "40x48x23.*40x48x24.*cropped"),
    "interpolated": (lambda p: nifti(p / "a.nii", np.where(LABELS == 2, 0.37, LABELS)), "0.37.*probabilities"),
    "image as mask": (lambda p: nifti(p / "a.nii", IMAGE), "swapped"),
    "8-bit image as mask": (lambda p: nifti(p / "a.nii", (IMAGE // 8).astype(np.uint8)), "swapped"),
    "negative": (lambda p: nifti(p / "a.nii", np.where(LABELS == 2, -1, LABELS.astype(np.int8))), "320 voxels.*-1"),
    "undeclared": (lambda p: nifti(p / "a.nii", np.where(LABELS == 2, 7, LABELS)), "320 voxels hold the value 7"),
    "overlapping files": (lambda p: per_structure(p, OVERLAPPING), "'big' and 'small' overlap in 320"),
    "overlap": (overlapping, "'big' and 'small' overlap in 320.*--priority"),
    "outside": (lambda p: slicer(p / "a.seg.nrrd", LABELS, SEGMENTS, shifted([0, 0, 8])), "outside the scan"),
    "other series": (lambda p: forms.rtstruct(p / "rs.dcm", {"big": [((5, 8, 30), (9, 12, 31))]}), "no slice"),
}


@pytest.mark.parametrize("form", SAME)
def test_form_gives_the_same_labels(form, tmp_path):
    make, options = SAME[form]
    assert np.array_equal(labels_of(make(tmp_path), **options), LABELS)


@pytest.mark.parametrize("form", REFUSED)
def test_form_is_refused_by_name_with_its_cause(form, tmp_path):
    make, cause = REFUSED[form]
    path = make(tmp_path)
    with pytest.raises(Refusal, match=cause) as caught:
        labels_of(path)
    assert str(path) in str(caught.value)


def test_one_empty_voxel_is_an_empty_mask(tmp_path):
    assert not labels_of(slicer(tmp_path / "a.seg.nrrd", np.zeros((1, 1, 1)), SEGMENTS, np.eye(4))).any()


def test_a_contour_inside_another_is_a_hole(tmp_path):
    ring = labels_of(forms.rtstruct(tmp_path / "rs.dcm", {"big": [((5, 5, 3), (15, 15, 4)), ((8, 8, 3), (12, 12, 4))]}))
    assert ring.sum() == 100 - 16
