"""Scoring a model on cases whose masks it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcnet.cohort import Case
from mcnet.imaging import ReadOptions
from mcnet.inference import Model
from mcnet.workflows.evaluate import Evaluation, score_classes
from mcnet.workflows.progress import tracked


@dataclass(frozen=True)
class HeldOut:
    evaluation: Evaluation
    volumes: dict[str, dict[str, tuple[float, float]]]
    """Predicted and true, by case and class; in millilitres, or voxels without geometry."""
    confidence: dict[str, float]


def score_model(model: Model, cases: Sequence[Case], reading: ReadOptions, **options: Any) -> HeldOut:
    classes, scores, volumes, confidence = model.card.classes, {}, {}, {}
    for case in tracked(cases, "Scoring"):
        scan = case.read(len(model.card.channels), reading)
        result = model.predict(scan, **options)
        truth = classes.user_values(case.read_labels(classes, scan.grid, reading))
        by_value = score_classes(result.mask.voxels, truth, scan.grid, classes.values)
        scores[case.name] = {name: by_value[value] for value, name in classes.by_value.items()}
        each = scan.grid.voxel_ml or 1.0
        volumes[case.name] = {
            name: (result.voxels[name] * each, float(np.count_nonzero(truth == value) * each))
            for value, name in classes.by_value.items()
        }
        confidence[case.name] = result.confidence
    return HeldOut(Evaluation(scores, "voxel" if model.card.plan.geometry == "none" else "mm"), volumes, confidence)
