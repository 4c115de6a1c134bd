"""The finished results that pages are made from."""

from dataclasses import dataclass

from mcnet.metrics.statistics import Estimate


@dataclass(frozen=True)
class CaseResult:
    name: str
    voxels: dict[str, int]
    volumes_ml: dict[str, float] | None
    flags: dict[str, list[str]]
    unlike: tuple[str, ...]
    confidence: float
    descriptor: tuple[float, ...]
    """A few numbers on how the case looks, for telling cases apart."""
    picture: str
    """A data URL."""

    @property
    def review_key(self) -> tuple[bool, float, str]:
        """Scans unlike the training data come first, then the least confident."""
        return not self.unlike, self.confidence, self.name


@dataclass(frozen=True)
class ClassAccuracy:
    name: str
    dice: Estimate
    volume_difference: Estimate
    """Predicted minus true, with Bland-Altman limits."""
    predicted: tuple[float, ...]
    true: tuple[float, ...]


@dataclass(frozen=True)
class Accuracy:
    """Measured on scans whose masks the scored model never saw."""

    basis: str
    case_dice: dict[str, float]
    dice: Estimate
    classes: tuple[ClassAccuracy, ...]
    volume_unit: str
    gain: Estimate | None
    """In Dice, over supervised training with the same budget."""


@dataclass(frozen=True)
class RunSummary:
    log: list[dict[str, float]]
    accuracy: list[Accuracy]
    suggested: list[str]
