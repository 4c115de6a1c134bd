"""cases.json: what a run is made from, so that it is only ever continued as it was begun."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mcnet.cohort import Cohort
from mcnet.config.resolving import hardware_config
from mcnet.config.run_config import RunConfig
from mcnet.errors import reading
from mcnet.inference import Model
from mcnet.inference.card import CARD
from mcnet.methods.identity import code_digest
from mcnet.storage.folders import require_same
from mcnet.storage.formats import read_stored, write_stored
from mcnet.storage.ledger import RESUME
from mcnet.training.request import Request
from mcnet.validation import rebuilt

CASES, LOG = "cases.json", "log.jsonl"


@dataclass(frozen=True)
class StoredRun:
    """The content of cases.json."""

    labelled: list[str]
    unlabelled: list[str]
    held_out: list[str]
    fingerprints: dict[str, Any]
    request: dict[str, Any]
    config: RunConfig | None
    """None if it has to be resolved from the request."""

    def continued_by(self, folder: Path, request: Request, asked: Collection[str]) -> Request:
        """The request that the run began with, if the settings named in `asked` agree with it."""
        then, now = _flat(self.request), _flat(request.stored())
        decided = self.config.as_settings() if self.config else {}
        compared = [name for name in now if name in asked and now[name] != decided.get(name)]
        require_same(folder, dict.fromkeys(compared) | then, {name: now[name] for name in compared})
        return request.as_begun(self.request)


def _flat(request: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: request[name] for name in ("method", "recipe", "seed")}
    return request["method_settings"] | request["settings"] | chosen


def has_work(folder: Path) -> bool:
    """Whether a run's folder holds a model or a checkpoint."""
    return (folder / CARD).exists() or any((folder / RESUME).rglob("[!.]*.ckpt"))


def read_run(folder: Path) -> StoredRun | None:
    """What the work in a folder was begun with; None if there is none."""
    if not ((folder / CASES).exists() and has_work(folder)):
        return None
    with reading(folder / CASES, "the record of a run"):
        return rebuilt(StoredRun, read_stored("run", folder / CASES))


def begin(
    folder: Path,
    cohort: Cohort,
    request: Request,
    config: RunConfig,
    earlier: Model | None = None,
    folds: int = 0,
    ranks: int = 1,
) -> RunConfig:
    """Write down what a run is made from, or hold it to what was written. Return the config to train with.

    Args:
        folder: The run's, which must be claimed.
        cohort: What it trains on.
        request: How.
        config: The request, resolved. A stored one takes its place.
        earlier: The model that it starts from.
        folds: How many come first.
        ranks: How many processes train it.
    """
    fingerprints = {"folds": folds, "ranks": ranks} | _fingerprints(cohort, request, earlier)
    begun = read_run(folder)
    if begun:
        require_same(folder, begun.fingerprints, fingerprints)
        return replace(begun.config or config, hardware=hardware_config(request.settings, request.machine))
    run = StoredRun(
        labelled=[case.name for case in cohort.labelled],
        unlabelled=[case.name for case in cohort.unlabelled],
        held_out=[case.name for case in cohort.held_out],
        fingerprints=fingerprints,
        request=request.stored(),
        config=config,
    )
    write_stored(folder / CASES, asdict(run))
    return config


def _fingerprints(cohort: Cohort, request: Request, earlier: Model | None) -> dict[str, Any]:
    classes = {name: value for name, value in asdict(cohort.classes).items() if value}
    found = {
        "the classes or channels": json.dumps([classes, cohort.channels]),
        "the model given by --from": earlier and earlier.checksum,
        "the order of the cases": json.dumps([case.name for case in cohort.training]),
        "the method's code": code_digest(request.method),
    }
    for case in cohort.training:
        mask = cohort.mask_identity(case) if case.mask else ""
        found[f"case {case.name}"] = cohort.scans[case.name].identity + mask
    return found
