"""mcnet train: check the cohort, learn from it, measure what can be measured, and segment its bare scans."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mcnet.cohort import Cohort
from mcnet.errors import Refusal, listing, note
from mcnet.files import AnyPath, read_json, read_text, visible, write_json
from mcnet.imaging import ReadOptions
from mcnet.imaging.exports import write_slicer
from mcnet.inference import Model, PredictOptions, load
from mcnet.inference.card import CARD
from mcnet.methods import DEFAULT_METHOD, Method
from mcnet.report.results import Accuracy, RunSummary
from mcnet.training.ranks import Ranks
from mcnet.training.settings import resolve
from mcnet.workflows.check import describe_cohort, describe_plan, sound_cohort
from mcnet.workflows.fitting import LOG, RESUME, Job, discard_resume_state, fit_model
from mcnet.workflows.folders import locked, require_empty, require_same, take
from mcnet.workflows.predict import segment_cases
from mcnet.workflows.progress import say
from mcnet.workflows.suggestion import suggest
from mcnet.workflows.summary import saved_mask, write_summary
from mcnet.workflows.validation import cross_validate, held_out_accuracy, make_folds

CASES, ACCURACY = "cases.json", "accuracy.json"


def train(
    data: AnyPath,
    output: AnyPath,
    *,
    method: str | Method = DEFAULT_METHOD,
    recipe: str = "auto",
    labelled: int | None = None,
    unlabelled: AnyPath | Sequence[AnyPath] = (),
    seed: int = 0,
    device: str | None = None,
    resume: bool = False,
    predict: bool = True,
    folds: int | None = None,
    start_from: AnyPath | None = None,
    cache: AnyPath | None = None,
    **settings: Any,
) -> Model:
    """Train a model on `data` into the folder `output`, and return it.

    `settings` are fields of the recipe (such as `steps` or `minutes`), of the method, and of `ReadOptions`.
    """
    reading, folder, ranks = take(ReadOptions, settings), Path(output), Ranks.join(device)
    chosen, how = resolve(method, recipe, settings)
    earlier = None if start_from is None else load(start_from, "cpu")
    job = Job(chosen, how.on(ranks.device), recipe, seed, ranks, earlier, None if cache is None else Path(cache))
    _require_free(folder, resume)
    extra = [unlabelled] if isinstance(unlabelled, str | os.PathLike) else unlabelled
    cohort = sound_cohort(Path(data), reading, labelled, extra, ranks.first)
    job = job.suited_to(cohort)
    if start_from is not None:
        _require_unseen(Path(start_from), cohort)
    splits = [] if folds is None else make_folds(cohort, folds, seed)
    overview = describe_cohort(cohort) | describe_plan(job.plan(cohort)[0], cohort.classes.names)
    with locked(folder, ranks.first):
        with ranks.together():
            if ranks.first:
                say("\n".join(f"{name}: {text}" for name, text in overview.items()))
                _begin(folder, cohort, job, len(splits), resume)
        if (folder / CARD).exists() and not (folder / RESUME).exists():
            note(f"{folder} is already finished.")
            return load(folder, str(ranks.device))
        # An earlier model has seen the folds' masks, so each fold starts from nothing.
        accuracy = [cross_validate(splits, replace(job, earlier=None), folder / RESUME)] if splits else []
        model = fit_model(cohort, job, folder)
        _finish(folder, model, cohort, accuracy, ranks, predict)
    return model


def _require_unseen(earlier: Path, cohort: Cohort) -> None:
    """Only a whole run folder says what its model was trained on."""
    if (earlier / CASES).exists():
        cases = _read_cases(earlier)
        if seen := [case.name for case in cohort.scorable if case.name in cases["labelled"] + cases["unlabelled"]]:
            raise Refusal(f"--from: that model was trained on {listing(seen)}, which are held out here. Leave it out.")


def _read_cases(folder: Path) -> dict[str, Any]:
    content = read_json(folder / CASES)
    kinds = {"labelled": list, "unlabelled": list, "identity": dict}
    if not (isinstance(content, dict) and all(isinstance(content.get(key), kind) for key, kind in kinds.items())):
        raise Refusal(f"{folder / CASES}: is damaged. Restore it, or use a new folder.")
    return content


def _has_work(folder: Path) -> bool:
    return (folder / CARD).exists() or any((folder / RESUME).rglob("[!.]*.ckpt"))


def _require_free(folder: Path, resume: bool) -> None:
    """A folder is free if it is empty, or holds only the start of a run that never reached a checkpoint."""
    ours = (folder / CASES).exists()
    if ours and (resume or (not _has_work(folder) and {path.name for path in visible(folder)} <= {CASES, LOG, RESUME})):
        return
    unfinished = ours and (folder / RESUME).exists()
    require_empty(
        folder, ("Give --resume to continue that run, or choose" if unfinished else "Choose") + " a new folder."
    )


def _begin(folder: Path, cohort: Cohort, job: Job, folds: int, resume: bool) -> None:
    """Write down what the run is made from, or hold it to what was written."""
    _require_free(folder, resume)
    identity = job.settings() | {"ranks": job.ranks.size, "folds": folds, "device": job.ranks.device.type}
    identity["the classes or channels"] = json.dumps([asdict(cohort.classes), cohort.channels])
    identity["the model given by --from"] = job.earlier and job.earlier.checksum
    identity["the order of the cases"] = json.dumps([case.name for case in cohort.training])
    for case in cohort.training:
        mask = cohort.masks[case.name].identity if case.mask else ""
        identity[f"case {case.name}"] = cohort.scans[case.name].identity + mask
    if _has_work(folder):
        require_same(folder, _read_cases(folder)["identity"], identity)
        return
    if resume:
        note(f"{folder} has no checkpoint yet, so training starts afresh.")
    held_out = [case for case in cohort.cases if case.held_out]
    roles = {"labelled": cohort.labelled, "unlabelled": cohort.unlabelled, "held_out": held_out}
    write_json(
        folder / CASES, {role: [case.name for case in cases] for role, cases in roles.items()} | {"identity": identity}
    )


def _finish(folder: Path, model: Model, cohort: Cohort, accuracy: list[Accuracy], ranks: Ranks, predict: bool) -> None:
    bare = cohort.unlabelled if predict else []
    results, failures = [], {}
    if bare:
        predicted = segment_cases(model, bare, folder, cohort.options, PredictOptions(), (), ranks)
        results, failures = predicted.results, predicted.failures
    if not ranks.first:
        return
    if predict and any(cohort.masks[case.name].structures for case in cohort.scorable):
        accuracy.append(held_out_accuracy(model, cohort))
    if accuracy:
        write_json(folder / ACCURACY, [asdict(measured) for measured in accuracy])
    else:
        note("No held-out scans were scored, so accuracy is unmeasured. See --folds and mcnet evaluate.")
    suggested = suggest(results)
    for name in suggested:
        if not (target := folder / "outline_next" / f"{name}.seg.nrrd").exists():
            write_slicer(target, saved_mask(folder, name, cohort.scans[name].grid), cohort.classes.by_value)
    log = [json.loads(line) for line in read_text(folder / LOG).splitlines()]
    write_summary(folder, model, bare, cohort.options, results, failures, RunSummary(log, accuracy, suggested))
    for name, cause in failures.items():
        note(f"{name} was not segmented. {cause}")
    discard_resume_state(folder)
