"""Voxels and the grid that places them in the patient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from mcnet.errors import Refusal, dimensions
from mcnet.files import AnyPath

MAX_VOXELS = 2**30
"""Per file, channels included: seven times a 512x512x600 CT."""
MAX_SHEAR = 2e-3
"""The cosine between two axes that still counts as a right angle. Headers round theirs to about 1e-4."""
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

Geometry = Literal["world", "spacing", "none"]


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Voxel index to RAS millimetres."""
    geometry: Geometry = "world"
    """What the affine can be trusted for: everything, the voxel size alone, or nothing."""
    stored_unit: str = "mm"
    """The unit of the file's header, which outputs repeat so that viewers overlay them."""

    @classmethod
    def plain(cls, shape: Sequence[int], spacing: Sequence[float] | None = None) -> "Grid":
        """The grid of a bare array."""
        if spacing is None:
            return cls(tuple(shape[:3]), geometry="none")
        if len(spacing) != 3 or not all(0 < size < math.inf for size in spacing):
            raise Refusal(f"The spacing must be three positive numbers in array order, not {tuple(spacing)}.")
        return cls(tuple(shape[:3]), np.diag([*map(float, spacing), 1.0]), "spacing")

    @property
    def measured(self) -> bool:
        return self.geometry != "none"

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> np.ndarray:
        return self.affine[:3, :3] / self.spacing

    @property
    def voxel_ml(self) -> float | None:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000 if self.measured else None

    def __str__(self) -> str:
        if not self.measured:
            return f"{dimensions(self.shape)} voxels with no geometry"
        origin = ", ".join(f"{value:.1f}" for value in self.affine[:3, 3])
        return f"{dimensions(self.shape)} voxels of {dimensions(self.spacing)} mm from ({origin})"


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: np.ndarray
    """Indexed (x, y, z), with a fourth axis where there are several channels."""
    grid: Grid
    notes: tuple[str, ...] = ()
    """What was assumed while reading."""

    @property
    def affine(self) -> np.ndarray:
        return self.grid.affine

    @property
    def channels(self) -> list[np.ndarray]:
        return [self.voxels] if self.voxels.ndim == 3 else list(np.moveaxis(self.voxels, 3, 0))

    def save(self, path: AnyPath) -> None:
        """Write a NIfTI file."""
        from mcnet.imaging.nifti import write_nifti

        write_nifti(Path(path), self)


def check_size(source: object, shape: Sequence[int]) -> None:
    """Readers call this on the header, before they allocate anything."""
    sizes = [int(size) for size in shape]
    if min(sizes, default=0) < 1 or math.prod(sizes) > MAX_VOXELS:
        raise Refusal(
            f"{source}: declares {dimensions(sizes)} voxels; the limit is 1 to {MAX_VOXELS:,}. "
            "If the header is right, crop or downsample the scan."
        )


def check_geometry(source: object, grid: Grid) -> None:
    sound = np.isfinite(grid.affine).all() and grid.spacing.min() > 1e-6 and np.abs(grid.affine).max() < 1e7
    if not sound or abs(np.linalg.det(grid.directions)) < 1e-3:
        raise Refusal(
            f"{source}: its spacing is zero or not a number, or its affine is singular. Repair the header or export "
            "the scan again."
        )
    shear = np.abs(grid.directions.T @ grid.directions - np.eye(3)).max()
    if shear > MAX_SHEAR:
        raise Refusal(
            f"{source}: its grid has {math.degrees(math.asin(shear)):.1f} degrees of shear, as gantry tilt causes. "
            "Resample it to a right-angled grid; dcm2niix and 3D Slicer both can."
        )
