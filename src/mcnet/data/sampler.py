"""Where each patch comes from, and how it is warped."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from mcnet.cohort import Plan
from mcnet.config.groups import AugmentationConfig

# A quarter turn followed by one mirroring gives these four and no others: the paper never shows a scan as it is.
_MIRRORINGS = np.array([[[-1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]], [[0, -1], [-1, 0]]])
_KNOTS = 5

Points = Sequence[np.ndarray]
"""Voxel indices, in groups that are drawn from equally often."""


@dataclass(frozen=True, eq=False)
class Placement:
    """The patch's voxel at offset d from its middle is the scan's point `centre + matrix @ d`."""

    scan: int
    matrix: np.ndarray
    centre: np.ndarray
    deformation: np.ndarray | None = None
    """An elastic deformation: a further shift, in the scan's voxels, given at (x, y, z) knots spread over the patch."""


@lru_cache(maxsize=8)
def _shuffled(seed: int, scans: range, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, scans.start, epoch]).permutation(scans)


@dataclass(frozen=True)
class Sampler:
    """A draw depends on the seed, the patch's number and the known foreground alone, so there is no state to save."""

    plan: Plan
    augmentation: AugmentationConfig
    seed: int
    shapes: list[tuple[int, int, int]]

    def scan(self, scans: range, number: int) -> int:
        """That of the `number`th patch of a stream that walks through `scans`, reshuffling them when it runs out."""
        epoch, place = divmod(number, len(scans))
        return int(_shuffled(self.seed, scans, epoch)[place])

    def place(self, scan: int, foreground: Points, scans: range, number: int, drawn: Points = ()) -> Placement:
        """Place one patch.

        Args:
            scan: The scan to cut it from.
            foreground: That scan's known or predicted foreground points, by class.
            scans: The stream that the patch belongs to.
            number: Its place in that stream.
            drawn: Points that are known, if the scan is only partly outlined. A patch without any would teach nothing.
        """
        rng = np.random.default_rng([self.seed, 1, scans.start, number])
        shape, mirroring = np.array(self.shapes[scan]), self._mirroring(rng)
        matrix = self._warp(rng) @ mirroring
        if self.augmentation.crop == "paper":
            return Placement(scan, matrix, self._paper_centre(rng, shape, mirroring), self._elastic_deformation(rng))
        # By turns and not by chance: a batch with no foreground at all gives the Dice loss no gradient.
        share = self.augmentation.foreground_share if self.plan.sparse else 0
        favoured = foreground if int((number + 1) * share) > int(number * share) else drawn
        centre = _free_centre(rng, shape, np.abs(mirroring) @ self.plan.patch, favoured)
        return Placement(scan, matrix, centre, self._elastic_deformation(rng))

    def _elastic_deformation(self, rng: np.random.Generator) -> np.ndarray | None:
        """Thick slices are deformed in their own plane only, and all alike."""
        if not self.augmentation.elastic:
            return None
        free, spacing = np.arange(3) != self.plan.slice_axis, np.array(self.plan.spacing)
        side = np.exp(np.log(self.plan.patch * spacing)[free].mean())
        shifts = rng.normal(0, rng.uniform(0, self.augmentation.elastic * side), (*np.where(free, _KNOTS, 1), 3))
        return shifts * free / spacing

    def _mirroring(self, rng: np.random.Generator) -> np.ndarray:
        matrix = np.eye(3)
        if self.augmentation.quarter_turns:
            plane = [axis for axis in range(3) if axis != self.plan.slice_axis][:2]
            matrix[np.ix_(plane, plane)] = _MIRRORINGS[rng.integers(4)]
        for axis in self.plan.flip_axes if self.augmentation.flips else ():
            matrix[axis] *= rng.choice([-1, 1])
        return matrix

    def _warp(self, rng: np.random.Generator) -> np.ndarray:
        """Rotation and scaling in millimetres; thick slices are only rotated and scaled in their own plane."""
        rotation, scaling = self.augmentation.rotation, self.augmentation.scaling
        angles = rng.uniform(-1, 1, 3) * rotation
        scales = (1 + scaling) ** (0.7 * rng.uniform(-1, 1) + 0.3 * rng.uniform(-1, 1, 3))
        if self.plan.slice_axis is not None:
            across = np.arange(3) == self.plan.slice_axis
            angles, scales = angles * across, np.where(across, 1, scales)
        spacing = np.array(self.plan.spacing)
        return Rotation.from_rotvec(angles, degrees=True).as_matrix() * scales * spacing / spacing[:, None]

    def _paper_centre(self, rng: np.random.Generator, shape: np.ndarray, mirroring: np.ndarray) -> np.ndarray:
        patch, seen = np.array(self.plan.patch), (np.abs(mirroring.T) @ shape).astype(int)
        padding = np.maximum((patch - seen) // 2 + 3, 0) * (seen <= patch).any()
        corner = rng.integers(seen + 2 * padding - patch) - padding
        return (shape - 1) / 2 + mirroring @ (corner + (patch - seen) / 2)


def _free_centre(
    rng: np.random.Generator, shape: np.ndarray, size: np.ndarray, near: Sequence[np.ndarray]
) -> np.ndarray:
    # Patches overhang a little, as the padded scan does at prediction.
    reach = np.abs(shape - size) / 2 + size / 10
    offset = rng.uniform(-reach, reach)
    if near:
        point = rng.choice(near[int(rng.integers(len(near)))]) + rng.uniform(-0.25, 0.25, 3) * size
        offset = np.clip(point - (shape - 1) / 2, -reach, reach)
    # On whole voxels, so that thick slices are never blended.
    return np.round((shape - size) / 2 + offset) + (size - 1) / 2
