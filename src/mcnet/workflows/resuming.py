"""cases.json: what a run is made from, so that it is only ever continued as it was begun."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mcnet.cohort import Cohort
from mcnet.errors import Refusal, note
from mcnet.files import read_json, visible, write_json
from mcnet.inference.card import CARD
from mcnet.training.recipe import FIRST_AUTO, first_auto_size
from mcnet.workflows.fitting import LOG, RESUME, Job
from mcnet.workflows.folders import require_empty, require_same

CASES = "cases.json"


def read_cases(folder: Path) -> dict[str, Any]:
    content = read_json(folder / CASES)
    kinds = {"labelled": list, "unlabelled": list, "identity": dict}
    if not (isinstance(content, dict) and all(isinstance(content.get(key), kind) for key, kind in kinds.items())):
        raise Refusal(f"{folder / CASES}: is damaged. Restore it, or use a new folder.")
    return content


def _has_work(folder: Path) -> bool:
    return (folder / CARD).exists() or any((folder / RESUME).rglob("[!.]*.ckpt"))


def begun_with(folder: Path) -> dict[str, Any]:
    """The settings and fingerprints of the work in the folder, in this release's terms; empty if there is none."""
    if not ((folder / CASES).exists() and _has_work(folder)):
        return {}
    identity = read_cases(folder)["identity"]
    if "patch_voxels" not in identity:  # Format 1.
        identity |= {"light_decoders": False, "elastic": 0, "texture": 0}
        identity["patch_voxels"] = first_auto_size(identity.get("device")).patch_voxels
        if identity.get("recipe") == "auto":
            identity["recipe"] = FIRST_AUTO
    return identity


def sized_as_before(job: Job, before: dict[str, Any]) -> Job:
    """What was sized to the hardware stays as it was, so that a run can go on with more or fewer cores."""

    def filled(settings: Any) -> Any:
        left_open = {name for name, value in vars(settings).items() if value is None}
        return replace(settings, **{name: before.get(name) for name in left_open & {"patch_voxels", "width", "rounds"}})

    return replace(job, method=filled(job.method), recipe=filled(job.recipe)).sized()


def require_free(folder: Path, resume: bool) -> None:
    """A folder is free if it is empty, or holds only the start of a run that never reached a checkpoint."""
    ours = (folder / CASES).exists()
    if ours and (resume or (not _has_work(folder) and {path.name for path in visible(folder)} <= {CASES, LOG, RESUME})):
        return
    unfinished = ours and (folder / RESUME).exists()
    require_empty(
        folder, ("Give --resume to continue that run, or choose" if unfinished else "Choose") + " a new folder."
    )


def begin(folder: Path, cohort: Cohort, job: Job, folds: int, resume: bool) -> None:
    """Write down what the run is made from, or hold it to what was written."""
    require_free(folder, resume)
    identity = job.settings() | {"ranks": job.ranks.size, "folds": folds, "device": job.ranks.device.type}
    identity["the classes or channels"] = json.dumps([asdict(cohort.classes), cohort.channels])
    identity["the model given by --from"] = job.earlier and job.earlier.checksum
    identity["the order of the cases"] = json.dumps([case.name for case in cohort.training])
    for case in cohort.training:
        mask = cohort.masks[case.name].identity if case.mask else ""
        identity[f"case {case.name}"] = cohort.scans[case.name].identity + mask
    if _has_work(folder):
        require_same(folder, begun_with(folder), identity)
        return
    if resume:
        note(f"{folder} has no checkpoint yet, so training starts afresh.")
    held_out = [case for case in cohort.cases if case.held_out]
    roles = {"labelled": cohort.labelled, "unlabelled": cohort.unlabelled, "held_out": held_out}
    write_json(
        folder / CASES, {role: [case.name for case in cases] for role, cases in roles.items()} | {"identity": identity}
    )
