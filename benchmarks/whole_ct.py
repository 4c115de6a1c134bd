"""Times `mcnet predict` from file to mask on a real CT, and on that CT grown to 512x512x600. Prints JSON."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import tyro
from scale import measured

import mcnet
from mcnet.imaging import Grid, Volume
from mcnet.imaging.resampling import resample


def grown(scan: Volume) -> Volume:
    """Resampled to 512x512 in slices of 1 mm, which are repeated until there are 600."""
    shape = (512, 512, round(scan.grid.shape[2] * scan.grid.spacing[2]))
    affine = scan.grid.affine @ np.diag([*np.divide(scan.grid.shape, shape), 1])
    voxels = resample(scan.voxels.astype(np.float32), shape).astype(np.int16).take(range(600), 2, mode="wrap")
    return Volume(voxels, Grid(voxels.shape, affine))


def main(model: tyro.conf.Positional[Path], scan: tyro.conf.Positional[Path]) -> None:
    """Each figure is a whole command: start-up, reading, the mask, the uncertainty map and the report.

    Args:
        model: A model trained on CT.
        scan: A CT with its slices along the last axis.
    """
    volume, result = mcnet.read_volume(scan), {"cores": os.cpu_count()}
    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch) / "large.nii.gz"
        grown(volume).save(large)
        for name, path in {"x".join(map(str, volume.grid.shape)): scan, "512x512x600": large}.items():
            result[name] = measured("predict", "-m", model, "-i", path, "-o", Path(scratch) / name)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    tyro.cli(main)
