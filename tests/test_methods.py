"""Every method on the real loop."""

import copy
import runpy
import sys
from dataclasses import dataclass, replace

import pytest
import torch
from conftest import ROOT

import mcnet
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS, Clock, Method, Nets, frozen_copy
from mcnet.methods.losses import supervised_loss
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import RECIPES
from mcnet.training.settings import resolve
from mcnet.workflows.check import sound_cohort
from mcnet.workflows.fitting import Job
from mcnet.workflows.scoring import score_model

CPU = torch.device("cpu")
SMALL = {"width": 4, "precision": "float32"}


@pytest.fixture(scope="module")
def cohort(phantoms):
    return sound_cohort(phantoms, ReadOptions(), None)


def trainer_for(cohort, method, recipe="auto", **flags):
    method, how = resolve(method, recipe, SMALL | flags)
    job = Job(method, how.on(CPU), recipe, 0, Ranks(CPU))
    return job.trainer(cohort, *job.plan(cohort), None)


def last_phase(trainer):
    phase = trainer.phases[-1]
    trainer.loader.draft_with(phase.drafted_by and trainer.nets.teacher, 0)
    return phase, trainer.loader.batch(trainer.nets, 0, phase.patches, [1.0] * 4)


@pytest.mark.parametrize("name", METHODS)
def test_method_learns_held_out_phantoms(name, phantoms, cohort, tmp_path):
    own = {"ua-mt": {"passes": 2}, "duwm": {"passes": 2}, "bcp": {"steps": 220, "pretraining_share": 0.7}}
    own |= {"mcnet-st": {"rounds": 1}, "ad-mt": {"steps": 200}}
    flags = {"steps": 100} | own.get(name, {})
    model = mcnet.train(
        phantoms, tmp_path, method=name, learning_rate=0.02, precision="float32", predict=False, **flags
    )
    # An untrained network scores under 0.1.
    assert score_model(model, cohort.scorable, cohort.options).evaluation.mean["dice"] > 0.35


@pytest.mark.parametrize("name", [name for name in METHODS if name != "supervised"])
def test_gradient_comes_from_unlabelled_scans(name, cohort):
    trainer = trainer_for(cohort, name, **({"confidence": 0.3} if name == "ad-mt" else {}))
    phase, batch = last_phase(trainer)
    # With frozen statistics, only a loss on the unlabelled patches can link them to the gradient.
    trainer.nets.eval()
    for module in trainer.nets.modules():
        if name == "ua-mt" and hasattr(module, "stem") and hasattr(module, "bias"):
            module.bias.data[0] = 3  # Its teacher must be sure of something.
    images = batch.images.clone().requires_grad_()
    losses = phase.updates[0].losses(trainer.nets, batch._replace(images=images))
    sum(value for key, value in losses.items() if key[0] != "_").backward()
    assert images.grad[phase.patches[0] :].abs().sum() > 0


@pytest.mark.parametrize("name", METHODS)
def test_a_step_never_reads_a_value_on_the_host(name, cohort):
    """Tensors on the meta device have no values, so any wait for the device would raise."""
    trainer = trainer_for(cohort, name)
    nets = copy.deepcopy(trainer.nets).to("meta")
    for phase in trainer.phases:
        batch = trainer.loader.batch(trainer.nets, 0, phase.patches, [1.0] * 4)
        batch = type(batch)(*(part.to("meta") for part in batch[:-1]), Clock(*(one.to("meta") for one in batch.clock)))
        for update in phase.updates:
            assert all(term.is_meta and term.ndim == 0 for term in update.losses(nets, batch).values())


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "auto"])
def test_every_method_steps_under_the_published_recipes(recipe, cohort):
    for name in METHODS if recipe == "authors" else ["mcnet", "bcp"]:
        trainer = trainer_for(cohort, name, recipe, patch=(32, 16, 16), width=2, steps=2)
        for _ in range(2):
            trainer.step()
        losses = trainer.settle()
        assert losses, name
        assert all(map(torch.isfinite, torch.tensor(list(losses.values())))), name


def test_only_the_authors_recipe_applies_their_changes_and_a_flag_wins():
    assert resolve("mcnet", "paper", {})[1].steps == 6000
    method, recipe = resolve("mcnet", "authors", {})
    assert (recipe.steps, recipe.schedule, method.dice_weight) == (15000, "constant", 0.5)
    method, recipe = resolve("mcnet", "authors", {"minutes": 2, "dice_weight": 1})
    assert (recipe.steps, recipe.minutes, method.dice_weight) == (None, 2, 1)
    with pytest.raises(mcnet.Refusal, match="Did you mean 'temperature'"):
        resolve("mcnet", "auto", {"temprature": 1})


def test_a_phase_starts_a_fresh_optimiser_and_a_discriminator_sees_the_updated_segmenter(cohort):
    trainer = trainer_for(cohort, "bcp", steps=17)
    for _ in range(3):
        trainer.step()
    assert trainer.position.phase_start == 2
    assert {int(state["step"]) for state in trainer.state_dict()["optimisers"][0]["state"].values()} == {1}
    trainer, seen = trainer_for(cohort, "sassnet"), []
    trainer.nets.student.register_forward_pre_hook(
        lambda network, _: seen.append((network.training, network.distance_head.weight.detach().clone()))
    )
    trainer.step()
    assert [training for training, _ in seen] == [True, False]
    assert not torch.equal(seen[0][1], seen[1][1])


@dataclass(frozen=True)
class Refreshing(Method):
    extras_every = 2

    def build(self, setup):
        student = setup.network()
        return Nets(student, teacher=frozen_copy(student), stamp=torch.zeros(()))

    def scan_extras(self, nets, image):
        return torch.cat([image, torch.full_like(image, float(nets.stamp))])

    def after_step(self, nets, step):
        nets.stamp += 2 * (step % 2)

    def losses(self, nets, batch):
        torch.testing.assert_close(batch.extras[:, :1], batch.images)
        return {
            "loss": supervised_loss(nets.student(batch.images).logits[0], batch),
            "_stamp": batch.extras[:, 1].max(),
        }


def test_extras_follow_the_augmentation_and_are_refreshed(cohort):
    two = replace(cohort, cases=cohort.labelled[:1] + cohort.unlabelled[:1])
    trainer = trainer_for(two, Refreshing(), intensity=0, texture=0)
    stamps = []
    for _ in range(5):
        trainer.step()
        stamps.append(round(trainer.settle()["_stamp"]))
    assert stamps == [0, 0, 2, 2, 4]


def test_the_example_of_a_users_own_method(phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_method.py", str(phantoms), str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "own_method.py"))
    settings = mcnet.load(tmp_path).card.training["settings"]
    assert (settings["method"], settings["threshold"]) == ("noisy-student", 0.8)
    assert mcnet.files.read_json(tmp_path / "accuracy.json")[0]["dice"]["mean"] > 0.35
