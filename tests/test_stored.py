"""Files of each released format, made from phantoms. Later releases must open them unchanged."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import forms
import pytest

import mcnet
from mcnet.cohort.phantoms import phantom
from mcnet.experiments.records import read_record
from mcnet.methods.self_training import MCNetST
from mcnet.storage.files import read_json, write_json
from mcnet.storage.upgrades import earlier_cell_names
from mcnet.training.checkpoint import Checkpoints

FIRST, SECOND, THIRD = (Path(__file__).parent / "stored" / f"format-{number}" for number in (1, 2, 3))


def unfinished(stored, phantoms, root):
    """The stored run, with this machine's fingerprints of the phantoms, whose last bits may differ."""
    mcnet.train(phantoms, root / "fresh", steps=1, predict=False)
    cases = read_json(stored / "cases.json")
    fresh = read_json(root / "fresh/cases.json")["fingerprints"]
    cases.get("identity", cases.get("fingerprints")).update({k: v for k, v in fresh.items() if k[:5] == "case "})
    write_json(root / "run/cases.json", cases)
    (root / "run/resume").mkdir()
    shutil.copy(stored / "latest.ckpt", root / "run/resume")
    return root / "run"


def test_a_model_of_format_1_still_segments():
    scan, truth = phantom(99, (16, 16, 16))
    result = mcnet.load(FIRST / "model").predict(scan)
    assert result.voxels == pytest.approx({"chamber": 88, "wall": 184}, abs=2)
    assert (result.mask.voxels == truth.voxels)[truth.voxels > 0].mean() > 0.5


def test_an_unfinished_run_of_format_1_goes_on_with_the_settings_it_began_with(phantoms, tmp_path):
    command = {"steps": 400, "width": 2, "learning_rate": 0.02, "precision": "float32", "predict": False}
    model = mcnet.train(phantoms, unfinished(FIRST, phantoms, tmp_path), resume=True, **command)
    settings = model.card.training["settings"]
    assert (settings["method"], settings["recipe"], settings["optimiser"]) == ("mcnet", "auto", "adamw")
    assert model.card.plan.normalisation[0].kind == "z-score"
    log = [json.loads(line) for line in (tmp_path / "run/log.jsonl").read_text().splitlines()]
    assert next(line["dice"] for line in log if line["step"] > 300) < 1.2  # Untrained, it is 1.8.
    assert log[:100] == Checkpoints(FIRST).load()["log"][:100]


def test_a_record_of_format_1_still_makes_a_table(phantoms, tmp_path):
    line = mcnet.compare(phantoms, tmp_path, merge=[FIRST / "record.json"], time_limit=0).tables[-1].lines[0]
    assert (line["method"], line["dice"]) == ("mcnet", pytest.approx(66.26, abs=0.01))


def test_a_record_of_format_1_keeps_its_name_and_says_how_it_differs_from_todays_auto():
    record = read_record(FIRST / "record.json")
    assert record.name == "mcnet-4-seed0-66292b0e"
    expected = {"optimiser": "adamw", "learning_rate": 0.02, "width": 2, "normalisation": "z-score", "windows": "auto"}
    assert expected.items() <= record.cell.protocol.changes.items()


def test_a_model_and_a_record_of_format_2_still_open():
    voxels = mcnet.load(SECOND / "model").predict(phantom(99, (16, 16, 16))[0]).voxels
    assert voxels == pytest.approx({"chamber": 63, "wall": 92}, abs=2)
    assert read_record(SECOND / "record.json").name == "mcnet-st-4-seed0-0a730f28"


def test_an_unfinished_run_of_format_2_goes_on_in_its_round_of_self_training(phantoms, tmp_path):
    command = {"steps": 400, "rounds": 1, "width": 2, "learning_rate": 0.02, "precision": "float32", "predict": False}
    mcnet.train(phantoms, unfinished(SECOND, phantoms, tmp_path), resume=True, **command)
    log = [json.loads(line) for line in (tmp_path / "run/log.jsonl").read_text().splitlines()]
    assert next(line["masks"] for line in log if line["step"] > 332) < 0.4  # Untrained, it is 0.9.
    assert log[:160] == Checkpoints(SECOND).load()["log"][:160]


@pytest.mark.parametrize("stored", [FIRST, SECOND])
def test_a_stored_model_gets_todays_post_processing_and_says_what_it_learned_from(stored):
    card = mcnet.load(stored / "model").card
    assert card.testing.postprocess == "planned"
    assert card.plan.smallest_components == pytest.approx([0.38475, 0.52245])
    assert (card.training["unlabelled"], card.training["unlabelled_in_cohort"]) == (4, 4)
    assert read_record(SECOND / "record.json").training["unlabelled"] == 0  # It had no round of self-training.


def test_a_prediction_folder_of_format_2_is_continued(phantoms, tmp_path):
    forms.made(tmp_path / "details/gone.json").write_text("{}")
    shutil.copy(SECOND / "prediction.json", tmp_path)
    assert len(mcnet.predict(SECOND / "model", phantoms, tmp_path, resume=True).results) == 3
    with pytest.raises(mcnet.Refusal, match="the model changed"):
        mcnet.predict(FIRST / "model", phantoms, tmp_path, resume=True)


def test_an_unfinished_cell_of_format_2_goes_on(phantoms, tmp_path, monkeypatch):
    # The phantoms' last bits may differ on this machine.
    monkeypatch.setattr("mcnet.experiments.cells.digest", lambda _: "6bf7db00")
    (tmp_path / "records").mkdir()
    run = tmp_path / "runs" / "mcnet-st-4-seed0-6fdfe22c"
    shutil.copy(SECOND / "latest.ckpt", forms.made(run / "resume/latest.ckpt"))
    settings = {"steps": 400, "width": 2, "learning_rate": 0.02, "precision": "float32"}
    assert mcnet.compare(phantoms, tmp_path, methods=[MCNetST(rounds=1)], **settings).not_run == []
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    assert log[:160] == Checkpoints(SECOND).load()["log"][:160]
    assert [path.name for path in (tmp_path / "runs").iterdir()] == [run.name]


def test_a_timed_comparison_of_format_2_keeps_its_cells_on_a_cpu_with_bfloat16(phantoms, tmp_path, monkeypatch):
    (tmp_path / "records").mkdir()
    shutil.copy(SECOND / "latest.ckpt", forms.made(tmp_path / "runs/begun/resume/latest.ckpt"))
    command = {"methods": ["supervised"], "minutes": 0.002, "width": 2, "time_limit": 0}
    cells = []
    for has_bfloat16 in (False, True):
        monkeypatch.setattr("mcnet.runtime.devices.has_fast_bfloat16", lambda _, answer=has_bfloat16: answer)
        cells.append(mcnet.compare(phantoms, tmp_path, **command).not_run)
    assert len(cells[0]) == 1
    assert cells[0] == cells[1]


def test_duwm_of_format_2_keeps_its_weight_cap_and_is_not_taken_for_todays(tmp_path):
    content = read_json(SECOND / "record.json")
    content["cell"]["method"] = content["training"]["settings"]["method"] = "duwm"
    write_json(tmp_path / "record.json", content)
    record = read_record(tmp_path / "record.json")
    assert record.cell.variant["weight_cap"] == record.training["settings"]["weight_cap"] == 1
    cell = asdict(record.cell)
    assert record.name in earlier_cell_names(cell)
    assert earlier_cell_names(cell | {"variant": content["cell"]["variant"]}) == []


def test_a_model_a_record_and_a_prediction_folder_of_format_3_open(phantoms, tmp_path):
    voxels = mcnet.load(THIRD / "model").predict(phantom(99, (16, 16, 16))[0]).voxels
    assert voxels == pytest.approx({"chamber": 91, "wall": 77}, abs=2)
    assert read_record(THIRD / "record.json").name == "supervised-4-seed0-041c8c63"
    shutil.copy(THIRD / "prediction.json", tmp_path)
    assert len(mcnet.predict(THIRD / "model", phantoms, tmp_path, resume=True).results) == 3


def test_an_unfinished_run_of_format_3_goes_on_without_its_flags(phantoms, tmp_path):
    mcnet.train(phantoms, unfinished(THIRD, phantoms, tmp_path), resume=True, predict=False)
    log = [json.loads(line) for line in (tmp_path / "run/log.jsonl").read_text().splitlines()]
    assert next(line["masks"] for line in log if line["step"] > 332) < 0.5  # Untrained, it is 1.07.
    assert (log[:160], log[-1]["step"]) == (Checkpoints(THIRD).load()["log"][:160], 400)
