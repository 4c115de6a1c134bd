"""How accurate a model is: by cross-validation, or on the data set's held-out scans."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mcnet.cohort import Case, Cohort
from mcnet.cohort.patients import patient_groups, unit_of_split
from mcnet.errors import Refusal, note
from mcnet.experiments.scoring import HeldOut, score_model
from mcnet.inference import Model
from mcnet.metrics.statistics import Estimate, bootstrap_mean, limits_of_agreement
from mcnet.report.results import CROSS_VALIDATION, Accuracy, ClassAccuracy
from mcnet.runtime.ranks import Ranks
from mcnet.training.fitting import fit_request
from mcnet.training.request import Request


class Fold(NamedTuple):
    """What one fold trains on, and what it scores."""

    training: Cohort
    scored: list[Case]


def make_folds(cohort: Cohort, count: int, seed: int) -> list[Fold]:
    """Split the labelled patients at random. A scored patient's unlabelled scans are left out of training too."""
    if count < 2:
        raise Refusal(f"--folds must be at least 2, not {count}.")
    group = patient_groups(cohort)
    people = list(dict.fromkeys(group[case.name] for case in cohort.labelled))
    if len(people) < count:
        count = len(people) if len(people) > 1 else 0
        note(f"With {len(people)} labelled patient(s), there are {count or 'no'} folds.")
    order, folds = np.random.default_rng(seed).permutation(len(people)), []
    for number in range(count):
        left_out = {people[index] for index in order[number::count]}
        rest = replace(cohort, cases=[case for case in cohort.training if group[case.name] not in left_out])
        for index, name in enumerate(cohort.classes.names, 1):
            if not rest.structures(index):
                raise Refusal(f"--folds: one fold holds every mask with {name}. Outline it in more patients.")
        folds.append(Fold(rest, [case for case in cohort.labelled if group[case.name] in left_out]))
    return folds


def has_control(request: Request) -> bool:
    """Whether each fold is trained a second time, without the unlabelled scans."""
    return request.uses_unlabelled and request.settings["use_unlabelled"]


def cross_validate(
    folder: Path, cohort: Cohort, folds: list[Fold], request: Request, ranks: Ranks, cache: Path | None
) -> Accuracy:
    """Train and score each fold from nothing; and again as the control, if unlabelled scans take part.

    Args:
        folder: Gets a sub-folder for each run.
        cohort: The whole of it.
        folds: From `make_folds`.
        request: How each is trained.
        ranks: The processes that train together.
        cache: For prepared scans that do not fit in memory.
    """

    def pooled(name: str, is_control: bool) -> HeldOut:
        parts = []
        for number, (training, scored) in enumerate(folds, 1):
            suited = request.suited_to(training)
            title = f"Fold {number} of {len(folds)}, {name}"
            place = folder / f"fold-{number}-{name}"
            model = fit_request(place, training, suited.control() if is_control else suited, ranks, title, cache)
            parts.append(score_model(model, scored, cohort))
        for part in parts[1:]:
            parts[0].include(part)
        return parts[0]

    ours = pooled(request.method.name, is_control=False)
    basis = f"{len(folds)}-fold {CROSS_VALIDATION} on the labelled scans, {unit_of_split(cohort.labelled, cohort)}"
    accuracy = _accuracy(basis, ours, cohort)
    if not has_control(request):
        return accuracy
    without = pooled("control", is_control=True).evaluation.case_dice()
    gains = {name: dice - without[name] for name, dice in accuracy.case_dice.items() if name in without}
    control = f"{request.method.name} without the unlabelled scans, on the same budget"
    return replace(accuracy, gain=_mean_over_patients(gains, cohort), control=control)


def held_out_accuracy(model: Model, cohort: Cohort) -> Accuracy:
    """At least one held-out mask must hold a structure, or Dice is undefined."""
    return _accuracy("the data set's held-out scans", score_model(model, cohort.scorable, cohort), cohort)


def _mean_over_patients(values: dict[str, float], cohort: Cohort) -> Estimate:
    """Scans of one patient are not independent, so the interval resamples patients."""
    group, by_patient = patient_groups(cohort), defaultdict(list)
    for name, value in values.items():
        by_patient[group[name]].append(value)
    return bootstrap_mean([float(np.mean(found)) for found in by_patient.values()])


def _accuracy(basis: str, held_out: HeldOut, cohort: Cohort) -> Accuracy:
    classes = []
    for name in held_out.evaluation.classes:
        dice = {case: value for case, row in held_out.scores.items() if (value := row[name].dice) is not None}
        if dice:
            predicted, true = held_out.evaluation.volumes_of(name)
            agreement = limits_of_agreement(predicted, true) if true else None
            classes.append(ClassAccuracy(name, _mean_over_patients(dice, cohort), agreement, predicted, true))
    case_dice = held_out.evaluation.case_dice()
    if held_out.evaluation.partly_drawn:
        basis += "; scored only on what is drawn"
    unit = "mL" if held_out.unit == "mm" else "voxels"
    return Accuracy(basis, case_dice, _mean_over_patients(case_dice, cohort), tuple(classes), unit)
