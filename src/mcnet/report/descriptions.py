"""A cohort, a plan and a model in words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcnet.cohort import Cohort, Plan
from mcnet.errors import dimensions, listing

_POSTPROCESSING = {
    "planned": "connected components are removed if they are both small and uncertain",
    "largest": "only each class's largest connected component is kept",
    "none": "none",
}


def _span(values: list[Any]) -> str:
    least, most = dimensions(np.min(values, 0).tolist()), dimensions(np.max(values, 0).tolist())
    return least if least == most else f"{least} to {most}"


def describe_cohort(cohort: Cohort) -> dict[str, str]:
    """Lines of text, by heading."""
    counts = f"{len(cohort.labelled)} labelled, {len(cohort.unlabelled)} unlabelled, {len(cohort.held_out)} held out"
    lines = {"Cases": counts}
    grids = [cohort.scans[case.name].grid for case in cohort.cases]
    if not grids:
        return lines
    lines["Channels"] = listing(cohort.channels)
    lines["Size"] = _span([grid.shape for grid in grids]) + " voxels"
    lines["Spacing"], unit, digits = "not stored", "voxels", 0
    if grids[0].measured:
        lines["Spacing"], unit, digits = _span([grid.spacing for grid in grids]) + " mm", "mL", 2
    for index, (value, name) in enumerate(cohort.classes.by_value.items(), 1):
        if sizes := [structure.voxels * scan.grid.voxel_size for scan, structure in cohort.structures(index)]:
            extent = f"{min(sizes):,.{digits}f} to {max(sizes):,.{digits}f} {unit}"
            lines[f"Class {value}"] = f"{name}: {extent} in {len(sizes)} mask(s)"
    return lines


def describe_plan(plan: Plan, postprocess: str) -> dict[str, str]:
    """Lines of text, by heading. `postprocess` is the value of that setting."""
    spacing = dimensions(plan.spacing) + (" voxels" if plan.geometry == "none" else " mm")
    if plan.slice_axis is not None:
        spacing += f", with thick slices along axis {plan.slice_axis}"
    return {
        "Target spacing": spacing,
        "Normalisation": listing(channel.kind for channel in plan.normalisation),
        "Patch": dimensions(plan.patch) + (" voxels, with foreground sampling" if plan.sparse else " voxels"),
        "Kernels": listing(map(dimensions, plan.kernels)),
        "Strides": listing(map(dimensions, plan.strides)),
        "Safe flips": "left-right" if plan.flip_axes else "none",
        "Post-processing": _POSTPROCESSING[postprocess],
    }


def learned_from(training: Mapping[str, Any]) -> str:
    """What a model really learned from, by the `training` entry of its card."""
    if "labelled" not in training:
        return "imported weights"
    used, there = training["unlabelled"], training["unlabelled_in_cohort"]
    text = f"{training['labelled']} labelled scan(s)"
    if used < there:
        text += f" and {used or 'none'} of the {there} unlabelled ones"
    elif used:
        text += f" and {used} unlabelled one(s)"
    if training.get("continued"):
        text += ", starting from an earlier model"
    return text
