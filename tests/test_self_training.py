"""The default: its pseudo labels, its loss, its optimiser, and how it is sized to a budget."""

import json
import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from test_methods import CPU, batch_from, trainer_for
from test_resume import stopped, weights

import mcnet
from mcnet.config import sizing
from mcnet.config.groups import AugmentationConfig
from mcnet.config.resolving import settle
from mcnet.data import pseudo_labels
from mcnet.data.cutting import Cutter, source_box
from mcnet.data.sampler import Sampler
from mcnet.imaging import ReadOptions
from mcnet.inference.calibration import Claims
from mcnet.inference.review import Confidence
from mcnet.methods import Optimiser
from mcnet.networks import NetworkSpec, VNet
from mcnet.training.optimisers import make_optimiser, orthogonalised
from mcnet.workflows.check import valid_cohort


@pytest.fixture(scope="module")
def hidden(phantoms):
    """The phantoms with their last mask hidden."""
    return valid_cohort(phantoms, ReadOptions(), 3)


@pytest.mark.parametrize(("postprocess", "island"), [("planned", 0), ("none", 1)])
def test_pseudo_labels_are_the_teachers_masks_post_processed_as_asked(
    phantoms, hidden, monkeypatch, postprocess, island
):
    cohort = replace(hidden, cases=hidden.training[:4])
    trainer = trainer_for(cohort, "mcnet-st", steps=3, rounds=2, postprocess=postprocess, sample_voxels=False)
    truth = mcnet.read_volume(phantoms / "labelsTr/phantom_03.nii.gz").voxels
    predicted, certainty, asked = truth.copy(), np.full(truth.shape, 250), []
    predicted[0, 0, 0], certainty[0, 0, 0] = 1, 130
    sure = torch.nn.functional.one_hot(torch.tensor(predicted).long()).movedim(-1, 0).float()
    answer = pseudo_labels.Segmented(predicted, certainty, Confidence(2), Claims.of(sure, torch.tensor(predicted)))
    monkeypatch.setattr(pseudo_labels, "segment", lambda *given: asked.append(given[2]) or deepcopy(answer))
    trainer.step()
    assert not asked
    head = trainer.nets.student.decoders[0].head.weight.clone()
    trainer.step()
    assert [torch.equal(teacher.decoders[0].head.weight, head) for teacher in asked] == [
        True
    ] * 4  # Three to calibrate.
    loader = trainer.loader
    batch, placement = batch_from(loader, 1, (2, 2)), loader.placements(1, (2, 2))[3]
    assert (batch.labelled, len(batch.targets), len(batch.pseudo_labels)) == (slice(0, 2), 2, 2)
    cutter = Cutter([placement], [tuple(slice(0, side) for side in truth.shape)], trainer.config.plan.patch, CPU)
    expected = cutter.cut([torch.tensor(truth)[None]], nearest=True)[0, 0]
    assert (batch.pseudo_labels[1].argmax(0) == expected).float().mean() > 0.999
    assert batch.pseudo_labels[1, 1:].sum() > 50
    assert loader.pseudo_labels.masks.block(3)[0, 0, 0, 0] == island
    trainer.step()
    assert len(asked) == 8


def test_pseudo_labels_keep_to_their_share_of_time_and_memory(hidden, monkeypatch):
    trainer = trainer_for(hidden, "mcnet-st", patch=(8, 8, 8))
    monkeypatch.setattr(pseudo_labels, "_FIRST_SCANS", 1)

    def scans_used(step):
        made = pseudo_labels.PseudoLabels(trainer.loader.store, trainer.config, trainer.network, CPU, 100)
        return len({made.admitted(scan, step) for scan in range(3, 8)})

    # A scan costs 16^3 / (6 * 8^3) steps, so a fifth of the time buys one in 6.7 steps.
    assert [scans_used(step) for step in (100, 106, 107, 114, 1000)] == [1, 1, 2, 3, 5]
    monkeypatch.setattr(pseudo_labels, "_MOST_VOXELS", 2 * 16**3)
    assert scans_used(1000) == 2


def test_sparse_pseudo_labels_resume_from_disk_as_they_run_in_memory(phantoms, tmp_path):
    options = {"patch": (8, 8, 8), "steps": 60, "rounds": 2}
    stopped(phantoms, tmp_path / "broken", 47, memory_gb=1e-6, **options)
    resumed = weights(phantoms, tmp_path / "broken", memory_gb=1e-6, **options)
    assert resumed == weights(phantoms, tmp_path / "whole", **options)


def test_the_loss_is_its_formula(hidden):
    trainer = trainer_for(hidden, "mcnet-st", consistency_weight=3.0, temperature=0.5, sample_voxels=False)
    batch = batch_from(trainer.loader, 0, (2, 0), [0.25] * 4)
    inside = batch.valid[:, 0] > 0
    a, b = (logits.softmax(1).movedim(1, -1)[inside] for logits in trainer.nets.student(batch.images).logits)
    y = batch.targets.movedim(1, -1)[inside]

    def on_masks(p):
        dice = 2 * (p * y).sum(0) / (p.sum(0) + y.sum(0))
        return (-(y * p.log()).sum(1).mean() + 1 - dice[1:].mean()) / 2

    def taught(p, q):
        return (p - q**2 / (q**2).sum(1, keepdim=True)).square().mean()

    expected = {"masks": (on_masks(a) + on_masks(b)) / 2, "consistency": 0.75 * (taught(a, b) + taught(b, a)) / 2}
    torch.testing.assert_close(trainer.method.losses(trainer.nets, batch), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("shape", [(2, 8, 40), (3, 24, 6)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrices = torch.from_numpy(np.random.default_rng(0).normal(size=shape)).float()
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices) @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(values, diagonal.diag_embed(), atol=1e-4, rtol=0)
    assert 0.65 < diagonal.min() <= diagonal.max() < 1.25


def test_muon_moves_a_kernel_as_pytorchs_moves_a_matrix_and_skips_on_request():
    torch.manual_seed(0)
    network = VNet(NetworkSpec(widths=(4, 8), depths=(2, 2), kernels=((3, 3, 3),) * 2, strides=((2, 2, 2),)))
    kernel = network.encoder.stages[1][0].weight
    start, matrix = kernel.detach().clone(), kernel.detach().flatten(1).clone().requires_grad_()
    ours = make_optimiser(Optimiser("muon", 0.01, weight_decay=0.5), [network])
    theirs = torch.optim.Muon([matrix], 0.02, weight_decay=0.5, momentum=0.9)
    for bad in (0.0, 1.0, 0.0, 0.0):
        kernel.grad, ours.found_inf = torch.randn_like(kernel) * (torch.nan if bad else 1), torch.tensor(bad)
        network.decoders[0].head.weight.grad = torch.ones_like(network.decoders[0].head.weight)
        ours.step()
        if not bad:
            matrix.grad = kernel.grad.flatten(1)
            theirs.step()
    # PyTorch's works in bfloat16.
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * (kernel - start).norm()


@pytest.mark.parametrize("slice_axis", [None, 0])
def test_a_deformed_patch_is_read_where_scipy_reads_it(model, slice_axis):
    patch, voxels = (8, 12, 16), np.random.default_rng(0).normal(size=(30, 40, 40)).astype(np.float32)
    plan = replace(model.card.plan, patch=patch, slice_axis=slice_axis, spacing=(1.0, 1.0, 1.0))
    augmentation = AugmentationConfig(rotation=20, scaling=0.25, elastic=0.8, foreground_share=0.5)
    one = Sampler(plan, augmentation, 0, [voxels.shape]).place(0, [], range(1), 3)
    box = source_box(one, patch, voxels.shape)
    ours = Cutter([one], [box], patch, CPU).cut([torch.tensor(voxels[box])[None]])[0, 0]
    shifts = ndimage.zoom(one.deformation, (*np.divide(patch, one.deformation.shape[:3]), 1), order=1, mode="nearest")
    points = one.centre + (np.moveaxis(np.indices(patch), 0, -1) - (np.array(patch) - 1) / 2) @ one.matrix.T + shifts
    expected = ndimage.map_coordinates(voxels, np.moveaxis(points, -1, 0), order=1, mode="grid-constant")
    assert np.allclose(ours, expected, atol=1e-3)
    assert shifts[..., 1].std() > 0.1
    assert shifts[..., 0].any() == (slice_axis is None)


def test_more_minutes_buy_a_larger_network_and_steps_ignore_the_cores():
    def size(threads, **asked):
        settings = settle("auto", asked, sizing.Machine("cpu", "", threads, False))
        return settings["patch_voxels"], settings["width"]

    assert [size(3, minutes=minutes) for minutes in (1, 30, 600)] == [(36_000, 8), (72_000, 12), (400_000, 16)]
    assert size(1000, steps=10**6) == (72_000, 8)
    assert size(1000, minutes=1, width=4)[1] == 4


def test_a_timed_run_keeps_its_size_on_a_faster_machine(phantoms, tmp_path, monkeypatch):
    options = {"steps": None, "minutes": 0.02, "width": None}
    stopped(phantoms, tmp_path, 1, **options)
    monkeypatch.setattr(sizing.Machine, "speed", 10**6)
    weights(phantoms, tmp_path, **options)
    settings = mcnet.load(tmp_path).card.training["settings"]
    assert (settings["width"], settings["rounds"]) == (8, 0)


def test_a_short_budget_goes_to_the_labelled_scans_and_no_budget_is_announced(phantoms, tmp_path, run, monkeypatch):
    monkeypatch.setitem(sizing.DEFAULT_STEPS, "cpu", 3)
    outcome = run("train", phantoms, "-o", tmp_path, "--no-predict", "--json")
    assert (outcome.json["settings"]["method"], outcome.json["settings"]["rounds"]) == ("mcnet-st", 0)
    assert "too short to learn from the unlabelled" in outcome.err
    assert re.search(r"Training will take about \d+ s \(3 steps\)", outcome.err)
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["step"] == 3
