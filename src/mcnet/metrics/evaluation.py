"""Scores over cases and classes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mcnet.metrics.scores import SCORE_NAMES, Scores


@dataclass(frozen=True)
class Evaluation:
    """Scores for each case and class, and their means."""

    cases: dict[str, dict[str, Scores]]
    """By case, then by class name."""
    unit: str
    """Of the distances: mm or voxel."""
    tolerance: float = 1.0
    """Of the surface Dice."""

    @property
    def classes(self) -> dict[str, dict[str, float | None]]:
        """Each class's means over the cases in which either mask has it."""
        means = {}
        for name in next(iter(self.cases.values())):
            means[name] = _means(vars(scores[name]) for scores in self.cases.values())
        return means

    @property
    def mean(self) -> dict[str, float | None]:
        """Each score's mean over the classes."""
        return _means(self.classes.values())

    @property
    def counts(self) -> dict[str, int]:
        """How many pairs of case and class were scored, missed, spurious and absent."""
        found = Counter(scores.status for case in self.cases.values() for scores in case.values())
        return {status: found[status] for status in ("scored", "missed", "spurious", "absent")}

    def case_dice(self) -> dict[str, float]:
        """Each case's mean Dice over its classes, where that is defined."""
        found = {}
        for name, scores in self.cases.items():
            if (dice := _means(map(vars, scores.values()))["dice"]) is not None:
                found[name] = dice
        return found

    def as_json(self) -> dict[str, Any]:
        """What `mcnet evaluate --json` prints."""
        return {"mean": self.mean, "classes": self.classes, "counts": self.counts, **asdict(self)}


def _means(rows: Iterable[Mapping[str, Any]]) -> dict[str, float | None]:
    table = list(rows)
    means: dict[str, float | None] = dict.fromkeys(SCORE_NAMES)
    for name in SCORE_NAMES:
        if values := [row[name] for row in table if row[name] is not None]:
            means[name] = float(np.mean(values))
    return means
