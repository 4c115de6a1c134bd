"""One cell of a comparison: what identifies it, and its record."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mcnet.cohort import Case, Cohort
from mcnet.cohort.benchmarks import recognise
from mcnet.cohort.facts import fingerprint
from mcnet.config.presets import preset
from mcnet.config.settings import NO_BEARING_ON_RESULTS
from mcnet.config.sizing import Machine
from mcnet.experiments.records import AS_TRAINED, HEADLINE, RAW, Cell, Protocol, Record
from mcnet.experiments.scoring import score_model
from mcnet.inference import Model
from mcnet.methods import RECONSTRUCTIONS, Method
from mcnet.methods.choosing import is_built_in
from mcnet.methods.identity import code_digest
from mcnet.metrics import Scores
from mcnet.networks.cost import cost
from mcnet.storage.files import as_json, digest


def _differences(values: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    usual = as_json(usual)
    return {name: value for name, value in sorted(as_json(values).items()) if value != usual.get(name)}


def protocol_of(
    cohort: Cohort, scored: Sequence[Case], recipe: str, settings: Mapping[str, Any], machine: Machine
) -> Protocol:
    """What the cells of one comparison share. `settings` are those that the user gave."""
    training, test = [case.name for case in cohort.training], [case.name for case in scored]
    scans = []
    for names in (training, sorted(test)):
        facts = [cohort.scans[name] for name in names]
        scans.append([(scan.fingerprint, scan.grid.spacing.round(3).tolist()) for scan in facts])
    # Under `authors` a method's own value may differ from the recipe's, so there every setting counts.
    changes = _differences(settings, {} if recipe == "authors" else preset(recipe))
    hardware = ""
    if "minutes" in settings:
        hardware = machine.description
    elif recipe == "auto":
        hardware = machine.kind.upper()
    return Protocol(
        data=digest([scans, cohort.classes.values]),
        benchmark=recognise(training, test),
        recipe=recipe,
        changes={name: value for name, value in changes.items() if name not in NO_BEARING_ON_RESULTS},
        unit="mm" if cohort.scans[training[0]].grid.measured else "voxel",
        hardware=hardware,
    )


def cell_of(protocol: Protocol, method: Method, labelled: int, subset: int, seed: int) -> Cell:
    """What identifies one run."""
    usual = asdict(type(method)()) if is_built_in(method) else {}
    variant = _differences(asdict(method), usual)
    return Cell(protocol, method.name, variant, labelled, seed, code_digest(method), subset)


def masks_digest(cohort: Cohort) -> str:
    """See `Record.masks`."""
    return digest([cohort.mask_identity(case) for case in cohort.cases if case.mask])


def context_digest(cohort: Cohort, scored: Sequence[Case]) -> str:
    """See `Record.context`."""
    grids = [cohort.scans[case.name].grid for case in (*cohort.training, *scored)]
    directions = [(grid.geometry, (grid.directions.round(2) + 0.0).tolist()) for grid in grids]
    hidden = [fingerprint(cohort.read_labels(case).codes) for case in scored if case.name not in cohort.masks]
    return digest([directions, cohort.channels, cohort.classes.names, hidden])


def record_of(name: str, cell: Cell, model: Model, cohort: Cohort, scored: Sequence[Case], data_name: str) -> Record:
    """Score a cell's finished model, in each of its views."""
    card = model.card
    views: dict[str, dict[str, Any]] = {AS_TRAINED: {}}
    if card.testing.postprocess != "none":
        views[RAW] = {"postprocess": False}
    if cell.method == "mcnet" and not cell.variant:
        views |= {"decoder A": {"decoder": "A"}, "decoder B": {"decoder": "B"}}
    results, costs, scores = {}, {}, {}
    for view, options in views.items():
        results[view] = score_model(model, scored, cohort, **options)
        scores[view] = {case: _headlines(row) for case, row in results[view].scores.items()}
        used = ["AB".index(options["decoder"])] if "decoder" in options else card.testing.decoders
        spec = replace(card.network, decoders=tuple(card.network.decoders[index] for index in used))
        costs[view] = list(cost(spec, card.plan.patch))
    counts = results[AS_TRAINED].evaluation.counts
    return Record(
        name=name,
        cell=cell,
        data_name=data_name,
        masks=masks_digest(cohort),
        context=context_digest(cohort, scored),
        reconstruction=cell.method in RECONSTRUCTIONS,
        training=card.training,
        versions={**card.versions, "commit": _commit()},
        postprocessing=card.testing.postprocess,
        cost=costs,
        scores=scores,
        confidence={case: round(value, 5) for case, value in results[AS_TRAINED].confidence.items()},
        misses=counts["missed"] + counts["spurious"],
    )


def _commit() -> str | None:
    """Read from the checkout's files, where the package runs from one: the API starts no processes."""
    git = Path(__file__).parents[3] / ".git"
    try:
        head = (git / "HEAD").read_text().strip()
        return (git / head.removeprefix("ref: ")).read_text().strip() if head.startswith("ref: ") else head
    except OSError:
        return None


def _headlines(by_class: Mapping[str, Scores]) -> dict[str, list[float | None]]:
    rows = {}
    for name, scores in by_class.items():
        values = [getattr(scores, score) for score in HEADLINE]
        rows[name] = [value and round(value, 5) for value in values]
    return rows
