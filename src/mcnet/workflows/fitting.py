"""From a checked cohort to a model: the part that train, cross-validation and compare share."""

import json
import os
import shutil
import statistics
import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mcnet.cohort import Cohort, Plan, make_plan
from mcnet.errors import Refusal, listing, note
from mcnet.inference import Model, load
from mcnet.inference.card import CARD, Card, write_model
from mcnet.inference.devices import describe, memory_budget, own_random_state
from mcnet.methods import Method
from mcnet.methods.supervised import Supervised
from mcnet.networks import NetworkSpec
from mcnet.training.checkpoint import Checkpoints
from mcnet.training.loop import advance, fit
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import FIRST_AUTO, Recipe, first_auto_size
from mcnet.training.store import Store
from mcnet.training.trainer import Trainer
from mcnet.workflows.progress import progress, tracked

RESUME, LOG = "resume", "log.jsonl"
NO_BEARING_ON_RESULTS = ("compile", "memory_gb")


@dataclass(frozen=True)
class Job:
    """All that decides a training run but the data."""

    method: Method
    recipe: Recipe
    recipe_name: str
    seed: int
    ranks: Ranks
    earlier: Model | None = None
    cache: Path | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise Refusal(f"--seed must be a whole number from 0 on, not {self.seed}.")

    def sized(self) -> "Job":
        """With the settings filled in that depend on the device and the budget."""
        device = self.ranks.device
        recipe = self.recipe.on(device, first_auto_size(device.type) if self.recipe_name == FIRST_AUTO else None)
        return replace(self, recipe=recipe, method=self.method.for_budget(recipe.likely_steps(device)))

    def settings(self) -> dict[str, Any]:
        """As JSON values."""
        chosen = {"method": self.method.name, "recipe": self.recipe_name, "seed": self.seed}
        values = chosen | asdict(self.method) | asdict(self.recipe)
        return json.loads(json.dumps({k: v for k, v in values.items() if k not in NO_BEARING_ON_RESULTS}, default=repr))

    @property
    def uses_unlabelled(self) -> bool:
        phases = self.method.phases(self.recipe.labelled_patches, self.recipe.unlabelled_patches)
        return any(phase.patches[1] for phase in phases)

    def suited_to(self, cohort: Cohort) -> "Job":
        if cohort.unlabelled or not self.uses_unlabelled:
            return self
        note(f"There are no unlabelled scans for {self.method.name} to learn from, so training is supervised.")
        return replace(self, method=Supervised())

    def plan(self, cohort: Cohort) -> tuple[Plan, NetworkSpec]:
        plan = make_plan(cohort, self.recipe.plan_request())
        if self.earlier is None:
            return plan, self.recipe.network_spec(plan, len(cohort.classes.values))
        card = self.earlier.card
        then = (card.classes.values, len(card.channels), card.plan.geometry != "none")
        if then != (cohort.classes.values, len(cohort.channels), plan.geometry != "none"):
            raise Refusal(
                f"--from: that model has the classes {listing(card.classes.names)}, {len(card.channels)} channel(s) "
                f"and {'a' if then[2] else 'no'} spacing, and this cohort differs. Train without --from."
            )
        # The weights fix the way into the network; what the masks say of the anatomy is learned again.
        learned = {name: getattr(plan, name) for name in ("flip_axes", "one_piece", "class_sizes", "appearance")}
        return replace(card.plan, **learned), replace(card.network, decoders=("transposed",), distance_head=False)

    def trainer(self, cohort: Cohort, plan: Plan, spec: NetworkSpec, cache: Path) -> Trainer:
        ranks = self.ranks
        used = cohort if self.uses_unlabelled else replace(cohort, cases=cohort.labelled)
        store = Store(used, plan, ranks.device, memory_budget(ranks.device, self.recipe.memory_gb), cache)
        with ranks.together():
            for case in tracked(store.cases, "Preparing scans", ranks.first):
                store.add(case)
        trainer = Trainer(self.method, self.recipe, plan, spec, store, self.seed, ranks)
        if self.earlier is not None:
            trainer.start_from(self.earlier.network)
        return trainer


def expected_seconds(job: Job, cohort: Cohort) -> float:
    """Of training. A budget in steps is timed on a few uncompiled steps of the method's last phase."""
    steps, device = job.recipe.steps, job.ranks.device
    if steps is None:
        return 60 * (job.recipe.minutes or 0)
    trial = replace(job, recipe=replace(job.recipe, compile=False, memory_gb=1e6, foreground_share=0.0))
    few = replace(cohort, cases=cohort.labelled[:1] + cohort.unlabelled[:1])
    warm_ups = 1 if device.type == "cpu" else 4
    times: list[float] = []
    with own_random_state(device):
        trainer = trial.trainer(few, *job.plan(cohort), Path())
        with closing(trainer.loader):
            while sum(times[warm_ups:]) < 1 and len(times) < 20:
                trainer.position.step, trainer.position.bad_steps, began = steps - 1, 0, time.monotonic()
                advance(trainer)
                times.append(time.monotonic() - began)
    return steps * statistics.mean(times[warm_ups:])


def fit_model(cohort: Cohort, job: Job, folder: Path, title: str = "Training") -> Model:
    """The folder's model: trained, from its checkpoint if it has one, unless it is already there."""
    if all(job.ranks.gather((folder / CARD).exists())):
        return load(folder, str(job.ranks.device))
    plan, spec = job.plan(cohort)
    ranks, device = job.ranks, describe(job.ranks.device)
    with own_random_state(ranks.device):
        trainer = job.trainer(cohort, plan, spec, job.cache or folder / RESUME / "cache")
        with progress(f"{title} ({device})", ranks.first) as update, closing(trainer.loader):
            fit(trainer, Checkpoints(folder / RESUME), folder / LOG, lambda done, losses: update(done, _shown(losses)))
    network = trainer.network.cpu()
    counts = {"labelled": len(cohort.labelled), "unlabelled": len(cohort.unlabelled), "ranks": ranks.size}
    spent = {"device": device, "steps": trainer.position.step, "seconds": round(trainer.position.seconds, 1)}
    testing = job.recipe.testing(plan, network.spec, job.method.tested_decoders())
    card = Card(
        plan, cohort.classes, cohort.channels, network.spec, testing, counts | spent | {"settings": job.settings()}
    )
    with ranks.together():
        if ranks.first:
            write_model(folder, card, network)
    return Model(card, network, ranks.device)


def _shown(losses: dict[str, float]) -> str:
    return " ".join(f"{name} {value:.3f}" for name, value in losses.items() if name[0] != "_")


def discard_resume_state(folder: Path) -> None:
    """Renamed first, so that a kill cannot leave half of it."""
    if (folder / RESUME).exists():
        shutil.rmtree((folder / RESUME).rename(folder / f".{RESUME}-{os.getpid()}"), ignore_errors=True)
