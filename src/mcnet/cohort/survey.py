"""Reading every file of a cohort once, to find all of its problems and to gather the facts for a plan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcnet.cohort.cases import Case, Classes, Findings
from mcnet.cohort.declarations import Declared
from mcnet.cohort.facts import MaskFacts, ScanFacts, StructureFacts, mask_facts, scan_facts
from mcnet.cohort.layouts import check_names, find_cases
from mcnet.cohort.naming import infer_classes, is_sided
from mcnet.errors import Refusal, listing
from mcnet.imaging import ReadOptions, read_mask
from mcnet.imaging.masks import MAX_CLASSES
from mcnet.imaging.reading import HDF5_ENDINGS, ending


@dataclass(frozen=True, eq=False)
class Cohort:
    cases: list[Case]
    """A case whose mask is hidden has none here."""
    classes: Classes
    channels: tuple[str, ...]
    options: ReadOptions
    scans: dict[str, ScanFacts] = field(default_factory=dict)
    masks: dict[str, MaskFacts] = field(default_factory=dict)

    @property
    def training(self) -> list[Case]:
        return [case for case in self.cases if not case.held_out]

    @property
    def labelled(self) -> list[Case]:
        return [case for case in self.training if case.mask]

    @property
    def unlabelled(self) -> list[Case]:
        return [case for case in self.training if not case.mask]

    @property
    def scorable(self) -> list[Case]:
        return [case for case in self.cases if case.held_out and case.mask]

    def structures(self, index: int) -> list[tuple[ScanFacts, StructureFacts]]:
        """Class `index` wherever a labelled case has it."""
        return [
            (self.scans[case.name], structure)
            for case in self.labelled
            for value, structure in self.masks[case.name].structures.items()
            if self.classes.index(value, structure.name) == index
        ]


def survey(
    data: Path,
    options: ReadOptions,
    findings: Findings,
    labelled: int | None = None,
    unlabelled: Sequence[Path] = (),
    track: Callable[[Sequence[Case]], Iterable[Case]] = iter,
) -> Cohort:
    """Problems go to `findings`, and the cohort is only fit for use if there are none."""
    cases, declared = find_cases(data, findings)
    channels = declared.channels or tuple(f"channel {n}" for n in range(max(len(case.images) for case in cases)))
    for folder in unlabelled:
        extra = find_cases(folder, findings, len(channels))[0]
        extra = [replace(case, mask=None) for case in extra if not case.held_out]
        # Test scans without masks can never be scored, so naming their folder puts them to use.
        moved = {case.images[0].resolve() for case in extra}
        cases = [case for case in cases if case.mask or case.images[0].resolve() not in moved] + extra
        check_names(cases, findings)
    cohort = Cohort([], Classes((), ()), channels, options)
    for case in track(_first_masks(cases, labelled)):
        try:
            cohort.cases.append(_read(case, cohort, findings))
        except Refusal as refusal:
            findings.problems.append(str(refusal))
    cohort = replace(cohort, classes=_classes(data, cohort, declared, findings))
    _check_geometry(cohort, findings)
    _check_split(cohort, findings)
    findings.problems[:] = dict.fromkeys(findings.problems)
    return cohort


def _first_masks(cases: list[Case], count: int | None) -> list[Case]:
    outlined = [case.name for case in cases if case.mask and not case.held_out]
    if count is not None and not 1 <= count <= len(outlined):
        raise Refusal(f"--labelled is {count}, but the training scans have {len(outlined)} masks. Give 1 to that many.")
    hidden = set(outlined[count:] if count else [])
    return [replace(case, mask=None) if case.name in hidden else case for case in cases]


def _read(case: Case, cohort: Cohort, findings: Findings) -> Case:
    scan = case.read(len(cohort.channels), cohort.options)
    findings.note(scan.notes, case.name)
    cohort.scans[case.name] = scan_facts(scan)
    if case.mask is None:
        return case
    mask = read_mask(case.mask, scan.grid, cohort.options)
    findings.note(mask.notes, case.name)
    if not mask.values.any():
        if cohort.options.empty_masks == "unlabelled":
            return replace(case, mask=None)
        if cohort.options.empty_masks == "refuse":
            raise Refusal(
                f"{case.mask}: is empty. Is it a true negative (give --empty-masks negative), or a placeholder for a "
                "scan not yet outlined (--empty-masks unlabelled)?"
            )
    cohort.masks[case.name] = mask_facts(mask, scan)
    return case


def _classes(data: Path, cohort: Cohort, declared: Declared, findings: Findings) -> Classes:
    taught = {case.mask: cohort.masks[case.name] for case in cohort.labelled if case.mask}
    if not any(facts.structures for facts in taught.values()):
        if taught or not findings.problems:
            cause = "all of its masks are empty" if taught else "no training scan has a mask"
            findings.problems.append(f"{data}: {cause}. Outline at least one scan, and put its mask in labels/.")
        return declared.classes or cohort.classes
    classes = declared.classes or infer_classes(taught, findings)
    for case in (case for case in cohort.cases if case.mask):
        for value, structure in cohort.masks[case.name].structures.items():
            try:
                classes.require(case.mask, value, structure.name, structure.voxels)
            except Refusal as refusal:
                findings.problems.append(str(refusal))
    named = replace(cohort, classes=classes)
    absent = [name for index, name in enumerate(classes.names, 1) if not named.structures(index)]
    if absent:
        findings.problems.append(
            f"{data}: no training mask in use holds the class {listing(absent)}. Outline it, or remove it from "
            "dataset.json."
        )
    if len(classes.values) > MAX_CLASSES:
        findings.problems.append(f"{data}: has {len(classes.values)} classes; the limit is {MAX_CLASSES}.")
    if classes.values != tuple(range(1, len(classes.values) + 1)):
        findings.note([f"The mask values {listing(classes.values)} are classes 1 onwards; outputs keep your values."])
    return classes


def _check_geometry(cohort: Cohort, findings: Findings) -> None:
    grids = {case.images[0]: cohort.scans[case.name].grid for case in cohort.cases}
    bare = [path for path, grid in grids.items() if not grid.measured]
    if bare and len(bare) < len(grids):
        findings.problems.append(f"{listing(bare, 3)}: have no geometry, unlike the other scans. Give --spacing.")
    elif bare:
        findings.note(["The scans store no spacing: distances are in voxels, with no millilitres. See --spacing."])
    if is_sided(cohort.classes):
        findings.note(["Classes are named for a side, so left-right flips are off."])
        unoriented = [
            path for path, grid in grids.items() if grid.geometry != "world" and ending(path) not in HDF5_ENDINGS
        ]
        if unoriented:
            findings.problems.append(
                f"{listing(unoriented, 3)}: the orientation is unknown, but classes are named left or right. "
                "Export the scans with their orientation."
            )


def _check_split(cohort: Cohort, findings: Findings) -> None:
    groups: dict[tuple[str, str], list[Case]] = defaultdict(list)
    for case in cohort.cases:
        groups["the same scan", cohort.scans[case.name].fingerprint].append(case)
        if case.patient:
            groups[f"one patient ({case.patient.casefold()})", ""].append(case)
    for (relation, fingerprint), cases in groups.items():
        if len({case.held_out for case in cases}) > 1:
            findings.problems.append(
                f"{listing(case.images[0] for case in cases)}: are {relation}, in both the training and the held-out "
                "set, which would flatter every score. Keep them on one side."
            )
        elif fingerprint and len(cases) > 1:
            findings.note([f"{listing(case.name for case in cases)} are the same scan."])
