"""Keywords are checked as flags are, settings are resolved once, and a run or a cell is held to what decides it."""

import inspect
import json
import shutil
import sys
from dataclasses import fields, replace

import nibabel as nib
import numpy as np
import pytest
from forms import AFFINE, IMAGE, LABELS, nifti, plain_cohort, slicer
from test_resume import stopped

import mcnet
from mcnet.cli.docstrings import built_in_methods, method_settings
from mcnet.cohort import Case
from mcnet.config.groups import GROUPS
from mcnet.config.settings import SETTING_GROUPS, PredictionSettings, ReadingSettings
from mcnet.imaging import ReadOptions
from mcnet.inference import PredictOptions
from mcnet.methods import METHODS
from mcnet.methods.choosing import find_method
from mcnet.methods.identity import code_digest

WRONG_CALLS = {
    "Did you mean 'unlabelled'": lambda data, out, _: mcnet.train(data, out, empty_masks="unlabeled"),
    "Did you mean 'steps'": lambda data, out, _: mcnet.train(data, out, stepz=None),
    "steps must be a valid integer": lambda data, out, _: mcnet.train(data, out, steps="10"),
    "width must be a valid integer": lambda data, out, _: mcnet.train(data, out, width=True),
    "patch must be of another length": lambda data, out, _: mcnet.train(data, out, patch=(8, 8)),
    "resume must be a valid boolean": lambda data, out, _: mcnet.train(data, out, resume="no"),
    "method must be": lambda data, out, _: mcnet.train(data, out, method=METHODS["mcnet"]),
    "Did you mean 'nearest'": lambda data, out, _: mcnet.train(data, out, method="mcnet", decoders=["nerest"] * 2),
    "data must be": lambda _, out, __: mcnet.check(7),
    "Did you mean 'labelled'": lambda data, *_: mcnet.check(data, labeled=1),
    "label_map must be": lambda data, *_: mcnet.check(data, label_map="2=1"),
    "Did you mean 'paper'": lambda _, __, model: model.predict(IMAGE, affine=AFFINE, windows="papr"),
    "Expected a path": lambda _, __, model: model.predict({"scan": 1}),
    "4x4 matrix": lambda _, __, model: model.predict(IMAGE, affine=np.eye(3)),
    "Did you mean 'slicer'": lambda data, out, model: mcnet.predict(model, data, out, also=["slicr"]),
    "labelled must be": lambda data, out, _: mcnet.compare(data, out, labelled=2),
    "method of this study": lambda data, out, _: mcnet.compare(data, out, study=2, methods=["mcnet", "cps"]),
    "tolerance must be": lambda data, *_: mcnet.evaluate(data, data, tolerance=-1),
    "folder must be": lambda *_: mcnet.load(None),
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_a_wrong_keyword_is_refused_before_anything_is_written(message, phantoms, model, tmp_path):
    with pytest.raises(mcnet.Refusal, match=message):
        WRONG_CALLS[message](phantoms, tmp_path / "out", model)
    assert not (tmp_path / "out").exists()


def test_numpys_values_and_lists_serve_as_pythons(phantoms):
    plan = mcnet.check(phantoms, labelled=np.int64(2), patch=[8, 8, 16], target_spacing=np.full(3, 2)).plan
    assert (plan.patch, plan.spacing) == ((8, 8, 16), (2, 2, 2))


@pytest.mark.parametrize("option", ["structures", "priority"])
def test_a_structure_that_no_mask_names_is_refused(tmp_path, option):
    root = plain_cohort(tmp_path, 0, 1)
    mask = slicer(root / "labels/case0.seg.nrrd", LABELS, [("big", 1, 0), ("small", 2, 0)])
    assert "Did you mean 'small'" in mcnet.check(root, **{option: ["Big", "smal"]}).problems[0]
    with pytest.raises(mcnet.Refusal, match="Did you mean 'small'"):
        mcnet.evaluate(mask, root, **{option: ["Big", "smal"]})


def test_what_is_asked_and_what_is_decided_have_the_same_names():
    asked = [*SETTING_GROUPS, ReadingSettings, PredictionSettings]
    for settings, config in zip(asked, [*GROUPS.values(), ReadOptions, PredictOptions], strict=True):
        assert set(settings.__annotations__) == {field.name for field in fields(config)}


def test_the_help_reads_every_built_in_method_and_setting_from_the_source():
    found = {name: list(method_settings(described)) for name, described in built_in_methods().items()}
    assert found == {name: [field.name for field in fields(kind)] for name, kind in METHODS.items()}


def test_the_public_names_are_listed_documented_and_typed():
    assert {"Model", "Segmentation", "Evaluation", "train"} <= set(dir(mcnet))
    assert all(getattr(mcnet, name).__doc__ for name in mcnet.__all__)
    assert {"steps", "spacing", "folds"} <= set(inspect.signature(mcnet.train).parameters)


def test_evaluate_takes_masks_in_memory(model, tmp_path):
    moved, truth = np.roll(LABELS, 1, 2), nifti(tmp_path / "truth/a.nii", LABELS)
    expected = mcnet.evaluate(nifti(tmp_path / "a.nii", moved), truth).mean
    assert mcnet.evaluate(moved, truth).mean == expected
    assert mcnet.evaluate({"a": nib.Nifti1Image(moved, AFFINE)}, truth.parent).mean == expected
    assert mcnet.evaluate(moved, LABELS, spacing=(0.8, 1.1, 2.5)).mean == pytest.approx(expected)
    assert list(mcnet.evaluate(model.predict(IMAGE, affine=AFFINE), truth).classes) == ["big", "small"]
    with pytest.raises(mcnet.Refusal, match="no mask for b"):
        mcnet.evaluate({"a": moved}, {"a": LABELS, "b": LABELS})


def test_from_refuses_what_it_cannot_use_and_records_what_the_model_has(clean_run, model, tmp_path):
    data = clean_run.parent / "data"
    with pytest.raises(mcnet.Refusal, match="--width"):
        mcnet.train(data, tmp_path, start_from=clean_run, width=4)
    continued = mcnet.train(data, tmp_path, start_from=clean_run, minutes=0.001, width=8, predict=False)
    for name in ("patch", "patch_voxels", "target_spacing", "width"):
        assert continued.card.training["settings"][name] == model.card.training["settings"][name]


def test_a_run_resumes_with_what_it_began_with_also_after_a_field_was_added(phantoms, tmp_path):
    stopped(phantoms, tmp_path, 2, seed=5, method="mcnet", temperature=0.5)
    stored = json.loads((tmp_path / "cases.json").read_text())
    del stored["config"]["augmentation"]["texture"], stored["request"]["settings"]["texture"]
    del stored["config"]["plan"]["appearance"], stored["fingerprints"]["the method's code"]
    (tmp_path / "cases.json").write_text(json.dumps(stored))
    settings = mcnet.train(phantoms, tmp_path, resume=True, predict=False).card.training["settings"]
    assert [settings[name] for name in ("method", "seed", "steps", "temperature")] == ["mcnet", 5, 9, 0.5]


def test_train_reads_each_scan_once(phantoms, tmp_path, monkeypatch):
    read, names = Case.read, []
    monkeypatch.setattr(Case, "read", lambda case, *given: names.append(case.name) or read(case, *given))
    mcnet.train(phantoms, tmp_path, method="mcnet", steps=2, width=2)
    assert sorted(names) == [f"phantom_{number:02d}" for number in range(11)]


SOURCE = """
from dataclasses import dataclass
from typing import ClassVar
from mcnet.methods import Method
from mcnet.methods.losses import supervised_loss
import helpers

WEIGHT = 1.0
calls = []

def weighted(loss):
    calls.append(1)
    return WEIGHT * helpers.scale() * loss

@dataclass(frozen=True)
class Mine(Method):
    name = "mine"
    fast_path: ClassVar[bool] = False

    def losses(self, nets, batch):
        return {"loss": weighted(supervised_loss(nets.student(batch.images).logits[0], batch))}

seeds = [0]
"""


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes the user's method, perhaps edited, and has it imported anew."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        (tmp_path / "mine.py").write_text(SOURCE.replace(old, new))
        (tmp_path / "helpers.py").write_text("def scale():\n    return 3.0\n".replace(old, new))
        for name in ("mine", "helpers"):
            sys.modules.pop(name, None)
        return "mine:Mine"

    return write


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("logits[0]", "logits[-1]", True),
        ("WEIGHT = 1.0", "WEIGHT = 2.0", True),
        ("* loss", "/ loss", True),
        ("return 3.0", "return 4.0", True),
        ("seeds = [0]", "seeds = [0, 1]", False),
        ("    def losses", "    # A remark.\n    def losses", False),
        ("@dataclass", "# A remark.\n@dataclass", False),
    ],
)
def test_a_methods_digest_follows_its_code_and_not_the_script_around_it(written, old, new, counts):
    before = code_digest(find_method(written()))
    assert (code_digest(find_method(written(old, new))) != before) == counts


def test_compare_runs_an_edited_method_again_and_keeps_both_rows_apart(written, phantoms, tmp_path, run):
    command = ("compare", phantoms, "-o", tmp_path / "out", "--steps", 1, "--width", 2, "--json", "--methods")
    run(*command, written())
    assert "to do" not in run(*command, "mine:Mine").err
    edited = run(*command, written("WEIGHT = 1.0", "WEIGHT = 2.0"))
    assert "1 run(s) to do" in edited.err
    assert [line["method"][:16] for line in edited.json["tables"][0]["lines"]] == ["mine", "mine (other code"]


def test_a_run_is_not_resumed_with_an_edited_method(written, phantoms, tmp_path):
    stopped(phantoms, tmp_path / "run", 2, method=written())
    with pytest.raises(mcnet.Refusal, match="the method's code changed"):
        mcnet.train(phantoms, tmp_path / "run", resume=True, method=written("* loss", "/ loss"))


@pytest.mark.parametrize("finished", [False, True])
def test_a_cell_is_neither_resumed_nor_reused_after_a_mask_changed(phantoms, tmp_path, finished):
    data = shutil.copytree(phantoms, tmp_path / "data")
    options = {"methods": ["supervised"], "labelled": [2], "cases": ["phantom_03"], "steps": 1, "width": 2}
    with pytest.MonkeyPatch.context() as patch:
        if not finished:
            patch.setattr("mcnet.experiments.comparison.record_of", None)
        mcnet.compare(data, tmp_path / "out", **options)
    path = data / f"labelsTr/phantom_0{3 if finished else 0}.nii.gz"
    mask = mcnet.read_volume(path)
    replace(mask, voxels=np.roll(mask.voxels, 1, 0)).save(path)
    if finished:
        with pytest.raises(mcnet.Refusal, match="other masks"):
            mcnet.compare(data, tmp_path / "out", **options)
    else:
        assert "case phantom_00 changed" in str(mcnet.compare(data, tmp_path / "out", **options).failures)
