"""Pseudo labels: a teacher's masks of whole unlabelled scans."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mcnet.config.run_config import RunConfig
from mcnet.data.store import ScanMaps, Store, sample_points
from mcnet.inference.postprocessing import postprocess
from mcnet.inference.sliding_windows import auto_windows, averaged_slabs
from mcnet.inference.uncertainty import argmax, predict_window
from mcnet.networks import VNet
from mcnet.runtime.devices import GIB, describe

_COST = 0.2
"""The most that making them may add to the steps so far."""
_MOST_VOXELS = 2**29
_FIRST_SCANS = 4


def whole_scan_cost(store: Store, config: RunConfig) -> float:
    """Of segmenting an unlabelled scan, in steps: a forward pass is a third of a step over at least two patches."""
    return math.prod(store.shapes[store.unlabelled[0]]) / (6 * math.prod(config.plan.patch))


@torch.no_grad()
def segment(image: Tensor, config: RunConfig, network: VNet, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """A prepared scan's class indices and their certainty, from the mean of the network's decoders."""
    windows = auto_windows(image.shape[1:], config.plan.patch, network.spec, GIB * describe(device).memory_gb)
    predict = partial(predict_window, network=network, decoders=range(len(network.decoders)))
    slabs = [argmax(slab[:-1]) for slab in averaged_slabs(image, windows, predict, device)]
    indices, certainty = zip(*slabs, strict=True)
    return torch.cat(indices).cpu().numpy(), torch.cat(certainty).cpu().numpy()


class PseudoLabels:
    """Each is made when first needed, from a teacher that stays as it is, so none has to be saved for resuming.

    Args:
        store: Holds the unlabelled scans.
        config: Its post-processing applies here too.
        teacher: It is copied.
        device: Where the teacher runs.
        start: The first step that takes these labels.
    """

    def __init__(self, store: Store, config: RunConfig, teacher: VNet, device: torch.device, start: int) -> None:
        self._store, self._config, self._device, self._start = store, config, device, start
        self._teacher = teacher.folded()
        self._order = np.random.default_rng([config.seed, 2, start]).permutation(store.unlabelled)
        self._places = {int(scan): place for place, scan in enumerate(self._order)}
        voxels = np.cumsum([math.prod(store.shapes[scan]) for scan in self._order])
        self._most = max(int(np.count_nonzero(voxels <= _MOST_VOXELS)), 1)
        self._scans_per_step = _COST / whole_scan_cost(store, config)
        self._foreground: dict[int, list[np.ndarray]] = {}
        self.masks = ScanMaps(self._mask)

    def affordable(self, scan: int, step: int) -> int:
        """`scan`, or another in its place while labelling them all would take too much time or memory."""
        admitted = min(_FIRST_SCANS + int((step - self._start) * self._scans_per_step), self._most)
        return int(self._order[self._places[scan] % admitted])

    def foreground(self, scan: int) -> list[np.ndarray]:
        """Points of each class in one scan's pseudo labels, where the plan samples the foreground."""
        self.masks.require(scan)
        return self._foreground[scan]

    def _mask(self, scan: int) -> Tensor:
        config, plan = self._config, self._config.plan
        indices, certainty = segment(self._store.images.block(scan), config, self._teacher, self._device)
        smallest = [size / plan.voxel_size for size in plan.smallest_components]
        postprocess(indices, certainty, config.testing.postprocess, smallest)
        self._foreground[scan] = sample_points(indices) if plan.sparse else []
        return torch.from_numpy(indices)[None].to(self._store.device)
