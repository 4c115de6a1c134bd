"""The finished results that pages are made from."""

from dataclasses import dataclass, field

from mcnet.metrics.statistics import Estimate

CROSS_VALIDATION = "cross-validation"
LEAST_FOR_FOLDS = 3
"""With fewer masks, a fold's model is nothing like the one that learns from all."""


@dataclass(frozen=True)
class CaseResult:
    """One segmented case, without its voxels."""

    name: str
    """The case's."""
    voxels: dict[str, int]
    """By class name."""
    volumes_ml: dict[str, float] | None
    """By class name; None for a scan without geometry."""
    flags: dict[str, list[str]]
    """By class name: reasons to look at the mask."""
    unlike: tuple[str, ...]
    """The traits in which the scan is unlike the training scans."""
    confidence: float
    """From 0 to 1, for ranking only."""
    descriptor: tuple[float, ...]
    """A few numbers on how the case looks, for telling cases apart."""
    picture: str
    """Three planes, as a data URL."""
    removed_voxels: dict[str, int] = field(default_factory=dict)
    """By class name: what post-processing removed."""

    @property
    def review_key(self) -> tuple[bool, float, str]:
        """Scans unlike the training data come first, then the least confident."""
        return not self.unlike, self.confidence, self.name


@dataclass(frozen=True)
class ClassAccuracy:
    """One class's Dice and volumes."""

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
    gain: Estimate | None = None
    """In Dice, over the control."""
    control: str = ""
    """What the gain is measured against."""


@dataclass(frozen=True)
class RunSummary:
    """What the report of `train` shows beyond that of `predict`."""

    log: list[dict[str, float]]
    accuracy: list[Accuracy]
    suggested: list[str]
    warning: str
    """That the model seems to have failed; else empty."""
