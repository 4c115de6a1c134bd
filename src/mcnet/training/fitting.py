"""From a checked cohort to a model: the part that train, cross-validation and compare share."""

import statistics
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from mcnet.cohort import Cohort
from mcnet.config.run_config import RunConfig
from mcnet.data.store import Store
from mcnet.inference import Model, load
from mcnet.inference.card import CARD, Card, Testing, write_model
from mcnet.methods import Method
from mcnet.runtime.devices import GIB, describe, own_random_state
from mcnet.runtime.progress import progress, tracked
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import as_json
from mcnet.storage.ledger import RESUME
from mcnet.training.checkpoint import Checkpoints
from mcnet.training.loop import advance, fit
from mcnet.training.request import Request, takes_unlabelled
from mcnet.training.run_folder import LOG, begin
from mcnet.training.trainer import Trainer


def make_trainer(
    cohort: Cohort, method: Method, config: RunConfig, ranks: Ranks, cache: Path, earlier: Model | None = None
) -> Trainer:
    """Prepare the scans that the method will use, and build its networks."""
    budget = config.budget
    if not takes_unlabelled(method, budget.labelled_patches, budget.unlabelled_patches):
        cohort = replace(cohort, cases=cohort.labelled)
    else:
        # A control runs unchanged, with the labelled scans in the unlabelled ones' place.
        pool = cohort.unlabelled + cohort.partly_labelled if budget.use_unlabelled else cohort.labelled
        cohort = replace(cohort, cases=cohort.labelled + [replace(case, mask=None) for case in pool])
    store = Store(cohort, config.plan, ranks.device, GIB * config.hardware.memory_gb, cache)
    with ranks.together():
        for scan in tracked(range(len(store.cases)), "Preparing scans", ranks.first):
            store.prepare(scan)
    trainer = Trainer(method, config, store, ranks)
    if earlier is not None:
        trainer.start_from(earlier.network)
    return trainer


def expected_seconds(cohort: Cohort, method: Method, config: RunConfig, ranks: Ranks) -> float:
    """Of training. A budget in steps is timed on a few uncompiled steps of the method's last phase."""
    steps = config.budget.steps
    if not steps:
        return 60 * config.budget.minutes
    trial = replace(
        config,
        hardware=replace(config.hardware, compile=False, memory_gb=1e6),
        augmentation=replace(config.augmentation, foreground_share=0.0),
    )
    few = replace(cohort, cases=(cohort.partly_labelled or cohort.labelled)[:1] + cohort.unlabelled[:1])
    warm_ups = 1 if ranks.device.type == "cpu" else 4
    times: list[float] = []
    with own_random_state(ranks.device):
        trainer = make_trainer(few, method, trial, Ranks(ranks.device), Path())
        with closing(trainer.loader):
            while sum(times[warm_ups:]) < 1 and len(times) < 20:
                trainer.position.step, trainer.position.bad_steps = steps - 1, 0
                began = time.monotonic()
                advance(trainer)
                times.append(time.monotonic() - began)
    return steps * statistics.mean(times[warm_ups:])


def fit_request(
    folder: Path, cohort: Cohort, request: Request, ranks: Ranks, title: str, cache: Path | None = None
) -> Model:
    """Begin or continue one of many runs, such as a fold or a cell, and return its model."""
    config = ranks.on_first(lambda: begin(folder, cohort, request, request.resolved(cohort)))
    return fit_model(folder, cohort, request.method, config, ranks, title, cache)


def fit_model(
    folder: Path,
    cohort: Cohort,
    method: Method,
    config: RunConfig,
    ranks: Ranks,
    title: str = "Training",
    cache: Path | None = None,
    earlier: Model | None = None,
) -> Model:
    """The folder's model: trained, from its checkpoint if it has one, unless it is already there.

    Args:
        folder: The run's, which must be claimed.
        cohort: What to train on.
        method: What is learned from a batch.
        config: All the rest.
        ranks: The processes that train it together.
        title: Of the progress bar.
        cache: For prepared scans that do not fit in memory. Default: inside the folder.
        earlier: The model to start from.
    """
    if not ranks.on_first((folder / CARD).exists):
        device = describe(ranks.device).description
        with own_random_state(ranks.device):
            trainer = make_trainer(cohort, method, config, ranks, cache or folder / RESUME / "cache", earlier)
            with progress(f"{title} ({device})", ranks.first) as update, closing(trainer.loader):
                fit(trainer, Checkpoints(folder / RESUME), folder / LOG, update)
        card = _card(cohort, trainer, device, continued=earlier is not None)
        ranks.on_first(lambda: write_model(folder, card, trainer.network))
    return load(folder, str(ranks.device))


def _card(cohort: Cohort, trainer: Trainer, device: str, continued: bool) -> Card:
    config, method, spec = trainer.config, trainer.method, trainer.network.spec
    used = set().union(*trainer.ranks.gather(trainer.loader.unlabelled_used))
    training = {
        "labelled": len(cohort.labelled),
        "partly_labelled": len(cohort.partly_labelled),
        "unlabelled": len(used - trainer.loader.store.partial.keys()) if config.budget.use_unlabelled else 0,
        "unlabelled_in_cohort": len(cohort.unlabelled),
        "continued": continued,
        "ranks": trainer.ranks.size,
        "device": device,
        "steps": trainer.position.step,
        "seconds": round(trainer.position.seconds, 1),
        "settings": {"method": method.name} | as_json(asdict(method)) | config.as_settings(),
    }
    decoders = method.tested_decoders() or tuple(range(len(spec.decoders)))
    testing = Testing(config.testing.windows, config.testing.window_stride, decoders, config.testing.postprocess)
    return Card(config.plan, cohort.classes, cohort.channels, spec, testing, training)
