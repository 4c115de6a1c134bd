"""The recipes: each gives a value to some settings, and leaves the rest to the budget, the hardware and the cohort."""

from dataclasses import MISSING, fields
from typing import Any, cast

from mcnet.config.groups import GROUPS
from mcnet.config.settings import Settings
from mcnet.errors import unknown


def _defaults() -> Settings:
    values: dict[str, Any] = {"precision": "auto"}
    for group in GROUPS.values():
        values |= {field.name: field.default for field in fields(group) if field.default is not MISSING}
    return cast(Settings, values)


_AUTO = _defaults()
del _AUTO["random_convolution"]  # The number of masks decides.
_PAPER: Settings = {
    **_AUTO,
    "steps": 6000,
    "network": "paper",
    "patch": (112, 112, 80),
    "width": 16,
    "stem": False,
    "light_decoders": False,
    "dropout": 0.5,
    "crop": "paper",
    "flips": False,
    "rotation": 0.0,
    "scaling": 0.0,
    "elastic": 0.0,
    "texture": 0.0,
    "intensity": 0.0,
    "random_convolution": 0.0,
    "foreground_share": 0.0,
    "sample_voxels": False,
    "dice": "published",
    "optimiser": "sgd",
    "weight_decay": 1e-4,
    "schedule": "step",
    "averaging": 0.0,
    "windows": "paper",
    "postprocess": "none",
}
del _PAPER["quarter_turns"]  # They mirror, so the cohort decides.

RECIPES: dict[str, Settings] = {
    "auto": _AUTO,
    "paper": _PAPER,
    "paper-pancreas": {**_PAPER, "patch": (96, 96, 96), "window_stride": (16, 16, 16), "quarter_turns": False},
    "authors": _PAPER,
}


def preset(recipe: str) -> Settings:
    """A copy of a recipe's settings."""
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    return RECIPES[recipe].copy()


def default_method(recipe: str) -> str:
    """The published recipes go with the published method."""
    return "mcnet-st" if recipe == "auto" else "mcnet"
