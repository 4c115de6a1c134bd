"""A mask says yes, no or unknown: how that is read, and what becomes of the unknown part."""

import json
from dataclasses import replace

import forms
import numpy as np
import pytest
import torch
from forms import AFFINE, IMAGE, LABELS, SHAPE, clean, nifti, plain_cohort, slicer
from PIL import Image
from test_methods import batch_from, last_phase, request_for, trainer_for

import mcnet
from mcnet.cohort import Case, Classes
from mcnet.cohort.labels import UNKNOWN, Labels
from mcnet.cohort.slices import voxels_of
from mcnet.imaging import Grid, ReadOptions
from mcnet.imaging.resampling import resample_labels
from mcnet.methods import METHODS
from mcnet.methods.edges import edge_loss
from mcnet.methods.losses import cross_entropy
from mcnet.workflows.check import valid_cohort

CLASSES, GRID = Classes((1, 2), ("big", "small")), Grid(SHAPE, AFFINE)
NAMES = {"background": 0, "big": 1, "small": 2}
NESTED = np.zeros(SHAPE, np.uint8)
NESTED[5:33, 8:40, 3:21], NESTED[12:24, 16:30, 6:18] = 1, 2
SLICES = voxels_of({(2, 7), (2, 11), (2, 15)}, SHAPE)
CROSSING = voxels_of({(0, 18), (1, 22), (2, 11)}, SHAPE)
STROKES = np.zeros(SHAPE, np.uint8)
STROKES[7, 10:38, 11], STROKES[14:22, 22, 11], STROKES[2, 5:44, 9:12] = 1, 2, 3


def labels_of(path, **options):
    options = ReadOptions(**options)
    return Labels.of(path, Case("a", (), path).read_outline(GRID, options), CLASSES, options)


def declare(root, **content):
    (root / "dataset.json").write_text(json.dumps(content))


def per_structure(folder, **structures):
    for name, inside in structures.items():
        nifti(folder / f"{name}.nii.gz", inside.astype(np.uint8))
    return folder


def ring_contours(path):
    boxes = {"big": [], "small": []}
    for z in (7, 11, 15):
        boxes["big"] += [((5, 8, z), (33, 40, z + 1)), ((12, 16, z), (24, 30, z + 1))]
        boxes["small"].append(((12, 16, z), (24, 30, z + 1)))
    return forms.rtstruct(path, boxes)


def named(*names):
    return [(name, value, 0) for value, name in enumerate(names, 1)]


FORMS = {
    "complete": (lambda p: nifti(p / "a.nii", NESTED), {}, np.ones(SHAPE, bool)),
    "slices": (lambda p: nifti(p / "a.nii", NESTED * SLICES), {}, SLICES),
    "crossing slices": (lambda p: nifti(p / "a.nii", NESTED * CROSSING), {}, CROSSING),
    "one slice": (lambda p: nifti(p / "a.nii", NESTED * voxels_of({(1, 20)}, SHAPE)), {}, voxels_of({(1, 20)}, SHAPE)),
    "slices in Slicer": (lambda p: slicer(p / "a.seg.nrrd", NESTED * SLICES, named("big", "small")), {}, SLICES),
    "slices in RTSTRUCT": (lambda p: ring_contours(p / "a.dcm"), {}, SLICES),
    "slices in SEG": (lambda p: forms.dicom_seg(p / "a.dcm", forms.dicom(p / "ct"), NESTED * SLICES), {}, SLICES),
    "ignore label": (lambda p: nifti(p / "a.nii", np.where(SLICES, NESTED, 9)), {"ignore_label": 9}, SLICES),
    "ignore segment": (
        lambda p: slicer(p / "a.seg.nrrd", np.where(SLICES, NESTED, 3), named("big", "small", "Ignore")),
        {"structures": ("big", "small")},
        SLICES,
    ),
    "strokes": (lambda p: slicer(p / "a.seg.nrrd", STROKES, named("big", "small", "Background")), {}, STROKES > 0),
    "strokes by value": (lambda p: nifti(p / "a.nii", STROKES), {"background_label": 3}, STROKES > 0),
    "scribbles": (
        lambda p: nifti(p / "a.nii", np.choose(STROKES, [4, 1, 2, 0]).astype(np.uint8)),
        {"outlines": "strokes"},
        STROKES > 0,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_what_is_drawn_and_leaves_the_rest_unknown(form, tmp_path):
    make, options, known = FORMS[form]
    assert np.array_equal(labels_of(make(tmp_path), **options).codes, np.where(known, NESTED, UNKNOWN))


@pytest.mark.parametrize("seed", range(12))
def test_any_few_slices_of_a_ball_are_found_and_a_whole_one_is_complete(seed, tmp_path):
    rng = np.random.default_rng(seed)
    centre, radius = np.array(SHAPE) / 2 + rng.uniform(-2, 2, 3), rng.uniform(11, 14)
    ball = (np.linalg.norm((np.indices(SHAPE).T - centre) * [0.8, 1.1, 2.5], axis=-1).T < radius).astype(np.uint8)
    places = [(axis, int(centre[axis]) + offset) for axis in range(3) for offset in (-3, 0, 3)]
    known = voxels_of({places[index] for index in rng.choice(9, rng.integers(2, 6), replace=False)}, SHAPE)
    assert np.array_equal(labels_of(nifti(tmp_path / "a.nii", ball * known)).codes != UNKNOWN, known)
    assert labels_of(nifti(tmp_path / "b.nii", ball)).is_complete


@pytest.mark.parametrize("seed", range(12))
def test_a_thin_wall_is_complete_alone_and_around_its_cavity(seed, tmp_path):
    rng = np.random.default_rng(seed)
    distance = np.linalg.norm((np.indices(SHAPE).T - np.array(SHAPE) / 2 - rng.uniform(-1, 1, 3)), axis=-1).T
    radius, thickness = rng.uniform(2.5, 10), rng.uniform(0.7, 1.3)
    mask = ((distance < radius) * 1 + (np.abs(distance - radius - thickness / 2) < thickness / 2) * 2).astype(np.uint8)
    assert labels_of(nifti(tmp_path / "a.nii", mask)).is_complete
    assert labels_of(nifti(tmp_path / "b.nii", mask // 2)).is_complete


def test_small_lesions_in_one_slice_each_are_complete_and_a_wide_one_is_asked_about(tmp_path):
    mask = np.zeros(SHAPE, np.uint8)
    mask[4:9, 4:8, 3] = mask[20:25, 30:34, 12] = 1
    assert labels_of(nifti(tmp_path / "a.nii", mask)).is_complete
    mask[18:32, 25:37, 12] = 1
    with pytest.raises(mcnet.Refusal, match="--outlines slices.*--outlines complete"):
        labels_of(nifti(tmp_path / "b.nii", mask))
    assert labels_of(tmp_path / "b.nii", outlines="complete").is_complete
    assert np.unique(np.nonzero(labels_of(tmp_path / "b.nii", outlines="slices").known((1,)))[2]).tolist() == [3, 12]


def test_a_value_that_fills_the_scan_is_not_learned_as_an_organ(tmp_path):
    with pytest.raises(mcnet.Refusal, match="the value 4 fills 100%.*--ignore-label 4"):
        labels_of(FORMS["scribbles"][0](tmp_path))


def test_a_class_on_slices_of_its_own_is_unknown_on_the_others(tmp_path):
    big, small = voxels_of({(2, 5), (2, 12)}, SHAPE), voxels_of({(2, 9), (2, 16)}, SHAPE)
    drawn = NESTED * np.where(NESTED == 1, big, small)
    labels = labels_of(nifti(tmp_path / "a.nii", drawn))
    assert np.array_equal(labels.known((1,)), big | (drawn == 2))
    assert np.array_equal(labels.known((2,)), small | (drawn == 1))

    # One after the other along the axis, they are simply absent from each other's slices.
    slices = voxels_of({(2, 5), (2, 9), (2, 14), (2, 17)}, SHAPE)
    assert np.array_equal(labels_of(nifti(tmp_path / "b.nii", LABELS * slices)).known((1,)), slices)


def test_no_file_means_not_drawn_and_an_empty_one_absent(tmp_path):
    folder = per_structure(tmp_path / "a", big=LABELS == 1)
    labels = labels_of(folder)
    assert labels.known((1,)).all()
    assert np.array_equal(labels.known((2,)), LABELS == 1)
    assert labels_of(folder, missing_classes="absent").is_complete
    assert labels_of(per_structure(folder, small=LABELS == 9)).is_complete
    label_map = nifti(tmp_path / "b.nii", LABELS % 2)
    assert labels_of(label_map).is_complete
    assert np.array_equal(labels_of(label_map, missing_classes="not-drawn").codes, labels.codes)

    predicted = np.full(SHAPE, 2, np.uint8)
    predicted[:, :, 20:] = 1
    labels.impose(predicted)
    assert np.array_equal(predicted, np.where(LABELS == 1, 1, 2 * (np.arange(24) < 20)))


@pytest.mark.parametrize("seed", range(6))
def test_a_stroke_survives_resampling_and_grows_no_wider_than_a_voxel(seed):
    rng = np.random.default_rng(seed)
    codes, shape = np.full(SHAPE, UNKNOWN, np.uint8), rng.integers(7, 24, 3).tolist()
    y, z = rng.integers(24, size=2)
    codes[:, y, z] = 2
    expected = np.full(shape, UNKNOWN)
    expected[:, int((y + 0.5) * shape[1] / 48), int((z + 0.5) * shape[2] / 24)] = 2
    assert np.array_equal(resample_labels(codes, shape, UNKNOWN), expected)


def test_cross_entropy_counts_a_class_that_is_not_drawn_as_background():
    logits = torch.tensor([[0.5, 0.2], [0.1, 0.7], [0.4, 0.1]]).log().view(1, 3, 2, 1, 1)
    targets = torch.tensor([[0.0, 0], [0, 1], [0, 0]]).view_as(logits)
    known = torch.tensor([[0.0, 1], [1, 1], [0, 1]]).view_as(logits)
    assert cross_entropy(logits, targets, known) == pytest.approx(-np.log([0.5 + 0.4, 0.7]).mean())


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Slices, strokes, a class that is not drawn, a complete mask, and a scan without one."""
    root = tmp_path_factory.mktemp("mixed")
    for number in range(5):
        noise = np.random.default_rng(number).normal(200, 25, SHAPE)
        nifti(root / f"images/case{number}.nii.gz", (noise + np.choose(NESTED, [0, 300, -120])).astype(np.int16))
    nifti(root / "labels/case0.nii.gz", NESTED * SLICES)
    slicer(root / "labels/case1.seg.nrrd", STROKES, named("big", "small", "background"))
    per_structure(root / "labels/case2", big=NESTED == 1)
    nifti(root / "labels/case3.nii.gz", NESTED)
    declare(root, labels=NAMES)
    return root


def test_check_says_how_each_mask_was_understood_and_shows_what_is_unknown(mixed, run, tmp_path):
    outcome = run("check", mixed, "-o", tmp_path, "--json")
    assert [case["mask"] for case in outcome.json["cases"]] == [
        "3 slice(s) across axis 2", "strokes, 0.332% known", "complete; not drawn: small", "complete", None,
    ]  # fmt: skip
    assert "case2: small is in 3 of the 4 masks" in outcome.err
    volume = np.count_nonzero(NESTED == 2) * GRID.voxel_ml
    assert outcome.json["plan"]["class_sizes"][1] == pytest.approx([volume, volume])

    def purple(name):
        red, green, blue = np.moveaxis(np.asarray(Image.open(tmp_path / name), int), 2, 0)
        return np.mean((blue > green + 30) & (red > green + 10))

    assert purple("case3.png") == 0 < 0.3 < purple("case0.png")


@pytest.mark.parametrize("name", METHODS)
def test_no_method_learns_from_what_is_unknown(name, mixed):
    """Whatever stands in the targets of unknown voxels, the losses are the same."""
    cohort = valid_cohort(mixed, ReadOptions(), 2)
    trainer = trainer_for(cohort, name, patch=(16, 16, 16), **({"passes": 2} if name in ("ua-mt", "duwm") else {}))
    phase, batch = last_phase(trainer)
    is_unknown = (batch.known == 0)[batch.labelled] & (batch.valid > 0)[batch.labelled]
    assert 0.5 < is_unknown.float().mean() < 1
    other = batch._replace(targets=torch.where(is_unknown, torch.eye(3)[1].view(3, 1, 1, 1), batch.targets))
    for update in phase.updates:
        found = []
        for one in (batch, other):
            torch.manual_seed(0)
            found.append(update.losses(trainer.nets, one))
        torch.testing.assert_close(*found)


def test_a_batch_says_for_each_class_what_is_known(mixed):
    cohort = valid_cohort(mixed, ReadOptions(), None)
    cohort = replace(cohort, cases=cohort.cases[2:3] + cohort.cases[:1])
    loader = trainer_for(cohort, "supervised", rotation=0.0, patch=(16, 32, 32)).loader
    batch, scans = batch_from(loader, 0, (2, 0)), [one.scan for one in loader.placements(0, (2, 0))]
    known, big, valid = (values[scans.index(0)] for values in (batch.known, batch.targets[:, 1], batch.valid[:, 0]))
    assert torch.equal(known[1], valid)
    assert torch.equal(known[2], big) and torch.equal(known[0], big) and big.any()


def test_train_learns_the_whole_from_slices_and_keeps_what_was_drawn(mixed, tmp_path):
    data = tmp_path / "data"
    for number in range(2):
        nifti(data / f"images/case{number}.nii.gz", mcnet.read_volume(mixed / f"images/case{number}.nii.gz").voxels)
    drawn = NESTED * SLICES
    drawn[36:39, 43:46, 11] = 2  # Nothing in the scan shows this one.
    nifti(data / "labels/case0.nii.gz", drawn)
    nifti(data / "labels/case1.nii.gz", NESTED * CROSSING)
    mcnet.train(data, tmp_path / "run", steps=100, learning_rate=0.02, patch=(16, 32, 32), random_convolution=0)
    completed = mcnet.read_volume(tmp_path / "run/masks/case0.nii.gz").voxels
    assert np.array_equal(completed[SLICES], drawn[SLICES])
    assert mcnet.evaluate(completed, NESTED).mean["dice"] > 0.8


def test_folds_score_on_what_is_drawn_and_say_so(mixed, tmp_path):
    mcnet.train(mixed, tmp_path, labelled=2, folds=2, steps=2, patch=(8, 16, 16), predict=False)
    (accuracy,) = json.loads((tmp_path / "accuracy.json").read_text())
    assert "only on what is drawn" in accuracy["basis"]
    assert [one["volume_difference"] for one in accuracy["classes"]] == [None, None]


def test_scores_leave_out_what_is_unknown(tmp_path):
    predicted = np.where(SLICES, NESTED, 2).astype(np.uint8)
    predicted[5:12, 8:40, 7] = 0
    scores = mcnet.evaluate(predicted, NESTED * SLICES).cases["case"]
    ring = 3 * (28 * 32 - 12 * 14)
    assert scores["label 1"].dice == pytest.approx(2 * (ring - 7 * 32) / (2 * ring - 7 * 32))
    assert (scores["label 2"].dice, scores["label 2"].hd95) == (1, None)


def test_regions_get_the_volumes_and_the_scores(tmp_path):
    data = plain_cohort(tmp_path / "data", 2, 1)
    declare(data, labels={"background": 0, "both": [1, 2], "small": 2}, regions_class_order=[1, 2])
    model = mcnet.train(data, tmp_path / "run", steps=40, learning_rate=0.02, patch=(16, 32, 32), random_convolution=0)
    result = mcnet.load(tmp_path / "run").predict(nifti(tmp_path / "a.nii", IMAGE))
    mask = result.mask.voxels
    assert result.voxels == {"both": np.count_nonzero(mask), "small": np.count_nonzero(mask == 2)}
    assert model.card.plan.class_sizes[0][0] == pytest.approx(np.count_nonzero(LABELS) * GRID.voxel_ml)
    swapped = {name: nifti(tmp_path / f"{name}.nii", (LABELS > 0).astype(np.uint8)) for name in ("case0", "case1")}
    assert {name: row["dice"] for name, row in mcnet.evaluate(swapped, data).classes.items()} == {"both": 1, "small": 0}


def test_compare_thins_masks_and_scores_on_whole_ones(tmp_path):
    data = plain_cohort(tmp_path / "data", 3, 0, labels=dict.fromkeys(range(3), NESTED))
    (data / "test.list").write_text("case2")
    cohort = valid_cohort(data, ReadOptions(), None, thinning=(2, (2, 2, 0)))
    known = [cohort.read_labels(case).codes != UNKNOWN for case in cohort.cases]
    assert np.array_equal(known[0], voxels_of({(2, 7), (2, 16)}, SHAPE))
    assert np.array_equal(known[1], voxels_of({(0, 19), (2, 12)}, SHAPE))
    assert known[2].all()
    done = mcnet.compare(data, tmp_path / "out", methods=["supervised"], slices=2, steps=1, patch=(8, 16, 16))
    assert "slices 2" in done.tables[0].title


def test_a_channel_for_each_class(tmp_path):
    one_hot = np.stack([LABELS == value for value in range(3)], -1).astype(np.uint8)
    for name, channels in (("a.nii", one_hot), ("b.nii", one_hot[..., 1:])):
        assert np.array_equal(labels_of(nifti(tmp_path / name, channels)).codes, LABELS)
    with pytest.raises(mcnet.Refusal, match="1 and 2 overlap.*one file for each"):
        labels_of(nifti(tmp_path / "c.nii", np.stack([LABELS > 0, LABELS == 2], -1).astype(np.uint8)))


def test_all_overlaps_are_named_and_so_is_a_class_that_priority_erases(tmp_path):
    folder = per_structure(tmp_path / "a", big=NESTED > 0, small=NESTED == 2, third=LABELS == 2)
    with pytest.raises(mcnet.Refusal, match="'big' and 'small' overlap.*'big' and 'third' overlap"):
        labels_of(folder)
    with pytest.raises(mcnet.Refusal, match="leaves nothing of 'small'"):
        labels_of(folder, structures=("big", "small"), priority=("big", "small"))


ODD = {
    "exchanged": (lambda p: nifti(p / "case2.nii.gz", np.choose(LABELS, [0, 2, 1]).astype(np.uint8)), "label 1"),
    "shifted": (lambda p: nifti(p / "case2.nii.gz", np.choose(LABELS, [0, 2, 3]).astype(np.uint8)), "label 2"),
    "another value": (lambda p: nifti(p / "case2.nii.gz", np.choose(LABELS, [0, 1, 7]).astype(np.uint8)), "label 7"),
}


@pytest.mark.parametrize("kind", ODD)
def test_the_odd_mask_is_named(kind, tmp_path):
    make, name = ODD[kind]
    assert mcnet.check(plain_cohort(tmp_path, 4, 0)).problems == []
    make(tmp_path / "labels")
    (problem,) = mcnet.check(tmp_path).problems
    assert "case2.nii.gz: disagrees" in problem and f"its {name} looks like" in problem
    assert mcnet.check(tmp_path, trust_masks=True).problems == []


def test_a_segment_under_a_stray_name_is_named(tmp_path):
    for number in range(3):
        nifti(tmp_path / f"images/case{number}.nii", clean(number)[0])
        slicer(
            tmp_path / f"labels/case{number}.seg.nrrd", LABELS, named("big", "Segment_2" if number == 1 else "small")
        )
    (problem,) = mcnet.check(tmp_path).problems
    assert "case1.seg.nrrd: disagrees with the other masks: its Segment_2 looks like their small" in problem


def test_the_edge_loss_is_the_formula_and_cheapest_where_the_image_has_its_edge():
    rng = np.random.default_rng(0)
    image = np.where(np.arange(8) < 4, 0.0, 2) + rng.normal(0, 0.1, (2, 7, 8))
    share = rng.uniform(size=image.shape)

    def loss(share):
        probabilities, images = torch.tensor(np.stack([share, 1 - share]))[None], torch.tensor(image)[None, None]
        return float(edge_loss(probabilities, images, torch.ones_like(images), [1, 2]))

    means = []
    for down, across in ((1, 1), (1, -1), (4, 4), (4, -4), (3, 0), (0, 3)):
        pairs = [((x, y, z), (x, y + down, z + across)) for x, y, z in np.ndindex(image.shape)]
        pairs = [(one, other) for one, other in pairs if other[1] < 7 and 0 <= other[2] < 8]
        differ = [share[one] * (1 - share[other]) + share[other] * (1 - share[one]) for one, other in pairs]
        means.append(
            np.mean([np.exp(-((image[one] - image[other]) ** 2) / 0.18) for one, other in pairs] * np.array(differ))
        )
    assert loss(share) == pytest.approx(np.mean(means))
    assert np.argmin([loss(np.broadcast_to(np.arange(8) < cut, image.shape) * 1.0) for cut in range(1, 8)]) == 3


@pytest.mark.parametrize(("case", "drawing"), [(0, "slices"), (1, "strokes"), (2, "complete"), (3, "complete")])
def test_the_default_suits_how_the_masks_are_drawn(case, drawing, mixed):
    cohort = valid_cohort(mixed, ReadOptions(), None)
    cohort = replace(cohort, cases=cohort.cases[case : case + 1])
    method = request_for("mcnet-st").sized_for(cohort).method
    assert cohort.drawing == drawing
    assert (method.pointwise, method.with_dice) == (drawing == "complete", drawing != "strokes")
