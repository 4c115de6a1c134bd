"""mcnet train: check the cohort, learn from it, measure what can be measured, and segment its bare scans."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mcnet.cohort import Cohort
from mcnet.errors import Refusal, listing, note
from mcnet.files import AnyPath, read_text, write_json
from mcnet.imaging import ReadOptions
from mcnet.imaging.exports import write_slicer
from mcnet.inference import Model, PredictOptions, load
from mcnet.inference.card import CARD
from mcnet.methods import Method
from mcnet.report.results import Accuracy, RunSummary
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import FIRST_AUTO
from mcnet.training.settings import resolve
from mcnet.workflows.check import describe_cohort, describe_plan, sound_cohort
from mcnet.workflows.fitting import LOG, RESUME, Job, discard_resume_state, expected_seconds, fit_model
from mcnet.workflows.folders import locked, take
from mcnet.workflows.predict import segment_cases
from mcnet.workflows.progress import duration, say
from mcnet.workflows.resuming import CASES, begin, begun_with, read_cases, require_free, sized_as_before
from mcnet.workflows.suggestion import suggest
from mcnet.workflows.summary import saved_mask, write_summary
from mcnet.workflows.validation import cross_validate, held_out_accuracy, make_folds

ACCURACY = "accuracy.json"


def train(
    data: AnyPath,
    output: AnyPath,
    *,
    method: str | Method | None = None,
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
    require_free(folder, resume)
    before = begun_with(folder)
    if recipe == "auto" and before.get("recipe") == FIRST_AUTO:
        recipe = FIRST_AUTO
    chosen, how = resolve(method, recipe, settings)
    earlier = None if start_from is None else load(start_from, "cpu")
    job = Job(chosen, how, recipe, seed, ranks, earlier, None if cache is None else Path(cache))
    extra = [unlabelled] if isinstance(unlabelled, str | os.PathLike) else unlabelled
    cohort = sound_cohort(Path(data), reading, labelled, extra, ranks.first)
    wanted = job.suited_to(cohort)
    job = sized_as_before(wanted, before)
    if wanted.uses_unlabelled and not job.uses_unlabelled:
        note("This budget is too short to learn from the unlabelled scans, so it all goes to the labelled ones.")
    if start_from is not None:
        _require_unseen(Path(start_from), cohort)
    splits = [] if folds is None else make_folds(cohort, folds, seed)
    overview = describe_cohort(cohort) | describe_plan(job.plan(cohort)[0], cohort.classes.names)
    with locked(folder, ranks.first):
        with ranks.together():
            if ranks.first:
                say("\n".join(f"{name}: {text}" for name, text in overview.items()))
                begin(folder, cohort, job, len(splits), resume)
                if not (before or settings.get("steps") or settings.get("minutes")):
                    _announce(job, cohort, len(splits))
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
        cases = read_cases(earlier)
        if seen := [case.name for case in cohort.scorable if case.name in cases["labelled"] + cases["unlabelled"]]:
            raise Refusal(f"--from: that model was trained on {listing(seen)}, which are held out here. Leave it out.")


def _announce(job: Job, cohort: Cohort, folds: int) -> None:
    runs = 1 + folds * (2 if job.uses_unlabelled else 1)
    seconds = runs * expected_seconds(replace(job, ranks=Ranks(job.ranks.device)), cohort)
    work = f"{job.recipe.steps:,} steps" if runs == 1 else f"{runs} runs of {job.recipe.steps:,} steps"
    say(f"Training will take about {duration(seconds)} ({work}). --minutes sets another budget.")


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
