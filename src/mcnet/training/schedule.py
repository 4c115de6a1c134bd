"""The learning rate and the consistency ramps, as functions of a phase's progress from 0 to 1."""

import math

from mcnet.config.groups import OptimiserConfig

_WARM_UP = 0.02
# Keeps 2500/6000 of a run from being rounded to just under a whole stair.
_NUDGE = 1e-9


def rate_factor(config: OptimiserConfig, progress: float) -> float:
    """The learning rate, as a share of its top."""
    match config.schedule:
        case "constant":
            return 1.0
        case "step":
            return 0.1 ** math.floor(progress / config.decay_share + _NUDGE)
        case "poly":
            return (1 - progress) ** 0.9
        case "cosine":
            return min(0.1 + progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


def gaussian(progress: float) -> float:
    """The usual warm-up of a consistency weight, from e^-5 to 1."""
    return math.exp(-5 * (1 - min(progress, 1)) ** 2)


def clock_values(config: OptimiserConfig, progress: float, next_progress: float) -> list[float]:
    """The fields of a `Clock`."""

    def stairs(at: float) -> float:
        return gaussian(math.floor(at / config.ramp_share * config.ramp_stairs + _NUDGE) / config.ramp_stairs)

    return [progress, stairs(progress), stairs(next_progress), gaussian(progress)]
