"""Files of each released format, made from phantoms. Later releases must open them unchanged."""

from pathlib import Path

import pytest
from test_methods import trainer_for

import mcnet
from mcnet.cohort.phantoms import phantom
from mcnet.training.checkpoint import Checkpoints

STORED = Path(__file__).parent / "stored" / "format-1"


def test_a_model_of_format_1_still_segments():
    scan, truth = phantom(99, (16, 16, 16))
    result = mcnet.load(STORED / "model").predict(scan)
    assert result.voxels == pytest.approx({"chamber": 88, "wall": 184}, abs=2)
    assert (result.mask.voxels == truth.voxels)[truth.voxels > 0].mean() > 0.5


def test_resume_state_of_format_1_still_trains(phantoms):
    trainer = trainer_for(mcnet.check(phantoms).cohort, "mcnet", steps=400, width=2, learning_rate=0.02)
    trainer.load_state_dict(Checkpoints(STORED).load()["trainer"])
    trainer.step()
    assert trainer.position.step == 301
    assert trainer.settle()["dice"] < 1.2  # Untrained, it is 1.8.


def test_a_record_of_format_1_still_makes_a_table(phantoms, tmp_path):
    line = mcnet.compare(phantoms, tmp_path, merge=[STORED / "record.json"], time_limit=0).tables[-1].lines[0]
    assert (line["method"], line["dice"]) == ("mcnet", pytest.approx(66.26, abs=0.01))
