"""Stopping, failing and continuing lose nothing."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import forms
import pytest
import torch
from conftest import ROOT
from filelock import FileLock

import mcnet
from mcnet.cohort.phantoms import phantom, write_phantoms
from mcnet.methods import METHODS
from mcnet.methods.mutual import MCNet
from mcnet.training import loop
from mcnet.training.trainer import Trainer

QUICK = {"steps": 9, "width": 4, "dropout": 0.2, "predict": False}


def stopped(data, folder, after, signal_number=signal.SIGINT, **options):
    """Train until a signal arrives during step `after`."""
    step = Trainer.step

    def interrupted(trainer):
        step(trainer)
        if trainer.position.step == after:
            signal.raise_signal(signal_number)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", interrupted)
        mcnet.train(data, folder, resume=True, **QUICK | options)
    return folder


def weights(data, folder, **options):
    mcnet.train(data, folder, resume=True, **QUICK | options)
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_equals_an_unbroken_one(method, phantoms, tmp_path, caplog):
    options = {"method": method, "patch": (8, 8, 16)}
    options |= {"ad-mt": {"longest_turn": 2}, "mcnet-st": {"rounds": 2}}.get(method, {})
    stopped(phantoms, tmp_path / "broken", 1, **options)
    stopped(phantoms, tmp_path / "broken", 5, signal.SIGTERM, **options)
    assert "starts afresh" in caplog.text
    assert "saved at step 5" in caplog.text
    assert weights(phantoms, tmp_path / "broken", **options) == weights(phantoms, tmp_path / "whole", **options)
    assert not (tmp_path / "broken/resume").exists()
    assert len((tmp_path / "broken/log.jsonl").read_text().splitlines()) == 9


def test_predicted_foreground_resumes_too(phantoms, tmp_path):
    options = {"method": "mcnet", "patch": (8, 8, 8), "steps": 70, "memory_gb": 1e-6}
    stopped(phantoms, tmp_path / "broken", 54, **options)
    assert weights(phantoms, tmp_path / "broken", **options) == weights(phantoms, tmp_path / "whole", **options)


def test_a_damaged_checkpoint_gives_way_to_the_previous_one(phantoms, tmp_path, caplog):
    for step in (2, 5):
        folder = stopped(phantoms, tmp_path / "broken", step)
    forms.damaged(folder / "resume/latest.ckpt", lambda content: content[:-9])
    hopeless = shutil.copytree(folder, tmp_path / "hopeless")
    assert weights(phantoms, folder) == weights(phantoms, tmp_path / "whole")
    assert "previous checkpoint" in caplog.text
    (hopeless / "resume/previous.ckpt").write_text("")
    with pytest.raises(mcnet.Refusal, match="damaged, with no other checkpoint"):
        weights(phantoms, hopeless)
    assert len(list(hopeless.glob("resume/*.ckpt"))) == 2


def test_changed_settings_or_data_are_named(tmp_path):
    write_phantoms(tmp_path / "data", 2, 1, 0, (16, 16, 16))
    folder = stopped(tmp_path / "data", tmp_path / "run", 2)
    with pytest.raises(mcnet.Refusal, match="--resume"):
        mcnet.train(tmp_path / "data", folder, **QUICK)
    with pytest.raises(mcnet.Refusal, match=r"temperature was 0.1 and is 0.5"):
        weights(tmp_path / "data", folder, temperature=0.5)
    phantom(77, (16, 16, 16))[0].save(tmp_path / "data/imagesTr/phantom_02.nii.gz")
    with pytest.raises(mcnet.Refusal, match="case phantom_02 changed"):
        weights(tmp_path / "data", folder)


def test_a_finished_run_is_left_alone_and_a_busy_one_refused(phantoms, tmp_path, caplog):
    weights(phantoms, tmp_path)
    written = (tmp_path / "model.json").stat().st_mtime_ns
    weights(phantoms, tmp_path)
    assert "already finished" in caplog.text
    assert (tmp_path / "model.json").stat().st_mtime_ns == written
    with (
        FileLock(tmp_path / ".mcnet/writer.lock"),
        pytest.raises(mcnet.Refusal, match=r"another mcnet process.*writer.lock"),
    ):
        weights(phantoms, tmp_path)


def test_a_full_disk_keeps_the_last_checkpoint(phantoms, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = stopped(phantoms, tmp_path / "broken", 3)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(mcnet.Refusal, match=r"latest.ckpt.*No space left"):
        patch.setattr(os, "fsync", full)
        weights(phantoms, folder)
    assert not list(folder.rglob(".mcnet-partial*"))
    assert weights(phantoms, folder) == weights(phantoms, tmp_path / "whole")


@dataclass(frozen=True)
class Poisoned(MCNet):
    first: float = 0.3
    last: float = 0.4

    def losses(self, nets, batch):
        poisoned = self.first < batch.clock.progress < self.last
        return super().losses(nets, batch._replace(images=batch.images * (torch.nan if poisoned else 1)))


def test_one_nan_is_skipped_and_many_stop_the_run(phantoms, tmp_path, monkeypatch):
    survivor = mcnet.train(phantoms, tmp_path / "once", method=Poisoned(), **QUICK)
    assert all(value.isfinite().all() for value in survivor.network.state_dict().values())
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVING_COST", 1e9)
    with pytest.raises(mcnet.Refusal, match="diverged"):
        mcnet.train(phantoms, tmp_path / "always", method=Poisoned(last=2), **QUICK)
    kept = loop.Checkpoints(tmp_path / "always/resume").load()["trainer"]
    assert kept["position"]["step"] == 3
    assert all(value.isfinite().all() for value in kept["nets"].values())


def test_training_out_of_memory_says_what_to_change(phantoms, tmp_path, monkeypatch):
    def cramped(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(MCNet, "losses", cramped)
    with pytest.raises(mcnet.Refusal, match="smaller --patch"):
        weights(phantoms, tmp_path, method="mcnet")


def test_a_script_without_a_main_guard_runs_once_and_starts_no_process(phantoms, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        # Importing torch's CUDA build runs ldconfig.
        "import multiprocessing, sys, torch, mcnet\n"
        "multiprocessing.set_start_method('spawn')\n"
        "starts = ('subprocess.Popen', 'os.fork', 'os.posix_spawn', 'os.system')\n"
        "sys.addaudithook(lambda event, details: event in starts and print('started', details[:2]))\n"
        "print('ran')\n"
        "mcnet.train(sys.argv[1], sys.argv[2], steps=3, memory_gb=1e-6)\n"
    )
    output = subprocess.run(
        [sys.executable, script, phantoms, tmp_path / "run"], capture_output=True, text=True, check=True
    )
    assert output.stdout == "ran\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it forks and reads /proc")
def test_a_sample_of_kills_and_mutations():
    command = [sys.executable, ROOT / "benchmarks/robustness.py", "--kills", "4", "--mutations", "42"]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    assert json.loads(outcome.stdout)["kills"]["kills"] == 4


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no distributed package")
def test_two_ranks(phantoms, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    script = [Path(__file__).with_name("two_ranks.py"), phantoms, tmp_path]
    outcome = subprocess.run(
        [*launcher, *loopback, *script], capture_output=True, text=True, env=environment, timeout=240
    )
    assert outcome.returncode == 0, outcome.stderr[-3000:]
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    for method in ("ad-mt", "sassnet"):
        assert first[method]["whole"] == second[method]["whole"] == first[method]["resumed"]
        assert first[method]["all networks"] == second[method]["all networks"]
        assert not set(first[method]["patches"]) & set(second[method]["patches"])
    assert "model.json" in first["written by train"]
    assert second["written by train"] == []
    masks = [{name for name in rank["written by predict"] if name.endswith(".nii.gz")} for rank in (first, second)]
    assert sorted(map(len, masks)) == [1, 2]
    assert len((tmp_path / "out/volumes.csv").read_text().splitlines()) == 1 + 3 * 2
    assert [rank["written by compare"].count("model.json") for rank in (first, second)] == [1, 1]
    assert "not run" not in (tmp_path / "compared/results.md").read_text()
