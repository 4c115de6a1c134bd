"""All that needs a GPU, most wanted first. Each result is saved as it comes, and a later call skips what is done."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import speed
import torch
import tyro
from torch.profiler import ProfilerActivity, profile

import mcnet
from mcnet.cohort import Cohort
from mcnet.errors import recording_failure
from mcnet.experiments.studies import STUDIES, Row
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS
from mcnet.runtime.devices import choose_device, describe
from mcnet.storage.files import write_json
from mcnet.training.loop import advance, stretch_length
from mcnet.training.trainer import Trainer
from mcnet.workflows.check import valid_cohort

PROGRESS_COMPARED = (0.77, 0.8, 0.83, 0.86, 0.89, 0.92)
"""Far apart, so that a rate or a ramp that was recorded into the graph would show."""
KERNELS_SHOWN = 25
TINY = {"width": 2, "patch": (16, 16, 16)}


def replayed_and_eager(cohort: Cohort, method: str, device: torch.device) -> list[list[float]]:
    """By both paths: the total loss at a few steps of the last phase, then how far the weights have moved."""
    few, found = replace(cohort, cases=cohort.labelled[:2] + cohort.unlabelled[:2]), []
    for is_replayed in (True, False):
        trainer = speed.trainer_of(few, method, "auto", device, width=4, patch=(32, 32, 32), precision="float32")
        trainer.replays, start = is_replayed, weights_of(trainer)
        with closing(trainer.loader):
            losses = []
            for progress in PROGRESS_COMPARED:
                trainer.position.step = int(progress * trainer.config.budget.steps)
                trainer.step()
                losses.append(sum(trainer.settle().values()))
        found.append([*losses, float((weights_of(trainer) - start).norm())])
    return found


def weights_of(trainer: Trainer) -> torch.Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in trainer.nets.student.parameters()])


def profiled_step(cohort: Cohort, method: str, recipe: str, device: torch.device, flags: dict[str, Any]) -> Any:
    """As the training loop takes it, with its look at the losses."""
    trainer = speed.trainer_of(cohort, method, recipe, device, **flags)
    on_gpu = device.type == "cuda"
    with closing(trainer.loader):
        steps = stretch_length(device, speed.seconds(partial(advance, trainer, 5), 1, warm_ups=1) / 5)
        stretch = partial(advance, trainer, steps)
        seconds = speed.seconds(stretch, 10 if on_gpu else 1) / steps
        with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as profiled:
            speed.seconds(stretch, 1)
    kernels = Counter({event.key: event.self_device_time_total / 1e6 / steps for event in profiled.key_averages()})
    return {
        "step_s": seconds,
        "steps_between_looks": steps,
        "busy_share": kernels.total() / seconds,
        "patch": trainer.config.plan.patch,
        "longest_kernels_s": [(name[:120], own) for name, own in kernels.most_common(KERNELS_SHOWN)],
    }


def paper_cells() -> dict[str, dict[str, Any]]:
    """The runs of tables 1 to 3 by name, as keywords of `compare`: the paper's main claim first, then by labels."""
    rows: list[Row] = []
    for row in (row for study in (1, 2, 3) for row in STUDIES[study].rows):
        if not any((row.method, row.variant) == (other.method, other.variant) for other in rows):
            rows.append(row)
    cells = {}
    for count, row in product((8, 16, 80), rows):
        if count in row.published:
            cells[f"{row.label.lower()}-{count}"] = {"methods": [row.method], "labelled": [count], **row.variant}
    first = {f"2-{name}": cells.pop(name) for name in ("mc-net-8", "mc-net-16", "v-net-8")}
    return first | {f"5-{name}": cell for name, cell in cells.items()}


def pieces(
    la: Path,
    abdomen: Path | None,
    output: Path,
    device: torch.device,
    rehearse: bool,
    minutes_left: Callable[[], float],
) -> dict[str, Callable[[], Any]]:
    """By name, which starts with the piece's rank. One that gives None has not finished."""
    tiny = TINY if rehearse else {}
    short = tiny | {"steps": 2, "window_stride": (16, 16, 16), "windows": "auto"} if rehearse else {}
    cohort = cache(partial(valid_cohort, la, ReadOptions(), 8))

    def compared(data: Path, name: str, **keywords: Any) -> Any:
        done = mcnet.compare(data, output / name, device=str(device), time_limit=minutes_left(), **keywords)
        if done.failures:
            raise mcnet.Refusal("; ".join(done.failures.values()))
        return None if done.not_run else done.tables[0].lines

    def replayed(method: str) -> Any:
        return replayed_and_eager(cohort(), method, device)

    def prediction() -> Any:
        return speed.time_predictions(cohort(), device, max(output.glob("3-default-la-*/runs/*")))

    work: dict[str, Callable[[], Any]] = {f"1-replay-{method}": partial(replayed, method) for method in METHODS}
    for name, cell in paper_cells().items():
        work[name] = partial(compared, la, name, recipe="paper", **cell, **short)
    for label, data, count in (("la", la, 8), ("la", la, 1), ("abdomen", abdomen, 4)):
        name, budget = f"3-default-{label}-{count}", short or {"minutes": 3}
        if data:
            work[name] = partial(compared, data, name, methods=["mcnet-st"], labelled=[count], **budget)
    work["4-paper-step"] = lambda: speed.time_step(cohort(), device, tiny)
    work["4-paper-profile"] = lambda: profiled_step(cohort(), "mcnet", "paper", device, tiny)
    work["4-default-profile"] = lambda: profiled_step(cohort(), "mcnet-st", "auto", device, tiny)
    work["4-prediction"] = prediction
    return dict(sorted(work.items(), key=lambda piece: piece[0][0]))


def main(
    la: tyro.conf.Positional[Path],
    output: Path,
    minutes: float = 25,
    abdomen: Path | None = None,
    only: str = "*",
    device: str | None = None,
    rehearse: bool = False,
) -> None:
    """Work down the list.

    Args:
        la: The LA benchmark in the field's layout.
        output: Gets a JSON file for each piece, and for each run a folder of `mcnet compare` with its record.
        minutes: Nothing starts that would end later.
        abdomen: The abdominal CT set. Without it, its run is left out.
        only: The pieces whose names match, such as "5-*-8". Calls with different pieces can run side by side.
        device: As for mcnet train.
        rehearse: Use a tiny network and two steps, only to see that the script runs.
    """
    deadline, chosen, failures = time.monotonic() + 60 * minutes, choose_device(device), {}

    def minutes_left() -> float:
        return max(deadline - time.monotonic(), 0) / 60

    for name, piece in pieces(la, abdomen, output, chosen, rehearse, minutes_left).items():
        path = output / f"{name}.json"
        if path.exists() or not minutes_left() or not fnmatch(name, only):
            continue
        with recording_failure(failures, name):
            if (result := piece()) is not None:
                write_json(path, {"device": describe(chosen).description, "torch": torch.__version__, "result": result})
    print(json.dumps({"done": sorted(path.stem for path in output.glob("*.json")), "failures": failures}, indent=1))
    sys.exit(bool(failures))


if __name__ == "__main__":
    tyro.cli(main)
