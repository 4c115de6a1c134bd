"""Peak memory and preparation time on large synthetic input, printed as JSON. Needs Linux and 5 GB of scratch space."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mcnet.imaging import Grid, Volume

# A fresh process for each figure, which reports its own high-water mark.
_MEASURED = """
import sys, re, mcnet.cli
status = mcnet.cli.main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def measured(*arguments: object) -> dict[str, float]:
    began = time.perf_counter()
    command = [sys.executable, "-c", _MEASURED, *map(str, arguments), "--device", "cpu"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {"peak_gib": int(output.split()[-1]) / 2**20, "seconds": time.perf_counter() - began}


def synthetic_ct(shape: tuple[int, int, int], spacing: tuple[float, ...], seed: int) -> tuple[Volume, Volume]:
    """Ten bars of rising density, in soft tissue, in air."""
    labels = np.zeros(shape, np.uint8)
    x, y, z = (side // 12 for side in shape)
    for value in range(1, 11):
        labels[3 * x : 9 * x, 3 * y : 9 * y, value * z : (value + 1) * z] = value
    image = np.random.default_rng(seed).integers(-20, 20, shape, np.int16) + 60 * labels.astype(np.int16)
    image[:x] = -1000
    grid = Grid(shape, np.diag([*spacing, 1.0]))
    return Volume(image, grid), Volume(labels, grid)


def write_cohort(folder: Path, count: int) -> Path:
    for number in range(count):
        scan, mask = synthetic_ct((96, 96, 96), (1.0, 1.0, 1.0), number)
        scan.save(folder / "images" / f"{number:04d}.nii")
        if number < 8:
            mask.save(folder / "labels" / f"{number:04d}.nii")
    return folder


def main() -> None:
    result = {}
    with tempfile.TemporaryDirectory() as scratch:
        root, native = Path(scratch), ("--target-spacing", 1, 1, 1, "--no-predict")
        for count in (80, 800):
            data, run = write_cohort(root / f"data{count}", count), root / f"run{count}"
            figures = measured("train", data, "-o", run, "--steps", 200, "--memory-gb", 0.1, *native)
            in_loop = json.loads((run / "model.json").read_text())["training"]["seconds"]
            result[f"train on {count} scans of 96x96x96"] = figures | {
                "seconds_outside_the_loop": figures["seconds"] - in_loop
            }
        synthetic_ct((512, 512, 600), (0.8, 0.8, 1.0), 0)[0].save(root / "ct.nii.gz")
        figures = measured("predict", "-m", root / "run80", "-i", root / "ct.nii.gz", "-o", root / "out")
        result["predict 512x512x600, 10 classes, at 1 mm"] = figures
    print(json.dumps({"cores": os.cpu_count(), **result}, indent=1))


if __name__ == "__main__":
    main()
