"""Proved distances and margins, against exhaustive search in two dimensions."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from pytest import approx
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from robustgen.ball.relaxation import Relaxation
from robustgen.ball.scored import Scored
from robustgen.ball.tolerated import BoxAdversary
from robustgen.ball.worst_case import Adversary
from robustgen.bounds import LipschitzClassifier
from robustgen.core.random import seeded
from robustgen.networks.classifiers import Committee, Ramps, StackedMLP
from robustgen.plots.bounds import WorstCaseDisplay

SQUARE = torch.cartesian_prod(*[torch.linspace(-1, 1, 21).double()] * 2)
DISC = SQUARE / SQUARE.norm(dim=1, keepdim=True).clamp_min(1)


def case(seed):
    """A small random network, rows near its boundaries, and its own predictions as labels."""
    with seeded(seed):
        x, k, hidden = torch.randn(30, 2), 2 + seed % 3, (6,) * (1 + seed // 4 % 3)
        if seed % 4 < 2:
            network = StackedMLP(Ramps.over(x, torch.arange(1 + seed % 2)), hidden, k, 3)
            network.ramps.heights *= 4
        else:
            pairs = list(itertools.pairwise((2, *hidden, k)))
            steps = [
                [step for pair in pairs for step in (nn.Linear(*pair), nn.ReLU())][:-1] for _ in range(seed % 4 - 1)
            ]
            network = Committee([nn.Sequential(*each) for each in steps], k)
    network, x = network.double().requires_grad_(False), x.double()
    network.scale *= 3
    network.shift -= network(x).mean(0)
    return network, x, network(x).argmax(1)


def least_margins(network, points, codes):
    logits = network(points.flatten(0, 1)).unflatten(0, points.shape[:2])
    return (logits[torch.arange(len(codes)), :, codes, None] - logits).amin(1)


@pytest.mark.parametrize("seed", range(12))
def test_no_point_within_a_proved_distance_is_wrong(seed):
    network, x, codes = case(seed)
    adversary = Adversary(network, x, codes, math.inf)
    distances = torch.tensor(adversary._proved_distances)[:, None, None]
    assert (least_margins(network, x[:, None] + distances * DISC, codes) > -1e-9).all()
    # Some are nearly exact, so a bound that is too large could not pass.
    assert (least_margins(network, x[:, None] + 1.1 * distances * DISC, codes) < 0).any()
    assert distances.mean() > 1.2 * adversary._lipschitz_distances.mean()
    for radius in (0.003, 0.03, 0.3):
        bound = adversary.error(radius)
        assert bound.lower <= bound.value + 1e-9


@pytest.mark.parametrize("seed", range(12))
def test_no_point_of_a_box_is_below_its_proved_margins(seed):
    network, x, codes = case(seed)
    relaxation = Relaxation.of(Scored(network, x))
    for amounts in ([0.0, 0.0], [0.03, 0.1], [0.7, 0.0], [2.0, 1.0]):
        reach = torch.tensor(amounts).double().expand_as(x)
        slack = least_margins(network, x[:, None] + reach[:, None] * SQUARE, codes) - relaxation.margins(
            x, reach, codes
        )
        assert slack.min() > -1e-9 and (max(amounts) > 0.1 or slack.amax(1).median() < 0.1 * max(amounts) + 1e-9)


@pytest.mark.parametrize("make", [lambda: case(1)[0], lambda: LipschitzClassifier((2,), 3, hidden=(4,)).double()])
def test_tolerances_bracket_the_exhaustive_worst_case(make):
    with seeded(0):
        network, x = make().requires_grad_(False), torch.randn(200, 2).double()
    codes = network(x).argmax(1)
    adversary = BoxAdversary(network, x, codes, {1: 0.2})
    margins = least_margins(network, x[:, None] + SQUARE * torch.tensor([0, 0.2]), codes)
    error, loss, truth = adversary.error(), adversary.loss(), float((margins < 0).any(1).double().mean())
    assert 0 < 0.9 * truth <= error.lower <= error.value < 4 * truth and truth <= error.value
    assert loss.observed < loss.lower <= loss.value


def test_tolerances_are_exact_for_a_linear_model_in_its_own_units():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(40, 10, 300), "income": rng.normal(3000, 900, 300), "fixed": rng.random(300)})
    y = X["age"] / 10 - X["income"] / 900 + X["fixed"] + rng.logistic(size=300) > 1
    model, tolerances = LogisticRegression(max_iter=500).fit(X, y), {"income": 500, "age": 2}
    corners = [X + np.array([2 * a, 500 * b, 0]) for a in (-1, 1) for b in (-1, 1)]
    worst = np.min([model.predict_proba(corner)[np.arange(300), y.astype(int)] for corner in corners], 0)
    adversary, n_wrong = BoxAdversary(model, X, y, tolerances), (worst <= 0.5).sum()
    assert adversary.error().value == n_wrong / 300 and adversary.loss().value == approx(-np.log(worst).mean())
    assert adversary.error(delta=0.05).value == approx(stats.beta.ppf(0.95, n_wrong + 1, 300 - n_wrong))
    assert "'income' off by up to 500" in adversary.error().distribution
    display = WorstCaseDisplay.from_estimator(model, X, y, [0, 1], ax=Figure().subplots(), tolerances=tolerances)
    assert display.upper_.get_ydata() == approx([1 - model.score(X, y), n_wrong / 300])
    with pytest.raises(ValueError, match="'height'"):
        BoxAdversary(model, X, y, {"height": 1})
    with pytest.raises(TypeError, match="own units"):
        BoxAdversary(make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y), X, y, tolerances)
