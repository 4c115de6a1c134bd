"""mcnet train: check the cohort, learn from it, measure what can be measured, and segment its unlabelled scans."""

from pathlib import Path
from typing import Any, Unpack, cast

from mcnet.cohort import Cohort, ScanCache
from mcnet.config.presets import default_method
from mcnet.config.resolving import mirroring_notes
from mcnet.config.run_config import RunConfig
from mcnet.config.settings import Count, ReadingSettings, Seed, Settings, TrainKeywords
from mcnet.errors import Refusal, listing, note
from mcnet.experiments.folds import cross_validate, has_control, make_folds
from mcnet.imaging import ReadOptions
from mcnet.inference import Model, load
from mcnet.methods import METHODS, Method
from mcnet.methods.choosing import find_method
from mcnet.outputs.run_results import finish_run, is_finished, stored_cross_validation
from mcnet.report.descriptions import describe_cohort, describe_plan
from mcnet.runtime.progress import duration, say
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import AnyPath
from mcnet.storage.folders import claimed, require_usable
from mcnet.storage.ledger import RESUME
from mcnet.training.fitting import expected_seconds, fit_model
from mcnet.training.request import Request
from mcnet.training.run_folder import StoredRun, begin, has_work, read_run
from mcnet.validation import checked, subset
from mcnet.workflows import Folders, as_paths
from mcnet.workflows.check import valid_cohort


@checked(with_method_settings=True)
def train(
    data: AnyPath,
    output: AnyPath,
    *,
    method: str | Method | None = None,
    recipe: str | None = None,
    labelled: Count | None = None,
    unlabelled: Folders = (),
    seed: Seed | None = None,
    device: str | None = None,
    resume: bool = False,
    predict: bool = True,
    folds: int | None = None,
    start_from: AnyPath | None = None,
    cache: AnyPath | None = None,
    **settings: Unpack[TrainKeywords],
) -> Model:
    """Learn from the labelled and the unlabelled scans, then segment the unlabelled ones and write the report.

    Args:
        data: The cohort's folder, or a CSV table of it.
        output: The run's folder.
        method: A name, "module:Class", or an instance. Default: mcnet-st under the auto recipe, else mcnet.
        recipe: auto (the default), paper, paper-pancreas or authors.
        labelled: Keep the first N masks, in the data set's own order or else by name, and hide the rest.
        unlabelled: Further folders of scans without masks.
        seed: Of every random draw. Default: 0.
        device: cpu, cuda, cuda:N or mps. Default: cuda if there is one, else cpu.
        resume: Continue the run in the folder, with the settings that it began with.
        predict: With False, stop at the model.
        folds: First measure accuracy by cross-validation, which takes up to two further runs for each fold.
        start_from: Start from this model's weights and plan.
        cache: Keep the prepared scans of a cohort too large for memory here, for later runs too.
        **settings: The training and reading settings, and the method's own.

    Returns:
        The model. Its `failures` name any output that could not be made.
    """
    folder, ranks = Path(output), Ranks.join(device)
    # A run that never reached a checkpoint may simply be started again.
    may_continue = resume or not ranks.on_first(lambda: has_work(folder))
    ranks.on_first(lambda: require_usable(folder, "train", may_continue))
    begun = ranks.on_first(lambda: read_run(folder))
    reading = ReadOptions(**subset(ReadingSettings, settings))
    keywords = {name: value for name, value in settings.items() if name not in vars(reading)}
    chosen = {"method": method, "recipe": recipe, "seed": seed}
    request = _request(chosen, keywords, begun, ranks)
    earlier = None if start_from is None else load(start_from, "cpu")
    if earlier and not begun:
        earlier.as_start().require_agreement(cast(Settings, subset(Settings, keywords)))

    cohort = valid_cohort(Path(data), reading, labelled, as_paths(unlabelled), ScanCache(), ranks.first)
    request = _suited(request, cohort)
    if begun:
        request = begun.continued_by(folder, request, _names_given(chosen | keywords))
    else:
        request = _sized(request, cohort)
    if start_from is not None:
        _require_unseen(Path(start_from), cohort)
    splits = [] if folds is None else make_folds(cohort, folds, request.seed)
    config = ranks.on_first(lambda: begun.config if begun and begun.config else _resolved(request, cohort, earlier))

    with claimed(folder, "train", may_continue, ranks.rank):
        config = ranks.on_first(lambda: begin(folder, cohort, request, config, earlier, len(splits), ranks.size))
        if ranks.on_first(lambda: is_finished(folder, cohort, predict)):
            note(f"{folder} is already finished.")
            return load(folder, str(ranks.device))
        if ranks.first:
            _introduce(request, config, cohort)
            if resume and not begun:
                note(f"{folder} has no checkpoint yet, so training starts afresh.")
            if not (begun or "steps" in keywords or "minutes" in keywords):
                _announce_time(request, config, cohort, len(splits), ranks)
        scratch = None if cache is None else Path(cache)
        accuracy = ranks.on_first(lambda: stored_cross_validation(folder))
        if splits and not accuracy:
            accuracy = cross_validate(folder / RESUME, cohort, splits, request, ranks, scratch)
        model = fit_model(folder, cohort, request.method, config, ranks, cache=scratch, earlier=earlier)
        model.failures = finish_run(folder, model, cohort, accuracy, ranks, predict)
    for name, cause in model.failures.items():
        note(f"{name} was not made. {cause}")
    return model


def _request(chosen: dict[str, Any], keywords: dict[str, Any], begun: StoredRun | None, ranks: Ranks) -> Request:
    """What is left out is as the run began, or else the default."""
    before = begun.request if begun else {}
    recipe = chosen["recipe"] or before.get("recipe", "auto")
    method = chosen["method"] or before.get("method", default_method(recipe))
    if not chosen["method"] and method not in METHODS:
        raise Refusal(f"The run began with a method of your own, {method}. Give it again with --method.")
    seed = before.get("seed", 0) if chosen["seed"] is None else chosen["seed"]
    return Request.of(find_method(method), recipe, seed, keywords, ranks.machine())


def _names_given(values: dict[str, Any]) -> set[str]:
    if isinstance(values["method"], Method):
        values = vars(values["method"]) | values
    return {name for name, value in values.items() if value is not None}


def _suited(request: Request, cohort: Cohort) -> Request:
    suited = request.suited_to(cohort)
    if suited is not request:
        note(f"There are no unlabelled scans for {request.method.name} to learn from, so training is supervised.")
    return suited


def _sized(request: Request, cohort: Cohort) -> Request:
    sized = request.sized_for(cohort)
    if request.uses_unlabelled and not sized.uses_unlabelled and cohort.unlabelled:
        if cohort.drawing != "complete":
            note(f"Self-training is unreliable with {cohort.drawing}, so the unlabelled scans are left out.")
        else:
            note("This budget is too short to learn from the unlabelled scans, so it all goes to the labelled ones.")
    return sized


def _resolved(request: Request, cohort: Cohort, earlier: Model | None) -> RunConfig:
    return request.resolved(cohort, earlier.as_start() if earlier else None)


def _require_unseen(earlier: Path, cohort: Cohort) -> None:
    """Only a whole run folder says what its model was trained on."""
    run = read_run(earlier)
    if run is None:
        if cohort.scorable:
            note(f"{earlier} has no cases.json, so it cannot be checked that its model never saw the held-out scans.")
        return
    # A scan's identity comes first in its fingerprint, and finds it under another name too.
    identities = {value[:32] for name, value in run.fingerprints.items() if name.startswith("case ")}
    seen = [
        case.name
        for case in cohort.scorable
        if case.name in run.labelled + run.unlabelled or cohort.scans[case.name].identity in identities
    ]
    if seen:
        raise Refusal(f"--from: that model was trained on {listing(seen)}, which are held out here. Leave it out.")


def _introduce(request: Request, config: RunConfig, cohort: Cohort) -> None:
    for text in mirroring_notes(request.settings, config, cohort):
        note(text)
    overview = describe_cohort(cohort) | describe_plan(config.plan, config.testing.postprocess)
    say("\n".join(f"{name}: {text}" for name, text in overview.items()))


def _announce_time(request: Request, config: RunConfig, cohort: Cohort, folds: int, ranks: Ranks) -> None:
    runs = 1 + folds * (2 if has_control(request) else 1)
    seconds = runs * expected_seconds(cohort, request.method, config, ranks)
    work = f"{config.budget.steps:,} steps"
    if runs > 1:
        work = f"{runs} runs of {work}"
    say(f"Training will take about {duration(seconds)} ({work}). --minutes sets another budget.")
