"""Scoring a model on cases whose masks it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcnet.cohort import Case, Cohort
from mcnet.inference import Model, PredictOptions
from mcnet.metrics import Evaluation, Scores, score
from mcnet.runtime.progress import tracked


@dataclass
class HeldOut:
    """Results by case name."""

    unit: str
    """Of the distances: mm or voxel."""
    scores: dict[str, dict[str, Scores]] = field(default_factory=dict)
    volumes: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """Predicted and true, by class; in millilitres, or voxels without geometry."""
    confidence: dict[str, float] = field(default_factory=dict)

    @property
    def evaluation(self) -> Evaluation:
        """The scores, with their means."""
        return Evaluation(self.scores, self.unit)

    def include(self, other: "HeldOut") -> None:
        """Add the cases of another fold."""
        self.scores |= other.scores
        self.volumes |= other.volumes
        self.confidence |= other.confidence


def score_model(model: Model, cases: Sequence[Case], cohort: Cohort, **options: Any) -> HeldOut:
    """Segment and score cases that have a mask.

    Args:
        model: What to score.
        cases: They need not be among the cohort's own.
        cohort: Says how to read them.
        **options: Fields of `PredictOptions`.
    """
    classes = model.card.classes
    held_out = HeldOut("voxel" if model.card.plan.geometry == "none" else "mm")
    for case in tracked(cases, "Scoring"):
        scan = cohort.read_scan(case)
        result = model.segment(scan, PredictOptions(**options))
        truth = classes.user_values(case.read_labels(classes, scan.grid, cohort.options))
        held_out.scores[case.name], held_out.volumes[case.name] = {}, {}
        for value, name in classes.by_value.items():
            true = truth == value
            held_out.scores[case.name][name] = score(result.mask.voxels == value, true, scan.grid.spacing.tolist())
            each = scan.grid.voxel_size
            held_out.volumes[case.name][name] = (result.voxels[name] * each, float(np.count_nonzero(true) * each))
        held_out.confidence[case.name] = result.confidence
    return held_out
