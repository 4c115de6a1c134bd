"""Exports from a PACS, a planning system and other tools: each gives the clean case, and its outputs lie over it."""

import shutil

import forms
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from forms import AFFINE, IMAGE, LABELS, SHAPE, dicom, nifti
from scipy.spatial.transform import Rotation

import mcnet
from mcnet import Refusal, read_volume
from mcnet.imaging import ReadOptions, Volume, read_mask
from mcnet.imaging.dicom_seg import write_dicom_seg
from mcnet.imaging.exports import class_colour, write_slicer

VOXEL_ML = 0.8 * 1.1 * 2.5 / 1000
NAMES = {1: "big", 2: "small"}


def resaved(folder, change, **options):
    for path in folder.iterdir():
        one = pydicom.dcmread(path)
        change(one)
        one.save_as(path, **options)
    return folder


def without_meta(one):
    del one.file_meta
    one.preamble = None


def deflate(one, _):
    one.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian


def with_scouts(folder):
    def localiser(one, _):
        one.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]

    dicom(folder / "scout", IMAGE[:, :, :3], edit=localiser, number=2)
    dicom(folder / "dose", IMAGE[:, :, :1], number=3)
    series = pydicom.dcmread(dicom(folder / "axial") / "0.dcm").SeriesInstanceUID

    def unmarked(one, _):
        one.SeriesInstanceUID = series

    dicom(folder / "axial", IMAGE[:, :, :1], forms.rotated(90), unmarked, "reference.dcm".format)
    return folder


def inverted(one, _):
    one.PhotometricInterpretation, one.PixelData = "MONOCHROME1", (-1 - one.pixel_array).tobytes()


def looked_up(one, _):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [1024, 100, 16])
    table.add_new("LUTData", "OW", np.arange(1024, dtype="<u2").tobytes())
    one.ModalityLUTSequence, one.PixelData = [table], (one.pixel_array.clip(0) + 100).tobytes()


def with_junk_in_unused_bits(one, _):
    one.BitsStored, one.HighBit, one.PixelData = 12, 11, (one.pixel_array & 0x0FFF | 0x5000).tobytes()


def in_units(path, unit, millimetres):
    forms.raw_nrrd(path, affine=np.diag([1 / millimetres] * 3 + [1]) @ AFFINE)
    line = ("space units:" + f' "{unit}"' * 3 + "\nendian").encode()
    return forms.damaged(path, lambda content: content.replace(b"endian", line, 1).replace(b",", b", ", 8))


def saved(image, path):
    nib.save(image, path)
    return path


SAME = {
    "zip": lambda p: shutil.make_archive(p / "a", "zip", dicom(p / "export/deep").parent),
    "scouts": with_scouts,
    "blank SOP class": lambda p: resaved(dicom(p), lambda one: setattr(one, "SOPClassUID", "")),
    "no file meta": lambda p: resaved(dicom(p, name="IM{}".format), without_meta, implicit_vr=True),
    "deflated": lambda p: dicom(p, edit=deflate),
    "MONOCHROME1": lambda p: dicom(p, edit=inverted),
    "12 of 16 bits": lambda p: dicom(p, edit=with_junk_in_unused_bits),
    "centimeters": lambda p: in_units(p / "a.nrrd", "centimeters", 10),
    "micrometres": lambda p: in_units(p / "a.nrrd", "\N{MICRO SIGN}m", 1e-3),
    "accent in a detached header": lambda p: forms.itk(p / "Müller.nhdr"),
    "mgz": lambda p: saved(nib.MGHImage(IMAGE, AFFINE), p / "a.mgz"),
    "NIfTI pair": lambda p: saved(nib.Nifti1Pair(IMAGE, AFFINE), p / "a.hdr"),
}


@pytest.mark.parametrize("form", SAME)
def test_form_gives_the_clean_scan(form, tmp_path):
    scan = read_volume(SAME[form](tmp_path))
    assert np.array_equal(forms.on_clean_grid(scan.voxels, scan.affine), IMAGE)


def test_the_modality_lut_is_applied(tmp_path):
    assert np.array_equal(read_volume(dicom(tmp_path, edit=looked_up)).voxels, IMAGE.clip(0))


def test_a_damaged_archive_costs_only_its_case(tmp_path, model):
    whole = tmp_path / "scans" / "whole.zip"
    shutil.make_archive(whole.with_suffix(""), "zip", dicom(tmp_path / "series"))
    whole.with_name("cut.zip").write_bytes(whole.read_bytes()[:9000])
    done = mcnet.predict(model, whole.parent, tmp_path / "out")
    assert ([one.name for one in done.results], list(done.failures)) == (["whole"], ["cut"])
    assert "ZIP" in done.failures["cut"]


def test_spect_keeps_its_place(tmp_path):
    one = pydicom.dcmread(dicom(tmp_path / "ct") / "0.dcm")
    detector = pydicom.Dataset()
    detector.ImagePositionPatient, detector.ImageOrientationPatient = (
        one.ImagePositionPatient,
        one.ImageOrientationPatient,
    )
    del one.ImagePositionPatient, one.ImageOrientationPatient
    one.set_pixel_data(np.ascontiguousarray(IMAGE.T[::-1]), "MONOCHROME2", 16)
    detector.ImagePositionPatient[2] += 23 * 2.5
    one.ImageType, one.SpacingBetweenSlices = ["ORIGINAL", "PRIMARY", "RECON TOMO"], -2.5
    one.DetectorInformationSequence = [detector]
    one.save_as(tmp_path / "spect.dcm")
    scan = read_volume(tmp_path / "spect.dcm")
    assert np.array_equal(forms.on_clean_grid(scan.voxels, scan.affine), IMAGE)


def test_micro_ct_is_read_checked_and_measured_in_its_own_scale(tmp_path, run):
    tiny = np.diag([0.0008, 0.0008, 0.0008, 1])
    assert read_volume(dicom(tmp_path / "images/a", affine=tiny)).grid.spacing == pytest.approx([0.0008] * 3)
    nifti(tmp_path / "labels/a.nii", LABELS, tiny)
    assert "0.000000000602 to" in run("check", tmp_path).out
    with pytest.raises(Refusal, match="lacks a slice"):
        read_volume(dicom(tmp_path / "gap", affine=tiny, edit=lambda _, index: index != 9))


# Tilted and uneven series

DEPTHS = np.concatenate([np.arange(0, 30, 1.25), np.arange(30, 58, 2.5)])


def tilted(folder, depths=DEPTHS, degrees=15):
    """The clean case as a scanner with a tilted gantry would sample it, and its mask."""
    shifts = depths * np.tan(np.radians(degrees)) - 7.7
    rows = (np.arange(48)[:, None] + shifts / 1.1).round().astype(int).clip(0, 47)
    slices = (depths / 2.5 - 0.01).round().astype(int)

    def place(one, index):
        one.ImagePositionPatient = [12, round(-30 - shifts[index], 4), 7 + depths[index]]

    return dicom(folder, IMAGE[:, rows, slices], edit=place), LABELS[:, rows, slices]


def test_a_tilted_uneven_series_gets_its_mask_on_its_own_slices_with_true_volumes(tmp_path, model):
    folder, labels = tilted(tmp_path)
    scan = read_volume(folder)
    assert any("15.0 degrees" in text for text in scan.notes) and any("changes" in text for text in scan.notes)
    true = {name: np.count_nonzero(LABELS == value) * VOXEL_ML for value, name in NAMES.items()}
    assert scan.grid.size_of(labels == 1) == pytest.approx(true["big"])
    assert scan.grid.size_of(labels == 2) == pytest.approx(true["small"])
    result = model.predict(scan, probabilities=True)
    assert mcnet.evaluate(result.mask.voxels, labels).mean["dice"] > 0.8
    assert result.volumes_ml == pytest.approx(model.predict(nifti(tmp_path / "a.nii")).volumes_ml, rel=0.15)
    assert result.probabilities.voxels.shape == (*labels.shape, 3)


def test_a_tilted_series_is_learned_from_upright(tmp_path):
    folder, labels = tilted(tmp_path / "images/a")
    as_itk_shows_it = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    drawn = sitk.GetImageFromArray(labels.T.copy())
    drawn.CopyInformation(as_itk_shows_it)
    sitk.WriteImage(drawn, forms.made(tmp_path / "labels/a.nrrd"))
    checked = mcnet.check(tmp_path)
    cohort, plan = checked.cohort, checked.plan
    upright = plan.prepare_labels(cohort.read_labels(cohort.cases[0]).codes, cohort.scans["a"].grid) == 1
    box = np.ptp(np.argwhere(upright), 0) + 1
    assert upright.sum() / box.prod() > 0.85
    assert plan.prepare(read_volume(folder))[0][upright].mean() > 3


def test_distances_on_a_sheared_grid_are_true(tmp_path):
    sheared = AFFINE + np.outer([0, 2.2, 0, 0], [0, 0, 1, 0])
    one, other = np.zeros((2, *SHAPE), np.uint8)
    one[5, 7, 5] = other[5, 5, 6] = 1
    paths = nifti(tmp_path / "a.nii", one, sheared), nifti(tmp_path / "b.nii", other, sheared)
    assert mcnet.evaluate(*paths).mean["hd95"] == pytest.approx(2.5)


def test_a_channel_on_another_grid_is_resampled_to_the_first(tmp_path):
    coarse = forms.rotated(10, "z") @ np.diag([2, 3, 2, 1])
    coarse[:3, 3] -= 20
    ramp = nib.affines.apply_affine(coarse, np.indices((50, 40, 24)).T).T[0].astype(np.float32)
    scan = read_volume([nifti(tmp_path / "a.nii"), nifti(tmp_path / "b.nii", ramp, coarse)])
    assert scan.voxels[:, 20, 10, 1] == pytest.approx(-12 + 0.8 * np.arange(40), abs=1e-3)
    with pytest.raises(Refusal, match="do not cover the same place"):
        read_volume([tmp_path / "a.nii", nifti(tmp_path / "c.nii", affine=forms.shifted([60, 0, 0]))])


# Outputs over their scans


def random_scan(folder, rng):
    affine = nib.affines.from_matvec(
        Rotation.random(rng=rng).as_matrix() * rng.uniform(0.5, 3, 3), rng.normal(0, 50, 3)
    )
    kind = rng.choice(["nii"] * 5 + ["nrrd", "unnamed", "mha", "dicom"])
    if kind == "dicom":
        return tilted(folder / "series", np.arange(24) * 2.5, rng.choice([0, 12]))[0]
    if kind == "unnamed":
        return forms.raw_nrrd(folder / "a.nrrd", space="scanner-xyz", affine=affine)
    if kind != "nii":
        return forms.itk(folder / f"a.{kind}", affine=affine)
    image = nib.Nifti1Image(IMAGE, None)
    image.header.set_qform(affine, int(rng.integers(3)))
    image.header.set_sform(forms.shifted(rng.choice([0, 9], 3), affine), int(rng.integers(5)))
    image.header.set_xyzt_units(rng.choice(["mm", "micron", "unknown"]))
    return saved(image, folder / "a.nii.gz")


def corners_in_itk(path):
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)
    return np.array([image.TransformIndexToPhysicalPoint(index) for index in ((0, 0, 0), (39, 0, 0), (39, 47, 23))])


@pytest.mark.parametrize("seed", range(40))
def test_every_output_overlays_its_scan_in_itk_and_in_nibabel_and_reads_back(seed, tmp_path):
    rng = np.random.default_rng(seed)
    path = random_scan(tmp_path, rng)
    scan = read_volume(path, orientation=rng.choice([None, "LIA"]))
    Volume(LABELS, scan.grid).save(tmp_path / "mask.nii.gz")
    Volume(LABELS / np.float32(2), scan.grid).save(tmp_path / "map.nii")
    write_slicer(tmp_path / "mask.seg.nrrd", Volume(LABELS, scan.grid), NAMES)
    for name in ("mask.nii.gz", "map.nii", "mask.seg.nrrd"):
        assert corners_in_itk(tmp_path / name) == pytest.approx(
            corners_in_itk(path), abs=0.02 * scan.grid.spacing.min()
        )
    if path.name == "a.nii.gz":
        assert np.array_equal(nib.load(tmp_path / "mask.nii.gz").affine, nib.load(path).affine)
    for name in ("mask.nii.gz", "mask.seg.nrrd"):
        assert np.array_equal(read_mask(tmp_path / name, scan.grid, ReadOptions()).values, LABELS)


def test_a_mask_in_an_unnamed_space_is_laid_by_its_directions(tmp_path):
    grid = read_volume(forms.raw_nrrd(tmp_path / "a.nrrd", space="scanner-xyz")).grid
    voxels, affine = forms.reoriented(LABELS, (0, 1, 2), (-1, 1, 1))
    mask = forms.raw_nrrd(tmp_path / "b.nrrd", voxels, "scanner-xyz", affine)
    assert np.array_equal(read_mask(mask, grid, ReadOptions()).values, LABELS)


def anonymised(one, index):
    one.SpecificCharacterSet, one.PatientName, one.StudyDescription = "ISO_IR 100", "Müller^Jörg", "Schädel"
    one.ImageOrientationPatient[5] = index % 2 * 1e-6
    one.SpacingBetweenSlices, one.PatientSex = 0.2, "U"
    del one.StudyID, one.FrameOfReferenceUID, one.SliceThickness


@pytest.mark.parametrize("kind", ["anonymised", "tilted"])
def test_dicom_seg_reads_back_with_its_volume_text_and_colours(kind, tmp_path):
    folder, labels = (
        (dicom(tmp_path / "ct", edit=anonymised), LABELS) if kind == "anonymised" else tilted(tmp_path / "ct")
    )
    scan = read_volume(folder)
    write_dicom_seg(tmp_path / "seg.dcm", Volume(labels, scan.grid), NAMES, folder, None)
    assert np.array_equal(read_mask(tmp_path / "seg.dcm", scan.grid, ReadOptions()).values, labels)
    written = pydicom.dcmread(tmp_path / "seg.dcm")
    from skimage.color import lab2rgb

    lightness, *others = np.array(written.SegmentSequence[1].RecommendedDisplayCIELabValue) / 65535
    assert 255 * lab2rgb([100 * lightness, *(255 * part - 128 for part in others)]) == pytest.approx(
        class_colour(1), abs=25
    )
    if kind == "anonymised":
        assert (written.PatientName, written.StudyDescription) == ("Müller^Jörg", "Schädel")
        assert written.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices == 2.5


def test_values_that_are_not_normalised_are_trained_on_as_they_are(tmp_path):
    from test_methods import trainer_for

    nifti(tmp_path / "images/a.nii", IMAGE * np.float32(1001))
    nifti(tmp_path / "labels/a.nii", LABELS)
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "noNorm"}}')
    store = trainer_for(mcnet.check(tmp_path).cohort, "supervised").loader.store
    assert store.images.block(0).max() == IMAGE.max() * 1001.0
