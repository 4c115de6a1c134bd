"""What the default does with one or two masks: calibrated and trusted pseudo labels, other contrasts, and warnings."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from forms import nifti
from test_methods import CPU, batch_from, request_for, trainer_for

import mcnet
from mcnet.cohort.labels import UNKNOWN, Labels, plain_codes
from mcnet.data import pseudo_labels
from mcnet.data.intensity import convolve_randomly
from mcnet.data.strays import Strays
from mcnet.imaging import ReadOptions
from mcnet.inference.calibration import Calibration, Claims
from mcnet.inference.review import Confidence
from mcnet.inference.uncertainty import argmax
from mcnet.methods.losses import segmentation_loss
from mcnet.methods.self_training import MCNetST
from mcnet.workflows.check import valid_cohort


@pytest.fixture(scope="module")
def one_mask(phantoms):
    return valid_cohort(phantoms, ReadOptions(), 1)


def drawn(codes, classes):
    return Labels(np.array(codes, np.uint8).reshape(-1, 1, 1), plain_codes(classes))


def test_only_known_voxels_calibrate_a_teacher():
    on_outlined = claimed(*[(1 - sure, sure) for sure in (0.95, 0.9, 0.8, 0.7)])
    calibration = Calibration.of([(*on_outlined, drawn([UNKNOWN, 1, 1, 0], 2))])
    assert (calibration.margins[1], calibration.usual_voxels[1]) == pytest.approx((np.log(0.8 / 0.2), 3))


def claimed(*rows):
    """A mask and its claims, from each voxel's class probabilities."""
    probabilities = torch.tensor(rows).T.reshape(len(rows[0]), -1, 1, 1)
    indices = argmax(probabilities)[0]
    return indices.numpy(), Claims.of(probabilities, indices)


@pytest.mark.parametrize(
    ("sureness", "expected"),
    [
        ([0.99, 0.95, 0.9, 0.7, 0.6], [1, 1, 1, 0, 0]),  # What it is as sure of as of the outline stays.
        ([0.75, 0.7, 0.65, 0.6, 0.55], [1, 1, 0, 0, 0]),  # So does the usual size.
        ([0.6, 0.55, 0.4, 0.3, 0.1], [1, 1, 0, 0, 0]),
    ],
)
def test_trimming_by_hand(sureness, expected):
    # The teacher claims four voxels of the outlined scan, where the user drew two.
    on_outlined = claimed(*[(1 - sure, sure) for sure in (0.9, 0.8, 0.7, 0.6, 0.2)])
    calibration = Calibration.of([(*on_outlined, drawn([1, 1, 0, 0, 0], 2))])
    assert calibration.margins[1] == pytest.approx(np.log(0.8 / 0.2))
    indices, claims = claimed(*[(1 - sure, sure) for sure in sureness])
    calibration.trim(indices, claims)
    assert indices.ravel().tolist() == expected


def test_a_trimmed_voxel_goes_to_its_runner_up_and_an_unseen_class_is_left_alone():
    indices, claims = claimed((0.05, 0.9, 0.05), (0.1, 0.5, 0.4), (0.4, 0.5, 0.1), (0.3, 0.3, 0.4))
    Calibration.of([(indices, claims, drawn([1, 0, 0, 0], 3))]).trim(indices, claims)
    assert indices.ravel().tolist() == [1, 2, 0, 2]


def labels_from(trainer, monkeypatch, masks, doubt=0.0, **options):
    """Pseudo labels of a teacher that gives these masks, one for each scan, and is sure of them but for `doubt`."""

    def segment(self, scan):
        indices = torch.tensor(masks[scan])
        sure = torch.nn.functional.one_hot(indices.long(), 3).movedim(-1, 0).float()
        if scan not in trainer.loader.store.labelled:
            sure += doubt * (1 / 3 - sure)
        confidence = Confidence(2)
        confidence.add(torch.cat([sure, 0 * sure[:1]]))
        return pseudo_labels.Segmented(indices.numpy(), 255 + 0 * masks[scan], confidence, Claims.of(sure, indices))

    monkeypatch.setattr(pseudo_labels.PseudoLabels, "_segment", segment)
    return pseudo_labels.PseudoLabels(trainer.loader.store, trainer.config, trainer.network, CPU, 0, **options)


def test_scans_where_the_teacher_finds_nothing_or_a_fragment_come_last(one_mask, monkeypatch):
    trainer = trainer_for(one_mask, "mcnet-st")
    whole = trainer.loader.store.masks.block(0)[0].numpy()
    fragment = whole * (np.cumsum(whole > 0).reshape(whole.shape) < 40)
    masks = [whole, 0 * whole, whole, fragment, whole, 0 * whole, whole, 0 * whole]

    def used(share):
        labels = labels_from(trainer, monkeypatch, masks, trusted_share=share)
        return {labels.admitted(scan, 1000) for scan in range(1, 8)}

    assert [used(share) for share in (0.4, 0.5, 1)] == [{2, 4, 6}, {2, 3, 4, 6}, set(range(1, 8))]


def test_a_faint_second_piece_is_unknown_unless_an_outline_has_one(one_mask, monkeypatch):
    trainer = trainer_for(one_mask, "mcnet-st", sample_voxels=False)
    store = trainer.loader.store
    two = np.zeros(store.shapes[0], np.uint8)
    two[1:7, 1:7, 1:7], two[9:14, 9:14, 9:14] = 1, 1
    labels = trainer.loader.pseudo_labels = labels_from(trainer, monkeypatch, [two] * 8, doubt=0.1)
    assert np.bincount(labels.masks.block(1).ravel())[[1, 2, UNKNOWN]].tolist() == [6**3, 0, 5**3]

    batch = batch_from(trainer.loader, 0, (2, 2))
    targets = torch.cat([batch.targets, batch.pseudo_labels])
    logits = torch.zeros_like(targets, requires_grad=True)
    segmentation_loss(logits, targets, batch).backward()
    is_unknown, is_taught = targets.sum(1) == 0, logits.grad.abs().sum(1) > 0
    assert is_unknown.sum() > 20
    assert torch.equal(is_taught, (batch.valid[:, 0] > 0) & ~is_unknown)

    (facts,) = (one_mask.masks[case.name] for case in one_mask.labelled)
    monkeypatch.setitem(facts.structures, 1, replace(facts.structures[1], component_voxels=np.array([6**3, 5**3])))
    assert np.array_equal(labels_from(trainer, monkeypatch, [two] * 8, doubt=0.1).masks.block(1)[0], two)


@pytest.mark.parametrize(
    ("outlined_at", "outlined_peak", "peak", "taught"),
    [
        ([2], 10, 4.9, 0),
        ([2], 10, 5.0, 1),  # The teacher is half as sure of it as of the main component: a second lesion.
        ([4], 10, 5.0, 1),
        ([2], 12, 5.0, UNKNOWN),  # It is unsure of this whole scan.
        ([2], 2, 4.9, 0),
        ([4], 10, 1.0, UNKNOWN),  # The class lay elsewhere, so it is no organ, or the main component is the stray.
        ([2, 8], 10, 1.0, UNKNOWN),
        ([2, 8, 3], 10, 1.0, 0),
        ([], 10, 1.0, UNKNOWN),
    ],
)
def test_a_lesser_component_is_a_lesion_a_stray_or_unknown(outlined_at, outlined_peak, peak, taught):
    claims = Claims(np.array([1, 2]), np.array([0, 0]), np.array([outlined_peak, 99.0]))
    # The outlined scans have half as many voxels, so the main component spans their voxels 2 and 3.
    outlined = [(claims, (np.arange(10) == place).astype(np.uint8).reshape(-1, 1, 1)) for place in outlined_at]
    margins = np.zeros((20, 1, 1))
    margins[4:8, 0, 0], margins[15:17, 0, 0] = [1, 10, 9, 1], [0.5, peak]
    indices = (margins > 0).astype(np.uint8)
    Strays(outlined, set()).mark(indices, margins)
    assert indices.ravel().tolist() == [0] * 4 + [1] * 4 + [0] * 7 + [taught] * 2 + [0] * 3


@pytest.mark.parametrize(
    ("masks", "steps", "shares"),
    [
        (1, 799, []),
        (1, 800, [0.475]),
        (1, 9000, [0.475, 0.65, 0.825]),
        (4, 3000, [0.7, 0.85]),
        (8, 3999, []),
        (40, 90_000, [1, 1]),
    ],
)
def test_fewer_masks_bring_more_rounds_that_trust_fewer_scans(masks, steps, shares):
    phases = MCNetST().for_masks(masks).for_budget(steps).phases(2, 2)
    assert [phase.trusted_share for phase in phases[1:]] == pytest.approx(shares)


def test_random_convolution_changes_the_chosen_channels_and_keeps_moments_and_thick_slices_apart():
    images = torch.randn(40, 2, 3, 12, 12, generator=torch.Generator().manual_seed(0)) * 2 + 1
    images[:, :, 2] = images[:, :, 1]
    torch.manual_seed(0)
    varied = convolve_randomly(images, torch.tensor([0.5, 0.0]), slice_axis=0)
    changed = (varied != images).flatten(2).any(2).sum(0).tolist()
    assert (12 < changed[0] < 28, changed[1]) == (True, 0)
    torch.testing.assert_close(varied.mean((2, 3, 4)), images.mean((2, 3, 4)), atol=1e-4, rtol=0)
    torch.testing.assert_close(varied.std((2, 3, 4)), images.std((2, 3, 4)), atol=0.02, rtol=0)
    torch.testing.assert_close(varied[:, :, 2], varied[:, :, 1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("masks", "recipe", "share"), [(1, "auto", 0.5), (2, "auto", 0.25), (3, "auto", 0), (1, "paper", 0)]
)
def test_only_the_fewest_masks_get_other_contrasts(phantoms, masks, recipe, share):
    config = request_for("supervised", recipe).resolved(valid_cohort(phantoms, ReadOptions(), masks))
    assert config.augmentation.random_convolution == share


def test_ct_keeps_its_contrast(one_mask):
    def images(cohort, share):
        loader = trainer_for(cohort, "supervised", random_convolution=share, texture=0.0, intensity=0.0).loader
        batch = batch_from(loader, 0, (2, 0))
        return batch.images * torch.nn.functional.interpolate(batch.valid, batch.images.shape[2:])

    as_ct = replace(one_mask, channels=("CT",))
    assert torch.equal(images(as_ct, 1.0), images(as_ct, 0.0))
    assert not torch.equal(images(one_mask, 1.0), images(one_mask, 0.0))


def test_a_model_that_has_failed_says_so_and_names_a_scan(phantoms, clean_run, tmp_path, run):
    outcome = run("train", phantoms, "-o", tmp_path, "--labelled", 1, "--steps", 2)
    first = mcnet.suggest(phantoms, 1, model=tmp_path, labelled=1)[0]
    assert f"7 of its 7 masks are empty or unstable. Outline {first} next" in outcome.err
    assert "Do not rely on these masks" in (tmp_path / "report.html").read_text()
    assert "Do not rely on these masks" not in (clean_run / "report.html").read_text()


@pytest.mark.parametrize(
    ("classes", "asked", "patches", "expected"),
    [(3, None, (2, 2), (2, 2)), (4, None, (2, 2), (3, 1)), (13, None, (2, 1), (2, 1)), (13, 1.0, (2, 2), (2, 2))],
)
def test_many_classes_halve_the_pseudo_labelled_patches_and_keep_the_batch(classes, asked, patches, expected):
    first, later = MCNetST(rounds=1, pseudo_share=asked).for_masks(4, classes=classes).phases(*patches)
    assert (first.patches, later.patches) == ((sum(patches), 0), expected)


def test_self_training_keeps_a_second_lesion_that_no_outlined_scan_has(tmp_path):
    rng, (x, y, z) = np.random.default_rng(0), np.indices((32, 16, 16))
    large, small = ((x - at) ** 2 + (y - 8) ** 2 + (z - 8) ** 2 <= radius**2 for at, radius in ((8, 6), (24, 3.5)))
    for number in range(6):
        mask = large if number < 2 else large | small
        image = rng.normal(100 + 100 * mask, 8).astype(np.float32)
        nifti(tmp_path / f"data/images/p{number}.nii", image, np.eye(4))
        if number < 2:
            nifti(tmp_path / f"data/labels/p{number}.nii", mask.astype(np.uint8), np.eye(4))
    model = mcnet.train(tmp_path / "data", tmp_path / "run", steps=240, rounds=2, predict=False)
    # The first teacher finds only three quarters of it.
    assert model.predict(tmp_path / "data/images/p5.nii").mask.voxels[small].mean() > 0.4
