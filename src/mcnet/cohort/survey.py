"""Reading every file of a cohort once, to find all of its problems and to gather the facts for a plan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from mcnet.cohort.agreement import check_agreement, note_missing_classes
from mcnet.cohort.cases import Case, Findings
from mcnet.cohort.classes import Classes
from mcnet.cohort.cohort import Cohort, ScanCache
from mcnet.cohort.declarations import Declared
from mcnet.cohort.facts import mask_facts, scan_facts
from mcnet.cohort.layouts import check_names, find_cases
from mcnet.cohort.naming import check_structure_names, infer_classes
from mcnet.cohort.normalisation import DECLARED_SCHEMES
from mcnet.cohort.outlines import COMPLETE
from mcnet.cohort.patients import patient_groups, patient_of
from mcnet.cohort.sides import named_for_a_side
from mcnet.errors import Refusal, listing
from mcnet.imaging import ReadOptions
from mcnet.imaging.masks import MAX_CLASSES
from mcnet.imaging.reading import HDF5_ENDINGS, ending

_UNEDITED = (
    "the mask is a model's outline that nobody has changed, so the scan stays unlabelled. If you have checked it and "
    "it is right, give --trust-masks."
)


def survey(
    data: Path,
    options: ReadOptions,
    findings: Findings,
    labelled: int | None = None,
    unlabelled: Sequence[Path] = (),
    track: Callable[[Sequence[Case]], Iterable[Case]] = iter,
    cache: ScanCache | None = None,
    subset: int = 0,
    thinning: tuple[int, Sequence[int]] | None = None,
) -> Cohort:
    """Read and check a cohort.

    Args:
        data: Its folder or table.
        options: What the files cannot say.
        findings: Receives the problems and notes. The cohort is only fit for use if there are no problems.
        labelled: How many masks to keep; the others are hidden.
        unlabelled: Further folders of scans.
        track: Wraps the loop over the cases, to show progress.
        cache: Keeps the scans for later.
        subset: Which masks to keep: the first `labelled`, the second as many, and so on.
        thinning: How many slices to keep of each training mask, and the axes that they take in turn.
    """
    cases, declared = find_cases(data, findings)
    if thinning:
        axes = cycle(thinning[1])
        cases = [case if case.held_out else replace(case, slices=tuple(islice(axes, thinning[0]))) for case in cases]
    options = declared.completing(options)
    channels = declared.channels or tuple(f"channel {n}" for n in range(max(len(case.images) for case in cases)))
    for folder in unlabelled:
        extra = find_cases(folder, findings, len(channels))[0]
        extra = [replace(case, mask=None) for case in extra if not case.held_out]
        # Test scans without masks can never be scored, so naming their folder puts them to use.
        moved = {case.images[0].resolve() for case in extra}
        cases = [case for case in cases if case.mask or case.images[0].resolve() not in moved] + extra
        check_names(cases, findings)
    cohort = Cohort([], Classes((), ()), channels, options, cache=cache or ScanCache(0))
    stated_names: set[str] = set()
    outlined = {case.name for case in cases if case.mask}
    for case in track(with_kept_masks(cases, labelled, subset)):
        try:
            cohort.cases.append(_read(case, cohort, findings, stated_names, case.name in outlined))
        except Refusal as refusal:
            findings.problems.append(str(refusal))
    cohort = replace(cohort, classes=_classes(data, cohort, declared, findings))
    if not findings.problems or stated_names:
        check_structure_names(stated_names, options, findings)
    if not findings.problems:
        note_missing_classes(cohort, findings)
        # Classes that are declared, one to a mask, are most likely kinds of one lesion.
        are_kinds = declared.classes and all(len(facts.structures) < 2 for facts in cohort.masks.values())
        if not (options.trust_masks or are_kinds):
            check_agreement(cohort, findings)
    _check_geometry(cohort, findings)
    _check_intensity_scales(cohort, findings)
    _check_split(cohort, findings)
    findings.problems[:] = dict.fromkeys(findings.problems)
    return cohort


def with_kept_masks(cases: list[Case], count: int | None, subset: int = 0) -> list[Case]:
    """The cases, with all training masks hidden but `count` of them: the first, or else a later subset."""
    if count is None:
        return cases
    outlined = [case.name for case in cases if case.mask and not case.held_out]
    if not 1 <= count <= len(outlined):
        raise Refusal(f"--labelled is {count}, but the training scans have {len(outlined)} masks. Give 1 to that many.")
    kept = outlined[subset * count : (subset + 1) * count]
    if len(kept) < count:
        raise Refusal(
            f"--subsets {subset}: the training scans' {len(outlined)} masks make {len(outlined) // count} subset(s) of "
            f"{count}, numbered from 0. Give a lower one."
        )
    hidden = set(outlined) - set(kept)
    return [replace(case, mask=None) if case.name in hidden else case for case in cases]


def _read(case: Case, cohort: Cohort, findings: Findings, stated_names: set[str], is_hidden: bool) -> Case:
    scan = cohort.read_scan(case)
    findings.note(scan.notes, case.name)
    cohort.scans[case.name] = scan_facts(scan)
    if case.mask is None:
        if scan.outlines_beside and not is_hidden:
            findings.note(
                ["a SEG or RTSTRUCT among its files is not used; to learn from it, copy it to labels/"], case.name
            )
        return case
    outline = case.read_outline(scan.grid, cohort.options)
    findings.note(outline.mask.notes, case.name)
    stated_names.update(outline.mask.stated_names)
    if outline.mask.is_unedited and not cohort.options.trust_masks:
        findings.note([_UNEDITED], case.name)
        return replace(case, mask=None)
    if outline.form != COMPLETE:
        findings.note(["the mask is drawn only in part, and the rest is taken as unknown"], case.name)
    if outline.is_empty:
        if cohort.options.empty_masks == "unlabelled":
            return replace(case, mask=None)
        if cohort.options.empty_masks == "refuse":
            raise Refusal(
                f"{case.mask}: is empty. Is it a true negative (give --empty-masks negative), or a placeholder for a "
                "scan not yet outlined (--empty-masks unlabelled)?"
            )
    cohort.masks[case.name] = mask_facts(outline, scan)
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
    unmeasured = [path for path, grid in grids.items() if not grid.measured]
    if unmeasured and len(unmeasured) < len(grids):
        findings.problems.append(f"{listing(unmeasured, 3)}: have no geometry, unlike the other scans. Give --spacing.")
    elif unmeasured:
        findings.note(["The scans store no spacing: distances are in voxels, with no millilitres. See --spacing."])
    if named_for_a_side(cohort.classes):
        unoriented = [
            path for path, grid in grids.items() if grid.geometry != "world" and ending(path) not in HDF5_ENDINGS
        ]
        if unoriented:
            findings.problems.append(
                f"{listing(unoriented, 3)}: the orientation is unknown, but classes are named left or right. "
                "Export the scans with their orientation, or give --orientation."
            )


def _check_intensity_scales(cohort: Cohort, findings: Findings) -> None:
    """Scans in Hounsfield units and scans without negative values cannot share a channel's normalisation."""
    for channel, name in enumerate(cohort.channels):
        declared = DECLARED_SCHEMES.get(name.lower())
        if declared not in (None, "ct"):
            continue
        in_hounsfield, others = [], []
        for case in cohort.cases:
            scan = cohort.scans[case.name]
            lowest = scan.unpadded_quantiles[channel, 0]
            # A CT that was clipped to a window has no air, but still has fat.
            if scan.is_hounsfield(channel) or (declared == "ct" and lowest < -100):
                in_hounsfield.append(case.images[0])
            elif lowest > -10:
                others.append(case.images[0])
        if not (in_hounsfield and others):
            continue
        if len(others) <= len(in_hounsfield):
            cause = f"{listing(others)}: are not in Hounsfield units, as the other scans' {name} is: they may be MR, "
            cause += "or CT without its offset of -1024"
        else:
            cause = f"{listing(in_hounsfield)}: are CT in Hounsfield units, and the other scans' {name} is not"
        findings.problems.append(
            f"{cause}. Export them again or leave them out. If the mix is meant, call the channel zscore in "
            "dataset.json."
        )


def _check_split(cohort: Cohort, findings: Findings) -> None:
    copies, patients = defaultdict(list), defaultdict(list)
    groups = patient_groups(cohort)
    for case in cohort.cases:
        copies[cohort.scans[case.name].fingerprint].append(case)
        patients[groups[case.name]].append(case)
    for cases in copies.values():
        if len(cases) > 1:
            findings.note([f"{listing(case.name for case in cases)} are the same scan."])
    for cases in patients.values():
        if len({case.held_out for case in cases}) == 1:
            continue
        relation, remedy = "the same scan", ""
        if len({cohort.scans[case.name].fingerprint for case in cases}) > 1:
            relation = next(link for case in cases for link in patient_of(case, cohort).values())
            remedy = " If they are different people, say so in the patient column of a table."
        findings.problems.append(
            f"{listing(case.images[0] for case in cases)}: are {relation}, in both the training and the held-out "
            f"set, which would flatter every score. Keep them on one side.{remedy}"
        )
