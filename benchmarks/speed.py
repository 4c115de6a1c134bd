"""Times the tuned path beside the plain baseline on the LA benchmark, and prints the figures as JSON."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from plain import PlainNet, host_patch, mcnet_loss, sliding_windows

import mcnet
from mcnet.cohort import Cohort
from mcnet.experiments.scoring import score_model
from mcnet.imaging import ReadOptions
from mcnet.inference import Model
from mcnet.inference.card import Card, Testing
from mcnet.methods import METHODS
from mcnet.runtime.devices import GIB, choose_device, describe
from mcnet.runtime.ranks import Ranks
from mcnet.training.fitting import make_trainer
from mcnet.training.request import Request
from mcnet.training.schedule import clock_values
from mcnet.training.trainer import Trainer
from mcnet.workflows.check import valid_cohort

Part = Literal["help", "step", "windows", "methods", "predict"]


def seconds(work: Callable[[], Any], repeats: int, warm_ups: int = 0) -> float:
    def run(count: int) -> None:
        for _ in range(count):
            work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    run(warm_ups)
    began = time.perf_counter()
    run(repeats)
    return (time.perf_counter() - began) / repeats


def trainer_of(cohort: Cohort, method: str, recipe: str, device: torch.device, **flags: Any) -> Trainer:
    request = Request.of(METHODS[method](), recipe, 0, flags, describe(device)).sized_for(cohort)
    return make_trainer(cohort, request.method, request.resolved(cohort), Ranks(device), Path())


def baseline_of(trainer: Trainer) -> Callable[[], float]:
    """Steps from the trainer's present weights, on the patches that the trainer will see."""
    network, store = PlainNet(trainer.nets.student), trainer.loader.store
    optimiser = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=1e-4)
    scans = [store.images.block(scan)[0].float().cpu().numpy() for scan in range(len(store.cases))]
    masks = [mask.numpy() for mask in store.whole_masks()]
    steps, device, patch = iter(range(6000)), trainer.ranks.device, trainer.config.plan.patch

    def step() -> float:
        number = next(steps)
        places = trainer.loader.placements(number, (2, 2))
        images = np.stack([host_patch(scans[one.scan], one, patch) for one in places])
        labels = np.stack([host_patch(masks[one.scan], one, patch) > 0 for one in places[:2]])
        ramp = clock_values(trainer.config.optimiser, 0, (number + 1) / 6000)[2]
        loss = mcnet_loss(
            network, torch.tensor(images, device=device)[:, None], torch.tensor(labels, device=device), ramp
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def time_step(cohort: Cohort, device: torch.device, flags: dict[str, Any]) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    counts = (50, 10) if on_gpu else (2, 1)
    # Dropout is off for this comparison only, because the two paths draw it differently.
    trainer = trainer_of(cohort, "mcnet", "paper", device, dropout=0.0, **flags)
    baseline, losses = baseline_of(trainer), []
    for _ in range(10 if on_gpu else 2):
        trainer.step()
        losses.append([baseline(), sum(trainer.settle().values())])
    trainer = trainer_of(cohort, "mcnet", "paper", device, **flags)
    plain = seconds(baseline_of(trainer), *counts)
    del baseline
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    tuned = seconds(trainer.step, *counts)
    memory = torch.cuda.max_memory_reserved() / GIB if on_gpu else None
    return {"baseline_s": plain, "tuned_s": tuned, "speed_up": plain / tuned, "gpu_gib": memory, "losses": losses}


def time_windows(cohort: Cohort, device: torch.device, folder: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    if folder:
        model = mcnet.load(folder, str(device))
    else:
        trainer = trainer_of(cohort, "mcnet", "paper", device, **flags)
        plan, network = trainer.config.plan, trainer.network
        with torch.no_grad():
            # An untrained network gives one answer everywhere until batch norm has seen a patch.
            for module in network.modules():
                if isinstance(module, torch.nn.BatchNorm3d):
                    module.momentum = 1.0
            network(trainer.loader.cut(0, (1, 0), [0.0] * 4).images)
        testing = Testing("paper", trainer.config.testing.window_stride, (0, 1), "none")
        model = Model(Card(plan, cohort.classes, cohort.channels, network.spec, testing, {}), network, "", device)
    scan, card, found = cohort.scorable[0].read(1, cohort.options), model.card, {}
    network, image = PlainNet(model.network).eval().to(device), card.plan.prepare(scan)[0]
    counts = (5, 2) if device.type == "cuda" else (1, 0)
    plain = seconds(
        lambda: found.update(plain=sliding_windows(network, image, card.plan.patch, card.testing.stride)), *counts
    )
    paper = seconds(lambda: found.update(tuned=model.predict(scan, windows="paper", probabilities=True)), *counts)
    auto = seconds(lambda: model.predict(scan, windows="auto"), 3, 1)
    result = {
        "scan": scan.grid.shape,
        "baseline_s": plain,
        "paper_windows_s": paper,
        "auto_windows_s": auto,
        "paper_speed_up": plain / paper,
        "auto_speed_up": plain / auto,
        "largest_probability_difference": float(
            np.abs(found["tuned"].probabilities.voxels[..., 1] - found["plain"]).max()
        ),
        "equal_voxels": float(np.mean((found["plain"] > 0.5) == (found["tuned"].mask.voxels > 0))),
    }
    for windows in ("paper", "auto") if folder else ():
        result[f"{windows}_dice"] = score_model(model, cohort.scorable, cohort, windows=windows).evaluation.mean["dice"]
    return result


def time_methods(cohort: Cohort, device: torch.device, flags: dict[str, Any]) -> dict[str, Any]:
    recipe, counts = ("paper", (30, 25)) if device.type == "cuda" else ("auto", (20, 3))
    few, times = replace(cohort, cases=cohort.labelled + cohort.unlabelled[:4]), {}
    for name in METHODS:
        trainer = trainer_of(few, name, recipe, device, **flags)
        trainer.position.step = trainer.config.budget.steps // 2  # Past any pre-training.
        times[name] = seconds(trainer.step, *counts)
    return {"recipe": recipe, "patch": trainer.config.plan.patch, "step_s": times}


def time_predictions(cohort: Cohort, device: torch.device, folder: Path | None) -> dict[str, Any]:
    """Each test scan once, already read, after one other scan has warmed the model up."""
    if folder is None:
        sys.exit("Timing predictions needs --model.")
    model = mcnet.load(folder, str(device))
    model.predict(cohort.labelled[0].read(1, cohort.options))
    times = [seconds(partial(model.predict, case.read(1, cohort.options)), 1) for case in cohort.scorable]
    return {"scans": len(times), "median_s": np.median(times), "longest_s": max(times), "patch": model.card.plan.patch}


def main(
    data: tyro.conf.Positional[Path],
    parts: tuple[Part, ...] = ("help", "step", "windows", "methods"),
    device: str | None = None,
    model: Path | None = None,
    rehearse: bool = False,
) -> None:
    """Benchmark speed.

    Args:
        data: The LA benchmark in the field's layout.
        parts: What to time.
        device: As for mcnet train.
        model: A trained model. `predict` times it; `windows` takes a paper model in place of an untrained one, and
            scores it with both kinds of windows.
        rehearse: Use a tiny network, only to see that the script runs.
    """
    chosen, cohort = choose_device(device), valid_cohort(data, ReadOptions(), 2 if rehearse else 8)
    flags = {"width": 2, "patch": (16, 16, 16)} if rehearse else {}
    helping = [sys.executable, "-m", "mcnet", "--help"]
    work: dict[str, Callable[[], Any]] = {
        "help": lambda: {"seconds": seconds(lambda: subprocess.run(helping, check=True, capture_output=True), 10, 1)},
        "step": lambda: time_step(cohort, chosen, flags),
        "windows": lambda: time_windows(cohort, chosen, model, flags),
        "methods": lambda: time_methods(cohort, chosen, flags),
        "predict": lambda: time_predictions(cohort, chosen, model),
    }
    print(
        json.dumps(
            {"device": describe(chosen).description, "torch": torch.__version__}
            | {part: work[part]() for part in parts},
            indent=1,
        )
    )


if __name__ == "__main__":
    tyro.cli(main)
