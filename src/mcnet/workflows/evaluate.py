"""mcnet evaluate: score any tool's masks against true ones."""

from typing import Any, Unpack

import numpy as np

from mcnet.cohort import Findings
from mcnet.cohort.cases import plain_name
from mcnet.cohort.mask_pairs import find_mask_pairs
from mcnet.cohort.naming import check_structure_names
from mcnet.config.settings import NonNegative, ReadingSettings
from mcnet.errors import Refusal, listing, note
from mcnet.imaging import Mask, ReadOptions
from mcnet.metrics import Evaluation, Scores, score
from mcnet.runtime.progress import tracked
from mcnet.validation import checked
from mcnet.workflows import CaseList


@checked()
def evaluate(
    predictions: Any,
    truth: Any,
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
        cases: The names of the cases to score, or a file with one on each line.
        tolerance: Of the surface Dice, in the unit of the distances.
        **reading: The reading settings.
    """
    options = ReadOptions(**reading)
    found = find_mask_pairs(predictions, truth, cases)
    known = found.declared or found.models_classes
    names = known.by_value if known else {}
    scored: dict[str, dict[int, Scores]] = {}
    true_values: set[int] = set()
    predicted_values: set[int] = set()
    units: set[str] = set()
    structures: set[str] = set()
    for pair in tracked(found.pairs, "Scoring"):
        true_mask, predicted_mask, grid = found.read(pair, options)
        if not known and true_mask.has_no_values and len(true_mask.names) > 1 and not predicted_mask.names:
            raise Refusal(f"{pair.true}: its structures have no values to match by. Give them some in dataset.json.")
        true = _by_value(pair.true, true_mask, names)
        predicted = _by_value(pair.predicted, predicted_mask, names)
        in_true, in_predicted = _values_in(true), _values_in(predicted)
        scored[pair.name] = {
            value: score(predicted == value, true == value, grid.spacing.tolist(), tolerance)
            for value in in_true | in_predicted
        }
        true_values |= in_true
        predicted_values |= in_predicted
        units.add("mm" if grid.measured else "voxel")
        structures.update(true_mask.stated_names, predicted_mask.stated_names)

    findings = Findings()
    check_structure_names(structures, options, findings)
    findings.refuse_problems()
    if len(units) > 1:
        raise Refusal("Some true masks have geometry and some have none, so their units differ. Give --spacing.")
    are_declared = found.declared and predicted_values <= set(found.declared.values)
    if true_values and predicted_values and not true_values & predicted_values and not are_declared:
        raise Refusal(
            f"The predicted masks use the value(s) {listing(sorted(predicted_values))}, and the true ones "
            f"{listing(sorted(true_values))}. Relate them with --label-map, such as "
            f"{max(true_values)}={min(predicted_values)}."
        )
    values = sorted({*names, *true_values, *predicted_values} or {1})
    table = {}
    for case, scores in scored.items():
        table[case] = {names.get(value, f"label {value}"): scores.get(value, Scores("absent")) for value in values}
    return Evaluation(table, units.pop(), tolerance)


def _values_in(mask: np.ndarray) -> set[int]:
    return set(np.unique(mask[mask > 0]).tolist())


def _by_value(source: object, mask: Mask, names: dict[int, str]) -> np.ndarray:
    """Named structures take the value that their name has so far; `names` learns the new ones."""
    if not mask.names:
        return mask.values
    table = np.zeros(max(mask.names) + 1, np.uint16)
    for value, name in mask.names.items():
        by_name = {plain_name(text): known for known, text in names.items()}
        if plain_name(name) in by_name:
            table[value] = by_name[plain_name(name)]
            continue
        table[value] = value
        if names.get(value, f"label {value}") != f"label {value}":
            table[value] = max(names) + 1
            note(f"{source}: {name!r} is none of {listing(names.values())}, and is scored as a class of its own.")
        names[int(table[value])] = name
    return table[mask.values]
