"""Every method on the real loop."""

import copy
from dataclasses import dataclass, replace

import pytest
import torch
from conftest import ROOT
from torch.utils._pytree import tree_map_only

import mcnet
from mcnet.config.presets import RECIPES
from mcnet.experiments.scoring import score_model
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS, Method, Nets, Phase, Update, frozen_copy
from mcnet.methods.choosing import find_method
from mcnet.methods.losses import supervised_loss
from mcnet.runtime.devices import choose_device, describe
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import read_json
from mcnet.training.fitting import make_trainer
from mcnet.training.request import Request
from mcnet.workflows.check import valid_cohort

CPU = torch.device("cpu")
SMALL = {"width": 4, "precision": "float32", "random_convolution": 0.0}


@pytest.fixture(scope="module")
def cohort(phantoms):
    return valid_cohort(phantoms, ReadOptions(), None)


def request_for(method, recipe="auto", **flags):
    return Request.of(find_method(method), recipe, 0, flags, describe(CPU))


def trainer_for(cohort, method, recipe="auto", **flags):
    request = request_for(method, recipe, **SMALL | flags)
    return make_trainer(cohort, request.method, request.resolved(cohort), Ranks(CPU), None)


def batch_from(loader, step, counts, clock=(0.0,) * 4):
    return loader.batch_of(loader.cut(step, counts, clock), counts[0])


def last_phase(trainer):
    phase = trainer.phases[-1]
    trainer.loader.set_teacher(phase.teacher and trainer.nets.teacher, 0)
    return phase, batch_from(trainer.loader, 0, phase.patches, [1.0] * 4)


@pytest.mark.parametrize("name", METHODS)
def test_method_learns_held_out_phantoms(name, phantoms, cohort, tmp_path):
    own = {"ua-mt": {"passes": 2}, "duwm": {"passes": 2}, "bcp": {"steps": 220, "pretraining_share": 0.7}}
    own |= {"mcnet-st": {"rounds": 1}, "ad-mt": {"steps": 200}}
    own |= {"sassnet": {"width": 4}, "dap": {"width": 4}}  # A discriminator's weights take most of the time.
    flags = {"steps": 100} | own.get(name, {})
    model = mcnet.train(
        phantoms, tmp_path, method=name, learning_rate=0.02, precision="float32", predict=False, **flags
    )
    # An untrained network scores under 0.1.
    assert score_model(model, cohort.scorable, cohort).evaluation.mean["dice"] > 0.35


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
        trainer.loader.set_teacher(phase.teacher and trainer.nets.teacher, 0)
        batch = tree_map_only(
            torch.Tensor, lambda tensor: tensor.to("meta"), batch_from(trainer.loader, 0, phase.patches, [1.0] * 4)
        )
        for update in phase.updates:
            assert all(term.is_meta and term.ndim == 0 for term in update.losses(nets, batch).values())


def test_the_papers_losses_compile_as_one_graph(cohort):
    trainer = trainer_for(cohort, "mcnet", "paper", patch=(16, 16, 16), width=2, dropout=0.0)
    phase, batch = last_phase(trainer)
    losses = phase.updates[0].losses
    compiled = torch.compile(losses, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(trainer.nets, batch), losses(trainer.nets, batch))


def test_cudnn_searches_for_kernels_inside_a_step_only(cohort):
    trainer, seen = trainer_for(cohort, "supervised"), []
    trainer.nets.student.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cudnn.benchmark))
    trainer.step()
    assert (seen, torch.backends.cudnn.benchmark) == ([True], False)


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
    assert request_for("mcnet", "paper").settings["steps"] == 6000
    authors = request_for("mcnet", "authors")
    assert (authors.settings["steps"], authors.settings["schedule"]) == (15000, "constant")
    assert authors.method.dice_weight == 0.5
    flagged = request_for("mcnet", "authors", minutes=2, dice_weight=1)
    assert (flagged.settings.get("steps"), flagged.settings["minutes"], flagged.method.dice_weight) == (None, 2, 1)
    with pytest.raises(mcnet.Refusal, match="Did you mean 'temperature'"):
        request_for("mcnet", temprature=1)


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


def test_the_example_is_chosen_by_its_module_and_learns_in_a_short_run(phantoms, tmp_path, monkeypatch, run):
    monkeypatch.chdir(ROOT / "examples")
    flags = ("--method", "own_method:NoisyStudent", "--threshold", 0.8, "--steps", 100, "--json")
    settings = run("train", phantoms, "-o", tmp_path, *flags).json["settings"]
    assert (settings["method"], settings["threshold"]) == ("noisy-student", 0.8)
    assert read_json(tmp_path / "accuracy.json")[0]["dice"]["mean"] > 0.35


def test_the_fast_path_is_taken_by_the_class_that_asks_for_it_and_not_by_its_heirs(cohort, monkeypatch):
    class Heir(METHODS["mcnet"]):
        pass

    class Asking(Heir):
        fast_path = True

    taken = []
    monkeypatch.setattr("mcnet.training.trainer.Stepper", lambda *given: taken.append(given[-1]))
    for method in ("mcnet", Heir(), Asking()):
        trainer_for(cohort, method)._enter_phase()
    assert taken == [True, False, True]
    assert all(vars(kind)["fast_path"] for kind in METHODS.values())


def test_a_phase_that_names_no_network_is_refused(cohort):
    class Misspelt(Method):
        def phases(self, labelled, unlabelled):
            return [Phase([Update(self.losses, evaluates=("studnet",))], (2, 0))]

    with pytest.raises(mcnet.Refusal, match="Did you mean 'student'"):
        trainer_for(cohort, Misspelt())


def test_bcp_never_shows_batch_norm_one_patch_alone(cohort):
    trainer, sizes = trainer_for(cohort, "bcp"), []
    for network in (trainer.nets.student, trainer.nets.teacher):
        network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    phase, batch = last_phase(trainer)
    phase.updates[0].losses(trainer.nets, batch)
    assert sizes == [2, 2]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", METHODS)
def test_replay_gives_the_eager_losses(name, cohort, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from gpu import replayed_and_eager

    replayed, eager = replayed_and_eager(cohort, name, choose_device("cuda"))
    assert replayed == pytest.approx(eager, rel=0.02)
