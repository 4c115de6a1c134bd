"""mcnet check: the cases, every problem with them, and the plan."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mcnet.cohort import Case, Cohort, Findings, Plan, make_plan, survey
from mcnet.errors import dimensions, listing, note
from mcnet.files import AnyPath
from mcnet.imaging import ReadOptions, Volume, read_mask
from mcnet.inference.devices import choose_device
from mcnet.report.views import write_overlay
from mcnet.training.ranks import Ranks
from mcnet.training.settings import resolve
from mcnet.workflows.fitting import Job
from mcnet.workflows.folders import require_empty, take
from mcnet.workflows.progress import tracked


@dataclass(frozen=True)
class Checked:
    cohort: Cohort
    problems: list[str]
    notes: list[str]
    plan: Plan | None
    """None while there are problems."""

    def as_json(self) -> dict[str, Any]:
        cohort = self.cohort
        cases = [
            {
                "case": case.name,
                "role": "held out" if case.held_out else "labelled" if case.mask else "unlabelled",
                "shape": (grid := cohort.scans[case.name].grid).shape,
                "spacing": grid.spacing.round(4).tolist() if grid.measured else None,
            }
            for case in cohort.cases
        ]
        plan = self.plan and asdict(self.plan)
        return {
            "cases": cases,
            "classes": asdict(cohort.classes),
            "problems": self.problems,
            "notes": self.notes,
            "plan": plan,
        }


def check(
    data: AnyPath,
    output: AnyPath | None = None,
    *,
    labelled: int | None = None,
    unlabelled: Sequence[AnyPath] = (),
    recipe: str = "auto",
    device: str | None = None,
    **options: Any,
) -> Checked:
    """Read a cohort and plan its training. With `output`, draw each mask over its scan there.

    `options` are fields of `ReadOptions` and of the recipe.
    """
    reading, findings = take(ReadOptions, options), Findings()
    job = Job(*resolve(None, recipe, options), recipe, 0, Ranks(choose_device(device))).sized()
    request = job.recipe.plan_request()
    if output is not None:
        require_empty(Path(output))
    cohort = survey(Path(data), reading, findings, labelled, [Path(folder) for folder in unlabelled], _reading)
    for case in tracked(cohort.cases if output is not None else [], "Drawing"):
        if case.mask and output is not None:
            scan = case.read(len(cohort.channels), reading)
            mask = read_mask(case.mask, scan.grid, reading)
            # A value that is no class is drawn too, in a colour of its own.
            table = np.zeros(int(mask.values.max()) + 1, np.uint8)
            for value in cohort.masks[case.name].structures:
                table[value] = cohort.classes.index(value, mask.names.get(value)) or len(cohort.classes.values) + 1
            write_overlay(Path(output) / f"{case.name}.png", scan, [Volume(table[mask.values], scan.grid)])
    return Checked(cohort, findings.problems, findings.notes, None if findings.problems else make_plan(cohort, request))


def _reading(cases: Sequence[Case]) -> Iterable[Case]:
    return tracked(cases, "Checking scans")


def sound_cohort(
    data: Path, reading: ReadOptions, labelled: int | None, unlabelled: Sequence[AnyPath] = (), shown: bool = True
) -> Cohort:
    """The check that comes before any training: notes are shown, and problems refused all at once."""
    findings = Findings()
    cohort = survey(
        data, reading, findings, labelled, [Path(folder) for folder in unlabelled], _reading if shown else iter
    )
    for text in findings.notes if shown else ():
        note(text)
    findings.refuse_problems()
    return cohort


def describe_cohort(cohort: Cohort) -> dict[str, str]:
    held_out = len(cohort.cases) - len(cohort.training)
    lines = {"Cases": f"{len(cohort.labelled)} labelled, {len(cohort.unlabelled)} unlabelled, {held_out} held out"}
    grids = [cohort.scans[case.name].grid for case in cohort.cases]
    if not grids:
        return lines

    def span(values: list[Any]) -> str:
        return " to ".join(dict.fromkeys(dimensions(extreme(values, 0).tolist()) for extreme in (np.min, np.max)))

    lines["Channels"] = listing(cohort.channels)
    lines["Size"] = span([grid.shape for grid in grids]) + " voxels"
    lines["Spacing"] = span([grid.spacing for grid in grids]) + " mm" if grids[0].measured else "not stored"
    for index, (value, name) in enumerate(cohort.classes.by_value.items(), 1):
        if sizes := [part.voxels * (scan.grid.voxel_ml or 1) for scan, part in cohort.structures(index)]:
            unit, digits = ("mL", 2) if grids[0].measured else ("voxels", 0)
            lines[f"Class {value}"] = (
                f"{name}: {min(sizes):,.{digits}f} to {max(sizes):,.{digits}f} {unit} in {len(sizes)} mask(s)"
            )
    return lines


def describe_plan(plan: Plan, names: Sequence[str]) -> dict[str, str]:
    whole = [names[index - 1] if index else "all classes together" for index in plan.one_piece]
    thick = "" if plan.slice_axis is None else f", with thick slices along axis {plan.slice_axis}"
    return {
        "Target spacing": f"{dimensions(plan.spacing)} {'voxels' if plan.geometry == 'none' else 'mm'}{thick}",
        "Normalisation": listing(channel.kind for channel in plan.normalisation),
        "Patch": dimensions(plan.patch) + (" voxels, favouring the foreground" if plan.sparse else " voxels"),
        "Kernels": listing(map(dimensions, plan.kernels)),
        "Strides": listing(map(dimensions, plan.strides)),
        "Safe flips": "left-right" if plan.flip_axes else "none",
        "Always in one piece": listing(whole) or "none",
    }
