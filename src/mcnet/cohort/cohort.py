"""A cohort: its cases, and the facts about each."""

from dataclasses import dataclass, field

import numpy as np

from mcnet.cohort.cases import Case, Classes
from mcnet.cohort.facts import MaskFacts, ScanFacts, StructureFacts
from mcnet.imaging import ReadOptions, Volume


class ScanCache:
    """Keeps scans as they were first read, as far as `budget` bytes allow, so that no file is read twice."""

    def __init__(self, budget: float = 2**30) -> None:
        self._free = budget
        self._scans: dict[tuple, Volume] = {}

    def read(self, case: Case, channels: int, options: ReadOptions) -> Volume:
        """The case's scan, from memory if it is there."""
        key = (case.images, case.series)
        if key in self._scans:
            return self._scans[key]
        scan = case.read(channels, options)
        if scan.voxels.nbytes <= self._free:
            self._free -= scan.voxels.nbytes
            self._scans[key] = scan
        return scan


@dataclass(frozen=True, eq=False)
class Cohort:
    """Cases with their classes and channels.

    Attributes:
        cases: In the data set's order. A case whose mask is hidden has none here.
        classes: What is outlined.
        channels: Each channel's name.
        options: How the files are read.
        scans: Facts about each scan, by case name.
        masks: Facts about each mask in use, by case name.
    """

    cases: list[Case]
    classes: Classes
    channels: tuple[str, ...]
    options: ReadOptions
    scans: dict[str, ScanFacts] = field(default_factory=dict)
    masks: dict[str, MaskFacts] = field(default_factory=dict)
    cache: ScanCache = field(default_factory=ScanCache)

    @property
    def training(self) -> list[Case]:
        """The labelled and the unlabelled cases."""
        return [case for case in self.cases if not case.held_out]

    @property
    def labelled(self) -> list[Case]:
        """The training cases with a mask."""
        return [case for case in self.training if case.mask]

    @property
    def unlabelled(self) -> list[Case]:
        """The training cases without one."""
        return [case for case in self.training if not case.mask]

    @property
    def held_out(self) -> list[Case]:
        """The cases that never reach training or the plan."""
        return [case for case in self.cases if case.held_out]

    @property
    def scorable(self) -> list[Case]:
        """The held-out cases with a mask."""
        return [case for case in self.held_out if case.mask]

    @property
    def is_oriented(self) -> bool:
        """Whether every training scan says where left and right are."""
        return all(self.scans[case.name].grid.geometry == "world" for case in self.training)

    def structures(self, index: int) -> list[tuple[ScanFacts, StructureFacts]]:
        """Class `index` wherever a labelled case has it."""
        found = []
        for case in self.labelled:
            for value, structure in self.masks[case.name].structures.items():
                if self.classes.index(value, structure.name) == index:
                    found.append((self.scans[case.name], structure))
        return found

    def read_scan(self, case: Case) -> Volume:
        """One case's scan."""
        return self.cache.read(case, len(self.channels), self.options)

    def read_labels(self, case: Case) -> np.ndarray:
        """One case's mask as class indices, on its scan's grid."""
        return case.read_labels(self.classes, self.scans[case.name].grid, self.options)
