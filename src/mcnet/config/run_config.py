"""What was decided for a run."""

from dataclasses import asdict, dataclass
from typing import Any

from mcnet.cohort import Plan
from mcnet.config.groups import (
    GROUPS,
    AugmentationConfig,
    BudgetConfig,
    HardwareConfig,
    NetworkConfig,
    OptimiserConfig,
    TestingConfig,
)
from mcnet.config.network_spec import NetworkSpec
from mcnet.config.settings import NO_BEARING_ON_RESULTS
from mcnet.storage.files import as_json


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """It has no gaps, is made once, is stored with the run, and is all that training sees beside the method."""

    recipe: str
    seed: int
    budget: BudgetConfig
    network: NetworkConfig
    augmentation: AugmentationConfig
    optimiser: OptimiserConfig
    testing: TestingConfig
    hardware: HardwareConfig
    plan: Plan
    spec: NetworkSpec
    """The network, before a method adds its own decoders or heads."""

    def as_settings(self) -> dict[str, Any]:
        """All that bears on the result, flat and as JSON values, under the flags' names."""
        flat = {"recipe": self.recipe, "seed": self.seed}
        for name in GROUPS:
            flat |= asdict(getattr(self, name))
        flat |= {"steps": self.budget.steps or None, "minutes": self.budget.minutes or None}
        return as_json({name: value for name, value in flat.items() if name not in NO_BEARING_ON_RESULTS})
