"""Writes a table of a data set in which only the scans that `mcnet suggest` names keep their masks."""

import shutil
from pathlib import Path

import tyro

import mcnet
from mcnet.cohort import Findings
from mcnet.cohort.layouts import find_cases
from mcnet.storage.files import write_csv


def main(data: tyro.conf.Positional[Path], output: Path, count: int) -> None:
    """Make a folder for `mcnet compare`, whose first `count` masks are the suggested ones.

    Args:
        data: A one-channel data set with masks throughout. Suggesting reads none of them.
        output: A new folder.
        count: How many scans to name.
    """
    named = mcnet.suggest(data, count)
    cases = sorted(find_cases(data.resolve(), Findings())[0], key=lambda case: case.name not in named)
    rows = [(case.name, case.images[0], case.mask, "test" if case.held_out else "train") for case in cases]
    write_csv(output / "cases.csv", ("case", "image", "mask", "split"), rows)
    if (data / "dataset.json").exists():
        shutil.copy(data / "dataset.json", output)
    print(*named)


if __name__ == "__main__":
    tyro.cli(main)
