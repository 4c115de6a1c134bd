"""The training scans at the network's resolution: on the device if they fit, else in files read a patch at a time."""

import hashlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mcnet import __version__
from mcnet.cohort import Cohort, Plan
from mcnet.cohort.labels import Labels, plain_codes
from mcnet.storage.files import replacing

Box = tuple[slice, ...]
_POINTS_PER_CLASS = 256


class ScanMaps:
    """Something that each whole scan has, as (channels, x, y, z): its image, a mask, or a method's extras.

    Whatever follows a scan through augmentation is one of these. Each scan's is made when it is first needed.

    Args:
        make: From a scan's number to its maps.
        file: From a scan's number to the file that keeps them. By default they stay in memory.
        keep: Whether to keep more than the latest in memory.
    """

    def __init__(
        self, make: Callable[[int], Tensor], file: Callable[[int], Path] | None = None, keep: bool = True
    ) -> None:
        self._make, self._file, self._keep = make, file, keep
        self._made: dict[int, Tensor | Path] = {}

    def require(self, scan: int) -> Tensor | Path:
        """Make one scan's maps, unless they are there."""
        if scan not in self._made:
            if not self._keep:
                self.forget()
            self._made[scan] = self._make(scan) if self._file is None else self._saved(scan, self._file(scan))
        return self._made[scan]

    def block(self, scan: int, box: Box = ()) -> Tensor:
        """The part of one scan's maps that lies in a box; by default all."""
        maps = self.require(scan)
        if isinstance(maps, Tensor):
            return maps[:, *box]
        # The mapping is dropped at once, so that pages once read do not pile up as resident memory.
        return torch.from_numpy(np.array(np.load(maps, mmap_mode="r")[:, *box]))

    def forget(self) -> None:
        """Have all made again when next needed."""
        self._made.clear()

    def _saved(self, scan: int, path: Path) -> Path:
        if not path.exists():
            with replacing(path) as partial:
                np.save(partial, self._make(scan).numpy())
        return path


class Store:
    """The training scans by number, the labelled ones first.

    Args:
        cohort: Its training cases are stored.
        plan: How to prepare them.
        device: Where they are kept if they fit.
        budget: The bytes that they may take there.
        cache: Where they are kept otherwise.

    Attributes:
        images: In float16; in float32 if a channel is not normalised, and so may have any range.
        masks: `Labels.codes`, for the labelled scans only.
        partial: For each scan of a partly outlined case, labelled or not, the number of its labelled scan.
        possible: (scan, code, class): `Labels.possible` for each labelled scan, and last for all other scans.
    """

    def __init__(self, cohort: Cohort, plan: Plan, device: torch.device, budget: float, cache: Path) -> None:
        self.cohort, self._plan, self._cache = cohort, plan, cache
        self.cases = cohort.labelled + cohort.unlabelled
        self.labelled = range(len(cohort.labelled))
        self.unlabelled = range(len(cohort.labelled), len(self.cases))
        self.shapes = [plan.shape(cohort.scans[case.name].grid) for case in self.cases]
        is_raw = any(channel.kind in ("none", "8-bit") for channel in plan.normalisation)
        self._type = np.dtype(np.float32 if is_raw else np.float16)
        # Two bytes are for a mask or pseudo labels.
        self.resident = (self._type.itemsize * len(cohort.channels) + 2) * sum(map(math.prod, self.shapes)) <= budget
        self.device = device if self.resident else torch.device("cpu")
        self.images = ScanMaps(self._image, None if self.resident else self._image_file)
        self.masks = ScanMaps(self._mask, None if self.resident else self._mask_file)
        numbers = {case.name: cohort.labelled.index(case) for case in cohort.partly_labelled}
        self.partial = {scan: numbers[case.name] for scan, case in enumerate(self.cases) if case.name in numbers}
        self.possible = np.stack([plain_codes(len(cohort.classes.values) + 1)] * (len(self.labelled) + 1))
        for scan in numbers.values():
            self.possible[scan] = cohort.read_labels(self.cases[scan]).possible

    def prepare(self, scan: int) -> None:
        """Resample one scan and its mask now, so that training does not wait for it."""
        self.images.require(scan)
        if scan in self.labelled:
            self.masks.require(scan)

    def whole_masks(self) -> Iterator[Tensor]:
        """The codes of each labelled scan, on the CPU."""
        for scan in self.labelled:
            yield self.masks.block(scan)[0].cpu()

    def labels(self, scan: int) -> Labels:
        """Those of a labelled scan, on the CPU."""
        return Labels(self.masks.block(scan)[0].cpu().numpy(), self.possible[scan])

    def _image(self, scan: int) -> Tensor:
        prepared = self._plan.prepare(self.cohort.read_scan(self.cases[scan]))
        return torch.from_numpy(prepared.astype(self._type)).to(self.device)

    def _mask(self, scan: int) -> Tensor:
        case = self.cases[scan]
        codes = self._plan.prepare_labels(self.cohort.read_labels(case).codes, self.cohort.scans[case.name].grid)
        return torch.from_numpy(codes)[None].to(self.device)

    def _image_file(self, scan: int) -> Path:
        return self._file(scan, self._plan.normalisation)

    def _mask_file(self, scan: int) -> Path:
        return self._file(scan, (self.cohort.classes, self.cohort.mask_identity(self.cases[scan])))

    def _file(self, scan: int, content: object) -> Path:
        """Named after the voxels as just read and after the plan, so a changed source can never meet an old file."""
        facts = self.cohort.scans[self.cases[scan].name]
        parts = (__version__, facts.identity, self._plan.reorientation(facts.grid), self.shapes[scan], content)
        return self._cache / f"{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}.npy"


def sample_points(indices: np.ndarray) -> list[np.ndarray]:
    """Evenly spread voxel indices of each foreground class that occurs."""
    places = np.flatnonzero(indices)
    classes = indices.ravel()[places]
    points = []
    for index in np.unique(classes):
        group = places[classes == index]
        picked = group[np.linspace(0, len(group) - 1, _POINTS_PER_CLASS).astype(int)]
        points.append(np.column_stack(np.unravel_index(picked, indices.shape)))
    return points
