"""The training scans at the network's resolution: on the device if they fit, else in files read a patch at a time."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mcnet import __version__
from mcnet.cohort import Case, Cohort, Plan
from mcnet.files import replacing

_POINTS_PER_CLASS = 256
_HALF_MAX = 6e4


class Store:
    """Each scan is one float16 array: its channels, then a plane of class index + 1, so that 0 can mean padding.

    The labelled scans come first.
    """

    def __init__(self, cohort: Cohort, plan: Plan, device: torch.device, budget: float, cache: Path) -> None:
        self._cohort, self._plan, self._cache, self._device = cohort, plan, cache, device
        self.cases = cohort.labelled + cohort.unlabelled
        self.labelled = len(cohort.labelled)
        self.shapes = [plan.shape(cohort.scans[case.name].grid) for case in self.cases]
        self.resident = 2 * (len(cohort.channels) + 1) * sum(map(math.prod, self.shapes)) <= budget
        self._scans: list[Tensor | Path] = []
        self.foreground: list[list[np.ndarray]] = []
        """For each labelled scan and each class in it, a sample of voxel indices."""

    def add(self, case: Case) -> None:
        """Prepare the next of `cases`."""
        if self.resident:
            self._scans.append(torch.from_numpy(self._prepared(case)).to(self._device))
        else:
            path = self._cache / f"{self._key(case)}.npy"
            if not path.exists():
                with replacing(path) as draft:
                    np.save(draft, self._prepared(case))
            self._scans.append(path)
        if case.mask:
            self.foreground.append(sample_points(self._mask(len(self._scans) - 1).numpy()))

    def block(self, index: int, box: tuple[slice, ...] = ()) -> Tensor:
        scan = self._scans[index]
        if isinstance(scan, Tensor):
            return scan[(slice(None), *box)]
        # The mapping is dropped at once, so that pages once read do not pile up as resident memory.
        return torch.from_numpy(np.array(np.load(scan, mmap_mode="r")[(slice(None), *box)]))

    def masks(self) -> Iterator[Tensor]:
        return map(self._mask, range(self.labelled))

    def _mask(self, index: int) -> Tensor:
        return (self.block(index)[-1] - 1).to("cpu", torch.uint8)

    def _prepared(self, case: Case) -> np.ndarray:
        cohort, plan = self._cohort, self._plan
        scan = case.read(len(cohort.channels), cohort.options)
        prepared = np.ones((len(cohort.channels) + 1, *plan.shape(scan.grid)), np.float16)
        np.clip(plan.prepare(scan), -_HALF_MAX, _HALF_MAX, out=prepared[:-1])
        if case.mask:
            indices = case.read_labels(cohort.classes, scan.grid, cohort.options)
            prepared[-1] += plan.prepare_labels(indices, scan.grid)
        return prepared

    def _key(self, case: Case) -> str:
        """Made from the voxels as just read and from the plan, so a changed source can never meet an old file."""
        scan, mask = self._cohort.scans[case.name], self._cohort.masks[case.name] if case.mask else None
        layout = replace(self._plan, appearance=None, class_sizes=())
        parts = (__version__, layout, self._cohort.classes, scan.identity, mask and mask.identity)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def sample_points(indices: np.ndarray) -> list[np.ndarray]:
    """Evenly spread voxel indices of each foreground class that occurs."""
    places = np.flatnonzero(indices)
    classes = indices.ravel()[places]
    groups = (places[classes == index] for index in np.unique(classes))
    picks = (group[np.linspace(0, len(group) - 1, _POINTS_PER_CLASS).astype(int)] for group in groups)
    return [np.column_stack(np.unravel_index(picked, indices.shape)) for picked in picks]
