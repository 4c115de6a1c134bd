"""Pseudo labels: a teacher's masks of whole unlabelled scans."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mcnet.cohort.labels import UNKNOWN, Labels
from mcnet.config.run_config import RunConfig
from mcnet.data.store import ScanMaps, Store, sample_points
from mcnet.data.strays import Strays, classes_in_several_pieces
from mcnet.inference.calibration import Calibration, Claims
from mcnet.inference.postprocessing import postprocess
from mcnet.inference.review import Confidence
from mcnet.inference.sliding_windows import auto_windows, averaged_slabs
from mcnet.inference.uncertainty import argmax, predict_window
from mcnet.networks import VNet
from mcnet.runtime.devices import GIB, describe

_COST = 0.2
"""The most that making them may add to the steps so far."""
_MOST_VOXELS = 2**29
_FIRST_SCANS = 4
_CALIBRATION_SCANS = 4
_USUAL_SIZE = 0.75
"""As a share of a class's smallest outlined volume. A scan with less of it is trusted less."""


class Segmented(NamedTuple):
    """A prepared scan's mask, before post-processing."""

    indices: np.ndarray
    certainty: np.ndarray
    confidence: Confidence
    claims: Claims


def whole_scan_cost(store: Store, config: RunConfig) -> float:
    """Of segmenting an unlabelled scan, in steps: a forward pass is a third of a step over at least two patches."""
    return math.prod(store.shapes[store.unlabelled[0]]) / (6 * math.prod(config.plan.patch))


@torch.no_grad()
def segment(image: Tensor, config: RunConfig, network: VNet, device: torch.device) -> Segmented:
    """From the mean of the network's decoders."""
    windows = auto_windows(image.shape[1:], config.plan.patch, network.spec, GIB * describe(device).memory_gb)
    predict = partial(predict_window, network=network, decoders=range(len(network.decoders)))
    labelled, claims, confidence = [], [], Confidence(network.spec.classes - 1)
    for slab in averaged_slabs(image, windows, predict, device):
        labelled.append(argmax(slab[:-1]))
        claims.append(Claims.of(slab[:-1], labelled[-1][0]))
        confidence.add(slab)
    indices, certainty = (torch.cat(slabs).cpu().numpy() for slabs in zip(*labelled, strict=True))
    return Segmented(indices, certainty, confidence, Claims.joined(claims))


class PseudoLabels:
    """Each is made when first needed, from a teacher that stays as it is, so none has to be saved for resuming.

    Args:
        store: Holds the unlabelled scans.
        config: Its post-processing applies here too.
        teacher: It is copied.
        device: Where the teacher runs.
        start: The first step that takes these labels.
        trusted_share: Of the scans that are labelled so far, the share that is learned from.

    Attributes:
        masks: Class indices, or `UNKNOWN`.
    """

    def __init__(
        self, store: Store, config: RunConfig, teacher: VNet, device: torch.device, start: int, trusted_share: float = 1
    ) -> None:
        self._store, self._config, self._device, self._start = store, config, device, start
        self._teacher, self._trusted_share = teacher.folded(), trusted_share
        examples = self._on_outlined_scans()
        self._calibration = Calibration.of(examples)
        outlined = [(claims, labels.indices) for _, claims, labels in examples]
        self._strays = Strays(outlined, classes_in_several_pieces(store.cohort))
        self._order: list[int] = np.random.default_rng([config.seed, 2, start]).permutation(store.unlabelled).tolist()
        self._places = {scan: place for place, scan in enumerate(self._order)}
        voxels = np.cumsum([math.prod(store.shapes[scan]) for scan in self._order])
        self._most = max(int(np.count_nonzero(voxels <= _MOST_VOXELS)), 1)
        self._scans_per_step = _COST / whole_scan_cost(store, config)
        self._foreground: dict[int, list[np.ndarray]] = {}
        self._trust: dict[int, float] = {}
        self.masks = ScanMaps(self._mask)

    def admitted(self, scan: int, step: int) -> int:
        """`scan`, or another in its place: labelling all may take too much time or memory, and not all are trusted."""
        scans = self._order[: min(_FIRST_SCANS + int((step - self._start) * self._scans_per_step), self._most)]
        if self._trusted_share < 1:
            for one in scans:
                self.masks.require(one)
            scans = sorted(scans, key=self._trust.__getitem__, reverse=True)
            scans = scans[: math.ceil(self._trusted_share * len(scans))]
        return scans[self._places[scan] % len(scans)]

    def foreground(self, scan: int) -> list[np.ndarray]:
        """Points of each class in one scan's pseudo labels, where the plan samples the foreground."""
        self.masks.require(scan)
        return self._foreground[scan]

    def _segment(self, scan: int) -> Segmented:
        return segment(self._store.images.block(scan), self._config, self._teacher, self._device)

    def _on_outlined_scans(self) -> list[tuple[np.ndarray, Claims, Labels]]:
        examples = []
        for scan in self._store.labelled[:_CALIBRATION_SCANS]:
            segmented = self._segment(scan)
            examples.append((segmented.indices, segmented.claims, self._store.labels(scan)))
        return examples

    def _mask(self, scan: int) -> Tensor:
        config, plan, store = self._config, self._config.plan, self._store
        indices, certainty, confidence, claims = self._segment(scan)
        margins = np.zeros(indices.shape, np.float32)
        margins[indices > 0] = claims.margins
        self._calibration.trim(indices, claims)
        smallest = [size / plan.voxel_size for size in plan.smallest_components]
        found = postprocess(indices, certainty, config.testing.postprocess, smallest)
        self._trust[scan] = confidence.value(found) * self._completeness([one.voxels for one in found])
        if config.testing.postprocess == "planned":
            self._strays.mark(indices, margins)
        is_unknown = indices == UNKNOWN
        indices[is_unknown] = 0
        if scan in store.partial:
            drawn = store.labels(store.partial[scan])
            drawn.impose(indices)
            is_unknown &= drawn.codes >= config.spec.classes
        self._foreground[scan] = sample_points(indices) if plan.sparse else []
        indices[is_unknown] = UNKNOWN
        return torch.from_numpy(indices)[None].to(store.device)

    def _completeness(self, voxels: Sequence[int]) -> float:
        """From 0 to 1. A teacher can be sure of the fragment of an organ that it has found."""
        plan, measured = self._config.plan, self._store.cohort.classes.measured.values()
        found = [sum(voxels[index - 1] for index in indices) for indices in measured]
        usual = [max(_USUAL_SIZE * smallest / plan.voxel_size, 1) for smallest, _ in plan.class_sizes]
        return float(np.minimum(np.divide(found, usual), 1).mean())
