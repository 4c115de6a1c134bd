"""What keeps many classes fast and learnable: sampled voxels, the Dice of present classes, and a plan with context."""

import math

import numpy as np
import pytest
import torch
from test_methods import CPU, batch_from, trainer_for
from test_planning import cohort_of
from torch.nn import functional as F

import mcnet
from mcnet.config import sizing
from mcnet.imaging import ReadOptions
from mcnet.imaging.resampling import resample
from mcnet.inference import enlarging
from mcnet.methods import METHODS
from mcnet.methods.losses import present_dice
from mcnet.workflows.check import valid_cohort


@pytest.fixture(scope="module")
def cohort(phantoms):
    return valid_cohort(phantoms, ReadOptions(), None)


def test_sampled_targets_and_logits_are_the_full_ones_at_the_same_voxels(cohort):
    sampling, full = (trainer_for(cohort, "supervised", sample_voxels=choice) for choice in (True, False))
    network, stem, seen = sampling.nets.student, sampling.config.spec.stem, set()
    for step in range(math.prod(stem)):
        few, every = (batch_from(trainer.loader, step, (2, 0)) for trainer in (sampling, full))
        few_logits, every_logit = network(few.images, few.sampled).logits[0], network(few.images).logits[0]
        for patch, number in enumerate(few.sampled.tolist()):
            x, y, z = np.unravel_index(number, stem)
            part = np.s_[patch, :, x :: stem[0], y :: stem[1], z :: stem[2]]
            assert torch.equal(few.targets[patch], every.targets[part])
            assert torch.equal(few.valid[patch], every.valid[part])
            torch.testing.assert_close(few_logits[patch], every_logit[part], atol=1e-5, rtol=1e-4)
            seen.add((patch, number))
    assert len(seen) == 2 * math.prod(stem) == 16


def test_a_subclass_gets_every_voxel_unless_it_asks_for_a_sample(cohort):
    class Own(METHODS["supervised"]):
        name = "own"

    batch = batch_from(trainer_for(cohort, Own()).loader, 0, (2, 0))
    assert (len(batch.sampled), batch.targets.shape[2:]) == (0, batch.images.shape[2:])


def test_present_dice_by_hand():
    def maps(rows):
        return torch.tensor(rows).T.reshape(1, 4, -1, 1, 1)

    probabilities = maps([[0.1, 0.6, 0.2, 0.1], [0.5, 0.2, 0.2, 0.1], [0.1, 0.1, 0.4, 0.4], [0.0, 0.0, 0.0, 1.0]])
    targets, weight = maps(np.eye(4)[[1, 0, 2, 3]].tolist()), torch.tensor([1.0, 1, 1, 0]).view(1, 1, 4, 1, 1)
    # The last class is only in the padding.
    assert present_dice(probabilities, targets, weight) == pytest.approx(1 - (1.2 / 1.9 + 0.8 / 1.8) / 2, abs=1e-4)
    assert present_dice(probabilities, maps([[1.0, 0, 0, 0]] * 4), weight) == 0


@pytest.mark.parametrize("seed", range(12))
def test_enlarging_each_class_in_its_box_equals_enlarging_everything(seed, monkeypatch):
    monkeypatch.setattr(enlarging, "_SLAB_VOXELS", 900)
    generator = np.random.default_rng(seed)
    source = generator.integers(6, 14, 3).tolist()
    target = [round(side * generator.choice([0.6, 1, 1.7, 3])) for side in source]
    logits = F.interpolate(torch.tensor(generator.normal(0, 3, (1, 5, 4, 4, 4))).float(), source, mode="trilinear")[0]
    logits[0] += 4
    maps = torch.cat([logits.softmax(0), logits[1:2].sigmoid()])
    slabs = list(enlarging.labelled_slabs(maps.split(4, 1), source, target, CPU, True))
    expected = np.stack([resample(one.numpy(), target) for one in maps])
    assert [row for slab in slabs for row in range(target[0])[slab.rows]] == list(range(target[0]))
    assert np.array_equal(torch.cat([slab.indices for slab in slabs]), expected[:-1].argmax(0))
    assert np.allclose(torch.cat([slab.certainty for slab in slabs]), 255 * expected[:-1].max(0), atol=1.01)
    assert np.allclose(torch.cat([slab.uncertainty for slab in slabs]), expected[-1], atol=1e-5)
    assert np.allclose(torch.cat([slab.probabilities for slab in slabs], 1), expected[:-1], atol=1e-5)


def test_one_thin_organ_among_large_ones_does_not_cost_the_patch_its_context(tmp_path):
    labels = np.zeros((96, 96, 96), np.uint8)
    labels[4:40, 4:40, 4:40], labels[56:92, 56:92, 56:92], labels[44:47, 20:70, 20:70] = 1, 2, 3
    image = 100 * labels + np.random.default_rng(0).normal(50, 5, labels.shape).astype(np.float32)
    root = cohort_of(tmp_path, [(image, labels, np.eye(4))])
    detailed = mcnet.check(root, patch_voxels=8000, coarsen_for_context=False).plan
    assert detailed.spacing == pytest.approx((1, 1, 1))
    # The targets' box is 88 mm wide, and 8 patches are 40 voxels wide.
    checked = mcnet.check(root, patch_voxels=8000)
    assert checked.plan.spacing == pytest.approx((2.2, 2.2, 2.2), rel=0.06)
    assert (checked.plan.prepare_labels(labels, checked.cohort.scans["0"].grid) == 3).sum() > 400


def test_many_classes_buy_fewer_steps_and_a_smaller_network():
    core = sizing.Machine("cpu", "", 1, False)
    # A hundred further classes add 0.7 to the cost of a step at width 8.
    assert sizing.steps_in(17, core, 85_000, 8, 1) == 17_000
    assert sizing.steps_in(17, core, 85_000, 8, 101) == pytest.approx(10_000, abs=1)
    assert [sizing.size_for(30, core, classes).patch_voxels for classes in (1, 13, 101)] == [72_000, 72_000, 36_000]
