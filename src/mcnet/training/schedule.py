"""The learning rate and the consistency ramps, as functions of a phase's progress from 0 to 1."""

import math

from mcnet.training.recipe import Recipe

_WARM_UP = 0.02
# Keeps 2500/6000 of a run from being rounded to just under a whole stair.
_NUDGE = 1e-9


def rate_factor(recipe: Recipe, progress: float) -> float:
    match recipe.schedule:
        case "constant":
            return 1.0
        case "step":
            return 0.1 ** math.floor(progress / recipe.decay_share + _NUDGE)
        case "poly":
            return (1 - progress) ** 0.9
        case "cosine":
            return min(0.1 + progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


def gaussian(progress: float) -> float:
    return math.exp(-5 * (1 - min(progress, 1)) ** 2)


def clock_values(recipe: Recipe, progress: float, next_progress: float) -> list[float]:
    """The fields of a `Clock`."""

    def stairs(at: float) -> float:
        return gaussian(math.floor(at / recipe.ramp_share * recipe.ramp_stairs + _NUDGE) / recipe.ramp_stairs)

    return [progress, stairs(progress), stairs(next_progress), gaussian(progress)]
