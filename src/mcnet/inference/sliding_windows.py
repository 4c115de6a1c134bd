"""Sliding windows over a scan, and the weighted mean of what the network says in each."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from mcnet.errors import Refusal
from mcnet.networks import NetworkSpec
from mcnet.runtime.devices import GIB

_SLAB_VALUES = 2**22


@dataclass(frozen=True)
class Windows:
    """How sliding windows cover one scan."""

    padded: tuple[int, ...]
    """The scan's size after symmetric zero padding."""
    size: tuple[int, ...]
    stride: tuple[int, ...]
    tapered: bool
    """Whether a window counts less towards its faces, where it sees least."""
    batch: int = 1

    def starts(self, axis: int) -> list[int]:
        """Each window's first index along an axis."""
        slack, stride = self.padded[axis] - self.size[axis], self.stride[axis]
        return [min(number * stride, slack) for number in range(math.ceil(slack / stride) + 1)]

    def shares(self, axis: int, device: torch.device) -> dict[int, Tensor]:
        """For each start, the window's weight along this axis. Over all windows they add up to 1 at every voxel."""
        size, starts = self.size[axis], self.starts(axis)
        index = torch.arange(size, device=device)
        profile = (torch.minimum(index, size - 1 - index) + 1.0) ** (2 if self.tapered else 0)
        total = torch.zeros(self.padded[axis], device=device)
        for start in starts:
            total[start : start + size] += profile
        return {start: profile / total[start : start + size] for start in starts}


def _bytes_per_voxel(spec: NetworkSpec) -> int:
    features = 6 * spec.widths[0] // math.prod(spec.stem)
    return 4 * (spec.channels + features + 3 * spec.classes * (len(spec.decoders) + 1))


def paper_windows(
    shape: Sequence[int], patch: Sequence[int], stride: Sequence[int], spec: NetworkSpec, budget: float
) -> Windows:
    """Patch-sized windows at a fixed stride, with equal weights."""
    batch = int(budget / (math.prod(patch) * _bytes_per_voxel(spec)))
    padded = tuple(map(max, shape, patch, strict=True))
    return Windows(padded, tuple(patch), tuple(map(min, stride, patch, strict=True)), False, max(batch, 1))


def auto_windows(shape: Sequence[int], patch: Sequence[int], spec: NetworkSpec, budget: float) -> Windows:
    """One pass if it fits in `budget` bytes; else the largest windows that do, overlapping by half a patch."""
    units = spec.multiple
    padded = [math.ceil(max(side, least) / unit) * unit for side, least, unit in zip(shape, patch, units, strict=True)]
    size = list(padded)

    def in_network() -> int:
        return math.prod(size) * _bytes_per_voxel(spec)

    def in_sums() -> int:
        return 0 if size == padded else 4 * (spec.classes + 1) * size[0] * padded[1] * padded[2]

    while in_network() + in_sums() > budget:
        shrinkable = [axis for axis in range(3) if size[axis] > patch[axis]]
        if not shrinkable:
            needed = (in_network() + in_sums()) / GIB
            raise Refusal(f"This scan needs {needed:.3g} GiB even in the smallest windows. Raise --memory-gb to that.")
        deep = in_sums() > in_network() and 0 in shrinkable
        axis = 0 if deep else max(shrinkable, key=lambda axis: size[axis] / patch[axis])
        size[axis] -= units[axis]
    # Strides in whole units keep every window on the same downsampling grid as a single pass.
    stride = [max((side - least // 2) // unit, 1) * unit for side, least, unit in zip(size, patch, units, strict=True)]
    return Windows(tuple(padded), tuple(size), tuple(stride), True)


def with_shifted_pass(images: Tensor, predict: Callable[[Tensor], Tensor], spec: NetworkSpec) -> Tensor:
    """The mean of `predict` on the windows as they are and moved by one voxel.

    A strided network answers a little differently on odd and even voxels; the mean evens that out.
    """
    first_stride = next((stride for stride in (spec.stem, *spec.strides) if max(stride) > 1), spec.stem)
    x, y, z = (int(side > 1) for side in first_stride)
    shared = (..., *(slice(-1 if moved else None) for moved in (x, y, z)))
    plain = predict(images)
    plain[shared].lerp_(predict(F.pad(images[shared], (z, 0, y, 0, x, 0)))[..., x:, y:, z:], 0.5)
    return plain


def averaged_slabs(
    image: Tensor, windows: Windows, predict: Callable[[Tensor], Tensor], device: torch.device
) -> Iterator[Tensor]:
    """Yield the weighted mean of `predict` over a (channels, x, y, z) image, in consecutive slabs along x.

    Only one window's depth of sums is ever held, which is what lets a whole-body scan with many classes fit.
    """
    shape, (depth, height, width) = image.shape[1:], windows.size
    before = [(full - side) // 2 for full, side in zip(windows.padded, shape, strict=True)]
    after = [full - side - low for full, side, low in zip(windows.padded, shape, before, strict=True)]
    along_x, along_y, along_z = (windows.shares(axis, device) for axis in range(3))
    corners, sums = list(itertools.product(along_y, along_z)), None
    for x, following in itertools.pairwise([*along_x, windows.padded[0]]):
        low = x - before[0]
        row = image[:, max(low, 0) : low + depth].to(device).float()
        padding = [before[2], after[2], before[1], after[1], max(-low, 0), max(low + depth - shape[0], 0)]
        row = F.pad(row, padding)
        for first in range(0, len(corners), windows.batch):
            group = corners[first : first + windows.batch]
            outputs = predict(torch.stack([row[:, :, y : y + height, z : z + width] for y, z in group]))
            if windows.size == windows.padded:
                yield from _in_slabs(outputs[0, :, before[0] :, before[1] :, before[2] :], range(shape[0]), shape)
                return
            if sums is None:
                sums = outputs.new_zeros(outputs.shape[1], depth, *windows.padded[1:])
            for (y, z), values in zip(group, outputs, strict=True):
                weight = along_x[x][:, None, None] * along_y[y][:, None] * along_z[z]
                sums[:, :, y : y + height, z : z + width].addcmul_(values, weight)
        assert sums is not None
        finished = following - x
        rows = range(max(-low, 0), min(finished, shape[0] - low))
        yield from _in_slabs(sums[:, :, before[1] :, before[2] :], rows, shape)
        for channel in sums:
            channel[: depth - finished] = channel[finished:].clone()
            channel[depth - finished :] = 0


def _in_slabs(values: Tensor, rows: range, shape: Sequence[int]) -> Iterator[Tensor]:
    step = max(1, _SLAB_VALUES // values[:, 0].numel())
    for start in rows[::step]:
        yield values[:, start : min(start + step, rows.stop), : shape[1], : shape[2]].clone()
