"""A cohort: its cases, and the facts about each."""

from dataclasses import dataclass, field
from typing import Literal

from mcnet.cohort.cases import Case
from mcnet.cohort.classes import Classes
from mcnet.cohort.facts import MaskFacts, ScanFacts, StructureFacts
from mcnet.cohort.labels import Labels, undrawn_classes
from mcnet.cohort.outlines import COMPLETE
from mcnet.imaging import ReadOptions, Volume

Drawing = Literal["complete", "slices", "strokes"]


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
    def partly_labelled(self) -> list[Case]:
        """The labelled cases whose mask leaves something unknown."""
        return [case for case in self.labelled if self.masks[case.name].form != COMPLETE or self.undrawn(case)]

    @property
    def drawing(self) -> Drawing:
        """How most of the labelled structures are drawn."""
        structures = [part for case in self.labelled for part in self.masks[case.name].structures.values()]
        if 2 * sum(part.is_whole for part in structures) >= len(structures):
            return "complete"
        return "strokes" if 2 * sum(part.is_stroke for part in structures) > len(structures) else "slices"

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

    def structures_of(self, case: Case) -> dict[int, StructureFacts]:
        """By class index: what a case's mask holds."""
        found: dict[int, StructureFacts] = {}
        for value, structure in self.masks[case.name].structures.items():
            if index := self.classes.index(value, structure.name):
                found[index] = found[index].joined(structure) if index in found else structure
        return found

    def structures(self, index: int) -> list[tuple[ScanFacts, StructureFacts]]:
        """Class `index` wherever a labelled case has it."""
        held = [(self.scans[case.name], self.structures_of(case)) for case in self.labelled]
        return [(scan, structures[index]) for scan, structures in held if index in structures]

    def undrawn(self, case: Case) -> list[int]:
        """The classes of which a case's mask says nothing."""
        return undrawn_classes(self.structures_of(case), self.masks[case.name].stated_names, self.classes, self.options)

    def mask_identity(self, case: Case) -> str:
        """Changes with anything that a case's mask says."""
        return self.masks[case.name].identity + "".join(f"-{index}" for index in self.undrawn(case))

    def whole_parts(self, case: Case, indices: tuple[int, ...]) -> list[StructureFacts] | None:
        """What a case's mask holds of these classes; None unless that is known to be all of them."""
        parts = [structure for index, structure in self.structures_of(case).items() if index in indices]
        is_whole = all(part.is_whole for part in parts) if parts else self.masks[case.name].form == COMPLETE
        return parts if is_whole and not set(indices) & set(self.undrawn(case)) else None

    def volumes(self, indices: tuple[int, ...]) -> list[float]:
        """Of these classes together, in each labelled case where they are there and wholly drawn."""
        found = (self.whole_parts(case, indices) for case in self.labelled)
        return [sum(part.size for part in parts) for parts in found if parts]

    def read_scan(self, case: Case) -> Volume:
        """One case's scan."""
        return self.cache.read(case, len(self.channels), self.options)

    def read_labels(self, case: Case) -> Labels:
        """What one case's mask says, on its scan's grid."""
        outline = case.read_outline(self.scans[case.name].grid, self.options)
        return Labels.of(case.mask, outline, self.classes, self.options)
