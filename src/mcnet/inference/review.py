"""Signs, needing no true mask, that a segmentation should be looked at."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mcnet.cohort import Classes, Plan
from mcnet.cohort.classes import among
from mcnet.cohort.plan import Usual
from mcnet.errors import amount
from mcnet.imaging import Grid
from mcnet.inference.postprocessing import ClassComponents

EMPTY = "empty"
AT_EDGE = "touches the edge of the scan"
IN_PIECES = "in several pieces"
ODD_VOLUME = "volume far from the labelled cases"
UNSTABLE = "unstable"
UNLIKE = "scan unlike the training data"
UNORIENTED = "orientation unknown"

_VOLUME_FACTOR = 1.5
"""Beyond the outlined scans' range. The fewer they are, the less that range says, so with one it is squared."""
_PIECE = 0.15
"""The share of a class from which a component counts, or what post-processing removed."""
_CUT = 0.15
"""The area on one face of the scan that counts, as a share of a side of a cube of the same volume."""
_STABLE = 0.78
"""It and the two shares were chosen on training scans whose masks were hidden, in runs with one mask."""


class Confidence:
    """Sums over the network's output, from which one number from 0 to 1 ranks scans. It is not a Dice estimate."""

    def __init__(self, classes: int) -> None:
        self.claimed, self.mass, self.overlap = np.zeros((3, classes))
        self.uncertainty = 0.0

    def add(self, slab: Tensor) -> None:
        """Take (classes + 1, rows, y, z): probabilities, then uncertainty."""
        probabilities = slab[1:-1].flatten(1)
        chosen = torch.ge(probabilities, slab[:-1].amax(0).flatten(), out=torch.empty_like(probabilities))
        self.claimed += chosen.sum(1).cpu().numpy()
        self.mass += probabilities.sum(1).cpu().numpy()
        self.overlap += chosen.mul_(probabilities).sum(1).cpu().numpy()
        self.uncertainty += float(slab[-1].sum())

    @property
    def stability(self) -> np.ndarray:
        """For each class, the soft Dice of its probabilities with its own mask."""
        return 2 * self.overlap / np.maximum(self.claimed + self.mass, 1e-6)

    def value(self, found: Collection[ClassComponents]) -> float:
        """The soft Dice of the probabilities with their own mask, lowered by uncertainty and by what was removed."""
        soft_dice = float(self.stability.mean())
        agreement = 1 / (1 + self.uncertainty / max(2 * float(self.claimed.sum()), 1))
        kept = sum(one.voxels for one in found)
        removed = sum(one.removed_voxels for one in found)
        return soft_dice * agreement * 2 * kept / max(2 * kept + removed, 1)


def class_flags(
    indices: np.ndarray,
    classes: Classes,
    found: Mapping[str, ClassComponents],
    stability: np.ndarray,
    grid: Grid,
    plan: Plan,
) -> dict[str, dict[str, str]]:
    """By class name, the flags of a mask of class indices, each with what was found against what was expected.

    Args:
        indices: Along the network's axes.
        classes: The model's.
        found: What post-processing says of each class or region.
        stability: Of each class.
        grid: The scan's.
        plan: Says what the outlined scans have.
    """
    faces = [face for axis in range(3) for face in np.moveaxis(indices, axis, 0)[[0, -1]]]
    flags = {}
    for number, (name, members) in enumerate(classes.measured.items()):
        one, usual = found[name], plan.usual[number] if plan.usual else None
        sizes = plan.class_sizes[number] if plan.class_sizes and plan.shares_unit(grid) else (0, 0)
        if not one.voxels:
            flags[name] = {EMPTY: _against(0, sizes, grid) if sizes[1] else "none found; the outlined scans have it"}
            continue
        details = {
            AT_EDGE: _at_edge(one, max(int(among(face, members).sum()) for face in faces), usual),
            IN_PIECES: _in_pieces(one, usual),
            ODD_VOLUME: _odd_volume(one, sizes, grid, usual),
            UNSTABLE: _unstable(min(stability[index - 1] for index in members)),
        }
        flags[name] = {flag: detail for flag, detail in details.items() if detail}
    return flags


def _at_edge(one: ClassComponents, on_a_face: int, usual: Usual | None) -> str | None:
    if on_a_face <= _CUT * one.voxels ** (2 / 3) or (usual and usual.at_edge):
        return None
    return "it may be cut off" + ("; in no outlined scan does it come near" if usual else "")


def _in_pieces(one: ClassComponents, usual: Usual | None) -> str | None:
    pieces = sum(piece >= _PIECE * one.voxels for piece in one.component_voxels)
    if pieces > (usual or Usual()).pieces:
        return f"{pieces} pieces" + (f"; the outlined scans have at most {usual.pieces}" if usual else "")
    if one.removed_voxels > _PIECE * one.voxels:
        return f"post-processing removed {one.removed_voxels / (one.voxels + one.removed_voxels):.0%} of it"
    return None


def _odd_volume(one: ClassComponents, sizes: tuple[float, float], grid: Grid, usual: Usual | None) -> str | None:
    (smallest, largest), size = sizes, one.voxels * grid.voxel_size
    factor = _VOLUME_FACTOR ** (1 + 1 / usual.volumes) if usual and usual.volumes else _VOLUME_FACTOR
    if not largest or smallest / factor <= size <= largest * factor:
        return None
    return _against(size, sizes, grid)


def _against(size: float, sizes: tuple[float, float], grid: Grid) -> str:
    (smallest, largest), found = sizes, f"{amount(size)} {'mL' if grid.measured else 'voxels'}"
    if smallest == largest:
        return f"{found}; the outlined scan has {amount(smallest)}"
    return f"{found}; the outlined scans have {amount(smallest)} to {amount(largest)}"


def _unstable(stability: float) -> str | None:
    return f"stability {stability:.2f}; good masks have {_STABLE} or more" if stability < _STABLE else None


def scan_flags(grid: Grid, plan: Plan, unlike: Sequence[str]) -> dict[str, str]:
    """The flags that hold for every class of a scan, each with its cause."""
    raised = {}
    if unlike:
        raised[UNLIKE] = f"it is far outside the training scans' range in {' and '.join(unlike)}"
    if plan.geometry == "world" and grid.geometry == "spacing":
        raised[UNORIENTED] = "the training scans store theirs; this one's axes were taken as right, anterior, superior"
    return raised
