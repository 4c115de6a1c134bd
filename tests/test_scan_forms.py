"""Each form of a scan reads as the clean case and gets its mask, or is refused with its cause."""

import itertools
import shutil
import tracemalloc

import forms
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from forms import AFFINE, IMAGE, LABELS, damaged, dicom, itk, nifti, on_clean_grid, patched_nifti, reoriented, rotated

from mcnet import Refusal, read_volume


def only(form):
    def edit(image):
        image.set_qform(AFFINE, int(form == "qform"))
        image.set_sform(AFFINE, int(form == "sform"))

    return edit


def in_unit(path, unit, factor):
    return nifti(
        path, affine=np.diag([factor] * 3 + [1]) @ AFFINE, edit=lambda image: image.header.set_xyzt_units(unit)
    )


def reversed_numbers(one, index):
    one.InstanceNumber = 100 - index


def with_strays(folder):
    (folder / "notes.xml").write_text("<notes/>")
    (folder / "._1.dcm").write_bytes(b"junk")
    shutil.copy(folder / "3.dcm", folder / "3 (copy).dcm")
    return folder


def rescaled(one, index):
    one.RescaleSlope, one.RescaleIntercept = (0.5 if index else 1), -1024
    one.PixelData = ((one.pixel_array + 1024) / one.RescaleSlope).astype(np.int16).tobytes()


def rounded(one, index):
    one.ImagePositionPatient = [round(value + 0.004 * (-1) ** index, 2) for value in one.ImagePositionPatient]


def multi_frame(path):
    from highdicom.legacy import LegacyConvertedEnhancedCTImage

    def complete(one, index):
        one.ImageType, one.RescaleSlope, one.RescaleIntercept = ["ORIGINAL", "PRIMARY", "AXIAL"], 1, 0
        one.AcquisitionDate = one.ContentDate = "20200101"
        one.AcquisitionTime = one.ContentTime = "120000"
        one.ReferringPhysicianName = one.Manufacturer = ""

    slices = [pydicom.dcmread(file) for file in dicom(path / "classic", edit=complete).iterdir()]
    uid = pydicom.uid.generate_uid
    LegacyConvertedEnhancedCTImage(slices, uid(), 1, uid(), 1).save_as(path / "enhanced.dcm")
    return path / "enhanced.dcm"


def compressed(syntax):
    return lambda one, _: one.compress(syntax, generate_instance_uid=False)


def undecodable(one, _):
    one.compress(pydicom.uid.RLELossless)
    one.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML


SAME = {
    "nii": lambda p: nifti(p / "a.nii"),
    "nii.gz in capitals": lambda p: nifti(p / "a.nii.gz").rename(p / "A.NII.GZ"),
    "NIfTI-2": lambda p: nifti(p / "a.nii", kind=nib.Nifti2Image),
    "big-endian": lambda p: nifti(p / "a.nii", IMAGE.astype(">i2"), header=nib.Nifti1Header(endianness=">")),
    "nrrd in LPS": lambda p: itk(p / "a.nrrd", compress=True),
    "detached nrrd": lambda p: itk(p / "a.nhdr"),
    "mha": lambda p: itk(p / "a.mha", compress=True),
    "mhd": lambda p: itk(p / "a.mhd"),
    "slope and intercept": lambda p: patched_nifti(p / "a.nii", (IMAGE - 10) * 2, scl_slope=0.5, scl_inter=10),
    "trailing axis": lambda p: nifti(p / "a.nii", IMAGE[..., None]),
    "qform": lambda p: nifti(p / "a.nii", edit=only("qform")),
    "sform": lambda p: nifti(p / "a.nii", edit=only("sform")),
    "metres": lambda p: in_unit(p / "a.nii", "meter", 1e-3),
    "microns": lambda p: in_unit(p / "a.nii", "micron", 1e3),
    "nrrd in RAS": lambda p: forms.raw_nrrd(p / "a.nrrd"),
    "shuffled": lambda p: dicom(p, edit=reversed_numbers, name=lambda index: f"IM{index * 7 % 24}"),
    "nested": lambda p: dicom(p / "study" / "series").parents[1],
    "sagittal": lambda p: dicom(p, *reoriented(IMAGE, (2, 0, 1), (1, 1, -1))),
    "coronal": lambda p: dicom(p, *reoriented(IMAGE, (0, 2, 1), (-1, 1, -1))),
    "strays": lambda p: with_strays(dicom(p)),
    "rescaled": lambda p: dicom(p, edit=rescaled),
    "other thickness": lambda p: dicom(p, edit=lambda one, _: setattr(one, "SliceThickness", 7)),
    "rounded positions": lambda p: dicom(p, edit=rounded),
    "multi-frame": multi_frame,
    "RLE": lambda p: dicom(p, edit=compressed(pydicom.uid.RLELossless)),
    "JPEG-LS": lambda p: dicom(p, edit=compressed(pydicom.uid.JPEGLSLossless)),
    "odd path": lambda p: nifti(p / "Größe 1.5 T" / "患者 v1.2.nii.gz"),
}


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    result = model.predict(nifti(tmp_path_factory.mktemp("clean") / "a.nii.gz"))
    assert (result.mask.voxels == LABELS)[LABELS > 0].mean() > 0.7, "the comparisons need a model that has learned"
    return result


@pytest.mark.parametrize("form", SAME)
def test_form_gives_the_same_voxels_mask_and_volumes(form, tmp_path, model, expected):
    scan = read_volume(SAME[form](tmp_path))
    assert np.array_equal(on_clean_grid(scan.voxels, scan.affine), IMAGE)
    result = model.predict(scan)
    assert np.array_equal(on_clean_grid(result.mask.voxels, result.mask.affine), expected.mask.voxels)
    assert result.volumes_ml == pytest.approx(expected.volumes_ml, rel=1e-4)
    assert not scan.notes


def flip_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 4]) + content[middle + 1 :]


def halve(content):
    return content[: len(content) // 2]


def echoes(one, index):
    one.ImagePositionPatient[2], one.EchoTime = 2.5 * (index // 2), 5 + index % 2


def two_series(folder):
    dicom(folder, IMAGE[:, :, :9] + 1, name="other{}.dcm".format, number=7)
    return dicom(folder)


RGB = np.zeros(forms.SHAPE, [("R", "u1"), ("G", "u1"), ("B", "u1")])
REFUSED = {
    "4D": (lambda p: nifti(p / "a.nii", np.stack([IMAGE] * 5, -1)), "40x48x24x5"),
    "one slice": (lambda p: nifti(p / "a.nii", IMAGE[:, :, :1]), "40x48x1"),
    "2D": (lambda p: nifti(p / "a.nii", IMAGE[:, :, 0]), "40x48"),
    "RGB": (lambda p: nifti(p / "a.nii", RGB), "40x48x24 voxels are RGB"),
    "RGB mha": (lambda p: itk(p / "a.mha", np.stack([LABELS] * 3, -1)), "40x48x24x3"),
    "one DICOM slice": (lambda p: dicom(p) / "3.dcm", "single slice"),
    "truncated gzip": (lambda p: damaged(nifti(p / "a.nii.gz"), halve), "ended before"),
    "truncated nii": (lambda p: damaged(nifti(p / "a.nii"), halve), "truncated"),
    "truncated nrrd": (lambda p: damaged(itk(p / "a.nrrd"), halve), "NRRD"),
    "truncated mha": (lambda p: damaged(itk(p / "a.mha"), halve), "truncated"),
    "truncated compressed mha": (lambda p: damaged(itk(p / "a.mha", compress=True), halve), "truncated"),
    "truncated slice": (lambda p: damaged(dicom(p) / "0.dcm", halve).parent, "0.dcm"),
    "empty last slice": (lambda p: damaged(dicom(p) / "23.dcm", lambda _: b"").parent, "23.dcm"),
    "flipped bit": (lambda p: damaged(nifti(p / "a.nii.gz"), flip_bit), "cannot be read"),
    "flipped bit in nrrd": (lambda p: damaged(itk(p / "a.nrrd", compress=True), flip_bit), "cannot be read"),
    "flipped bit in mha": (lambda p: damaged(itk(p / "a.mha", compress=True), flip_bit), "cannot be read"),
    "zero bytes": (lambda p: damaged(nifti(p / "a.nii.gz"), lambda _: b""), "empty"),
    "text": (lambda p: damaged(nifti(p / "a.nii.gz"), lambda _: b"hello, this is text"), "Not a gzipped file"),
    "constant": (lambda p: nifti(p / "a.nii", IMAGE * 0 + 3), "constant"),
    "no image": (lambda p: forms.hdf5(p / "a.h5", volume=IMAGE), "'image'"),
    "handedness": (lambda p: patched_nifti(p / "a.nii", qform_code=1, srow_x=[-0.8, 0, 0, 0]), "handedness"),
    "zero spacing": (lambda p: patched_nifti(p / "a.nii", pixdim=[1, 0, 1, 1, 1, 1, 1, 1]), "spacing"),
    "NaN": (lambda p: patched_nifti(p / "a.nii", srow_y=[0, np.nan, 0, 0]), "not a number"),
    "singular": (lambda p: patched_nifti(p / "a.nii", srow_y=[1, 0, 0, 0]), "singular"),
    "zero in nrrd": (lambda p: forms.raw_nrrd(p / "a.nrrd", affine=np.diag([1, 0, 1, 1])), "spacing"),
    "two series": (two_series, r"number 1 .*24 slices.*number 7 .*9 slices.*--series"),
    "missing slice": (lambda p: dicom(p, edit=lambda _, index: index != 9), "5.00 mm after slice 9.*8.dcm and 10"),
    "echoes": (lambda p: dicom(p, edit=echoes), "repeat.*EchoTime"),
    "no decoder": (lambda p: dicom(p, edit=undecodable), "no decoder.*MPEG2"),
    "unknown format": (lambda p: nifti(p / "a.nii").rename(p / "a.xyz"), "Convert"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_form_is_refused_by_name_with_its_cause(form, tmp_path):
    make, cause = REFUSED[form]
    path = make(tmp_path)
    with pytest.raises(Refusal, match=cause) as caught:
        read_volume(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("side", [1000, 30000])
def test_a_small_file_that_declares_a_huge_scan_allocates_nothing(tmp_path, side):
    path = patched_nifti(tmp_path / "a.nii", dim=[3, side, side, side, 1, 1, 1, 1])
    tracemalloc.start()
    with pytest.raises(Refusal, match="limit" if side > 1024 else "truncated"):
        read_volume(path)
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


@pytest.mark.parametrize(("name", "old"), [("a.nrrd", b"sizes: 40 48 24"), ("a.mha", b"DimSize = 40 48 24")])
def test_the_voxel_limit_holds_for_every_container(tmp_path, name, old):
    path = damaged(itk(tmp_path / name), lambda content: content.replace(old, old + b"00000000"[:7]))
    with pytest.raises(Refusal, match="limit"):
        read_volume(path)


def test_a_series_can_be_chosen(tmp_path):
    assert np.array_equal(read_volume(two_series(tmp_path), series="1").voxels, IMAGE)


def test_nan_is_filled_with_a_note(tmp_path):
    holed = IMAGE.astype(np.float32)
    holed[0, 0, :3] = np.nan, np.inf, -np.inf
    scan = read_volume(nifti(tmp_path / "a.nii", holed))
    assert scan.notes[0].startswith("3 NaN or infinite voxels")
    assert (scan.voxels[0, 0, :3] == IMAGE.min()).all()


def test_hdf5_has_millilitres_only_with_a_spacing(tmp_path, model, expected):
    path = forms.hdf5(tmp_path / "a.h5", image=IMAGE)
    with pytest.raises(Refusal, match=r"--spacing.*--voxel-for-voxel"):
        model.predict(path)
    placed = model.predict(path, spacing=(0.8, 1.1, 2.5), orientation="RAS")
    assert placed.volumes_ml == pytest.approx(expected.volumes_ml)
    bare = model.predict(path, voxel_for_voxel=True)
    bare.mask.save(tmp_path / "mask.nii.gz")
    assert bare.volumes_ml is None
    assert bare.mask.voxels.shape == IMAGE.shape
    assert nib.load(tmp_path / "mask.nii.gz").header["sform_code"] == 0


def test_all_48_orientations_give_one_mask_each_on_its_own_grid(tmp_path, model, expected):
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        voxels, affine = reoriented(IMAGE, order, signs)
        model.predict(nifti(tmp_path / "a.nii", voxels, affine)).mask.save(tmp_path / "mask.nii")
        saved = nib.load(tmp_path / "mask.nii", mmap=False)
        assert saved.shape == voxels.shape
        assert np.allclose(saved.affine, affine, atol=1e-5)
        assert np.array_equal(on_clean_grid(np.asarray(saved.dataobj), saved.affine), expected.mask.voxels)


@pytest.mark.parametrize("digits", [4, 12], ids=["rounded cosines", "oblique"])
def test_an_oblique_affine_is_kept_and_opens_elsewhere(tmp_path, model, expected, digits):
    affine = rotated(20)
    affine[:3, :3] = (affine[:3, :3] / [0.8, 1.1, 2.5]).round(digits) * [0.8, 1.1, 2.5]
    result = model.predict(nifti(tmp_path / "a.nii", affine=affine))
    result.mask.save(tmp_path / "mask.nii.gz")
    assert result.volumes_ml == pytest.approx(expected.volumes_ml, rel=1e-3)
    assert np.allclose(nib.load(tmp_path / "mask.nii.gz").affine, affine, atol=1e-5)
    assert sitk.ReadImage(tmp_path / "mask.nii.gz").GetSpacing() == pytest.approx((0.8, 1.1, 2.5), rel=1e-3)


def test_the_sform_wins_with_a_note(tmp_path):
    scan = read_volume(
        nifti(tmp_path / "a.nii", edit=lambda image: image.header.set_qform(forms.shifted([60, 0, 0]), 1))
    )
    assert np.allclose(scan.affine, AFFINE)
    assert "sform is used" in scan.notes[0]


def test_no_form_means_unknown_orientation(tmp_path):
    scan = read_volume(patched_nifti(tmp_path / "a.nii", sform_code=0, qform_code=0))
    assert "orientation is unknown" in scan.notes[0]
    assert scan.grid.spacing == pytest.approx([0.8, 1.1, 2.5])


def test_a_mask_keeps_its_scans_unit(tmp_path, model):
    path = in_unit(tmp_path / "a.nii", "meter", 1e-3)
    model.predict(path).mask.save(tmp_path / "mask.nii")
    assert np.allclose(nib.load(tmp_path / "mask.nii").affine, nib.load(path).affine)
    assert nib.load(tmp_path / "mask.nii").header.get_xyzt_units()[0] == "meter"


@pytest.mark.parametrize("shape", [(7, 48, 24), (5, 3, 2), (39, 47, 23)])
@pytest.mark.parametrize("windows", ["auto", "paper"])
def test_small_and_odd_scans_keep_their_shape(model, shape, windows):
    result = model.predict(nib.Nifti1Image(IMAGE[tuple(map(slice, shape))], AFFINE), windows=windows)
    assert result.mask.voxels.shape == result.uncertainty.voxels.shape == shape


def test_a_ct_is_unlike_and_never_trusted(model, expected):
    result = model.predict(
        nib.Nifti1Image(np.where(np.indices(forms.SHAPE)[0] < 3, -1000, IMAGE).astype(np.int16), AFFINE)
    )
    assert "intensity scale" in result.unlike
    assert result.confidence == 0 < expected.confidence
    assert not expected.unlike
