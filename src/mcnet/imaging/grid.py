"""The grid that places voxels in the patient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mcnet.errors import Refusal, dimensions

MAX_VOXELS = 2**30
"""Per file, channels included: seven times a 512x512x600 CT."""
MAX_SHEAR = 2e-3
"""The cosine between two axes that still counts as a right angle. Headers round theirs to about 1e-4."""
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

Geometry = Literal["world", "spacing", "none"]


@dataclass(frozen=True, eq=False)
class Grid:
    """Where a volume's voxels lie."""

    shape: tuple[int, ...]
    """In voxels: (x, y, z)."""
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Voxel index to RAS millimetres."""
    geometry: Geometry = "world"
    """What the affine can be trusted for: everything, the voxel size alone, or nothing."""
    stored_unit: str = "mm"
    """The unit of the file's header, which outputs repeat so that viewers overlay them."""
    from_header: bool = True
    """False for a plain array, whose spacing, if it has one, was given beside it."""

    @classmethod
    def plain(cls, shape: Sequence[int], spacing: Sequence[float] | None = None) -> "Grid":
        """The grid of a plain array."""
        if spacing is None:
            return cls(tuple(shape[:3]), geometry="none", from_header=False)
        if len(spacing) != 3 or not all(0 < size < math.inf for size in spacing):
            raise Refusal(f"The spacing must be three positive numbers in array order, not {tuple(spacing)}.")
        return cls(tuple(shape[:3]), np.diag([*map(float, spacing), 1.0]), "spacing", from_header=False)

    def oriented(self, codes: str) -> "Grid":
        """With the axes pointing as three letters say: LPS is towards left, posterior and superior."""
        axes = ["RLAPSI".find(letter) for letter in codes.upper()]
        if sorted(axis // 2 for axis in axes) != [0, 1, 2]:
            raise Refusal(f"--orientation takes one letter of each of R/L, A/P and S/I, such as LPS, not {codes!r}.")
        if not self.measured:
            raise Refusal("--orientation needs the voxel size too. Give --spacing.")
        affine = np.diag([0, 0, 0, 1.0])
        for column, axis in enumerate(axes):
            affine[axis // 2, column] = self.spacing[column] * (-1) ** axis
        return Grid(self.shape, affine, "world", self.stored_unit)

    @property
    def measured(self) -> bool:
        """Whether the voxel size is known."""
        return self.geometry != "none"

    @property
    def is_placeholder(self) -> bool:
        """Whether the affine is what a program writes that never knew the true one: unit steps from the origin."""
        return bool(np.allclose(np.abs(self.affine), np.eye(4)))

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres along each array axis."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> np.ndarray:
        """Columns: the RAS direction of each array axis."""
        return self.affine[:3, :3] / self.spacing

    @property
    def voxel_ml(self) -> float | None:
        """One voxel's volume; None without geometry."""
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000 if self.measured else None

    @property
    def voxel_size(self) -> float:
        """What a voxel adds to a volume: millilitres, or 1 without geometry."""
        return self.voxel_ml or 1.0

    def __str__(self) -> str:
        if not self.measured:
            return f"{dimensions(self.shape)} voxels with no geometry"
        origin = ", ".join(f"{value:.1f}" for value in self.affine[:3, 3])
        return f"{dimensions(self.shape)} voxels of {dimensions(self.spacing)} mm from ({origin})"


def check_size(source: object, shape: Sequence[int]) -> None:
    """Readers call this on the header, before they allocate anything."""
    sizes = [int(size) for size in shape]
    if min(sizes, default=0) < 1 or math.prod(sizes) > MAX_VOXELS:
        raise Refusal(
            f"{source}: declares {dimensions(sizes)} voxels; the limit is 1 to {MAX_VOXELS:,}. "
            "If the header is right, crop or downsample the scan."
        )


def check_geometry(source: object, grid: Grid) -> None:
    """Refuse an affine that is singular, not finite or sheared."""
    is_valid = np.isfinite(grid.affine).all() and grid.spacing.min() > 1e-6 and np.abs(grid.affine).max() < 1e7
    if not is_valid or abs(np.linalg.det(grid.directions)) < 1e-3:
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
