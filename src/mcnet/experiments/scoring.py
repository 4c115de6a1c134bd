"""Scoring a model on cases whose masks it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mcnet.cohort import Case, Cohort
from mcnet.cohort.labels import Labels
from mcnet.inference import Model, PredictOptions
from mcnet.metrics import Evaluation, Scores
from mcnet.runtime.progress import tracked


@dataclass
class HeldOut:
    """Results by case name."""

    unit: str
    """Of the distances: mm or voxel."""
    scores: dict[str, dict[str, Scores]] = field(default_factory=dict)
    volumes: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """Predicted and true, by class; in millilitres, or voxels without geometry. Only where the true one is known."""
    confidence: dict[str, float] = field(default_factory=dict)

    @property
    def evaluation(self) -> Evaluation:
        """The scores, with their means."""
        return Evaluation(self.scores, self.unit, volumes=self.volumes)

    def include(self, other: HeldOut) -> None:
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
        labels = Labels.of(case.mask, case.read_outline(scan.grid, cohort.options), classes, cohort.options)
        held_out.scores[case.name], held_out.volumes[case.name] = labels.compared(
            result.mask.voxels, classes, scan.grid
        )
        held_out.confidence[case.name] = result.confidence
    return held_out
