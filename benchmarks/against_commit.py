"""Times the default's training step at this checkout and at an earlier commit, in turns, and prints JSON."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tyro

ROOT = Path(__file__).parents[1]
SAME_SIZE = "--labelled 2 --patch 48 48 32 --width 8 --target-spacing 3 3 3 --rounds 0 --no-predict --device cpu"


def step_ms(source: Path, data: Path, steps: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        command = [sys.executable, "-m", "mcnet", "train", data, "-o", run, "--steps", str(steps), *SAME_SIZE.split()]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source / "src")}, check=True, capture_output=True)
        return 1000 * json.loads((run / "model.json").read_text())["training"]["seconds"] / steps


def main(commit: tyro.conf.Positional[str], data: list[Path], steps: int = 40, turns: int = 2) -> None:
    """Compare the two on each cohort.

    Args:
        commit: The earlier commit.
        data: Cohorts with at least two masks.
        steps: Of each timed run.
        turns: How many runs each side gets. The median counts.
    """
    result = {}
    with tempfile.TemporaryDirectory() as earlier:
        subprocess.run(["git", "clone", "-q", ROOT, earlier], check=True)
        subprocess.run(["git", "-C", earlier, "checkout", "-q", commit], check=True)
        for cohort in data:
            times = [[step_ms(source, cohort, steps) for source in (Path(earlier), ROOT)] for _ in range(turns)]
            before, now = (statistics.median(side) for side in zip(*times, strict=True))
            result[cohort.name] = {"before_ms": before, "now_ms": now, "ratio": before / now}
    print(json.dumps({"commit": commit, "threads": os.environ.get("OMP_NUM_THREADS"), **result}, indent=1))


if __name__ == "__main__":
    tyro.cli(main)
