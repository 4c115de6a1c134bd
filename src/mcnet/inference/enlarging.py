"""From class probabilities at the network's resolution to labels on the scan's grid, slab by slab.

Interpolation is linear, so a class can only win where it beats the background at a voxel nearby. Each class is
therefore resampled only inside its own box, and the labels are exactly those of resampling everything.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mcnet.imaging.resampling import linear_weights, resample_slabs

_SLAB_VOXELS = 2**21


class Labelled(NamedTuple):
    """Some rows of a scan's grid."""

    rows: slice
    indices: Tensor
    certainty: Tensor
    """The probability of each voxel's class, from 0 to 255."""
    uncertainty: Tensor
    probabilities: Tensor | None


class _Axis:
    """Resampling along one axis in the plane of a slab."""

    def __init__(self, source: int, target: int, device: torch.device) -> None:
        self._on_host = linear_weights(source, target)
        self.weights = torch.from_numpy(self._on_host).to(device)
        self.changes = source != target

    def around(self, occupied: np.ndarray) -> tuple[slice, slice]:
        """The target voxels that the occupied source voxels reach, and all source voxels that those need."""
        reached = np.flatnonzero(self._on_host[:, occupied].any(1))
        target = slice(reached[0], reached[-1] + 1)
        needed = np.flatnonzero(self._on_host[target].any(0))
        return target, slice(needed[0], needed[-1] + 1)


def labelled_slabs(
    slabs: Iterable[Tensor], source: Sequence[int], target: Sequence[int], device: torch.device, probabilities: bool
) -> Iterator[Labelled]:
    """Resample and label consecutive slabs.

    Args:
        slabs: (classes + 1, rows, y, z): probabilities, then uncertainty.
        source: The size of the volume that they make up.
        target: The scan's size.
        device: Where the slabs are.
        probabilities: Whether all classes' are wanted too.
    """
    along_y, along_z = _Axis(source[1], target[1], device), _Axis(source[2], target[2], device)
    everything = (slice(None), slice(None))

    def resampled(values: Tensor, y: tuple[slice, slice] = everything, z: tuple[slice, slice] = everything) -> Tensor:
        values = values[..., y[1], z[1]]
        if along_y.changes:
            values = along_y.weights[y] @ values
        return values @ along_z.weights[z].T if along_z.changes else values

    step = max(1, _SLAB_VOXELS // (target[1] * target[2]))
    for rows, thick in resample_slabs(slabs, source, (target[0], *source[1:]), torch):
        for start in range(0, thick.shape[1], step):
            slab = thick[:, start : start + step]
            best = resampled(slab[0]).clone()
            indices = torch.zeros_like(best, dtype=torch.uint8)
            wins = ((slab[1:-1] - slab[0]).amax(1) > 0).cpu().numpy()
            for index in np.flatnonzero(wins.any((1, 2))).tolist():
                y, z = along_y.around(wins[index].any(1)), along_z.around(wins[index].any(0))
                values, so_far = resampled(slab[index + 1], y, z), best[:, y[0], z[0]]
                indices[:, y[0], z[0]].masked_fill_(values > so_far, index + 1)
                torch.maximum(so_far, values, out=so_far)
            yield Labelled(
                rows=slice(rows.start + start, rows.start + start + slab.shape[1]),
                indices=indices,
                certainty=best.mul_(255).clamp_(0, 255).byte(),
                uncertainty=resampled(slab[-1]),
                probabilities=resampled(slab[:-1]) if probabilities else None,
            )
