"""What each of two ranks does under torchrun, for test_two_ranks. Each writes down what it saw."""

import contextlib
import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import mcnet
from mcnet.cli import main
from mcnet.training.stepper import Stepper

data, root, rank = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])
seen, written, patches, networks, stop_at = {}, [], [], [], []
sys.addaudithook(lambda event, details: event == "os.rename" and written.append(Path(details[1]).name))
step = Stepper.step


def watched(stepper, batch, rate):
    patches.append(float(batch.images.sum()))
    networks[:] = [stepper.nets]
    if rank == 1 and stop_at == [len(patches)]:
        signal.raise_signal(signal.SIGTERM)
    return step(stepper, batch, rate)


Stepper.step = watched
for method in ("ad-mt", "sassnet"):
    options = {"method": method, "steps": 6, "width": 4, "predict": False, "resume": True}
    whole = mcnet.train(data, root / method, **options).checksum
    state = b"".join(value.numpy().tobytes() for value in networks[0].state_dict().values())
    stop_at[:] = [len(patches) + 3]
    with contextlib.suppress(KeyboardInterrupt):
        mcnet.train(data, root / f"{method}-broken", **options)
        sys.exit("the signal to one rank did not stop both")
    resumed = mcnet.train(data, root / f"{method}-broken", **options).checksum
    seen[method] = {
        "whole": whole,
        "resumed": resumed,
        "patches": patches[-6:],
        "all networks": hashlib.sha256(state).hexdigest(),
    }
seen["written by train"] = written[:]
for command in (
    ["predict", "-m", str(root / "sassnet"), "-i", data, "-o", str(root / "out")],
    ["compare", data, "-o", str(root / "compared"), "--steps", "2", "--width", "4"],
):
    written.clear()
    assert main(command) == 0
    seen[f"written by {command[0]}"] = written[:]
(root / f"rank{rank}.json").write_text(json.dumps(seen))
