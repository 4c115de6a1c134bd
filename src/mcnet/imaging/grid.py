"""The grid that places voxels in the patient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from mcnet.errors import Refusal, dimensions

MAX_VOXELS = 2**30
"""Per file, channels included: seven times a 512x512x600 CT."""
_RIGHT_ANGLE = 2e-3
"""The cosine between two axes that still counts as a right angle. Headers round theirs to about 1e-4."""
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

Geometry = Literal["world", "spacing", "none"]


class Stored(NamedTuple):
    """What else a file says of its place. Outputs repeat it, so that every reader lays them over that file."""

    affine: np.ndarray
    """The one that was read from it. The rest does not hold for a grid with another."""
    in_itk: np.ndarray | None = None
    """Where ITK, and so 3D Slicer and ITK-SNAP, put it, if that is elsewhere."""
    nifti_fields: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Grid:
    """Where a volume's voxels lie."""

    shape: tuple[int, ...]
    """In voxels: (x, y, z)."""
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Voxel index to RAS millimetres."""
    geometry: Geometry = "world"
    """What the affine can be trusted for: everything, the voxel size alone, or nothing."""
    from_header: bool = True
    """False for a plain array, whose spacing, if it has one, was given beside it."""
    slice_places: np.ndarray | None = field(default=None, repr=False)
    """Where slices are unevenly spaced: for each, the third index at which the affine has it."""
    stored: Stored | None = field(default=None, repr=False)
    """What outputs need in order to overlay the file."""
    identifiers: tuple[str, str] = field(default=("", ""), repr=False)
    """DICOM's frame of reference and PatientID, for telling whose a mask is. They are never shown or stored."""

    @classmethod
    def plain(cls, shape: Sequence[int], spacing: Sequence[float] | None = None) -> Grid:
        """The grid of a plain array."""
        if spacing is None:
            return cls(tuple(shape[:3]), geometry="none", from_header=False)
        if len(spacing) != 3 or not all(0 < size < math.inf for size in spacing):
            raise Refusal(f"The spacing must be three positive numbers in array order, not {tuple(spacing)}.")
        return cls(tuple(shape[:3]), np.diag([*map(float, spacing), 1.0]), "spacing", from_header=False)

    def oriented(self, codes: str) -> Grid:
        """With the axes pointing as three letters say: LPS is towards left, posterior and superior."""
        axes = ["RLAPSI".find(letter) for letter in codes.upper()]
        if sorted(axis // 2 for axis in axes) != [0, 1, 2]:
            raise Refusal(f"--orientation takes one letter of each of R/L, A/P and S/I, such as LPS, not {codes!r}.")
        if not self.measured:
            raise Refusal("--orientation needs the voxel size too. Give --spacing.")
        affine = np.diag([0, 0, 0, 1.0])
        for column, axis in enumerate(axes):
            affine[axis // 2, column] = self.spacing[column] * (-1) ** axis
        stored = self.stored and self.stored._replace(affine=affine)
        return replace(self, affine=affine, geometry="world", from_header=True, stored=stored)

    @property
    def as_stored(self) -> Stored:
        """`stored`, as far as it holds."""
        return self.stored if self.stored and np.array_equal(self.stored.affine, self.affine) else Stored(self.affine)

    @property
    def in_itk(self) -> Grid:
        """As ITK sees it."""
        affine = self.as_stored.in_itk
        return self if affine is None else Grid(self.shape, affine)

    @property
    def shear(self) -> float:
        """The largest cosine between two axes."""
        return float(np.abs(self.directions.T @ self.directions - np.eye(3)).max())

    @property
    def is_sheared(self) -> bool:
        """Whether its axes are not at right angles, as gantry tilt causes."""
        return self.shear > _RIGHT_ANGLE

    @property
    def is_regular(self) -> bool:
        """Whether it has right angles and even slices."""
        return self.slice_places is None and not self.is_sheared

    def points(self, indices: np.ndarray) -> np.ndarray:
        """From (n, 3) voxel indices, which need not be whole, to RAS millimetres."""
        if self.slice_places is not None:
            indices = np.column_stack(
                [indices[:, :2], _between(indices[:, 2], np.arange(self.shape[2]), self.slice_places)]
            )
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def indices(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `points`."""
        indices = (points - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T
        if self.slice_places is not None:
            indices[:, 2] = _between(indices[:, 2], self.slice_places, np.arange(self.shape[2]))
        return indices

    def size_of(self, inside: np.ndarray, first_slice: int = 0) -> float:
        """A binary mask's volume, in the unit of `voxel_size`. It may be a crop that starts at `first_slice`."""
        if self.slice_places is None:
            return int(np.count_nonzero(inside)) * self.voxel_size
        # A slice reaches halfway to each neighbour.
        thicknesses = np.gradient(self.slice_places)[first_slice : first_slice + inside.shape[2]]
        return float(np.count_nonzero(inside, (0, 1)) @ thicknesses) * self.voxel_size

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
        """One voxel's volume, or its mean where slices are uneven; None without geometry."""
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


def _between(values: np.ndarray, known: np.ndarray, mapped: np.ndarray) -> np.ndarray:
    """Piecewise linear, and beyond the ends as the first and the last piece."""
    piece = (np.searchsorted(known, values) - 1).clip(0, len(known) - 2)
    return mapped[piece] + (values - known[piece]) * (np.diff(mapped) / np.diff(known))[piece]


def check_size(source: object, shape: Sequence[int]) -> None:
    """Readers call this on the header, before they allocate anything."""
    sizes = [int(size) for size in shape]
    if min(sizes, default=0) < 1 or math.prod(sizes) > MAX_VOXELS:
        raise Refusal(
            f"{source}: declares {dimensions(sizes)} voxels; the limit is 1 to {MAX_VOXELS:,}. "
            "If the header is right, crop or downsample the scan."
        )


def check_geometry(source: object, grid: Grid) -> None:
    """Refuse an affine that is singular or not finite."""
    is_valid = np.isfinite(grid.affine).all() and grid.spacing.min() > 1e-6 and np.abs(grid.affine).max() < 1e7
    if not is_valid or abs(np.linalg.det(grid.directions)) < 1e-3:
        raise Refusal(
            f"{source}: its spacing is zero or not a number, or its affine is singular. Repair the header or export "
            "the scan again."
        )
