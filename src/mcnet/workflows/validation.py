"""How accurate a model is: cross-validation by patient, or the data set's held-out scans."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mcnet.cohort import Case, Cohort
from mcnet.errors import Refusal, note
from mcnet.inference import Model
from mcnet.methods.supervised import Supervised
from mcnet.metrics.statistics import bootstrap_mean, limits_of_agreement
from mcnet.report.results import Accuracy, ClassAccuracy
from mcnet.workflows.evaluate import Evaluation
from mcnet.workflows.fitting import Job, fit_model
from mcnet.workflows.scoring import HeldOut, score_model


def patients(cohort: Cohort) -> dict[str, str]:
    """For each training case, a name shared by all cases of its patient and by all copies of its scan."""
    group = {case.name: case.name for case in cohort.training}
    first_with: dict[str, str] = {}
    for case in cohort.training:
        for link in filter(None, (case.patient.casefold(), cohort.scans[case.name].fingerprint)):
            old, new = group[case.name], group[first_with.setdefault(link, case.name)]
            if old != new:
                group = {name: new if own == old else own for name, own in group.items()}
    return group


def make_folds(cohort: Cohort, count: int, seed: int) -> list[tuple[Cohort, list[Case]]]:
    """Each fold's training cohort and its scored cases. A scored patient's unlabelled scans are left out too."""
    if count < 2:
        raise Refusal(f"--folds must be at least 2, not {count}.")
    group = patients(cohort)
    people = list(dict.fromkeys(group[case.name] for case in cohort.labelled))
    if len(people) < count:
        count = len(people) if len(people) > 1 else 0
        note(f"With {len(people)} labelled patient(s), there are {count or 'no'} folds.")
    order, folds = np.random.default_rng(seed).permutation(len(people)), []
    for number in range(count):
        out = {people[index] for index in order[number::count]}
        rest = replace(cohort, cases=[case for case in cohort.training if group[case.name] not in out])
        for index, name in enumerate(cohort.classes.names, 1):
            if not rest.structures(index):
                raise Refusal(f"--folds: one fold holds every mask with {name}. Outline it in more patients.")
        folds.append((rest, [case for case in cohort.labelled if group[case.name] in out]))
    return folds


def cross_validate(folds: list[tuple[Cohort, list[Case]]], job: Job, folder: Path) -> Accuracy:
    """Train each fold with the job's method and, if that uses unlabelled scans, supervised with the same budget."""

    def pooled(own: Job) -> HeldOut:
        parts = []
        for number, (rest, scored) in enumerate(folds, 1):
            place = folder / f"fold-{number}-{own.method.name}"
            model = fit_model(rest, own.suited_to(rest), place, f"Fold {number} of {len(folds)}, {own.method.name}")
            parts.append(score_model(model, scored, rest.options))
        return HeldOut(
            Evaluation({k: v for part in parts for k, v in part.evaluation.cases.items()}, parts[0].evaluation.unit),
            {name: sizes for part in parts for name, sizes in part.volumes.items()},
            {name: value for part in parts for name, value in part.confidence.items()},
        )

    ours = pooled(job)
    supervised = pooled(replace(job, method=Supervised())) if job.uses_unlabelled else None
    group = {case.name: case.patient.casefold() or case.name for _, scored in folds for case in scored}
    return _accuracy(f"{len(folds)}-fold cross-validation on the labelled scans, by patient", ours, group, supervised)


def held_out_accuracy(model: Model, cohort: Cohort) -> Accuracy:
    """At least one held-out mask must hold a structure, or Dice is undefined."""
    group = {case.name: case.patient.casefold() or case.name for case in cohort.scorable}
    return _accuracy("the data set's held-out scans", score_model(model, cohort.scorable, cohort.options), group, None)


def _accuracy(basis: str, ours: HeldOut, group: dict[str, str], supervised: HeldOut | None) -> Accuracy:
    def by_patient(values: dict[str, float]) -> list[float]:
        """Scans of one patient are not independent, so the intervals resample patients."""
        people = dict.fromkeys(group[name] for name in values)
        return [float(np.mean([value for name, value in values.items() if group[name] == one])) for one in people]

    classes = []
    for name in ours.evaluation.classes:
        dice = {case: one.dice for case, row in ours.evaluation.cases.items() if (one := row[name]).dice is not None}
        if dice:
            predicted, true = zip(*(sizes[name] for sizes in ours.volumes.values()), strict=True)
            agreement = limits_of_agreement(predicted, true)
            classes.append(ClassAccuracy(name, bootstrap_mean(by_patient(dice)), agreement, predicted, true))
    own, gain = ours.evaluation.case_dice(), None
    if supervised is not None:
        other = supervised.evaluation.case_dice()
        gain = bootstrap_mean(by_patient({name: own[name] - other[name] for name in own if name in other}))
    unit = "mL" if ours.evaluation.unit == "mm" else "voxels"
    return Accuracy(basis, own, bootstrap_mean(by_patient(own)), tuple(classes), unit, gain)
