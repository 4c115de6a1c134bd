"""Each method's losses against its formula, written plainly for two classes, on networks that give fixed answers."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional as F

from mcnet.methods import METHODS, Batch, Clock, Nets, Setup, ad_mt, lg_er_mt, morphology
from mcnet.methods.dap import centred
from mcnet.methods.losses import supervised_loss
from mcnet.networks import NetworkSpec, Output

SHAPE, RAMP, NEXT, SMOOTH = (6, 9, 6), 0.3, 0.4, 0.5
GENERATOR = torch.Generator().manual_seed(0)


def noise(*leading, scale=1.0):
    return scale * torch.randn(*leading, *SHAPE, generator=GENERATOR)


X, Y = noise(4, 1), (noise(2) > 0.3).long()
Z1, Z2, Z3 = (noise(4, 2, scale=1.5) for _ in range(3))
P1, P2, P3 = (logits.softmax(1) for logits in (Z1, Z2, Z3))
D, ATLAS = noise(4, 1, scale=0.002), noise(4, 1).sigmoid()
CLOCK = Clock(*torch.tensor([0.5, RAMP, NEXT, SMOOTH]))
BATCH = Batch(
    X,
    F.one_hot(Y).movedim(-1, 1).float(),
    torch.ones_like(X),
    ATLAS,
    CLOCK,
    X[:0],
    X[:0],
    "published",
    torch.ones_like(X),
)


class Answers:
    """Stands in for a network: gives its answers in turn, and remembers what it was shown."""

    def __init__(self, *answers):
        self.answers, self.seen = answers, []

    def __call__(self, *inputs):
        self.seen.append(inputs[0])
        return self.answers[(len(self.seen) - 1) % len(self.answers)]


def says(*logits, bottleneck=None):
    return Output(list(logits), bottleneck, logits[0], D)


def terms(name, settings=None, function="losses", **nets):
    method = METHODS[name](**(settings or {}))
    return {key: float(value) for key, value in getattr(method, function)(SimpleNamespace(**nets), BATCH).items()}


def close(**expected):
    return pytest.approx({name: float(value) for name, value in expected.items()}, rel=2e-4)


def squared_dice(p, y):
    return 1 - (2 * (p * y).sum() + 1e-5) / ((p * p).sum() + (y * y).sum() + 1e-5)


def linear_dice(p, y, smooth=1e-8):
    return 1 - (2 * (p * y).sum() + smooth) / (p.sum() + y.sum() + smooth)


def sup(logits):
    return (F.cross_entropy(logits[:2], Y) + squared_dice(logits[:2].softmax(1)[:, 1], Y)) / 2


def sharp(p, temperature=0.1):
    p = p.double()
    return (p ** (1 / temperature) / (p ** (1 / temperature) + (1 - p) ** (1 / temperature))).float()


def distance_target(mask):
    inside, outside = ndimage.distance_transform_edt(mask), ndimage.distance_transform_edt(~mask)
    target = outside / outside.max() - inside / inside.max()
    target[mask & ~ndimage.binary_erosion(mask, border_value=1)] = 0
    return torch.from_numpy(target).float()


def distance_terms():
    target = torch.stack([distance_target(mask.numpy() > 0) for mask in Y])
    return {"dice": squared_dice(P1[:2, 1], Y), "distance": 0.3 * F.mse_loss(D[:2, 0], target)}


def test_supervised():
    assert terms("supervised", student=Answers(says(Z1))) == close(supervised=sup(Z1))


def test_mcnet_and_its_ablations():
    a, b, student = P1[:, 1], P2[:, 1], Answers(says(Z1, Z2))
    dice = linear_dice(a[:2], Y) + linear_dice(b[:2], Y)
    for temperature in (0.1, 0.5):
        cycled = F.mse_loss(a, sharp(b, temperature)) + F.mse_loss(b, sharp(a, temperature))
        assert terms("mcnet", {"temperature": temperature}, student=student) == close(
            dice=dice, consistency=NEXT * cycled
        )
    sharpened = NEXT * F.mse_loss(sharp(a), sharp(b))
    assert terms("mcnet", {"consistency": "spl"}, student=student) == close(dice=dice, consistency=sharpened)
    assert terms("mcnet", {"consistency": "none"}, student=student) == close(dice=dice)


@pytest.mark.parametrize("detach", [False, True])
def test_mcnets_gradient_passes_through_pseudo_labels_unless_detached(detach):
    z = Z1.clone().requires_grad_()
    ours = METHODS["mcnet"](detach=detach).losses(SimpleNamespace(student=Answers(says(z, Z2))), BATCH)["consistency"]
    a, b = z.softmax(1)[:, 1], P2[:, 1]
    plain = NEXT * (F.mse_loss(a, sharp(b)) + F.mse_loss(b, sharp(a.detach() if detach else a)))
    torch.testing.assert_close(*(torch.autograd.grad(loss, z)[0] for loss in (ours, plain)), atol=1e-7, rtol=1e-3)


def test_mcnet_plus():
    ps = [p[:, 1] for p in (P1, P2, P3)]
    pairs = sum(F.mse_loss(one, sharp(other)) for one in ps for other in ps if one is not other)
    expected = close(dice=0.5 * sum(linear_dice(p[:2], Y) for p in ps), consistency=NEXT * pairs)
    assert terms("mcnet-plus", student=Answers(says(Z1, Z2, Z3))) == expected


def test_mean_teacher_and_its_noise():
    teacher = Answers(says(Z2[2:]))
    expected = close(supervised=sup(Z1), consistency=0.1 * RAMP * F.mse_loss(P1[2:], P2[2:]))
    assert terms("mean-teacher", student=Answers(says(Z1)), teacher=teacher) == expected
    added = teacher.seen[0] - X[2:]
    assert (float(added.abs().max()), float(added.std())) == pytest.approx((0.2, 0.096), abs=0.012)


def test_the_teacher_starts_as_a_copy_then_averages_parameters_only():
    method = METHODS["mean-teacher"]()
    nets = method.build(Setup(NetworkSpec(widths=(2,) * 5), SHAPE, list))
    weight = [network.decoders[0].head.weight for network in (nets.student, nets.teacher)]
    nets.student.encoder.stages[0][1].running_mean.fill_(5)
    for step, value, expected in ((0, 1, 1), (1, 3, 2), (500, 102, 3)):
        weight[0].data.fill_(value)
        method.after_step(nets, step)
        assert float(weight[1].mean()) == pytest.approx(expected, rel=1e-5)
    assert not nets.teacher.encoder.stages[0][1].running_mean.any()


def test_ua_mt():
    doubled = [Z3 + noise(4, 2) for _ in range(4)]
    mean = torch.cat(doubled).softmax(1).view(8, 2, 2, *SHAPE).mean(0)
    sure = -(mean * (mean + 1e-6).log()).sum(1, keepdim=True) < (0.75 + 0.25 * SMOOTH) * math.log(2)
    assert 0.1 < sure.float().mean() < 0.9
    consistency = (sure * (P1[2:] - P2[2:]) ** 2).sum() / (2 * sure.sum() + 1e-16)
    found = terms("ua-mt", student=Answers(says(Z1)), teacher=Answers(says(Z2[2:]), *map(says, doubled)))
    assert found == close(supervised=sup(Z1), consistency=0.1 * RAMP * consistency)


def test_dtc():
    consistency = RAMP * F.mse_loss(torch.sigmoid(-1500 * D[:, 0]), P1[:, 1])
    assert terms("dtc", student=Answers(says(Z1))) == close(**distance_terms(), consistency=consistency)


def test_sassnet():
    verdicts, student = torch.tensor([[0.2, 1], [2, -1], [0.5, 0.1], [-1, 3]]), Answers(says(Z1))
    fooling = 0.01 * RAMP * F.cross_entropy(verdicts[2:], torch.tensor([1, 1]))
    found = terms("sassnet", student=student, discriminator=Answers(verdicts[2:].log_softmax(1)))
    assert found == close(**distance_terms(), adversarial=fooling)
    found = terms(
        "sassnet", {}, "discriminator_losses", student=student, discriminator=Answers(verdicts.log_softmax(1))
    )
    assert found == close(discriminator=F.cross_entropy(verdicts, torch.tensor([1, 1, 0, 0])))


def test_dap():
    verdict, student = noise(4, 1, scale=2), Answers(says(Z1))
    real = verdict.sigmoid()

    def bayes(p, labels, atlas):
        right = p.gather(1, labels[:, None])
        return -torch.exp(-((atlas - 0.5) ** 2) / (2 * 0.25**2)) * right.log() - (1 - right) ** 2 * right.log()

    assert terms("dap", student=student, discriminator=Answers(verdict)) == close(
        bayes=bayes(P1[:2], Y, ATLAS[:2]).mean(),
        dice=squared_dice(P1[:2, 1], Y),
        adversarial=-0.1 * real[:2].log().mean() - 0.001 * real[2:].log().mean(),
        self_training=0.1 * bayes(P1[2:], P1[2:].argmax(1), ATLAS[2:])[real[2:] >= 0.2].mean(),
    )
    found = terms("dap", {}, "discriminator_losses", student=student, discriminator=Answers(verdict[:2], verdict))
    assert found == close(discriminator=-(real[:2].log().mean() + (1 - real).log().mean()) / 2)


def test_daps_atlas_is_the_mean_of_centred_masks():
    small, large = torch.zeros(3, 3, 3), torch.zeros(5, 7, 4)
    small[1, 1, 1] = large[2, 3, 2] = large[0, 0, 0] = 1
    atlas = METHODS["dap"]().build(Setup(NetworkSpec(widths=(2,) * 5), SHAPE, lambda: [small, large])).atlas
    assert (atlas[0, 2, 3, 2], atlas[0, 0, 0, 0], atlas.sum()) == (1, 0.5, 1.5)
    assert torch.equal(centred(atlas, (3, 3, 3))[0], small)


def test_lg_er_mt():
    torch.manual_seed(1)
    method = METHODS["lg-er-mt"](cubes=3, cube_side=4, teacher_noise=0)
    torch.randn_like(X[2:])
    cubes = lg_er_mt.random_cubes(X[2:], 3, 4)
    assert {tuple(np.ptp(np.unravel_index(cube, SHAPE), axis=1)) for cube in cubes.flatten(0, 1).numpy()} == {(3, 3, 3)}

    def similarities(p):
        vectors = [p[patch].flatten(1)[:, cube].T for patch in range(2) for cube in cubes[patch]]
        return torch.stack([F.cosine_similarity(one[:, None], one[None], dim=2) for one in vectors])

    def information(p):
        return -p * torch.log2(p + 1e-6)

    torch.manual_seed(1)
    found = terms("lg-er-mt", vars(method), student=Answers(says(Z1)), teacher=Answers(says(Z2[2:])))
    assert found == close(
        supervised=sup(Z1),
        consistency=RAMP * 0.1 * F.mse_loss(P1[2:], P2[2:]),
        local=RAMP * 0.1 * F.mse_loss(similarities(P1[2:]), similarities(P2[2:])),
        entropy=RAMP * 0.01 * information(P1[2:]).sum(1).mean(),
        **{"global": RAMP * 0.1 * F.mse_loss(information(P1[2:]), information(P2[2:]))},
    )


@pytest.mark.parametrize(("settings", "cap"), [({}, 0.1), ({"weight_cap": 1.0}, 1.0)])
@pytest.mark.parametrize("feature_noise", [0.01, 1.0])
def test_duwm(settings, cap, feature_noise):
    logits, steady = [Z2 + noise(4, 2) for _ in range(16)], noise(4, 3)
    features = [steady + feature_noise * noise(4, 3) for _ in range(16)]
    q = torch.stack(logits).softmax(2).mean(0)
    u = -(q * (q + 1e-6).log()).sum(1, keepdim=True) / math.log(2)
    flat = [one.flatten(2) for one in features]
    scaled = [(one - one.amin(2, True)) / (one.amax(2, True) - one.amin(2, True)) for one in flat]
    in_features = np.mean([(scaled[i] - scaled[j]).abs().mean() for i in range(16) for j in range(i)])
    weight = min(0.1 * SMOOTH * -u.mean().log() / in_features, cap)
    consistency = (
        -(((1 - u) * q + u * P1) * P1.log()).sum(1, keepdim=True) - 0.001 * (1 - u.clamp(max=1 - 1e-6)).log()
    ).mean()
    teacher = Answers(*(says(one, bottleneck=maps) for one, maps in zip(logits, features, strict=True)))
    found = terms("duwm", settings, student=Answers(says(Z1)), teacher=teacher)
    assert found == close(supervised=sup(Z1), consistency=weight * consistency, _weight=weight)


def test_cps():
    crossed = F.cross_entropy(Z1[2:], Z2[2:].argmax(1)) + F.cross_entropy(Z2[2:], Z1[2:].argmax(1))
    found = terms("cps", student=Answers(says(Z1)), peer=Answers(says(Z2)))
    assert found == close(supervised=sup(Z1) + sup(Z2), consistency=0.1 * RAMP * crossed)


def largest(mask):
    numbered = ndimage.label(mask, np.ones((3, 3, 3)))[0]
    return numbered == np.bincount(numbered[numbered > 0]).argmax()


def test_bcp():
    sparse = Z2 - torch.tensor([0, 3.0]).view(2, 1, 1, 1)
    student = Answers(says(Z1[:2]))
    found = terms("bcp", student=student, teacher=Answers(says(sparse[2:])))
    box = student.seen[0][0, 0] == X[2, 0]
    assert (np.ptp(box.nonzero().numpy(), axis=0) + 1).tolist() == [4, 6, 4]
    assert torch.equal(student.seen[0][0], torch.where(box, X[2], X[0]))
    assert torch.equal(student.seen[0][1], torch.where(box, X[1], X[3]))

    def seg(logits, labels, region):
        dice = sum(linear_dice(logits.softmax(0)[k][region], (labels == k)[region], 1e-5) for k in (0, 1)) / 2
        return (F.cross_entropy(logits[None], labels[None], reduction="none")[0][region].mean() + dice) / 2

    pseudo = [torch.from_numpy(largest(one.softmax(0)[1].numpy() >= 0.5)).long() for one in sparse[2:]]
    assert pseudo[0].sum() < (sparse[2].argmax(0) == 1).sum()
    assert found == close(
        labelled=seg(Z1[0], Y[0], ~box) + seg(Z1[1], Y[1], box),
        pseudo=0.5 * (seg(Z1[0], pseudo[0], box) + seg(Z1[1], pseudo[1], ~box)),
    )


@pytest.mark.parametrize("cutmix", [False, True])
def test_ad_mt(cutmix):
    on_strong = noise(2, 2)
    for seed in range(9):  # A patch may draw itself as its donor; take a seed at which they swap.
        torch.manual_seed(seed)
        student, turns = Answers(says(torch.cat([Z1, on_strong]))), SimpleNamespace(second=torch.tensor(cutmix))
        found = terms(
            "ad-mt", student=student, active=Answers(says(Z2[2:])), resting=Answers(says(Z3[2:])), turns=turns
        )
        if not torch.equal(student.seen[0][4:], X[2:]):
            break
    box = student.seen[0][4:, 0] == X[2:, 0].flip(0)
    assert bool(box.any()) == cutmix
    first, second = (torch.exp((q * q.log2()).sum(1, keepdim=True)) for q in (P2[2:], P3[2:]))
    confidence, label = ((first * P2[2:] + second * P3[2:]) / (first + second)).max(1)
    own_confidence, own_label = P1[2:].max(1)
    wins = (P2[2:].argmax(1) != P3[2:].argmax(1)) & (own_label != label) & (own_confidence > confidence)
    confidence, label = torch.where(wins, own_confidence, confidence), torch.where(wins, own_label, label)
    confidence, label = (torch.where(box, values.flip(0), values) for values in (confidence, label))
    dice = (squared_dice(P1[:2, 0], 1 - Y) + squared_dice(P1[:2, 1], Y)) / 2
    assert found == close(
        supervised=(F.cross_entropy(Z1[:2], Y) + dice) / 2,
        consistency=2 * RAMP * F.cross_entropy(on_strong, label, reduction="none")[confidence >= 0.8].mean(),
    )


def test_ad_mt_updates_only_the_teacher_whose_turn_it_is():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(1, 1, bias=False).requires_grad_(False) for _ in range(3)]
    nets = Nets(layers[0], active=layers[1], resting=layers[2], turns=ad_mt.Turns(19))
    teachers = [float(layers[1].weight), float(layers[2].weight)]
    for step in range(400):
        nets.student.weight.fill_(step)
        turn, k = int(nets.turns.second), step // 2
        assert turn == nets.turns.at(step)
        decay = 0 if k < 40 else min(1 - 1 / (k - 39), 0.99)
        teachers[turn] = decay * teachers[turn] + (1 - decay) * step
        METHODS["ad-mt"]().after_step(nets, step)
    turn = int(nets.turns.second)
    assert [float(nets.active.weight), float(nets.resting.weight)] == pytest.approx(
        [teachers[turn], teachers[1 - turn]], rel=1e-4
    )


def test_many_classes_average_the_foreground_dice_and_padding_counts_for_nothing():
    logits, labels = noise(2, 4), torch.randint(4, (2, *SHAPE), generator=GENERATOR)
    valid = torch.ones(2, 1, *SHAPE)
    valid[:, :, 4:] = 0
    batch = Batch(
        X[:2], F.one_hot(labels).movedim(-1, 1).float(), valid, X[:2, :0], CLOCK, X[:0], X[:0], "published", valid
    )
    inner, kept = logits[:, :, :4], labels[:, :4]
    dice = sum(squared_dice(inner.softmax(1)[:, k], kept == k) for k in (1, 2, 3)) / 3
    assert float(supervised_loss(logits, batch)) == pytest.approx(float(F.cross_entropy(inner, kept) + dice) / 2)


@pytest.mark.parametrize("seed", range(4))
def test_device_morphology_equals_scipys(seed):
    field = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, 2, 24, 20, 17)), (0, 0, *[seed / 2] * 3)
    )
    masks = torch.from_numpy(field > 1.2 * field.std())
    torch.testing.assert_close(morphology.distances_on_device(masks), morphology.distances_on_host(masks))
    torch.testing.assert_close(morphology.distances_on_device(~masks), morphology.distances_on_host(~masks))
    assert torch.equal(morphology.largest_on_device(masks), morphology.largest_on_host(masks))


def test_device_components_follow_a_long_snake_and_edge_cases_have_set_distances():
    snake = torch.zeros(1, 1, 41, 41, 3, dtype=torch.bool)
    snake[..., ::2, :, 0] = snake[..., 1::4, -1, 0] = snake[..., 3::4, 0, 0] = True
    with_island = snake.clone()
    with_island[..., :20, :20, 2] = True
    assert torch.equal(morphology.largest_on_device(with_island), snake)
    assert not morphology.largest_on_device(snake & False).any()
    targets = morphology.signed_distances(torch.tensor([0.0, 1]).view(2, 1, 1, 1, 1).expand(2, 1, 3, 3, 3))
    assert [one.unique().tolist() for one in targets] == [[0], [-1]]
