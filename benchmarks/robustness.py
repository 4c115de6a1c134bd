"""Kills training at random moments and feeds the commands damaged files; prints the counts as JSON. Needs Linux.

Each trial is a forked child, with a cap on its memory and its time.
"""

import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import torch
import tyro

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import forms

import mcnet
import mcnet.workflows.predict
from mcnet.cli import main as command_line
from mcnet.cohort.phantoms import write_phantoms
from mcnet.methods import METHODS
from mcnet.training import loop

_TRACEBACK, _SECONDS, _EXTRA_BYTES = 99, 60, 3 * 2**30


def in_child(*arguments: object, kill_after: float | None = None) -> int:
    """The command's exit status, or minus the signal that ended it."""
    child = os.fork()
    if child == 0:
        cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + _EXTRA_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        signal.alarm(_SECONDS)
        errors, status = os.fdopen(os.dup(2), "w"), _TRACEBACK
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            status = command_line([str(argument) for argument in arguments])
        except BaseException:
            traceback.print_exc(file=errors)
            errors.flush()
        os._exit(status)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_trials(root: Path, count: int, rng: random.Random) -> Counter[str]:
    """Each run is killed until it finishes; its weights and masks must equal those of an unbroken run."""
    loop.SAVE_SECONDS, loop.SAVING_COST = 0.02, 1.0  # So that many kills land inside a save.
    outcomes: Counter[str] = Counter()
    while outcomes["kills"] < count:
        method = rng.choice(list(METHODS))
        command = ("train", root / "phantoms", "--method", method, "--steps", 20, "--width", 4, "--resume", "-o")
        whole, broken, began = root / "whole", root / "broken", time.monotonic()
        assert in_child(*command, whole) == 0
        length, status = time.monotonic() - began, -signal.SIGKILL
        while status == -signal.SIGKILL:
            status = in_child(
                *command, broken, kill_after=rng.uniform(0, length) if outcomes["kills"] < count else None
            )
            outcomes["kills"] += status == -signal.SIGKILL
        files = [path.relative_to(whole) for path in (whole / "model.safetensors", *whole.glob("masks/*"))]
        same = status == 0 and all((whole / path).read_bytes() == (broken / path).read_bytes() for path in files)
        outcomes["runs equal to unbroken ones" if same and (broken / "report.html").exists() else "FAILED"] += 1
        shutil.rmtree(whole)
        shutil.rmtree(broken)
    return outcomes


def mutated(content: bytes, rng: random.Random) -> bytes:
    changed = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 8))):
        # Headers come first, and are where parsers break.
        place = rng.randrange(max(1, min(len(changed), rng.choice((400, 1200, len(changed))))))
        piece = rng.choice((b"", b"\0", b"\xff\xff\xff\x7f", b"-", b"9", b"99999999", b"nan", b"\n", rng.randbytes(1)))
        changed[place : place + rng.choice((len(piece), len(piece), 1, 0))] = piece
    return bytes(changed[: rng.randrange(len(changed) + 1)] if rng.random() < 0.1 else changed)


def mutation_trials(root: Path, count: int, rng: random.Random) -> Counter[str]:
    data = forms.plain_cohort(root / "cohort")
    (data / "dataset.json").write_text(
        '{"channel_names": {"0": "MR"}, "labels": {"background": 0, "big": 1, "small": 2}}'
    )
    (data / "train.list").write_text("case0\ncase1\ncase2\n")
    series, scan, out = forms.dicom(root / "series"), forms.nifti(root / "a.nii"), root / "out"
    masks = [
        forms.nifti(root / "mask.nii", forms.LABELS),
        forms.slicer(root / "mask.seg.nrrd", forms.LABELS, [("big", 1, 0), ("small", 2, 0)]),
        forms.dicom_seg(root / "seg.dcm", series),
        forms.rtstruct(root / "rs.dcm", {"big": [((5, 8, 4), (17, 22, 6))]}),
    ]
    scans = [scan, forms.nifti(root / "a.nii.gz"), forms.itk(root / "a.nrrd"), forms.itk(root / "a.mha")]
    predicting = ("predict", "-m", root / "model", "-o", out, "--spacing", 1, 1, 2, "--orientation", "RAS", "-i")
    trials = [(path, (*predicting, path)) for path in (*scans, forms.hdf5(root / "a.h5", image=forms.IMAGE))]
    trials += [(series / "3.dcm", (*predicting, series)), (root / "model/model.json", (*predicting, scan))]
    trials += [(data / name, ("check", data)) for name in ("dataset.json", "train.list")]
    for mask in masks:
        table = root / f"{mask.name}.csv"
        table.write_text(f"case,image,mask,patient\na,a.nii,{mask.name},1\n")
        trials.append((mask, ("check", table)))
    trials.append((table, ("check", table)))
    outcomes: Counter[str] = Counter()
    for number in range(count):
        path, command = trials[number % len(trials)]
        original = path.read_bytes()
        path.write_bytes(mutated(original, rng))
        status = in_child(*command)
        outcomes[{0: "accepted", 2: "refused"}.get(status, "FAILED")] += 1
        if status not in (0, 2):
            shutil.copy(path, Path(tempfile.gettempdir()) / f"mutation-{number}-{path.name}")
            print(
                f"Mutation {number}, of {path.name}, ended with {status}; it is in {tempfile.gettempdir()}.",
                file=sys.stderr,
            )
        path.write_bytes(original)
        shutil.rmtree(out, ignore_errors=True)
    return outcomes


def main(kills: int = 100, mutations: int = 1000, seed: int = 0) -> None:
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_phantoms(root / "phantoms", 2, 2, 0, (16, 16, 16))
        # This also imports all that the children need, so that they start at once.
        mcnet.train(root / "phantoms", root / "model", steps=20, width=4)
        result = {
            "kills": kill_trials(root, kills, random.Random(seed)),
            "mutations": mutation_trials(root, mutations, random.Random(seed)),
        }
    print(json.dumps(result, indent=1))
    sys.exit(any(counts["FAILED"] for counts in result.values()))


if __name__ == "__main__":
    tyro.cli(main)
