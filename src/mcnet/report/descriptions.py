"""A cohort, a plan and a model in words, for the terminal and the report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcnet.cohort import Case, Cohort, Plan
from mcnet.errors import amount, dimensions, listing
from mcnet.report.results import CaseResult

_NEVER = 0.9
"""The share of scans in which a class is empty, from which the model counts as not having learned it."""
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
    partly = f" ({len(cohort.partly_labelled)} in part)" if cohort.partly_labelled else ""
    counts = (
        f"{len(cohort.labelled)} labelled{partly}, {len(cohort.unlabelled)} unlabelled, {len(cohort.held_out)} held out"
    )
    lines = {"Cases": counts}
    grids = [cohort.scans[case.name].grid for case in cohort.cases]
    if not grids:
        return lines
    lines["Channels"] = listing(cohort.channels)
    lines["Size"] = _span([grid.shape for grid in grids]) + " voxels"
    lines["Spacing"], unit = "not stored", "voxels"
    if grids[0].measured:
        lines["Spacing"], unit = _span([grid.spacing for grid in grids]) + " mm", "mL"
    for name, indices in cohort.classes.measured.items():
        masks = sum(bool(set(indices) & set(cohort.structures_of(case))) for case in cohort.labelled)
        sizes, parts = cohort.volumes(indices), []
        if sizes:
            parts.append(f"{amount(min(sizes))} to {amount(max(sizes))} {unit} in {len(sizes)} mask(s)")
        if masks > len(sizes):
            parts.append(f"drawn in part in {masks - len(sizes)} mask(s)")
        if parts:
            values = "+".join(map(str, cohort.classes.measured_values[name]))
            lines[f"Class {values}"] = f"{name}: {', '.join(parts)}"
    return lines


def describe_mask(cohort: Cohort, case: Case) -> str:
    """How a case's mask was understood."""
    names, undrawn = cohort.classes.names, cohort.undrawn(case)
    absent = [index for index in cohort.classes.indices if index not in (*cohort.structures_of(case), *undrawn)]
    text = cohort.masks[case.name].form
    for what, indices in (("not drawn", undrawn), ("absent", absent)):
        if indices:
            text += f"; {what}: {listing((names[index - 1] for index in indices), 3)}"
    return text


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
    if partly := training.get("partly_labelled"):
        text += f" ({partly} in part)"
    if used < there:
        text += f" and {used or 'none'} of the {there} unlabelled ones"
    elif used:
        text += f" and {used} unlabelled one(s)"
    if training.get("continued"):
        text += ", starting from an earlier model"
    return text


def never_found(results: Sequence[CaseResult]) -> str:
    """A sentence on the classes that are empty in nearly every scan, if there are any."""
    empty = Counter(name for result in results for name, voxels in result.voxels.items() if not voxels)
    missed = [
        f"{name} ({count} of {len(results)})" for name, count in empty.items() if count >= max(2, _NEVER * len(results))
    ]
    if not missed:
        return ""
    return f"The model finds nothing of {listing(missed, 20)} in these scans. Train for longer, or outline more."
