"""How well flags and the review order find bad masks, on the test scans of finished runs. Prints JSON."""

import json
from pathlib import Path

import tyro

import mcnet
from mcnet.cohort import Findings
from mcnet.cohort.layouts import find_cases
from mcnet.experiments.records import read_records
from mcnet.imaging import ReadOptions, read_mask


def main(runs: tyro.conf.Positional[Path], data: Path, spacing: tuple[float, float, float] | None = None) -> None:
    """For each run and test scan: its Dice, its confidence and its flags.

    Args:
        runs: A folder that `mcnet compare` wrote.
        data: The data set that it was given.
        spacing: As it was given.
    """
    options, found = ReadOptions(spacing=spacing), []
    cases = [case for case in find_cases(data, Findings())[0] if case.held_out]
    for record in read_records(runs / "records"):
        model, rows = mcnet.load(runs / "runs" / record.name), {}
        for case in cases:
            scan = case.read(len(model.card.channels), options)
            result = model.predict(scan)
            dice = mcnet.evaluate(result.mask.voxels, read_mask(case.mask, scan.grid, options).values).mean["dice"]
            flags = sorted({flag for raised in result.flags.values() for flag in raised})
            rows[case.name] = [round(dice, 4), round(result.confidence, 4), flags]
        run = {"data": data.name, "labelled": record.cell.labelled, "subset": record.cell.subset}
        found.append(run | {"steps": record.training["steps"], "commit": record.versions["commit"], "cases": rows})
    print(json.dumps(found))


if __name__ == "__main__":
    tyro.cli(main)
