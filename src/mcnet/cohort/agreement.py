"""Whether a cohort's masks mean the same by their values. With four masks, one that does not ruins the model."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment

from mcnet.cohort.cases import Case, Findings
from mcnet.cohort.cohort import Cohort
from mcnet.errors import listing

_LEAST_SPREAD = np.array([0.35, 0.2, 0.35, 0.35, 0.35, 0.15])
"""Between people: of the logarithms of a structure's volume and thickness, and of its place and its distance from
the nearest other one as shares of its width."""
_FITS, _MISFIT = 2.5, 2.5
"""In spreads: the most that a structure differs from the class it is taken for, and the least from its own."""
_BETTER = 2
"""And how many times as well it fits there."""
_MOST_COMPARED = 30
_OFTEN_MISSING = 0.2

Traits = dict[int, np.ndarray]
"""By class index: log volume, log thickness, three coordinates, that distance and the width; NaN where unknown."""


def check_agreement(cohort: Cohort, findings: Findings) -> None:
    """Name each mask whose structures fit the other masks' classes far better under other values."""
    traits = {case: _traits(cohort, case) for case in cohort.labelled}
    traits = {case: found for case, found in traits.items() if found}
    names = cohort.classes.names
    for case, own in traits.items():
        others = [found for other, found in traits.items() if other is not case][:_MOST_COMPARED]
        if renamed := _better_classes(own, others):
            changes = (f"its {names[was - 1]} looks like their {names[now - 1]}" for was, now in renamed.items())
            findings.problems.append(
                f"{case.mask}: disagrees with the other masks: {listing(changes, 4)}. Correct its values or names, or "
                "give --trust-masks if it is right."
            )


def note_missing_classes(cohort: Cohort, findings: Findings) -> None:
    """Say what was assumed of a class that several masks lack."""
    complete = [case for case in cohort.labelled if cohort.masks[case.name].structures]
    for index, name in enumerate(cohort.classes.names if cohort.options.missing_classes is None else (), 1):
        undrawn = [case.name for case in complete if index in cohort.undrawn(case)]
        absent = [case.name for case in complete if _is_silent_on(cohort, case, index)]
        share = f"{name} is in {len(cohort.structures(index))} of the {len(complete)} masks, and is taken as"
        for case in undrawn:
            findings.note([f"{share} not drawn here. If it is not there, give --missing-classes absent."], case)
        for case in absent if len(absent) >= _OFTEN_MISSING * len(complete) else ():
            findings.note([f"{share} absent here. If it was skipped, give --missing-classes not-drawn."], case)


def _is_silent_on(cohort: Cohort, case: Case, index: int) -> bool:
    return index not in cohort.structures_of(case) and not cohort.masks[case.name].stated_names


def _traits(cohort: Cohort, case: Case) -> Traits:
    grid, structures = cohort.scans[case.name].grid, cohort.structures_of(case)
    centres = {index: grid.affine[:3, :3] @ structure.centre for index, structure in structures.items()}
    traits = {}
    for index, structure in structures.items():
        size = np.log([structure.size, structure.thickness]) if structure.is_whole else [np.nan] * 2
        place = centres[index] - np.mean(list(centres.values()), 0)
        if not cohort.is_oriented:
            place = np.array([np.linalg.norm(place), 0, 0])
        distances = [np.linalg.norm(centres[index] - centres[other]) for other in centres if other != index]
        width = np.mean((structure.box[1] - structure.box[0]) * grid.spacing)
        traits[index] = np.array([*size, *place, min(distances, default=np.nan), width])
    return traits


def _misfits(structures: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Each one's largest difference from the examples of a class, in their spread."""
    values = examples[:, :-1]
    least = _LEAST_SPREAD * np.array([1, 1, *[np.median(examples[:, -1])] * 4])
    with warnings.catch_warnings(action="ignore"):  # No example may have a size.
        middle = np.nanmedian(values, 0)
        spread = np.fmax(1.5 * np.nanmedian(np.abs(values - middle), 0), least)
    return np.nanmax(np.abs(structures[:, :-1] - middle) / spread, 1)


def _better_classes(own: Traits, others: list[Traits]) -> dict[int, int]:
    """For each of a mask's classes that is plainly another one of the other masks: that one."""
    examples = {index: np.array([one[index] for one in others if index in one]) for index in set().union(*others)}
    usual = [index for index, found in examples.items() if 2 * len(found) > len(others)]
    if not usual:
        return {}
    indices = list(own)
    misfits = np.column_stack([_misfits(np.array(list(own.values())), examples[other]) for other in usual])
    # Among equally good fits, a class stays what it is.
    costs = misfits.clip(max=2 * _MISFIT) ** 2 + np.not_equal.outer(indices, usual)
    renamed = {}
    for row, column in zip(*linear_sum_assignment(costs), strict=True):
        was, now, fit = indices[row], usual[column], misfits[row, column]
        if was == now:
            continue
        is_stray = was not in examples
        is_misplaced = len(others) > 1 and was in usual and misfits[row, usual.index(was)] > max(_MISFIT, _BETTER * fit)
        if fit <= _FITS and (is_stray or is_misplaced):
            renamed[was] = now
    # A structure that only looks like another, which the mask has too, is just an unusual one.
    while unmatched := [was for was, now in renamed.items() if now in own and now not in renamed]:
        del renamed[unmatched[0]]
    return renamed
