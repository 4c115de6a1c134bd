"""Drafts: a teacher's masks of whole unlabelled scans, which stand in for true masks during one phase."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mcnet.cohort import Plan
from mcnet.inference.devices import memory_budget
from mcnet.inference.uncertainty import answer_window, likeliest
from mcnet.inference.windows import auto_windows, averaged_slabs
from mcnet.metrics.pieces import without_islands
from mcnet.networks import VNet
from mcnet.training.store import Store, sample_points

_COST = 0.2
"""The most that drafting may add to the steps so far."""
_MOST_VOXELS = 2**29
_FIRST_SCANS = 4


def whole_scan_cost(store: Store, plan: Plan) -> float:
    """Of segmenting an unlabelled scan, in steps: a forward pass is a third of a step over at least two patches."""
    return math.prod(store.shapes[store.labelled]) / (6 * math.prod(plan.patch))


@torch.no_grad()
def segment(store: Store, scan: int, plan: Plan, network: VNet, device: torch.device) -> np.ndarray:
    """Class indices at the network's resolution, from the mean of its decoders."""
    windows = auto_windows(store.shapes[scan], plan.patch, network.spec, memory_budget(device, None))
    answer = partial(answer_window, network=network, decoders=range(len(network.decoders)))
    slabs = averaged_slabs(store.block(scan)[:-1], windows, answer, device)
    return torch.cat([likeliest(slab[:-1]) for slab in slabs]).cpu().numpy()


class Drafts:
    """Each is made when first needed, from a teacher that stays as it is, so none has to be saved for resuming."""

    def __init__(self, store: Store, plan: Plan, teacher: VNet, device: torch.device, seed: int, start: int) -> None:
        self._store, self._plan, self._teacher, self._device, self._start = store, plan, teacher.folded(), device, start
        self._order = np.random.default_rng([seed, 2, start]).permutation(range(store.labelled, len(store.cases)))
        self._places = {int(scan): place for place, scan in enumerate(self._order)}
        voxels = np.cumsum([math.prod(store.shapes[scan]) for scan in self._order])
        self._most = max(int(np.count_nonzero(voxels <= _MOST_VOXELS)), 1)
        self._scans_per_step = _COST / whole_scan_cost(store, plan)
        self._made: dict[int, tuple[Tensor, list[np.ndarray]]] = {}

    def affordable(self, scan: int, step: int) -> int:
        """`scan`, or another in its place while drafting them all would take too much time or memory."""
        admitted = min(_FIRST_SCANS + int((step - self._start) * self._scans_per_step), self._most)
        return int(self._order[self._places[scan] % admitted])

    def foreground(self, scan: int) -> list[np.ndarray]:
        return self._draft(scan)[1]

    def onto(self, block: Tensor, scan: int, box: tuple[slice, ...]) -> Tensor:
        """A stored block of an unlabelled scan, as it would be if the draft were its mask."""
        return torch.cat([block[:-1], block[-1:] + self._draft(scan)[0][box].to(block.device)])

    def _draft(self, scan: int) -> tuple[Tensor, list[np.ndarray]]:
        if scan not in self._made:
            raw = segment(self._store, scan, self._plan, self._teacher, self._device)
            indices = without_islands(raw, self._plan.one_piece)
            mask = torch.from_numpy(indices).to(self._device if self._store.resident else "cpu")
            self._made[scan] = mask, sample_points(indices) if self._plan.sparse else []
        return self._made[scan]
