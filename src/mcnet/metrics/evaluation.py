"""Scores over cases and classes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

import numpy as np

from mcnet.metrics.scores import SCORE_NAMES, Scores
from mcnet.metrics.statistics import bootstrap_mean, limits_of_agreement


@dataclass(frozen=True)
class Evaluation:
    """Scores for each case and class, and their means."""

    cases: dict[str, dict[str, Scores]]
    """By case, then by class name."""
    unit: str
    """Of the distances: mm or voxel."""
    tolerance: float = 1.0
    """Of the surface Dice."""
    volumes: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """Predicted and true, like `cases`; in millilitres, or else voxels. Only where the true one is known."""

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

    @property
    def partly_drawn(self) -> list[str]:
        """The cases whose true mask leaves a class unknown in places. They are scored on the rest."""
        return [case for case, known in self.volumes.items() if len(known) < len(self.cases[case])]

    def volumes_of(self, name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """A class's predicted volumes and its true ones."""
        pairs = [known[name] for known in self.volumes.values() if name in known]
        return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)

    @property
    def summary(self) -> dict[str, dict[str, float | None]]:
        """For each class that occurs: its Dice's `sd`, `min`, `median` and 95% interval of the mean (`low`, `high`),
        and the mean of predicted less true volume (`volume_bias`) with its 95% limits (`volume_low`, `volume_high`)."""
        found = {}
        for name in self.classes:
            dice = [value for scores in self.cases.values() if (value := scores[name].dice) is not None]
            if not dice:
                continue
            interval, (predicted, true) = bootstrap_mean(dice), self.volumes_of(name)
            limits = astuple(limits_of_agreement(predicted, true)) if true else (None, None, None)
            found[name] = {
                "sd": float(np.std(dice, ddof=1)) if len(dice) > 1 else None,
                "min": min(dice),
                "median": float(np.median(dice)),
                "low": interval.low,
                "high": interval.high,
                **dict(zip(("volume_bias", "volume_low", "volume_high"), limits, strict=True)),
            }
        return found

    def as_json(self) -> dict[str, Any]:
        """What `mcnet evaluate --json` prints."""
        return {
            "mean": self.mean,
            "classes": self.classes,
            "summary": self.summary,
            "counts": self.counts,
            **asdict(self),
        }


def _means(rows: Iterable[Mapping[str, Any]]) -> dict[str, float | None]:
    table = list(rows)
    means: dict[str, float | None] = dict.fromkeys(SCORE_NAMES)
    for name in SCORE_NAMES:
        if values := [row[name] for row in table if row[name] is not None]:
            means[name] = float(np.mean(values))
    return means
