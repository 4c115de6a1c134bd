"""Lays out ACDC with people's scribbles in place of its training masks."""

import json
from pathlib import Path

import h5py
import numpy as np
import tyro

from mcnet.cohort import Findings
from mcnet.cohort.declarations import read_case_list
from mcnet.cohort.layouts import find_cases

LABELS = {"background": 0, "right ventricle": 1, "myocardium": 2, "left ventricle": 3, "ignore": 4}


def main(acdc: Path, scribbles: Path, output: Path, scored: Path | None = None) -> None:
    """Write a data set for `mcnet compare`.

    Args:
        acdc: The HDF5 data set.
        scribbles: One array for each training case, with 4 where nothing is drawn.
        output: A new folder.
        scored: A list of training cases to hold out in place of the test scans.
    """
    cases = find_cases(acdc, Findings())[0]
    tested = read_case_list(scored) if scored else [case.name for case in cases if case.held_out]
    trained = [case.name for case in cases if not case.held_out and case.name not in tested]
    output.mkdir(parents=True)
    for case in (case for case in cases if case.name in trained + tested):
        with h5py.File(case.images[0]) as source, h5py.File(output / f"{case.name}.h5", "w") as file:
            file["image"] = source["image"][()]
            file["label"] = np.load(scribbles / f"{case.name}.npy") if case.name in trained else source["label"][()]
    (output / "train.list").write_text("\n".join(trained))
    (output / "test.list").write_text("\n".join(tested))
    (output / "dataset.json").write_text(json.dumps({"labels": LABELS}))


if __name__ == "__main__":
    tyro.cli(main)
