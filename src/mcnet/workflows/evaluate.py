"""mcnet evaluate: score any tool's masks against true ones."""

from dataclasses import astuple
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from mcnet.cohort import Findings
from mcnet.cohort.mask_pairs import find_mask_pairs
from mcnet.cohort.matching import ClassesSoFar
from mcnet.cohort.naming import check_structure_names
from mcnet.cohort.outlines import understood
from mcnet.config.settings import NonNegative, ReadingSettings
from mcnet.errors import Refusal, listing, note
from mcnet.imaging import ReadOptions
from mcnet.metrics import Evaluation, Scores
from mcnet.metrics.scores import SCORE_NAMES
from mcnet.runtime.progress import tracked
from mcnet.storage.files import AnyPath, require_own_table, significant, write_csv
from mcnet.validation import checked
from mcnet.workflows import CaseList

_COLUMNS = ("case", "class", "status", *SCORE_NAMES, "predicted_volume", "true_volume", "distance_unit", "volume_unit")


@checked()
def evaluate(
    predictions: Any,
    truth: Any,
    output: AnyPath | None = None,
    *,
    cases: CaseList | None = None,
    tolerance: NonNegative = 1.0,
    **reading: Unpack[ReadingSettings],
) -> Evaluation:
    """Score masks against true ones, for each case and class.

    A mask in memory is a `Segmentation`, a `Volume`, a nibabel image or an array.

    Args:
        predictions: The folder that `predict` wrote, a folder of any tool's masks, one mask, or a dict of masks by
            case name.
        truth: A data set (its test split, if it has one), a folder of true masks, one mask, or a dict of them.
        output: A CSV file to write, with a row for each case and class. Only an earlier one of `evaluate` is replaced.
        cases: The names of the cases to score, or a file with one on each line.
        tolerance: Of the surface Dice, in the unit of the distances.
        **reading: The reading settings.
    """
    if output is not None:
        require_own_table(Path(output), _COLUMNS)
    found = find_mask_pairs(predictions, truth, cases)
    options, declared = found.declared.completing(ReadOptions(**reading)), found.declared.classes
    met = ClassesSoFar(declared or found.models_classes)
    scores, volumes = {}, {}
    true_values: set[int] = set()
    predicted_values: set[int] = set()
    units: set[str] = set()
    structures: set[str] = set()
    for pair in tracked(found.pairs, "Scoring"):
        true_mask, predicted_mask, grid = found.read(pair, options)
        has_values = declared or found.models_classes or predicted_mask.names
        if not has_values and true_mask.has_no_values and len(true_mask.names) > 1:
            raise Refusal(f"{pair.true}: its structures have no values to match by. Give them some in dataset.json.")
        outline = understood(pair.true, true_mask, grid, options, asks=False)
        true_values |= _values_in(met.values_of(pair.true, outline.mask))
        predicted = met.values_of(pair.predicted, predicted_mask)
        predicted_values |= _values_in(predicted)
        labels, classes = met.labels_of(pair.true, outline, options), met.classes
        by_name = labels.compared(predicted, classes, grid, tolerance)
        # By values, since a later mask may give a class its name.
        scores[pair.name] = {classes.measured_values[name]: one for name, one in by_name[0].items()}
        volumes[pair.name] = {values: by_name[1].get(name) for name, values in classes.measured_values.items()}
        units.add("mm" if grid.measured else "voxel")
        structures.update(true_mask.stated_names, predicted_mask.stated_names)

    findings = Findings()
    check_structure_names(structures, options, findings)
    findings.refuse_problems()
    if len(units) > 1:
        raise Refusal("Some true masks have geometry and some have none, so their units differ. Give --spacing.")
    are_declared = declared and predicted_values <= set(declared.values)
    if true_values and predicted_values and not true_values & predicted_values and not are_declared:
        raise Refusal(
            f"The predicted masks use the value(s) {listing(sorted(predicted_values))}, and the true ones "
            f"{listing(sorted(true_values))}. Relate them with --label-map, such as "
            f"{max(true_values)}={min(predicted_values)}."
        )
    measured = met.classes.measured_values or {"label 1": (1,)}
    evaluation = Evaluation({}, units.pop(), tolerance)
    for case in scores:
        evaluation.cases[case] = {name: scores[case].get(key, Scores("absent")) for name, key in measured.items()}
        sizes = {name: volumes[case].get(key, (0.0, 0.0)) for name, key in measured.items()}
        evaluation.volumes[case] = {name: pair for name, pair in sizes.items() if pair}
    if evaluation.partly_drawn:
        note(f"{listing(evaluation.partly_drawn, 3)}: the true mask is drawn only in part, and scored only there.")
    if output is not None:
        _write_scores(Path(output), evaluation)
    return evaluation


def _values_in(mask: np.ndarray) -> set[int]:
    return set(np.unique(mask[mask > 0]).tolist())


def _write_scores(path: Path, evaluation: Evaluation) -> None:
    rows, units = [], (evaluation.unit, "mL" if evaluation.unit == "mm" else "voxels")
    for case, by_class in evaluation.cases.items():
        for name, scores in by_class.items():
            numbers = (*astuple(scores)[1:], *evaluation.volumes[case].get(name, (None, None)))
            rows.append((case, name, scores.status, *(number and significant(number) for number in numbers), *units))
    write_csv(path, _COLUMNS, rows)
