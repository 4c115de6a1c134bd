"""Turning arrays between axis orders, and laying one grid's voxels onto another."""

import itertools
from dataclasses import dataclass

import numpy as np

from mcnet.errors import Refusal
from mcnet.imaging.volume import Grid, Volume

THICK = 2.0
"""Slices at least this many times as far apart as the pixels count as thick."""
_SILENT_SHIFT, _TOLERATED_SHIFT = 0.01, 0.2
# Settles a scan at exactly 45 degrees the same way, whatever order its file stores it in.
_TIE_BREAK = 1e-4 * np.sqrt([[2, 3, 5], [7, 11, 13], [17, 19, 23]])


@dataclass(frozen=True)
class Turn:
    """A reordering and mirroring of the last three axes."""

    order: tuple[int, ...] = (0, 1, 2)
    signs: tuple[int, ...] = (1, 1, 1)

    def apply(self, voxels: np.ndarray) -> np.ndarray:
        return np.moveaxis(voxels, [axis - 3 for axis in self.order], (-3, -2, -1))[self._mirror]

    def undo(self, voxels: np.ndarray) -> np.ndarray:
        return np.moveaxis(voxels[self._mirror], (-3, -2, -1), [axis - 3 for axis in self.order])

    @property
    def _mirror(self) -> tuple:
        return (..., *(slice(None, None, sign) for sign in self.signs))

    def grid(self, grid: Grid) -> Grid:
        affine = np.eye(4)
        affine[:3, :3] = grid.affine[:3, self.order] * self.signs
        corner = [grid.shape[axis] - 1 if self.signs[self.order.index(axis)] < 0 else 0 for axis in range(3)]
        affine[:, 3] = grid.affine @ [*corner, 1]
        return Grid(tuple(grid.shape[axis] for axis in self.order), affine, grid.geometry, grid.stored_unit)


_TURNS = [
    Turn(order, signs) for order in itertools.permutations(range(3)) for signs in itertools.product((1, -1), repeat=3)
]


def slice_axis(grid: Grid) -> int | None:
    spacing = grid.spacing
    return int(spacing.argmax()) if spacing.max() >= THICK * np.median(spacing) * (1 - 1e-4) else None


def turn_towards(grid: Grid, frame: np.ndarray, first: int | None = None) -> Turn:
    """The turn whose axes point most nearly along `frame`'s columns, and never their mirror image.

    With `first`, that axis of the scan is put first whichever way it points.
    """
    directions = grid.directions

    def fit(turn: Turn) -> float:
        turned = directions[:, turn.order] * turn.signs
        if first not in (None, turn.order[0]) or np.linalg.det(turned) * np.linalg.det(frame) < 0:
            return -np.inf
        return float((turned * (frame + _TIE_BREAK)).sum())

    return max(_TURNS, key=fit)


def onto_grid(source: object, volume: Volume, grid: Grid, how: str) -> tuple[np.ndarray, list[str]]:
    """`volume`'s voxels on `grid`, with notes. `how` is a value of `ReadOptions.mask_grid`."""
    own = volume.grid
    # Where the scan has no place in the patient, or the mask no geometry at all, only the arrays can be compared.
    if how == "adopt" or grid.geometry != "world" or not own.measured:
        if own.shape == grid.shape:
            return volume.voxels, []
        if how != "resample":
            raise _mismatch(source, own, grid)
    turn = turn_towards(own, grid.directions)
    turned = turn.grid(own)
    mapping = np.linalg.inv(grid.affine) @ turned.affine
    start = np.round(mapping[:3, 3]).astype(int)
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, size - 1) for size in turned.shape))])
    shift = np.abs((corners @ mapping.T - corners)[:, :3] - start).max()
    notes = [f"a grid off by up to {_TOLERATED_SHIFT} voxel was taken as its scan's"] if shift > _SILENT_SHIFT else []
    if shift <= _TOLERATED_SHIFT and turned.shape == grid.shape and not start.any():
        return turn.apply(volume.voxels), notes
    if how == "resample" or (how == "cropped" and shift <= _TOLERATED_SHIFT):
        placed = _nearest(volume, grid)
        lost = np.count_nonzero(volume.voxels) - np.count_nonzero(placed)
        if (how == "cropped" and lost) or (volume.voxels.any() and not placed.any()):
            raise Refusal(f"{source}: {lost:,} outlined voxels lie outside the scan. Check that they belong together.")
        return placed, ["a mask was resampled to its scan by nearest neighbour"] if how == "resample" else notes
    raise _mismatch(source, own, grid)


def _nearest(volume: Volume, grid: Grid) -> np.ndarray:
    from scipy import ndimage

    mapping = np.linalg.inv(volume.affine) @ grid.affine
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    placed = ndimage.affine_transform(voxels, mapping, output_shape=grid.shape, order=0, mode="grid-constant")
    return placed.view(volume.voxels.dtype)


def _mismatch(source: object, own: Grid, grid: Grid) -> Refusal:
    return Refusal(
        f"{source}: its grid is {own}, but its scan's is {grid}, or they are turned differently. Export it on the "
        "scan's grid. For a mask, --mask-grid cropped, resample or adopt says how the two relate."
    )
