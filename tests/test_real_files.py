"""Files that other programs wrote, against independent readers and against their twins."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from forms import LPS

from mcnet import Refusal, read_volume
from mcnet.imaging import ReadOptions, Volume, read_mask
from mcnet.imaging.alignment import onto_grid


@pytest.mark.parametrize("name", ["anatomical.nii", "reoriented_anat_moved.nii", "standard.nii.gz"])
def test_nifti_equals_nibabel(real_formats, name):
    path = real_formats / "nifti_nibabel" / name
    scan, theirs = read_volume(path), nib.load(path)
    assert np.allclose(scan.voxels, theirs.get_fdata())
    assert np.allclose(scan.affine, theirs.affine)


@pytest.mark.parametrize(
    "name",
    [
        *(f"nrrd_pynrrd/BallBinary30x30x30{end}" for end in (".nhdr", ".nrrd", "_gz.nrrd", "_byteskip_minus_one.nhdr")),
        "slicer_seg_nrrd/CTChest4.nrrd",
        "dicom_seg_dcmqi/ct-3slice",
        "dicom_mr_hippocampus_crops/Study1/13_HCropVolume",
        "dicom_enhanced/pydicom/eCT_Supplemental.dcm",
    ],
)
def test_scan_equals_simpleitk(real_formats, name):
    path = real_formats / name
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)
    scan = read_volume(path)
    if "eCT" in name:  # Its frames are stored against their normal, and SimpleITK does not sort them.
        assert np.array_equal(np.sort(scan.voxels, 2), np.sort(sitk.GetArrayFromImage(theirs).T, 2))
        assert scan.grid.spacing == pytest.approx([0.388672, 0.388672, 10])
        return
    assert np.array_equal(scan.voxels, sitk.GetArrayFromImage(theirs).T)
    assert (LPS @ scan.affine @ [3, 4, 1, 1])[:3] == pytest.approx(
        theirs.TransformIndexToPhysicalPoint((3, 4, 1)), abs=1e-3
    )


def test_each_slice_of_a_tilted_uneven_head_ct_lies_where_its_header_says(real_formats):
    folder = real_formats / "dicom_ct_gantry_tilt_uneven"
    scan, slices = read_volume(folder), [pydicom.dcmread(path) for path in sorted(folder.iterdir())]
    corners = scan.grid.points(np.outer(range(8), [0, 0, 1])) @ LPS[:3, :3]
    assert corners == pytest.approx(np.array([one.ImagePositionPatient for one in slices], float), abs=1e-3)
    assert np.array_equal(scan.voxels[:, :, 5].T, pydicom.pixels.apply_modality_lut(slices[5].pixel_array, slices[5]))
    assert "18.5 degrees" in scan.notes[1]


def test_compressed_twins_are_equal(real_formats):
    frames = [read_volume(path) for path in (real_formats / "dicom_enhanced/pydicom").glob("emri*")]
    assert len(frames) == 5
    assert all(np.array_equal(one.voxels, frames[0].voxels) and not one.grid.measured for one in frames)
    balls = [read_volume(real_formats / f"nrrd_pynrrd/BallBinary30x30x30{end}.nrrd").voxels for end in ("", "_bz2")]
    assert np.array_equal(*balls)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nifti_nibabel/example4d.nii.gz", "128x96x24x2"),
        ("nifti_nibabel/example_nifti2.nii.gz", "32x20x12x2"),
        ("nifti_nibabel/functional.nii", "17x21x3x20"),
    ],
)
def test_refused_with_its_cause(real_formats, name, cause):
    with pytest.raises(Refusal, match=cause):
        read_volume(real_formats / name)


@pytest.mark.parametrize("modality", ["CT", "MR_T1"])
def test_dicom_with_rtstruct_equals_its_nifti_twin(real_formats, modality, model):
    root = real_formats / "sts_ct_mr_pet/STS_001" / modality
    series, twin = read_volume(root / "dicom"), read_volume(root / "nifti/image/image.nii.gz")
    assert np.allclose(onto_grid("twin", twin, series.grid, "same")[0], series.voxels)
    paths = (root / "dicom/mask/RS.dcm", root / "nifti/mask/mask.nii.gz")
    drawn, filled = (read_mask(path, series.grid, ReadOptions()).values > 0 for path in paths)
    assert 2 * (drawn & filled).sum() / (drawn.sum() + filled.sum()) > 0.98
    if modality == "MR_T1":
        coarse = replace(model.card, plan=replace(model.card.plan, spacing=(7.0, 4.0, 4.0)))
        model = replace(model, card=coarse)
        masks = [model.predict(scan).mask for scan in (series, twin)]
        assert masks[0].voxels.any()
        assert np.array_equal(
            onto_grid("twin", Volume(masks[1].voxels, twin.grid), series.grid, "same")[0], masks[0].voxels
        )


def test_dicom_seg_equals_its_nrrd_twin(real_formats):
    root = real_formats / "dicom_seg_dcmqi"
    grid = read_volume(root / "ct-3slice").grid
    names = ("liver.dcm", "liver_seg.nrrd", "liver_spine_seg.nrrd", "liver_spine_gapped_seg.nrrd")
    seg, liver, both, gapped = (read_mask(root / name, grid, ReadOptions()) for name in names)
    assert seg.names == {1: "Liver"}
    assert np.array_equal(seg.values, liver.values)
    assert len(np.unique(both.values)) == 3
    assert gapped.values.any()


def test_slicer_segmentations(real_formats):
    root = real_formats / "slicer_seg_nrrd"
    grid = read_volume(root / "CTChest4.nrrd").grid
    plain = read_mask(root / "Segmentation.seg.nrrd", grid, ReadOptions())
    assert plain.names[5] == "right lung"
    assert np.array_equal(plain.values, sitk.GetArrayFromImage(sitk.ReadImage(root / "Segmentation.seg.nrrd")).T)
    with pytest.raises(Refusal, match="overlap in"):
        read_mask(root / "SegmentationOverlapping.seg.nrrd", grid, ReadOptions())
    ranked = read_mask(
        root / "SegmentationOverlapping.seg.nrrd", grid, ReadOptions(priority=tuple(plain.names.values()))
    )
    assert np.array_equal(ranked.values[plain.values > 0], plain.values[plain.values > 0])
