"""Simulates one round of outlining the suggested scans, against as many random ones; prints test Dice as JSON."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tyro

import mcnet
from mcnet.cohort import Case, Findings
from mcnet.cohort.layouts import find_cases
from mcnet.experiments.scoring import score_model
from mcnet.storage.files import write_csv


def table(path: Path, pool: list[Case], outlined: set[str]) -> Path:
    rows = [(case.name, case.images[0], case.mask if case.name in outlined else "") for case in pool]
    write_csv(path, ("case", "image", "mask"), rows)
    return path


def main(
    data: tyro.conf.Positional[Path],
    first: int = 3,
    steps: int = 400,
    seeds: tuple[int, ...] = (0, 1, 2),
) -> None:
    """`data` is a one-channel data set with masks throughout; its last 20 training cases take no part."""
    cases = find_cases(data.resolve(), Findings())[0]
    pool, test = [case for case in cases if not case.held_out][:-20], [case for case in cases if case.held_out]
    whole = mcnet.check(data).cohort
    start, rounds = {case.name for case in pool[:first]}, {}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            root, train = Path(scratch), partial(mcnet.train, steps=steps, seed=seed)
            models = {"before": train(table(root / "before.csv", pool, start), root / "before")}
            suggested = {path.name.removesuffix(".seg.nrrd") for path in (root / "before/outline_next").iterdir()}
            drawn = np.random.default_rng(seed).choice([case.name for case in pool[first:]], len(suggested), False)
            for name, added in (("suggested", suggested), ("random", set(drawn))):
                cohort = table(root / f"{name}.csv", pool, start | added)
                models[name] = train(cohort, root / name, start_from=root / "before", predict=False)
        rounds[seed] = {name: score_model(model, test, whole).evaluation.mean["dice"] for name, model in models.items()}
    print(
        json.dumps(
            {"data": data.name, "first": first, "added": len(suggested), "steps": steps, "dice": rounds}, indent=1
        )
    )


if __name__ == "__main__":
    tyro.cli(main)
