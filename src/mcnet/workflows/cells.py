"""One cell of a comparison: naming it, estimating it, running it and recording it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from mcnet.cohort import Case, Cohort
from mcnet.cohort.benchmarks import recognise
from mcnet.inference import Model
from mcnet.inference.devices import describe
from mcnet.methods import METHODS, Method
from mcnet.methods.mutual import MCNet
from mcnet.metrics import Scores
from mcnet.networks.cost import cost
from mcnet.report.records import AS_TRAINED, HEADLINE, UNCLEANED, Cell, Protocol, Record, digest
from mcnet.training.recipe import FIRST_AUTO, RECIPES
from mcnet.workflows.fitting import NO_BEARING_ON_RESULTS, Job
from mcnet.workflows.scoring import score_model


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(values, sort_keys=True, default=repr))


def protocol_of(
    cohort: Cohort, scored: Sequence[Case], recipe: str, flags: Mapping[str, Any], device: torch.device
) -> Protocol:
    training, test = ([case.name for case in cases] for cases in (cohort.training, scored))
    scans = [
        [(cohort.scans[name].fingerprint, cohort.scans[name].grid.spacing.round(3).tolist()) for name in names]
        for names in (training, sorted(test))
    ]
    # Under `authors` a method's own value may differ from the recipe's, so there every flag counts.
    usual = {} if recipe == "authors" else _as_json(asdict(RECIPES[recipe]))
    changes = {
        name: value
        for name, value in _as_json(flags).items()
        if value != usual.get(name) and name not in NO_BEARING_ON_RESULTS
    }
    recipe, edition = {"auto": ("auto", 2), FIRST_AUTO: ("auto", 1)}.get(recipe, (recipe, 1))
    hardware = describe(device) if flags.get("minutes") else device.type.upper() if recipe == "auto" else ""
    unit = "mm" if cohort.scans[training[0]].grid.measured else "voxel"
    return Protocol(
        digest([scans, cohort.classes.values]), recognise(training, test), recipe, changes, unit, hardware, edition
    )


def masks_digest(cohort: Cohort) -> str:
    return digest([facts.identity for facts in cohort.masks.values()])


def cell_of(protocol: Protocol, method: Method, labelled: int, seed: int) -> Cell:
    usual = _as_json(asdict(METHODS[method.name]())) if METHODS.get(method.name) is type(method) else {}
    variant = {name: value for name, value in _as_json(asdict(method)).items() if value != usual.get(name)}
    return Cell(protocol, method.name, variant, labelled, seed)


def record_of(cell: Cell, job: Job, model: Model, cohort: Cohort, scored: Sequence[Case], data_name: str) -> Record:
    card = model.card
    views: dict[str, dict[str, Any]] = {AS_TRAINED: {}}
    if card.testing.keep_largest:
        views[UNCLEANED] = {"postprocess": False}
    if cell.method == MCNet.name and not cell.variant:
        views |= {f"decoder {letter}": {"decoder": letter} for letter in "AB"}
    results = {view: score_model(model, scored, cohort.options, **options) for view, options in views.items()}
    costs = {}
    for view, options in views.items():
        used = ["AB".index(options["decoder"])] if "decoder" in options else card.testing.decoders
        spec = replace(card.network, decoders=tuple(card.network.decoders[index] for index in used))
        costs[view] = list(cost(spec, card.plan.patch))
    scores = {
        view: {
            case: {name: _headline(one) for name, one in row.items()} for case, row in result.evaluation.cases.items()
        }
        for view, result in results.items()
    }
    counts, confidence = results[AS_TRAINED].evaluation.counts, results[AS_TRAINED].confidence
    return Record(
        cell,
        data_name,
        masks_digest(cohort),
        job.method.reconstruction,
        card.training,
        {**card.versions, "commit": _commit()},
        card.testing.keep_largest,
        costs,
        scores,
        {name: round(value, 5) for name, value in confidence.items()},
        counts["missed"] + counts["spurious"],
    )


def _commit() -> str | None:
    """Read from the checkout's files, where the package runs from one: the API starts no processes."""
    git = Path(__file__).parents[3] / ".git"
    try:
        head = (git / "HEAD").read_text().strip()
        return (git / head.removeprefix("ref: ")).read_text().strip() if head.startswith("ref: ") else head
    except OSError:
        return None


def _headline(scores: Scores) -> list[float | None]:
    return [None if value is None else round(value, 5) for value in (getattr(scores, name) for name in HEADLINE)]
