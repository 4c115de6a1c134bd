"""Nothing of the user's is replaced or removed, and one failure costs that one thing."""

import json
import shutil

import forms
import numpy as np
import pydicom
import pytest
from forms import IMAGE, LABELS, clean, nifti, plain_cohort
from pydicom.encaps import encapsulate
from test_resume import stopped

import mcnet
from mcnet.imaging import Volume

QUICK = ("--steps", 2, "--width", 2)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "theirs",
    [
        {"records/consent.txt": "signed", "results.csv": "my,measurements"},
        {"records/a.json": "{}", "runs/1/log.jsonl": "mine", "results.md": "**My notes**"},
        {"cases.json": '{"labelled": []}', "log.jsonl": "mine", "resume/cv.pdf": "mine"},
        {"prediction.json": '{"classes": 1, "settings": 2}', "volumes.csv": "mine", ".lock": "mine"},
    ],
)
def test_a_familiar_name_inside_a_folder_is_no_proof_that_it_is_ours(theirs, phantoms, clean_run, tmp_path, run):
    for name, text in theirs.items():
        forms.made(tmp_path / name).write_text(text)
    before = contents(tmp_path)
    for command in (
        ("compare", phantoms, *QUICK),
        ("train", phantoms, *QUICK),
        ("train", phantoms, *QUICK, "--resume"),
        ("predict", "-m", clean_run, "-i", phantoms, "--resume"),
    ):
        outcome = run(*command, "-o", tmp_path)
        assert (outcome.status, "not be overwritten" in outcome.err) == (2, True), command
    assert contents(tmp_path) == before


def test_the_users_files_inside_our_own_folder_survive_and_cost_only_their_place(phantoms, tmp_path, run):
    stopped(phantoms, tmp_path, 2)
    mine = [forms.made(tmp_path / name) for name in ("resume/notes.txt", ".draft-thesis", ".lock", "volumes.csv")]
    for path in mine:
        path.write_text("mine")
    command = ("train", phantoms, "-o", tmp_path, "--resume")
    outcome = run(*command)
    assert (outcome.status, "volumes.csv: was edited, or is not mcnet's" in outcome.err) == (1, True)
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert len(list(tmp_path.glob("masks/*"))) == 4
    mine.pop().rename(tmp_path / "my volumes.csv")
    assert run(*command).status == 0
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert [path.name for path in (tmp_path / "resume").iterdir()] == ["notes.txt"]
    assert "already finished" in run(*command).err


def test_a_table_that_the_user_edited_is_not_written_over(phantoms, tmp_path, run):
    command = ("compare", phantoms, "-o", tmp_path, "--methods", "supervised", *QUICK)
    run(*command)
    edited = (tmp_path / "results.md").read_text() + "My remarks."
    (tmp_path / "results.md").write_text(edited)
    assert run(*command, "--seeds", 1).status == 1
    assert (tmp_path / "results.md").read_text() == edited
    assert len(list(tmp_path.glob("records/*"))) == 2


def test_a_copy_without_hidden_files_is_still_recognised(phantoms, tmp_path, run):
    copy = shutil.copytree(
        stopped(phantoms, tmp_path / "run", 2), tmp_path / "copy", ignore=shutil.ignore_patterns(".*")
    )
    assert run("train", phantoms, "-o", copy, "--resume").status == 0
    assert not (copy / "resume").exists()


@pytest.mark.parametrize("failing", ["masks/phantom_05", "uncertainty/phantom_05", "masks/"])
def test_a_failed_write_at_the_end_of_train_exits_with_1_and_resume_makes_it_good(failing, phantoms, tmp_path, run):
    save = Volume.save

    def full(volume, path):
        if failing in path.as_posix():
            raise OSError("No space left on device")
        save(volume, path)

    command = ("train", phantoms, "-o", tmp_path, *QUICK, "--resume", "--json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Volume, "save", full)
        outcome = run(*command)
    assert (outcome.status, any("phantom_05" in name for name in outcome.json["failures"])) == (1, True)
    assert len(list(tmp_path.glob("masks/*"))) == {"masks/": 0, "masks/phantom_05": 3}.get(failing, 4)
    assert run(*command).status == 0
    assert [len(list(tmp_path.glob(f"{kind}/*"))) for kind in ("masks", "uncertainty")] == [4, 4]
    assert len((tmp_path / "volumes.csv").read_text().splitlines()) == 1 + 11 * 2
    assert "Not made" not in (tmp_path / "report.html").read_text()


def test_a_failed_export_keeps_the_mask_and_the_other_exports(clean_run, tmp_path, run):
    command = (
        "predict",
        "-m",
        clean_run,
        "-i",
        nifti(tmp_path / "a.nii"),
        "-o",
        tmp_path / "out",
        "--resume",
        "--json",
    )
    outcome = run(*command, "--also", "dicom-seg", "slicer")
    assert (outcome.status, list(outcome.json["failures"])) == (1, ["dicom-seg/a.dcm"])
    assert all((tmp_path / "out" / name).exists() for name in ("masks/a.nii.gz", "slicer/a.seg.nrrd", "volumes.csv"))
    assert run(*command, "--also", "stl").status == 0
    assert len(list(tmp_path.glob("out/stl/a/*.stl"))) == 2


def jpeg_lossless(one, _):
    from imagecodecs import jpeg8_encode

    one.PixelData = encapsulate([jpeg8_encode(one.pixel_array.view(np.uint16), lossless=True, bitspersample=16)])
    one["PixelData"].VR, one["PixelData"].is_undefined_length = "OB", True
    one.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1


def test_signed_jpeg_lossless_equals_gdcms_reading(tmp_path):
    series = forms.dicom(tmp_path, IMAGE - 300, edit=jpeg_lossless)
    ours = mcnet.read_volume(series).voxels
    assert np.array_equal(ours, IMAGE - 300)
    assert np.array_equal(ours[:, :, 3].T, pydicom.pixels.pixel_array(series / "3.dcm", decoding_plugin="gdcm"))


def test_a_damaged_jpeg_slice_costs_its_own_case(clean_run, tmp_path, run):
    forms.dicom(tmp_path / "scans/whole", clean(1)[0], edit=jpeg_lossless)
    series = forms.dicom(tmp_path / "scans/damaged", edit=jpeg_lossless)
    forms.damaged(series / "3.dcm", lambda content: content.replace(b"\xff\xc4", b"\xef\xc4", 1))
    outcome = run("predict", "-m", clean_run, "-i", tmp_path / "scans", "-o", tmp_path / "out")
    assert (outcome.status, "3.dcm" in outcome.err) == (1, True)
    assert [path.name for path in tmp_path.glob("out/masks/*")] == ["whole.nii.gz"]


def test_train_accepts_its_own_mask_however_noisy(tmp_path, monkeypatch):
    labels = (np.indices(LABELS.shape)[1] // 2 + 1).astype(np.uint8)
    root = plain_cohort(tmp_path / "data", 1, 1, labels={0: labels})
    noise = np.random.default_rng(0).integers(0, 21, LABELS.shape).astype(np.uint8)
    monkeypatch.setattr(mcnet.Classes, "user_values", lambda _, indices: noise.reshape(indices.shape))
    model = mcnet.train(root, tmp_path / "run", steps=1, width=2, patch=(8, 16, 16))
    assert model.failures == {}
    assert (tmp_path / "run/outline_next/case1.seg.nrrd").exists()
    assert json.loads((tmp_path / "run/cases.json").read_text())["unlabelled"] == ["case1"]
