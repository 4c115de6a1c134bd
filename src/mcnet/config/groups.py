"""The groups of a `RunConfig`. They mirror those of `settings.py`, which explains each field, but have no gaps.

A default here is the `auto` recipe's value. A field without one is decided from the budget, the hardware or the cohort.
"""

from dataclasses import dataclass
from typing import Literal

from mcnet.config.network_spec import Triple
from mcnet.config.settings import Postprocessing, SlidingWindows


@dataclass(frozen=True, kw_only=True)
class BudgetConfig:
    """How long a run is, and what a batch holds. Exactly one of `steps` and `minutes` is above 0."""

    steps: int
    minutes: float
    labelled_patches: int = 2
    unlabelled_patches: int = 2
    use_unlabelled: bool = True


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """What the plan and the network were made from."""

    network: Literal["planned", "paper"] = "planned"
    patch: Triple
    patch_voxels: int
    target_spacing: tuple[float, float, float]
    keep_small_components: bool = True
    coarsen_for_context: bool = True
    normalisation: Literal["robust", "z-score", "keep-standardised"]
    width: int
    stem: bool = True
    light_decoders: bool = True
    dropout: float = 0.0


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """Where patches are cut, and how they are varied."""

    crop: Literal["free", "paper"] = "free"
    quarter_turns: bool = False
    flips: bool = True
    rotation: float
    scaling: float
    elastic: float = 0.05
    texture: float = 1.0
    intensity: float = 1.0
    ct_intensity: float = 1.0
    random_convolution: float = 0.0
    foreground_share: float
    sample_voxels: bool = True


@dataclass(frozen=True, kw_only=True)
class OptimiserConfig:
    """The loss, the optimiser, its schedule and the consistency ramp."""

    dice: Literal["present", "published"] = "present"
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: float = 0.01
    momentum: float = 0.9
    weight_decay: float = 0.03
    schedule: Literal["cosine", "step", "poly", "constant"] = "cosine"
    decay_share: float = 2500 / 6000
    ramp_share: float = 1.0
    ramp_stairs: int = 40
    averaging: float = 0.99


@dataclass(frozen=True, kw_only=True)
class TestingConfig:
    """How the model will predict."""

    windows: SlidingWindows = "shifted"
    window_stride: Triple = (18, 18, 4)
    postprocess: Postprocessing = "planned"


@dataclass(frozen=True, kw_only=True)
class HardwareConfig:
    """Decided anew whenever a run is resumed, since it may have moved to another machine."""

    precision: Literal["bfloat16", "float32"]
    compile: bool
    memory_gb: float


GROUPS: dict[str, type] = {
    "budget": BudgetConfig,
    "network": NetworkConfig,
    "augmentation": AugmentationConfig,
    "optimiser": OptimiserConfig,
    "testing": TestingConfig,
    "hardware": HardwareConfig,
}
