"""mcnet check: the cases, every problem with them, and the plan. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from mcnet.cohort import Case, Cohort, Findings, Plan, ScanCache, survey
from mcnet.config.resolving import mirroring_notes, resolve, settle
from mcnet.config.settings import Count, ReadingSettings, Settings, TrainKeywords
from mcnet.config.sizing import Machine
from mcnet.errors import note
from mcnet.imaging import ReadOptions, Volume
from mcnet.report.descriptions import describe_cohort, describe_mask, describe_plan
from mcnet.report.views import write_overlay
from mcnet.runtime.progress import tracked
from mcnet.storage.files import AnyPath
from mcnet.storage.folders import require_empty
from mcnet.validation import checked, subset
from mcnet.workflows import Folders, as_paths


@dataclass(frozen=True)
class Checked:
    """What `check` returns."""

    cohort: Cohort
    """The cases that could be read, with their classes and channels."""
    problems: list[str]
    """Each names its file, its cause and its remedy."""
    notes: list[str]
    """What was assumed."""
    plan: Plan | None
    """None while there are problems."""
    overview: dict[str, str]
    """The cohort and the plan in words, by heading."""

    def as_json(self) -> dict[str, Any]:
        """What `mcnet check --json` prints."""
        cases = []
        for case in self.cohort.cases:
            grid = self.cohort.scans[case.name].grid
            spacing = [float(f"{size:.5g}") for size in grid.spacing] if grid.measured else None
            mask = describe_mask(self.cohort, case) if case.mask else None
            cases.append({"case": case.name, "role": case.role, "shape": grid.shape, "spacing": spacing, "mask": mask})
        return {
            "cases": cases,
            "classes": asdict(self.cohort.classes),
            "problems": self.problems,
            "notes": self.notes,
            "plan": self.plan and asdict(self.plan),
        }


@checked()
def check(
    data: AnyPath,
    output: AnyPath | None = None,
    *,
    labelled: Count | None = None,
    unlabelled: Folders = (),
    recipe: str | None = None,
    device: str | None = None,
    **settings: Unpack[TrainKeywords],
) -> Checked:
    """Read every scan and mask of a cohort, list all problems, and plan its training.

    Args:
        data: The cohort's folder, or a CSV table of it.
        output: A new or empty folder, to draw each mask over its scan.
        labelled: Keep the first N masks, in the data set's own order or else by name, and hide the rest.
        unlabelled: Further folders of scans without masks.
        recipe: auto (the default), paper, paper-pancreas or authors.
        device: The kind of device to plan for. Default: cpu.
        **settings: The training and reading settings.
    """
    recipe, machine = recipe or "auto", Machine.typical(device or "cpu")
    asked = cast(Settings, subset(Settings, settings))
    settle(recipe, asked, machine)  # Refuses bad settings before any scan is read.
    if output is not None:
        require_empty(Path(output))
    reading, findings = ReadOptions(**subset(ReadingSettings, settings)), Findings()
    cache = ScanCache() if output else ScanCache(0)
    track = partial(tracked, title="Checking scans")
    cohort = survey(Path(data), reading, findings, labelled, as_paths(unlabelled), track, cache)
    if output is not None:
        for case in tracked([case for case in cohort.cases if case.mask], "Drawing"):
            _draw(Path(output) / f"{case.name}.png", case, cohort)
    if findings.problems:
        return Checked(cohort, findings.problems, findings.notes, None, describe_cohort(cohort))
    settled = settle(recipe, asked, machine, len(cohort.classes.values))
    config = resolve(recipe, 0, settled, cohort, machine)
    findings.note(mirroring_notes(settled, config, cohort))
    overview = describe_cohort(cohort) | {"Planned for": machine.description}
    overview |= describe_plan(config.plan, config.testing.postprocess)
    return Checked(cohort, [], findings.notes, config.plan, overview)


def _draw(path: Path, case: Case, cohort: Cohort) -> None:
    scan = cohort.read_scan(case)
    outline = case.read_outline(scan.grid, cohort.options)
    mask = outline.mask
    # A value that is no class is drawn too, in a colour of its own.
    table = np.zeros(int(mask.values.max()) + 1, np.uint8)
    for value in cohort.masks[case.name].structures:
        table[value] = cohort.classes.index(value, mask.names.get(value)) or len(cohort.classes.values) + 1
    unknown = None if outline.known is None else ~outline.known
    write_overlay(path, scan, [Volume(table[mask.values], scan.grid)], unknown=unknown)


def valid_cohort(
    data: Path,
    reading: ReadOptions,
    labelled: int | None,
    unlabelled: Sequence[Path] = (),
    cache: ScanCache | None = None,
    shown: bool = True,
    subset: int = 0,
    thinning: tuple[int, Sequence[int]] | None = None,
) -> Cohort:
    """The check that comes before any training: notes are shown, and problems refused all at once.

    The arguments are those of `survey`. Of several ranks, only one has `shown` set.
    """
    findings = Findings()
    track = partial(tracked, title="Checking scans", shown=shown)
    cohort = survey(data, reading, findings, labelled, unlabelled, track, cache, subset, thinning)
    if shown:
        for text in findings.notes:
            note(text)
    findings.refuse_problems()
    return cohort
