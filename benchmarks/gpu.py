"""All that needs a GPU, most wanted first. Each result is saved as it comes, and a later call skips what is done."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import speed
import torch
import tyro
from torch.profiler import ProfilerActivity, profile

import mcnet
from mcnet.cohort import Cohort
from mcnet.errors import recording_failure
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS
from mcnet.runtime.devices import choose_device, describe
from mcnet.storage.files import write_json
from mcnet.workflows.check import valid_cohort

STEPS_COMPARED = 6
TINY = {"width": 2, "patch": (16, 16, 16)}


def replayed_and_eager(cohort: Cohort, method: str, device: torch.device) -> list[list[float]]:
    """The total loss at each of a few steps of the method's last phase, by both paths."""
    few, found = replace(cohort, cases=cohort.labelled[:2] + cohort.unlabelled[:2]), []
    for is_replayed in (True, False):
        trainer = speed.trainer_of(few, method, "auto", device, width=4, patch=(32, 32, 32), precision="float32")
        trainer.replays = is_replayed
        trainer.position.step = trainer.config.budget.steps - STEPS_COMPARED
        with closing(trainer.loader):
            losses = []
            for _ in range(STEPS_COMPARED):
                trainer.step()
                losses.append(sum(trainer.settle().values()))
        found.append(losses)
    return found


def default_step(cohort: Cohort, device: torch.device, flags: dict[str, Any]) -> dict[str, Any]:
    trainer = speed.trainer_of(cohort, "mcnet-st", "auto", device, **flags)
    counts = (100, 20) if device.type == "cuda" else (2, 1)
    with closing(trainer.loader):
        seconds = speed.seconds(trainer.step, *counts)
        with profile(activities=[ProfilerActivity.CUDA if device.type == "cuda" else ProfilerActivity.CPU]) as profiled:
            speed.seconds(trainer.step, counts[1])
    kernels = sum(event.self_device_time_total for event in profiled.key_averages()) / 1e6
    return {"step_s": seconds, "busy_share": kernels / counts[1] / seconds, "patch": trainer.config.plan.patch}


def work(
    la: Path,
    abdomen: Path | None,
    output: Path,
    device: torch.device,
    rehearse: bool,
    minutes_left: Callable[[], float],
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each piece by name. One that gives None has not finished."""
    tiny = TINY if rehearse else {}
    short = tiny | {"steps": 2, "window_stride": (16, 16, 16), "windows": "auto"} if rehearse else {}
    cohort = valid_cohort(la, ReadOptions(), 8)

    def compared(data: Path, folder: str, **keywords: Any) -> Any:
        done = mcnet.compare(data, output / folder, device=str(device), time_limit=minutes_left(), **keywords)
        if done.failures:
            raise mcnet.Refusal("; ".join(done.failures.values()))
        return None if done.not_run else done.tables[0].lines

    def prediction() -> Any:
        return speed.time_predictions(cohort, device, next((output / "default-la/runs").glob("mcnet-st-8-*")))

    for method in METHODS:
        yield f"1-replay-{method}", partial(replayed_and_eager, cohort, method, device)
    for method, count in (("mcnet", 8), ("mcnet", 16), ("supervised", 8)):
        cell = {"recipe": "paper", "methods": [method], "labelled": [count]}
        yield f"2-paper-{method}-{count}", partial(compared, la, "paper", **cell, **short)
    for name, data, count in (("la", la, 8), ("la", la, 1), ("abdomen", abdomen, 4)):
        cell = {"methods": ["mcnet-st"], "labelled": [count]} | (short or {"minutes": 3})
        if data:
            yield f"3-default-{name}-{count}", partial(compared, data, f"default-{name}", **cell)
    yield "4-paper-step", partial(speed.time_step, cohort, device, tiny)
    yield "4-default-step", partial(default_step, cohort, device, tiny)
    yield "4-prediction", prediction
    for study in (1, 2, 3):
        yield f"5-table-{study}", partial(compared, la, "paper", study=study, **short)


def main(
    la: tyro.conf.Positional[Path],
    output: Path,
    minutes: float = 25,
    abdomen: Path | None = None,
    device: str | None = None,
    rehearse: bool = False,
) -> None:
    """Work down the list.

    Args:
        la: The LA benchmark in the field's layout.
        output: Gets a JSON file for each piece, and the folders of `mcnet compare` with their records.
        minutes: Nothing starts that would end later.
        abdomen: The abdominal CT set. Without it, its run is left out.
        device: As for mcnet train.
        rehearse: Use a tiny network and two steps, only to see that the script runs.
    """
    deadline, chosen, failures = time.monotonic() + 60 * minutes, choose_device(device), {}

    def minutes_left() -> float:
        return max(deadline - time.monotonic(), 0) / 60

    for name, piece in work(la, abdomen, output, chosen, rehearse, minutes_left):
        path = output / f"{name}.json"
        if path.exists() or not minutes_left():
            continue
        with recording_failure(failures, name):
            if (result := piece()) is not None:
                write_json(path, {"device": describe(chosen).description, "torch": torch.__version__, "result": result})
    print(json.dumps({"done": sorted(path.stem for path in output.glob("*.json")), "failures": failures}, indent=1))
    sys.exit(bool(failures))


if __name__ == "__main__":
    tyro.cli(main)
