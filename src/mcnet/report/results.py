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
    flag_details: dict[str, dict[str, str]] = field(default_factory=dict)
    """By class name and flag: what was found, against what the outlined scans have."""

    @property
    def raised(self) -> dict[str, list[str]]:
        """Each flag, with the classes that it is raised for."""
        raised: dict[str, list[str]] = {}
        for name, flags in self.flags.items():
            for flag in flags:
                raised.setdefault(flag, []).append(name)
        return raised

    def explained(self, flag: str) -> str:
        """What raised a flag, class by class."""
        by_text: dict[str, list[str]] = {}
        for name in self.raised[flag]:
            by_text.setdefault(self.flag_details.get(name, {}).get(flag, ""), []).append(name)
        parts = [
            text if len(names) == len(self.flags) else f"{', '.join(names)}: {text}".removesuffix(": ")
            for text, names in by_text.items()
        ]
        return " \N{MIDDLE DOT} ".join(parts)

    @property
    def review_key(self) -> tuple[bool, float, str]:
        """Scans unlike the training data come first, then the least confident."""
        return not self.unlike, self.confidence, self.name


@dataclass(frozen=True)
class ClassAccuracy:
    """One class's Dice and volumes."""

    name: str
    dice: Estimate
    volume_difference: Estimate | None
    """Predicted minus true, with Bland-Altman limits; None if no mask has the whole class."""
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
    suggested: list[str]
    warning: str
    """That the model seems to have failed; else empty."""
