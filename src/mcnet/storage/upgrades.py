"""All that is known of earlier formats. Each step changes a file's plain content, in place, to the next format's."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcnet.storage.files import digest

Content = dict[str, Any]

_FIRST_AUTO = {
    "unlabelled_patches": 1, "light_decoders": False, "rotation": 20.0, "scaling": 0.25, "elastic": 0.0,
    "texture": 0.0, "optimiser": "adamw", "learning_rate": 0.005, "weight_decay": 0.01, "windows": "auto",
}  # fmt: skip
_SECOND_AUTO = {
    "unlabelled_patches": 2, "light_decoders": True, "elastic": 0.05, "texture": 1.0, "optimiser": "muon",
    "learning_rate": 0.01, "weight_decay": 0.03, "windows": "shifted",
}  # fmt: skip
"""Where the `auto` recipes of releases 0.1 and 0.2 differ."""
_EARLIER_PLANNING = {"normalisation": "z-score", "keep_small_components": False, "coarsen_for_context": False}
_EARLIER_TRAINING = {
    "sample_voxels": False, "dice": "published", "ct_intensity": 0.3, "foreground_share": 0.5,
    "random_convolution": 0.0,
}  # fmt: skip
"""How both planned a network, and how both trained under `auto`."""
_EARLIER_METHODS: dict[str, Content] = {"duwm": {"weight_cap": 1.0}}
"""The settings that make today's method the one of both."""
_SETTINGS_OF_FORMAT_2 = """
    steps minutes labelled_patches unlabelled_patches network patch patch_voxels target_spacing width stem
    light_decoders dropout crop quarter_turns flips rotation scaling elastic texture intensity foreground_share
    optimiser learning_rate momentum weight_decay schedule decay_share ramp_share ramp_stairs averaging windows
    window_stride postprocess precision
""".split()  # noqa: SIM905


def _first_size(device: str) -> Content:
    if device.lower().startswith("cpu"):
        return {"patch_voxels": 72_000, "width": 8}
    return {"patch_voxels": 1_000_000, "width": 16}


def _settings_to_3(settings: Content, device: str) -> None:
    if "patch_voxels" not in settings:  # Format 1.
        settings.update(light_decoders=False, elastic=0.0, texture=0.0)
        settings["patch_voxels"] = _first_size(device)["patch_voxels"]
    settings["recipe"] = settings["recipe"].removesuffix("-0.1")
    settings.update(_EARLIER_PLANNING | _EARLIER_TRAINING | settings, use_unlabelled=True)
    settings.update(_EARLIER_METHODS.get(settings["method"], {}))
    if settings["network"] == "paper":
        settings["normalisation"] = "keep-standardised"


def _training_to_3(training: Content) -> None:
    settings = training.get("settings", {})
    if "network" not in settings:  # An imported model.
        return
    _settings_to_3(settings, training["device"])
    training["unlabelled_in_cohort"] = training["unlabelled"]
    if settings["method"] == "supervised" or (settings["method"], settings.get("rounds")) == ("mcnet-st", 0):
        training["unlabelled"] = 0


def _model_to_3(model: Content) -> None:
    plan, testing = model["plan"], model["testing"]
    cut_down = testing.pop("keep_largest")
    del plan["one_piece"]
    # Components were not measured, but a class that was always in one piece has its smallest volume on record.
    plan["smallest_components"] = [
        smallest if index in cut_down else 0.0 for index, (smallest, _) in enumerate(plan["class_sizes"], 1)
    ]
    testing["postprocess"] = model["training"].get("settings", {}).get("postprocess", "none")
    _training_to_3(model["training"])


def _run_to_3(run: Content) -> None:
    identity = run.pop("identity")
    _settings_to_3(identity, identity.pop("device"))

    def taken(*names: str) -> Content:
        return {name: identity.pop(name) for name in names}

    run["fingerprints"] = taken("ranks", "folds", *(name for name in identity if name.startswith(("case ", "the "))))
    settings = taken(*{*_SETTINGS_OF_FORMAT_2, *_EARLIER_PLANNING, *_EARLIER_TRAINING, "use_unlabelled"})
    run["request"] = taken("method", "recipe", "seed") | {
        "settings": {name: value for name, value in settings.items() if value is not None},
        "method_settings": identity,
    }
    run["config"] = None


def _checkpoint_to_3(checkpoint: Content) -> None:
    foreground = checkpoint["trainer"]["loader"]
    checkpoint["trainer"]["loader"] = {"foreground": foreground, "unlabelled_used": list(range(len(foreground)))}


def _cell_name(cell: Content) -> str:
    return f"{re.sub(r'[^A-Za-z0-9-]', '_', cell['method'])}-{cell['labelled']}-seed{cell['seed']}-{digest(cell)}"


def _earlier_settings(recipe: str, changes: Content) -> Content:
    """Where a recipe with these changes differed from today's."""
    settings = dict(_EARLIER_TRAINING) if recipe == "auto" else {}
    if changes.get("network", "planned" if recipe == "auto" else "paper") == "planned":
        settings |= _EARLIER_PLANNING
    return settings


def _record_to_3(record: Content) -> None:
    protocol = record["cell"]["protocol"]
    if protocol.get("edition") == 1:
        del protocol["edition"]
    record["name"] = _cell_name(record["cell"])
    record["cell"]["variant"] |= _EARLIER_METHODS.get(record["cell"]["method"], {})
    if protocol.pop("edition", 1) == 1 and protocol["recipe"] == "auto":
        changes = _FIRST_AUTO | _first_size(protocol["hardware"]) | protocol["changes"]
        protocol["changes"] = {name: value for name, value in changes.items() if value != _SECOND_AUTO.get(name)}
    protocol["changes"] = _earlier_settings(protocol["recipe"], protocol["changes"]) | protocol["changes"]
    indices = ", ".join(str(index or "all together") for index in record["postprocessing"])
    record["postprocessing"] = f"largest component of the classes {indices}" if indices else "none"
    _training_to_3(record["training"])


UPGRADES: dict[tuple[str, int], Callable[[Content], None]] = {
    ("model", 3): _model_to_3,
    ("run", 3): _run_to_3,
    ("checkpoint", 3): _checkpoint_to_3,
    ("record", 3): _record_to_3,
}
"""By the kind of file and the format that a step leads to. Format 2 only added fields that have defaults."""


def comparison_began_in(folder: Path) -> int | None:
    """The format in which a folder of `compare` without a comparison.json began; None if it has no work yet."""
    return 2 if any(folder.glob("records/*.json")) or any(folder.glob("runs/*")) else None


def settings_of_format(number: int, recipe: str, changes: Content) -> Content:
    """What makes today's recipe, with these changes, the one of the release that wrote that format."""
    return _earlier_settings(recipe, changes) if number < 3 else {}


def device_of_format(number: int, description: str) -> str:
    """What the release that wrote that format called a device."""
    return description.replace("CPU with bfloat16", "CPU") if number < 3 else description


def earlier_cell_names(cell: Content) -> list[str]:
    """What a cell's folder may have been called before format 3."""
    as_then = _EARLIER_METHODS.get(cell["method"], {})
    if cell["subset"] or cell["control"] or not as_then.items() <= cell["variant"].items():
        return []
    cell = {name: value for name, value in cell.items() if name not in ("code", "subset", "control")}
    cell["variant"] = {name: value for name, value in cell["variant"].items() if name not in as_then}
    protocol = cell["protocol"]
    earlier = _earlier_settings(protocol["recipe"], protocol["changes"])

    def name_without(implied: Content, **more: int) -> str:
        changes = {name: value for name, value in protocol["changes"].items() if value != implied.get(name)}
        return _cell_name(cell | {"protocol": protocol | {"changes": changes, **more}})

    if not earlier.keys() <= protocol["changes"].keys():
        return []
    if protocol["recipe"] != "auto":
        return [name_without(earlier)]
    names = [name_without(earlier, edition=2)]
    first = _FIRST_AUTO | _first_size(protocol["hardware"])
    if first.keys() <= protocol["changes"].keys():
        names.append(name_without(earlier | first))
    return names
