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
from robustgen.games.robust import RobustGame
from robustgen.networks.classifiers import Committee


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


def test_theorem_5_at_the_optimal_discriminator():
    p, q = np.array([0.3, 0.2, 0.2, 0.3]), Q.ravel()

    class Optimal(nn.Module):
        def forward(self, x, labels):
            return torch.tensor(np.log(p / q))[(2 * x[:, 0] + labels[:, 1]).long(), None]

    game, fake = game_of(table_classifier(), None, JensenShannon(Optimal()), 2.0), atoms([4, 1, 1, 4])
    value = 2 * game.distance(atoms([3, 2, 2, 3]), fake) - math.log(4) - game.risk(*fake) / game.multiplier
    js = (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum() / 2
    assert value.item() == pytest.approx(-math.log(4) + 2 * js - (KL + CONDITIONAL_ENTROPY) / 2, abs=1e-6)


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
    options = {"radius": 0.4, "distance": distance, "rectify": False, "mixup": False, "steps": 400}
    weak, strong = (
        loss_gap(RobustClassifier(multiplier=m, **options).fit(*overlapping), *overlapping) for m in (0.01, 30)
    )
    assert weak > 0.05 and abs(strong) < weak / 3


@pytest.mark.parametrize("distance", ["wasserstein", "js", "discrepancy", "transport"])
@pytest.mark.parametrize("label_cost", [math.inf, 0.5])
def test_moved_rows_stay_in_the_ball_by_exact_transport(overlapping, distance, label_cost):
    X, y = overlapping
    model = RobustClassifier(0.2, label_cost, distance, multiplier=0.01, steps=80).fit(X, y)
    X_worst, y_worst = model.sample(len(X), X, y)
    moved = model.ball_.distance(model.encode(X), y, model.encode(X_worst), y_worst)
    assert 0.02 < moved <= (0.2001 if label_cost == math.inf else 0.23)  # Flips are drawn, so their cost varies.
    assert (y_worst != y).any() == (label_cost < math.inf)
    assert ("critic" in model.history_[-1]) == (distance != "transport")


def test_with_a_linear_classifier_the_game_nears_the_exact_robust_optimum(overlapping):
    X, y = overlapping
    model = RobustClassifier(
        0.05, math.inf, rectify=False, mixup=False, classifier=lambda shape, k: nn.Linear(*shape, k), steps=1500
    ).fit(X, y)
    best = RobustLogisticRegression(0.05, math.inf).fit(model.encode(X).numpy(), y).worst_case_loss_
    assert best - 1e-4 <= model.ball_.worst_case_loss(model, X, y).value <= 1.05 * best


@pytest.mark.parametrize("distance", ["wasserstein", "js"])
def test_the_papers_algorithm_learns_from_generated_rows_alone(blobs, distance):
    X, _, y = blobs
    model = RobustClassifier(generator="conditional", rectify=False, distance=distance, steps=700).fit(X, y)
    X_made, y_made = model.sample(600)
    assert model.score(X, y) > 0.97
    assert NearestCentroid().fit(X, y).score(X_made, y_made) > 0.9
