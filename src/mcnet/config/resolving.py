"""From settings with gaps to a `RunConfig`: `settle` fills what needs no data, and `resolve` the rest."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from mcnet.cohort import Classes, Cohort, Plan, PlanRequest, make_plan
from mcnet.cohort.sides import is_sided, named_for_a_side
from mcnet.config.groups import GROUPS, HardwareConfig, NetworkConfig
from mcnet.config.network_spec import NetworkSpec
from mcnet.config.presets import preset
from mcnet.config.run_config import RunConfig
from mcnet.config.settings import Settings
from mcnet.config.sizing import DEFAULT_STEPS, FEW_CLASSES, Machine, size_for, steps_in
from mcnet.errors import Refusal, listing
from mcnet.storage.files import as_json
from mcnet.validation import subset


class EarlierModel(NamedTuple):
    """What a run takes over from the model that it starts from."""

    plan: Plan
    spec: NetworkSpec
    classes: Classes
    settings: dict[str, Any]

    def network_settings(self) -> dict[str, Any]:
        """The settings that its weights fix."""
        spec = self.spec
        has_stem = max(spec.stem) > 1
        shown = {
            "network": "paper" if spec.paper_upsampling else "planned",
            "patch": self.plan.patch,
            "target_spacing": self.plan.spacing,
            "width": spec.widths[0] // (2 if has_stem else 1),
            "stem": has_stem,
            "light_decoders": spec.light_decoders,
            "dropout": spec.dropout,
        }
        return subset(NetworkConfig, self.settings) | shown

    def require_agreement(self, asked: Settings) -> None:
        """Refuse settings that cannot be had with its weights."""
        fixed = as_json(self.network_settings())
        for name, value in as_json(subset(NetworkConfig, asked)).items():
            if value != fixed.get(name):
                flag = f"--{name.replace('_', '-')}"
                raise Refusal(
                    f"{flag}: the model given by --from fixes it, at {fixed.get(name)}. Leave out one of them."
                )


def settle(recipe: str, asked: Settings, machine: Machine, classes: int = 1) -> Settings:
    """The recipe under what was asked, with the budget and the network's size for that many classes filled in."""
    if "steps" in asked and "minutes" in asked:
        raise Refusal("Bad setting: give steps or minutes, not both.")
    settings = preset(recipe)
    settings.update(asked)
    if "minutes" in settings:
        settings.pop("steps", None)
    else:
        settings.setdefault("steps", DEFAULT_STEPS[machine.kind])
    size = size_for(settings.get("minutes"), machine, classes)
    settings.setdefault("patch_voxels", size.patch_voxels)
    settings.setdefault("width", size.width)
    settings.setdefault("normalisation", "keep-standardised" if settings["network"] == "paper" else "robust")
    return settings


def likely_steps(settings: Settings, machine: Machine, classes: int) -> int:
    """How many steps settled settings will take; a rough guess for a budget in minutes."""
    if "steps" in settings:
        return settings["steps"]
    voxels = math.prod(settings["patch"]) if "patch" in settings else settings["patch_voxels"]
    patches = settings["labelled_patches"] + settings["unlabelled_patches"]
    return steps_in(settings["minutes"], machine, voxels * patches, settings["width"], classes)


def resolve(
    recipe: str, seed: int, settings: Settings, cohort: Cohort, machine: Machine, earlier: EarlierModel | None = None
) -> RunConfig:
    """Plan for a cohort, and close the last gaps.

    Args:
        recipe: Its name, for the record.
        seed: Of the run.
        settings: As `settle` returns them.
        cohort: The scans and the masks in use.
        machine: The first rank's.
        earlier: The model to start from, whose plan and network are kept.
    """
    plan = make_plan(cohort, _plan_request(settings))
    values: dict[str, Any] = {"steps": 0, "minutes": 0.0, **settings}
    if earlier is not None:
        plan = _continued_plan(earlier, plan, cohort)
        values |= earlier.network_settings()
    values |= {"patch": plan.patch, "target_spacing": plan.spacing}
    has_thick_slices = plan.slice_axis is not None
    values.setdefault("rotation", 40.0 if has_thick_slices else 20.0)
    values.setdefault("scaling", 0.4 if has_thick_slices else 0.25)
    values.setdefault("foreground_share", 0.75 if len(cohort.classes.values) > FEW_CLASSES else 0.5)
    values.setdefault("random_convolution", {1: 0.5, 2: 0.25}.get(len(cohort.labelled), 0.0))
    if "quarter_turns" not in values:
        values["quarter_turns"] = not is_sided(cohort)
    values |= vars(hardware_config(settings, machine))
    groups = {name: group(**subset(group, values)) for name, group in GROUPS.items()}
    if earlier is None:
        spec = _network_spec(groups["network"], plan, len(cohort.classes.values))
    else:
        spec = replace(earlier.spec, decoders=("transposed",), distance_head=False)
    return RunConfig(recipe=recipe, seed=seed, plan=plan, spec=spec, **groups)


def hardware_config(settings: Settings, machine: Machine) -> HardwareConfig:
    """What settled settings mean on this machine."""
    precision = settings["precision"]
    if precision == "auto":
        precision = "bfloat16" if machine.has_bfloat16 else "float32"
    if precision == "bfloat16" and machine.kind == "mps":
        raise Refusal("--precision bfloat16: mps has no transposed convolution in it. Leave it out.")
    return HardwareConfig(
        precision=precision,
        compile=settings.get("compile", machine.kind == "cuda" and settings["network"] == "paper"),
        memory_gb=settings.get("memory_gb", machine.memory_gb),
    )


def mirroring_notes(settings: Settings, config: RunConfig, cohort: Cohort) -> list[str]:
    """What the user should know about left and right in this run."""
    mirrors = config.augmentation.quarter_turns
    if named_for_a_side(cohort.classes):
        effect = "--quarter-turns mirrors them, as asked" if mirrors else "left-right flips are off"
        return [f"Classes are named for a side, and {effect}."]
    if "quarter_turns" not in settings and not mirrors:
        return ["A class keeps to one side, so the paper's mirroring is off. --quarter-turns would apply it."]
    return []


def _plan_request(settings: Settings) -> PlanRequest:
    return PlanRequest(
        patch_voxels=settings["patch_voxels"],
        patch=settings.get("patch"),
        spacing=settings.get("target_spacing"),
        as_published=settings["network"] == "paper",
        normalisation=settings["normalisation"],
        keep_small_components=settings["keep_small_components"],
        coarsen_for_context=settings["coarsen_for_context"],
    )


def _continued_plan(earlier: EarlierModel, fresh: Plan, cohort: Cohort) -> Plan:
    """The weights fix the way into the network; what the masks say of the anatomy is learned again."""
    had_spacing = earlier.plan.geometry != "none"
    then = (earlier.classes.values, earlier.spec.channels, had_spacing)
    if then != (cohort.classes.values, len(cohort.channels), fresh.geometry != "none"):
        raise Refusal(
            f"--from: that model has the classes {listing(earlier.classes.names)}, {earlier.spec.channels} channel(s) "
            f"and {'a' if had_spacing else 'no'} spacing, and this cohort differs. Train without --from."
        )
    same_axes = earlier.plan.slice_axis == fresh.slice_axis
    return replace(
        earlier.plan,
        flip_axes=fresh.flip_axes if same_axes else (),
        class_sizes=fresh.class_sizes,
        smallest_components=fresh.smallest_components,
        appearance=fresh.appearance,
        usual=fresh.usual,
    )


def _network_spec(network: NetworkConfig, plan: Plan, classes: int) -> NetworkSpec:
    is_published = network.network == "paper"
    first = int(network.stem)
    widest, deepest = (16, 3) if is_published else (8, 2)
    levels = range(first, len(plan.kernels))
    return NetworkSpec(
        channels=len(plan.normalisation),
        classes=classes + 1,
        widths=tuple(network.width * min(2**level, widest) for level in levels),
        depths=tuple(min(level + 1, deepest) for level in levels),
        kernels=plan.kernels[first:],
        strides=plan.strides[first:],
        stem=plan.strides[0] if network.stem else (1, 1, 1),
        dropout=network.dropout,
        paper_upsampling=is_published,
        light_decoders=network.light_decoders,
    )
