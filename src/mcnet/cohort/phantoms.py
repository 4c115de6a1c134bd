"""Synthetic scans for the demo and the tests. They depict nobody."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mcnet.imaging import Grid, Volume
from mcnet.storage.files import write_json


def phantom(seed: int, shape: tuple[int, int, int] = (48, 48, 40)) -> tuple[Volume, Volume]:
    """A scan and its mask: a bright, lumpy chamber in a dark wall, among wall-less decoys of the same brightness.

    No threshold finds the chamber, and contrast, shading and noise differ from scan to scan.
    """
    rng = np.random.default_rng(seed)
    points = np.moveaxis(np.indices(shape), 0, -1) / np.array(shape) * 2 - 1

    def smooth(width: float) -> np.ndarray:
        values = ndimage.gaussian_filter(rng.standard_normal(shape), width * min(shape), mode="wrap")
        return (values - values.mean()) / values.std()

    def blob(centre: np.ndarray, radius: float) -> np.ndarray:
        turned = (points - centre) @ Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
        return np.linalg.norm(turned / (radius * rng.uniform(0.75, 1.25, 3)), axis=-1) + 0.09 * smooth(0.08)

    image, blood = 0.45 + 0.1 * smooth(0.05), rng.uniform(0.7, 1.0)
    for _ in range(5):
        image[blob(rng.uniform(-0.9, 0.9, 3), rng.uniform(0.15, 0.3)) < 1] = blood
    depth = blob(rng.uniform(-0.25, 0.25, 3), rng.uniform(0.42, 0.58))
    labels = np.select([depth < 0.7, depth < 1], [1, 2], 0).astype(np.uint8)
    image = np.select([labels == 1, labels == 2], [blood, rng.uniform(0.15, 0.32)], image)
    image = ndimage.gaussian_filter(image, 0.7) * np.exp(0.15 * smooth(0.3))
    image = np.abs(image + rng.normal(0, rng.uniform(0.05, 0.14), shape)) * rng.uniform(200, 900)
    affine = np.diag([1.5, 1.5, 1.8, 1.0])
    affine[:3, 3] = rng.uniform(-60, -20, 3)
    grid = Grid(shape, affine)
    return Volume(image.astype(np.int16), grid), Volume(labels, grid)


def write_phantoms(
    folder: Path, labelled: int, unlabelled: int, held_out: int, shape: tuple[int, int, int] = (48, 48, 40)
) -> None:
    """A cohort in the Decathlon layout."""
    for number in range(labelled + unlabelled + held_out):
        scan, mask = phantom(number, shape)
        name, tested = f"phantom_{number:02d}.nii.gz", number >= labelled + unlabelled
        scan.save(folder / ("imagesTs" if tested else "imagesTr") / name)
        if tested or number < labelled:
            mask.save(folder / ("labelsTs" if tested else "labelsTr") / name)
    description = {"name": "Synthetic phantoms", "channel_names": {"0": "synthetic MR"}}
    write_json(folder / "dataset.json", description | {"labels": {"background": 0, "chamber": 1, "wall": 2}})
