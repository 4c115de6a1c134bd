"""Intervals and agreement over cases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A mean and a range around it. One case gives no range."""

    mean: float
    low: float | None
    high: float | None


def bootstrap_mean(values: Sequence[float] | np.ndarray) -> Estimate:
    """The mean and its 95% percentile-bootstrap interval. Pass per-case differences for a paired comparison."""
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return Estimate(float(sample.mean()), None, None)
    means = np.random.default_rng(0).choice(sample, (10_000, len(sample))).mean(1)
    return Estimate(float(sample.mean()), *map(float, np.percentile(means, [2.5, 97.5])))


def limits_of_agreement(measured: Sequence[float], reference: Sequence[float]) -> Estimate:
    """Bland-Altman: the mean difference, and 1.96 standard deviations to each side."""
    differences = np.subtract(measured, reference)
    bias = float(differences.mean())
    if len(differences) < 2:
        return Estimate(bias, None, None)
    reach = 1.96 * float(differences.std(ddof=1))
    return Estimate(bias, bias - reach, bias + reach)
