"""Whether a cohort's masks mean the same by their values. With four masks, one that does not ruins the model."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from mcnet.cohort.cases import Case, Findings
from mcnet.cohort.cohort import Cohort
from mcnet.errors import listing

_LEAST_SPREAD = np.array([0.35, 0.2, 0.35, 0.35, 0.35])
"""Between people: of the logarithms of a structure's volume and thickness, and of its place as a share of its width."""
_FITS, _MISFIT = 2.0, 2.5
"""In spreads: the most that a structure differs from the class it is taken for, and the least from its own."""
_MOST_COMPARED = 30
_OFTEN_MISSING = 0.2

Traits = dict[int, np.ndarray]
"""By class index: log volume, log thickness, three coordinates and the width; NaN where unknown."""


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
        traits[index] = np.array([*size, *place, np.mean((structure.box[1] - structure.box[0]) * grid.spacing)])
    return traits


def _misfit(structure: np.ndarray, examples: np.ndarray) -> float:
    """The largest difference from the examples of a class, in their spread."""
    values = np.ma.masked_invalid(examples[:, :-1])
    middle = np.ma.median(values, 0)
    least = _LEAST_SPREAD * np.array([1, 1, *[np.median(examples[:, -1])] * 3])
    spread = np.maximum(1.5 * np.ma.median(np.abs(values - middle), 0).filled(0), least)
    return float(np.nanmax(np.abs(structure[:-1] - middle.filled(np.nan)) / spread))


def _better_classes(own: Traits, others: list[Traits]) -> dict[int, int]:
    """For each of a mask's classes that is plainly another one of the other masks: that one."""
    examples = {index: np.array([one[index] for one in others if index in one]) for index in set().union(*others)}
    usual = [index for index, found in examples.items() if 2 * len(found) > len(others)]
    if not usual:
        return {}
    indices = list(own)
    misfits = np.array([[_misfit(own[index], examples[other]) for other in usual] for index in indices])
    # Among equally good fits, a class stays what it is.
    costs = misfits.clip(max=2 * _MISFIT) ** 2 + np.not_equal.outer(indices, usual)
    renamed, is_plain = {}, False
    for row, column in zip(*linear_sum_assignment(costs), strict=True):
        was, now = indices[row], usual[column]
        if was == now:
            continue
        if misfits[row, column] > _FITS:
            return {}
        renamed[was] = now
        is_stray = was not in examples
        is_plain |= is_stray or (len(others) > 1 and was in usual and misfits[row, usual.index(was)] > _MISFIT)
    return renamed if is_plain else {}
