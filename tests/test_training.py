import json
import math
import shutil
from dataclasses import replace

import forms
import numpy as np
import pytest
import torch
from forms import LABELS, clean, nifti, plain_cohort
from test_methods import batch_from, request_for, trainer_for

import mcnet
from mcnet.data.cutting import Cutter, source_box
from mcnet.data.sampler import Sampler
from mcnet.imaging import ReadOptions
from mcnet.training import loop
from mcnet.training.schedule import clock_values, rate_factor
from mcnet.workflows.check import valid_cohort


@pytest.fixture(scope="module")
def paper(phantoms):
    return request_for("mcnet", "paper", quarter_turns=True).resolved(mcnet.check(phantoms).cohort)


def test_the_papers_schedule_and_ramp(paper):
    for step in (0, 1, 149, 150, 2499, 2500, 3000, 4999, 5000, 5999):
        assert rate_factor(paper.optimiser, step / 6000) == pytest.approx(0.1 ** (step // 2500))
        ramps = [math.exp(-5 * (1 - (at // 150) / 40) ** 2) for at in (step, step + 1)]
        assert clock_values(paper.optimiser, step / 6000, (step + 1) / 6000)[1:3] == pytest.approx(ramps)


@pytest.mark.parametrize("shape", [(21, 26, 14), (10, 26, 14)], ids=["large enough", "padded"])
def test_paper_patches_are_plain_crops_of_the_four_mirrored_orientations(model, paper, shape):
    patch, voxels = (12, 12, 8), np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)
    sampler = Sampler(replace(model.card.plan, patch=patch, slice_axis=None), paper.augmentation, 0, [shape])
    crops = {}
    for turns in range(4):
        for axis in (0, 1):
            seen = np.flip(np.rot90(voxels, turns), axis)
            if any(np.less_equal(seen.shape, patch)):
                seen = np.pad(
                    seen, [[max((want - have) // 2 + 3, 0)] * 2 for want, have in zip(patch, seen.shape, strict=True)]
                )
            for x, y, z in np.ndindex(*np.subtract(seen.shape, patch)):
                crops[seen[x : x + 12, y : y + 12, z : z + 8].tobytes()] = (turns + 2 * axis) % 4
    placements = [sampler.place(0, [], range(1), number) for number in range(40)]
    boxes = [source_box(one, patch, shape) for one in placements]
    cutter, blocks = (
        Cutter(placements, boxes, patch, torch.device("cpu")),
        [torch.tensor(voxels[box])[None] for box in boxes],
    )
    images, labels = cutter.cut(blocks), cutter.cut(blocks, nearest=True)
    assert {crops[one[0].numpy().tobytes()] for one in labels} == {0, 1, 2, 3}
    torch.testing.assert_close(images, labels, atol=0.01, rtol=0)


def test_each_stream_sees_every_scan_once_an_epoch(model, paper):
    sampler = Sampler(model.card.plan, paper.augmentation, 3, [(40, 40, 40)] * 9)
    epochs = np.array([sampler.scan(range(2, 9), number) for number in range(21)]).reshape(3, 7)
    assert (np.sort(epochs) == np.arange(2, 9)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_masks_follow_their_images_and_padding_is_marked(tmp_path):
    cohort = valid_cohort(plain_cohort(tmp_path), ReadOptions(), None)
    trainer = trainer_for(cohort, "mcnet", patch=(32, 64, 64), rotation=90.0, sample_voxels=False)
    for step in range(4):
        batch = batch_from(trainer.loader, step, (2, 2))
        images, valid = batch.images[:2, 0], batch.valid[:2, 0] > 0
        assert 0.1 < valid.float().mean() < 0.6
        assert not images[~valid].any()
        assert images[batch.targets[:, 1] > 0].quantile(0.05) > images[(batch.targets[:, 0] > 0) & valid].quantile(0.95)


@pytest.fixture(scope="module")
def whole_bodies(tmp_path_factory):
    """The target is 0.2% of each scan."""
    root = tmp_path_factory.mktemp("sparse")
    for number in range(6):
        rng, labels = np.random.default_rng(number), np.zeros((64, 64, 64), np.uint8)
        labels[tuple(slice(low, low + 8) for low in rng.integers(4, 52, 3))] = 1
        nifti(root / f"images/{number}.nii", (rng.normal(size=labels.shape) + 3 * labels).astype(np.float32), np.eye(4))
        nifti(root / f"labels/{number}.nii", labels, np.eye(4))
    return root


def test_sparse_targets_draw_labelled_and_unlabelled_patches(whole_bodies, tmp_path):
    everything, cohort = (valid_cohort(whole_bodies, ReadOptions(), count) for count in (None, 3))
    trainer = trainer_for(cohort, "mcnet", patch=(24, 24, 24), steps=330, learning_rate=0.02)
    assert trainer.config.plan.sparse

    def share_on_target(scans):
        placements = trainer.loader.placements(0, (0, 200) if scans.start else (200, 0))
        centres = [everything.masks[str(one.scan)].structures[1].centre for one in placements]
        return np.mean(
            [np.abs(one.centre - centre).max() < 12 for one, centre in zip(placements, centres, strict=True)]
        )

    assert share_on_target(range(3)) > 0.5 > 0.2 > share_on_target(range(3, 6))
    while trainer.progress < 1:
        trainer.step()
        trainer.settle()
    assert share_on_target(range(3, 6)) > 0.4


def test_a_cohort_on_disk_trains_the_same_and_its_cache_follows_the_sources(tmp_path):
    root, cache = plain_cohort(tmp_path / "data"), tmp_path / "cache"

    def trained(name, **options):
        return mcnet.train(
            root, tmp_path / name, method="dap", steps=4, patch=(8, 16, 16), predict=False, **options
        ).checksum

    assert trained("memory") == trained("disk", memory_gb=1e-6, cache=cache)
    stamps = {path: path.stat().st_mtime_ns for path in cache.iterdir()}
    assert len(stamps) == 3 + 2
    nifti(root / "images/case2.nii.gz", clean(11)[0])
    assert trained("changed in memory") == trained("changed on disk", memory_gb=1e-6, cache=cache)
    assert len(list(cache.iterdir())) == 4 + 2
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


def test_no_unlabelled_scans_and_one_label(tmp_path, run):
    outcome = run(
        "train", plain_cohort(tmp_path / "data", 1, 0), "-o", tmp_path / "run", "--steps", 2, "--folds", 3, "--json"
    )
    assert outcome.json["settings"]["method"] == "supervised"
    assert all(text in outcome.err for text in ("training is supervised", "no folds", "Accuracy is unmeasured"))
    assert "Accuracy unmeasured" in (tmp_path / "run/report.html").read_text()


def test_minutes_end_the_run_and_the_model_folder_names_no_case(tmp_path):
    root = plain_cohort(tmp_path / "data", names=["secret0", "secret1", "secret2"])
    model = mcnet.train(root, tmp_path / "run", minutes=0.01, patch=(8, 16, 16), predict=False)
    log = [json.loads(line) for line in (tmp_path / "run/log.jsonl").read_text().splitlines()]
    assert log[-1]["step"] == model.card.training["steps"] > 0
    card = (tmp_path / "run/model.json").read_text()
    assert "secret" not in card
    assert tmp_path.name not in card
    assert not (tmp_path / "run/masks").exists()


@pytest.mark.parametrize(
    ("device", "step_seconds", "steps"), [("cuda", 0.01, 50), ("mps", 0.3, 2), ("cuda", 40, 1), ("cpu", 0.01, 1)]
)
def test_an_accelerator_runs_for_half_a_second_between_looks_at_the_losses(device, step_seconds, steps):
    assert loop.stretch_length(torch.device(device), step_seconds) == steps


def test_long_stretches_end_on_the_last_step_with_the_same_model(phantoms, tmp_path, monkeypatch):
    stepwise = mcnet.train(phantoms, tmp_path / "stepwise", steps=7, predict=False)
    monkeypatch.setattr(loop, "stretch_length", lambda *_: 4)
    assert mcnet.train(phantoms, tmp_path / "stretched", steps=7, predict=False).checksum == stepwise.checksum
    log = (tmp_path / "stretched/log.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in log] == [1, 5, 7]


def test_the_model_is_a_moving_average_of_the_students_weights(phantoms):
    trainer = trainer_for(mcnet.check(phantoms).cohort, "mcnet", averaging=0.2, learning_rate=0.1)
    expected = 0
    for decay in (0, 1 / 10, 2 / 11, 0.2, 0.2):
        trainer.step()
        student = torch.cat([weight.flatten() for weight in trainer.nets.student.parameters()])
        expected = decay * expected + (1 - decay) * student
    found = torch.cat([weight.flatten() for weight in trainer.network.parameters()])
    torch.testing.assert_close(found, expected)
    assert not torch.allclose(found, student, atol=1e-4)


def test_six_equal_classes_in_half_precision_give_a_finite_loss(tmp_path):
    labels = (np.indices(forms.SHAPE)[1] // 8).astype(np.uint8)
    cohort = valid_cohort(plain_cohort(tmp_path, labels={0: labels, 1: labels}), ReadOptions(), None)
    trainer = trainer_for(cohort, "mcnet", precision="bfloat16")
    trainer.step()
    assert 0 < trainer.settle()["dice"] < 2


def test_from_continues_an_earlier_model(clean_run, model, tmp_path):
    data = clean_run.parent / "data"
    continued = mcnet.train(data, tmp_path / "a", start_from=clean_run, steps=2, learning_rate=1e-5, predict=False)
    assert continued.card.plan.patch == model.card.plan.patch
    assert (continued.predict(data / "images/case4.nii.gz").mask.voxels == LABELS)[LABELS > 0].mean() > 0.7
    with pytest.raises(mcnet.Refusal, match="this cohort differs"):
        mcnet.train(plain_cohort(tmp_path / "other", 1, labels={0: LABELS % 2}), tmp_path / "b", start_from=clean_run)


def test_a_failing_compiler_costs_speed_only(phantoms, tmp_path, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no compiler")

    plain = mcnet.train(phantoms, tmp_path / "plain", steps=2, predict=False)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    assert mcnet.train(phantoms, tmp_path / "compiled", steps=2, compile=True, predict=False).checksum == plain.checksum
    assert "Compilation failed" in caplog.text


def test_an_earlier_model_never_flatters_accuracy(phantoms, tmp_path):
    options = {"steps": 4, "width": 4, "folds": 2, "method": "supervised", "predict": False}
    mcnet.train(phantoms, tmp_path / "first", **options)
    mcnet.train(phantoms, tmp_path / "second", start_from=tmp_path / "first", **options)
    assert (tmp_path / "first/accuracy.json").read_text() == (tmp_path / "second/accuracy.json").read_text()
    resplit = shutil.copytree(phantoms, tmp_path / "resplit")
    (resplit / "test.list").write_text("phantom_00")
    with pytest.raises(mcnet.Refusal, match="trained on phantom_00"):
        mcnet.train(resplit, tmp_path / "third", start_from=tmp_path / "first", **options)
