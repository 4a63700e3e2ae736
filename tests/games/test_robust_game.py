import math

import numpy as np
import pytest
import torch
from scipy.special import entr, rel_entr
from sklearn.datasets import make_classification
from sklearn.neighbors import NearestCentroid
from torch import nn
from torch.nn.functional import cross_entropy

from robustgen import RobustClassifier, RobustLogisticRegression, WassersteinBall
from robustgen.core.game import Sample
from robustgen.core.random import Random
from robustgen.distances import JensenShannon, Wasserstein
from robustgen.games.damage import Damage
from robustgen.games.robust import RobustGame, generate
from robustgen.networks.classifiers import Committee
from robustgen.networks.conditional import MixtureGenerator
from robustgen.networks.movers import Mover


class Formula(nn.Module):
    noise_size = 1

    def __init__(self, value, formula):
        super().__init__()
        self.value, self.formula = nn.Parameter(torch.tensor(value)), formula

    def forward(self, x, labels=None):
        return self.formula(self.value, x)


def game_of(classifier, generator, distance, multiplier):
    return RobustGame(Committee([classifier], 2), generator, distance, WassersteinBall(1.0), multiplier)


def test_the_gradients_of_algorithm_1():
    game = game_of(
        Formula(1.0, lambda w, x: torch.cat([0 * x, w * x], 1)),
        Formula(0.5, lambda theta, noise: theta + 0 * noise),
        Wasserstein(Formula(1.0, torch.mul), penalty=0),
        2.0,
    )
    batch = Sample(torch.ones(1, 1), torch.tensor([[0.0, 1.0]]))
    slopes = {
        name: torch.autograd.grad(player.loss(batch, Random(0)), [*player.module.parameters()])[0].item()
        for name, player in game.players().items()
    }
    assert slopes == pytest.approx({"critic": -0.5, "generator": -1.622459, "classifier": -0.188770}, abs=1e-6)


def atoms(counts):
    """A sample with the given counts of (x, y) = (0, 0), (0, 1), (1, 0), (1, 1)."""
    cells = torch.arange(4).repeat_interleave(torch.tensor(counts))
    return Sample((cells // 2)[:, None].float(), torch.eye(2)[cells % 2])


Q, P_C = np.array([[0.4, 0.1], [0.1, 0.4]]), np.array([[0.7, 0.3], [0.4, 0.6]])
KL, CONDITIONAL_ENTROPY = rel_entr(Q, 0.5 * P_C).sum(), entr(Q).sum() - math.log(2)


def table_classifier():
    return Formula(np.log(P_C).tolist(), lambda table, x: table[x[:, 0].long()])


def test_theorem_1_with_the_conditional_entropy_restored():
    real, fake = atoms([5, 0, 0, 5]), atoms([4, 1, 1, 4])

    class Optimal(nn.Module):
        def forward(self, x, labels):
            return x * (labels[:, 1:] - labels[:, :1])

    game = game_of(table_classifier(), Formula(0.0, lambda _, noise: fake.x), Wasserstein(Optimal()), 3.0)
    w1 = WassersteinBall(0).distance(real.x, real.labels, fake.x, fake.labels)
    assert pytest.approx((0.058624, 0.500402), abs=1e-6) == (KL, CONDITIONAL_ENTROPY)
    assert game.risk(*fake).item() == pytest.approx(0.559027, abs=1e-6)
    assert game.generator_loss(Sample(fake.labels[:, 1:], fake.labels), Random(0)).item() == pytest.approx(
        3 * w1 - KL - CONDITIONAL_ENTROPY, abs=1e-6
    )


def test_theorem_5_at_the_discriminator_that_the_games_own_loss_leads_to():
    p, q, real, fake = np.array([0.3, 0.2, 0.2, 0.3]), Q.ravel(), atoms([3, 2, 2, 3]), atoms([4, 1, 1, 4])

    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.logits = nn.Parameter(torch.zeros(4))

        def forward(self, x, labels):
            return self.logits[(2 * x[:, 0] + labels[:, 1]).long(), None]

    # The generator keeps the labels of its batch, so the real atoms are put in the order of the generated ones.
    fake, real = (Sample(*(each[s.labels[:, 1].argsort(stable=True)] for each in s)) for s in (fake, real))
    game = game_of(table_classifier(), Formula(0.0, lambda _, noise: fake.x), JensenShannon(Table()), 2.0)
    critic = game.players()["critic"]
    for _ in range(100):
        (slope,) = torch.autograd.grad(critic.loss(real, Random(0)), critic.module.critic.logits)
        critic.module.critic.logits.data -= 10 * slope
    np.testing.assert_allclose(critic.module.critic.logits.detach().sigmoid(), p / (p + q), atol=1e-5)  # Theorem 4.

    losses = {name: player.loss(real, Random(0)).item() for name, player in game.players().items()}
    js = (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum() / 2
    assert (losses["critic"], losses["classifier"]) == pytest.approx((-js, KL + CONDITIONAL_ENTROPY), abs=1e-6)
    # G takes the non-saturating form, -E ln D, of the term that the theorem has.
    assert losses["generator"] == pytest.approx(-2 * q @ np.log(p / (p + q)) - KL - CONDITIONAL_ENTROPY, abs=1e-5)


def loss_gap(model, X, y):
    X_worst, y_worst = model.sample(len(X), X, y)
    with torch.no_grad():
        worst, plain = (
            cross_entropy(model.network_(model.encode(a)), torch.tensor(b)) for a, b in [(X_worst, y_worst), (X, y)]
        )
    return (worst - plain).item()


@pytest.fixture(scope="module")
def overlapping():
    return make_classification(500, 4, n_informative=3, n_redundant=0, n_clusters_per_class=1, flip_y=0, random_state=1)


@pytest.mark.parametrize("distance", ["transport", "wasserstein"])
def test_the_generator_raises_the_loss_and_less_so_as_the_multiplier_grows(overlapping, distance):
    options = {"radius": 0.4, "distance": distance, "rectify": False, "mixup": False, "steps": 250}
    weak, strong = (
        loss_gap(RobustClassifier(multiplier=m, **options).fit(*overlapping), *overlapping) for m in (0.01, 30)
    )
    assert weak > 0.05 and abs(strong) < weak / 3


@pytest.mark.parametrize("distance", ["wasserstein", "js", "discrepancy", "transport"])
@pytest.mark.parametrize("label_cost", [math.inf, 0.5])
def test_moved_rows_stay_in_the_ball_by_exact_transport(overlapping, distance, label_cost):
    X, y = overlapping
    model = RobustClassifier(0.2, label_cost, distance, multiplier=0.01, steps=40).fit(X, y)
    X_worst, y_worst = model.sample(len(X), X, y)
    moved = model.ball_.distance(model.encode(X), y, model.encode(X_worst), y_worst)
    assert 0.02 < moved <= (0.2001 if label_cost == math.inf else 0.23)  # Flips are drawn, so their cost varies.
    assert (y_worst != y).any() == (label_cost < math.inf)
    assert ("critic" in model.history_[-1]) == (distance != "transport")


@pytest.mark.parametrize("n_classes", [2, 5])
def test_with_a_linear_classifier_the_game_nears_the_exact_robust_optimum(n_classes):
    X, y = make_classification(500, 6, n_informative=4, n_classes=n_classes, n_clusters_per_class=1, random_state=1)
    model = RobustClassifier(
        0.05, math.inf, rectify=False, mixup=False, classifier=lambda shape, k: nn.Linear(*shape, k), steps=250
    ).fit(X, y)
    best = RobustLogisticRegression(0.05, math.inf).fit(model.encode(X).numpy(), y).worst_case_loss_
    assert best - 1e-4 <= model.ball_.worst_case_loss(model, X, y).value <= 1.02 * best


def test_the_radius_of_a_fit_trains_the_same_way_when_passed_back(overlapping):
    first = RobustClassifier(steps=30).fit(*overlapping)
    second = RobustClassifier(first.ball_.radius, steps=30).fit(*overlapping)
    assert (first.predict_proba(overlapping[0]) == second.predict_proba(overlapping[0])).all()


@pytest.mark.parametrize("shape", [(5,), (2, 5, 7)])
def test_an_untrained_mover_plays_the_best_response_to_a_linear_loss(shape):
    rng = Random(0)
    x, slopes, labels = rng.normal(8, *shape), rng.normal(8, *shape), torch.eye(2).repeat(4, 1)
    worst = generate(
        Mover(shape, 2), WassersteinBall(0.3), Sample(x, labels), rng, lambda x, _: (x * slopes).flatten(1).sum(1)
    )
    torch.testing.assert_close((worst.x - x).flatten(1), 0.3 * nn.functional.normalize(slopes.flatten(1)))


def test_a_mover_learns_to_beat_the_best_response():
    """Ripples make the gradient a poor guide to the loss, which on the whole rises along the second axis."""
    network = Formula(0.0, lambda _, x: torch.stack([0 * x[:, 0], 2 * x[:, 1] + (100 * x[:, 0]).sin() / 20], 1))
    game = game_of(network, Mover((2,), 2), None, 0.0)
    player, batch = game.players()["generator"], Sample(torch.zeros(256, 2), torch.eye(2)[[0] * 256])
    optimiser, before = torch.optim.Adam(player.module.parameters(), 0.01), game.classifier_loss(batch, Random(0))
    for _ in range(30):
        optimiser.zero_grad()
        player.loss(batch, Random(0)).backward()
        optimiser.step()
        player.constrain()
    assert game.classifier_loss(batch, Random(0)) > 1.1 * before


def test_only_the_unopposed_loss_spares_the_rows():
    seen = []
    members = [Formula(1.0, lambda w, x: seen.append(x) or torch.cat([0 * x, w * x], 1)) for _ in range(2)]
    player = RobustGame(Committee(members, 2), Mover((1,), 2), None, WassersteinBall(0.3), 0.0).players()["classifier"]
    for loss, move in (player.loss, 0.3), (player.unopposed, 0):
        loss(Sample(torch.zeros(32, 1), torch.eye(2)[[0] * 32]), Random(0))
        torch.testing.assert_close(torch.cat(seen[-2:]), torch.full((32, 1), float(move)))


def test_damage_falls_on_the_stated_shares_of_rows_and_cells():
    x = torch.arange(4000.0)[:, None].repeat(1, 40)
    change = Damage(0.2, 0.5, 0.3, torch.tensor([0.0] + [0.1] * 39))(x, Random(0)) - x
    jittered = (change != change.round()).any(1)
    stale = change.any(1) & ~jittered
    assert (stale.float().mean(), jittered.float().mean()) == pytest.approx((0.2, 0.3), abs=0.03)
    assert change[stale].abs().mean() == pytest.approx(0.5, abs=0.03)  # Each donor is a neighbour, 1 away.
    assert change[jittered, 1:].std() == pytest.approx(0.1, rel=0.05) and not change[jittered, 0].any()


def test_a_missing_cell_is_not_taken_for_a_typical_one():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    X[:, 2] = X[:, 1] + 0.1 * X[:, 2]
    model = RobustClassifier(steps=120).fit(X, (np.abs(X[:, 0]) < 0.67) + 2 * (X[:, 1] > 0.5))
    typical, decisive, redundant = model.predict_proba([[0, -1, -1], [np.nan, -1, -1], [0, np.nan, 1.5]])
    assert typical[1] > 0.9 and redundant[3] > 0.9
    assert decisive[:2] == pytest.approx([0.5, 0.5], abs=0.2)


@pytest.mark.parametrize("distance", ["wasserstein", "js"])
def test_the_papers_algorithm_learns_from_generated_rows_alone(blobs, distance):
    X, _, y = blobs
    model = RobustClassifier(generator="conditional", rectify=False, distance=distance, steps=120).fit(X, y)
    X_made, y_made = model.sample(600)
    assert model.score(X, y) > 0.97
    assert NearestCentroid().fit(X, y).score(X_made, y_made) > 0.9


def test_the_mixture_generator_starts_on_every_mode_of_each_class():
    rng, centres = Random(0), torch.tensor([[-6.0, 0], [0, 6], [6, 0]])
    modes = torch.arange(1200) % 4 % 3  # The first mode is twice as common as the second, with which it shares a class.
    generator = MixtureGenerator.of(centres[modes] + 0.5 * rng.normal(1200, 2), modes // 2, 2)
    for label, shares in (0, [2 / 3, 1 / 3, 0]), (1, [0, 0, 1]):
        with torch.no_grad():
            rows = generator(rng.normal(4000, generator.noise_size), torch.eye(2)[[label] * 4000])
        nearest = torch.cdist(rows, centres).argmin(1)
        assert (nearest.bincount(minlength=3) / 4000).tolist() == pytest.approx(shares, abs=0.03)
        assert float((rows - centres[nearest]).std()) == pytest.approx(0.5, abs=0.05)
