"""Reorienting arrays between axis orders, and laying one grid's voxels onto another."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from mcnet.errors import Refusal
from mcnet.imaging.grid import Grid
from mcnet.imaging.volume import Volume
from mcnet.imaging.warping import corners_of, warped

THICK = 2.0
"""Slices at least this many times as far apart as the pixels count as thick."""
_SILENT_SHIFT, _TOLERATED_SHIFT = 0.01, 0.2
_TOLERATED_LOSS = 0.1
"""The share of a resampled mask that may lie outside its scan, whose field of view may be a little smaller."""
_LEAST_OVERLAP = 0.5
"""The share of one channel's field of view that must lie in the other's."""
# Settles a scan at exactly 45 degrees the same way, whatever order its file stores it in.
_TIE_BREAK = 1e-4 * np.sqrt([[2, 3, 5], [7, 11, 13], [17, 19, 23]])


@dataclass(frozen=True)
class Reorientation:
    """A reordering and mirroring of the last three axes."""

    order: tuple[int, ...] = (0, 1, 2)
    signs: tuple[int, ...] = (1, 1, 1)

    def apply(self, voxels: np.ndarray) -> np.ndarray:
        """A view of the voxels along the new axes."""
        return np.moveaxis(voxels, [axis - 3 for axis in self.order], (-3, -2, -1))[self._mirror]

    def undo(self, voxels: np.ndarray) -> np.ndarray:
        """A view of reoriented voxels along the original axes."""
        return np.moveaxis(voxels[self._mirror], (-3, -2, -1), [axis - 3 for axis in self.order])

    @property
    def _mirror(self) -> tuple:
        return (..., *(slice(None, None, sign) for sign in self.signs))

    def grid(self, grid: Grid) -> Grid:
        """The grid of the reoriented voxels."""
        affine = np.eye(4)
        affine[:3, :3] = grid.affine[:3, self.order] * self.signs
        corner = [grid.shape[axis] - 1 if self.signs[self.order.index(axis)] < 0 else 0 for axis in range(3)]
        affine[:, 3] = grid.affine @ [*corner, 1]
        return replace(grid, shape=tuple(grid.shape[axis] for axis in self.order), affine=affine, slice_places=None)


_REORIENTATIONS = [
    Reorientation(order, signs)
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def slice_axis(grid: Grid) -> int | None:
    """The axis across thick slices, if there are any."""
    spacing = grid.spacing
    return int(spacing.argmax()) if spacing.max() >= THICK * np.median(spacing) * (1 - 1e-4) else None


def reorientation_towards(grid: Grid, frame: np.ndarray, first: int | None = None) -> Reorientation:
    """The reorientation whose axes point most nearly along `frame`'s columns, and never their mirror image.

    With `first`, that axis of the scan is put first whichever way it points.
    """
    directions = grid.directions

    def fit(reorientation: Reorientation) -> float:
        reoriented = directions[:, reorientation.order] * reorientation.signs
        if first not in (None, reorientation.order[0]) or np.linalg.det(reoriented) * np.linalg.det(frame) < 0:
            return -np.inf
        return float((reoriented * (frame + _TIE_BREAK)).sum())

    return max(_REORIENTATIONS, key=fit)


class GridMismatch(Refusal):
    """Two grids whose voxels cannot be matched."""

    def __init__(self, source: object, own: Grid, other: Grid, relation: str) -> None:
        self.own = own
        self.remedy = _REMEDIES[relation]
        super().__init__(
            f"{source}: its grid is {own}, but its scan's is {other}, or they are turned differently. Export it on "
            f"the scan's grid.{self.remedy}"
        )


_REMEDIES = {
    "adopt": " If only a mask's header is wrong, and both arrays are in one order, give --mask-grid adopt.",
    "cropped": " If a mask is a crop, give --mask-grid cropped.",
    "resample": " If both headers are right, --mask-grid resample resamples a mask.",
    "": "",
}


def onto_grid(source: object, volume: Volume, grid: Grid, how: str) -> tuple[np.ndarray, list[str]]:
    """Lay a volume's voxels onto another grid.

    Args:
        source: What to call the volume in a refusal.
        volume: A mask, or another map of a scan.
        grid: The scan's.
        how: A value of `ReadOptions.mask_grid`.

    Returns:
        The voxels, and notes on what was assumed.
    """
    own = volume.grid
    # A mask that was drawn in 3D Slicer or ITK-SNAP lies where ITK puts its scan.
    if how != "adopt" and not _lies_within(own, grid) and _lies_within(own.in_itk, grid.in_itk):
        own, grid = own.in_itk, grid.in_itk
        volume = Volume(volume.voxels, own)
    elif how != "adopt" and own.geometry == grid.geometry == "spacing" and not _may_share_order(own, grid):
        raise GridMismatch(source, own.in_itk, grid.in_itk, "adopt" if own.shape == grid.shape else "")
    # Where the scan has no place in the patient, or the mask no geometry at all, only the arrays can be compared.
    if how == "adopt" or grid.geometry != "world" or not own.measured:
        if own.shape == grid.shape:
            return volume.voxels, []
        if how != "resample" or not (own.measured and grid.measured):
            raise GridMismatch(source, own, grid, "")
    reorientation, reoriented, start, shift = _laid_over(own, grid)
    notes = [f"a grid off by up to {_TOLERATED_SHIFT} voxel was taken as its scan's"] if shift > _SILENT_SHIFT else []
    aligned = shift <= _TOLERATED_SHIFT
    if aligned and reoriented.shape == grid.shape and not start.any():
        return reorientation.apply(volume.voxels), notes

    if own.shape == grid.shape:
        relation = "adopt"
    elif aligned:
        relation = "cropped"
    else:
        relation = "resample"
    # Resampling by a header that was lost would put the mask in the wrong place, and nothing would show it.
    header_is_lost = relation == "adopt" and (own.geometry != "world" or own.is_placeholder != grid.is_placeholder)
    if header_is_lost or not (how == "resample" or (how == "cropped" and aligned)):
        raise GridMismatch(source, own, grid, relation)
    outside = _outlined_outside(volume, grid)
    if outside > (_TOLERATED_LOSS * np.count_nonzero(volume.voxels) if how == "resample" else 0):
        raise Refusal(f"{source}: {outside:,} outlined voxels lie outside the scan. Check that they belong together.")
    if how == "resample":
        notes = ["a mask was resampled to its scan by nearest neighbour"]
    if aligned:
        return _pasted(reorientation.apply(volume.voxels), start, grid.shape), notes
    return warped(volume.voxels, own, grid, outside=0), notes


def _laid_over(own: Grid, grid: Grid) -> tuple[Reorientation, Grid, np.ndarray, float]:
    """What turns `own` along `grid`, the result, the voxel where that starts, and how far it is off, in voxels."""
    reorientation = reorientation_towards(own, grid.directions)
    reoriented = reorientation.grid(own)
    mapping = np.linalg.inv(grid.affine) @ reoriented.affine
    start, corners = np.round(mapping[:3, 3]).astype(int), corners_of(reoriented)
    return (
        reorientation,
        reoriented,
        start,
        np.abs(corners @ mapping[:3, :3].T + mapping[:3, 3] - corners - start).max(),
    )


def _lies_within(own: Grid, grid: Grid) -> bool:
    """Whether both have a place, and each voxel of `own` is one of `grid`'s."""
    if own.geometry != "world" or grid.geometry != "world":
        return False
    _, reoriented, start, shift = _laid_over(own, grid)
    return bool(shift <= _TOLERATED_SHIFT and (start >= 0).all() and (start + reoriented.shape <= grid.shape).all())


def _may_share_order(own: Grid, grid: Grid) -> bool:
    """Files of one format in an unnamed space still say how their axes lie to one another."""
    placed = [one.as_stored for one in (own, grid)]
    if any(one.in_itk is None or one.nifti_fields for one in placed):
        return True
    return reorientation_towards(own.in_itk, grid.in_itk.directions) == Reorientation()


def _pasted(voxels: np.ndarray, start: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    placed = np.zeros(shape, voxels.dtype, "F")
    low = start.clip(0, shape)
    high = (start + voxels.shape).clip(low, shape)
    if (high > low).all():
        inside = voxels[tuple(map(slice, low - start, high - start, strict=True))]
        placed[tuple(map(slice, low, high, strict=True))] = inside
    return placed


def _outlined_outside(volume: Volume, grid: Grid) -> int:
    places = grid.indices(volume.grid.points(np.argwhere(volume.voxels)))
    return int(np.count_nonzero(((places < -0.5) | (places > np.subtract(grid.shape, 0.5))).any(1)))


def channel_onto_grid(source: object, channel: Volume, grid: Grid) -> tuple[np.ndarray, list[str]]:
    """As `onto_grid`, but a channel of the same place in the patient is resampled."""
    own = channel.grid
    try:
        if own.slice_places is None or grid.slice_places is not None:
            return onto_grid(source, channel, grid, "same")
    except GridMismatch:
        pass
    header_is_lost = own.shape == grid.shape and own.is_placeholder != grid.is_placeholder
    have_places = own.geometry == grid.geometry == "world" and not header_is_lost
    if not have_places or max(_share_inside(own, grid), _share_inside(grid, own)) < _LEAST_OVERLAP:
        raise Refusal(
            f"{source}: its grid is {own}, but the first channel's is {grid}, and they do not cover the same place. "
            "Check that they belong together, and register them."
        )
    resampled = warped(channel.voxels, own, grid, linear=True, outside=channel.voxels.min())
    return resampled, ["a channel on another grid was resampled to the first"]


def _share_inside(grid: Grid, other: Grid) -> float:
    spread = (np.indices((8, 8, 8)).reshape(3, -1).T + 0.5) / 8 * grid.shape - 0.5
    places = other.indices(grid.points(spread))
    return float(((places >= -0.5) & (places <= np.subtract(other.shape, 0.5))).all(1).mean())
