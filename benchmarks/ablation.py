"""Takes one part at a time out of the default, and scores each variant on development cases."""

from pathlib import Path
from typing import Any

import tyro

import mcnet
from mcnet.cohort import Findings
from mcnet.cohort.layouts import find_cases
from mcnet.methods import Method
from mcnet.methods.self_training import MCNetST

VARIANTS: dict[str, tuple[Method, dict[str, Any]]] = {
    "default": (MCNetST(), {}),
    "no-self-training": (MCNetST(rounds=0), {}),
    "no-consistency": (MCNetST(consistency_weight=0.0), {}),
    "adamw": (MCNetST(), {"optimiser": "adamw", "learning_rate": 5e-3, "weight_decay": 0.01}),
    "no-bending-or-texture": (MCNetST(), {"elastic": 0.0, "texture": 0.0}),
    "no-shifted-pass": (MCNetST(), {"windows": "auto"}),
}


def main(
    data: tyro.conf.Positional[Path],
    output: tyro.conf.Positional[Path],
    variants: tuple[str, ...] = tuple(VARIANTS),
    labelled: int = 8,
    scored: int = 20,
    steps: int = 2400,
    patch_voxels: int = 36_000,
) -> None:
    """Each variant gets a folder of `compare` in `output`; the last `scored` training cases are scored."""
    found = find_cases(data, Findings())[0]
    development = [case.name for case in found if case.mask and not case.held_out][-scored:]
    for name in variants:
        method, changes = VARIANTS[name]
        flags = {"steps": steps, "patch_voxels": patch_voxels} | changes
        mcnet.compare(data, output / name, methods=[method], labelled=[labelled], cases=development, **flags)


if __name__ == "__main__":
    tyro.cli(main)
