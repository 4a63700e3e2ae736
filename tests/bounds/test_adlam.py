import math

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from pytest import approx
from sklearn.linear_model import LogisticRegression
from torch import nn

from robustgen import bounds, discrepancy
from robustgen.bounds.sampling import rademacher_error
from robustgen.core.random import seeded
from robustgen.plots.bounds import ContinuityDisplay


def minus_x():
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, -1.0)
    return model


def test_theorem_1_is_tight_with_the_constant_4():
    bound = bounds.transfer_bound(minus_x(), [[0.0]], [0.0], [[1.0]])
    assert bound.value == (-1 - 1) ** 2 and bound.status == "certificate"


@pytest.mark.parametrize("seed", range(5))
def test_theorems_1_and_7_hold_on_a_networks_features(seed):
    with seeded(seed):
        network = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).double().requires_grad_(False)
        source, target = torch.randn(60, 3).double(), torch.randn(40, 3).double() + seed

    def truth(x):
        return -network(x)

    loss = float((network(target) - truth(target)).square().sum(1).mean())
    transfer = bounds.transfer_bound(network, source, truth(source), target)
    assert loss <= transfer.value and transfer.status == "certificate"
    adaptation = bounds.adaptation_bound(network, source, truth(source) + 1, target, truth(target))
    assert loss == approx(adaptation.observed) and loss <= adaptation.value
    assert bounds.transfer_bound(network, source, np.arange(60) % 2, target).status == "estimate"


def test_theorem_7_oracle():
    arguments = minus_x(), [[1.0], [1.0]], [1.0, -1.0], [[1.0]]
    bound = bounds.adaptation_bound(*arguments, [2.0])
    assert bound.details == approx({"T1": 1, "discrepancy": 0, "T3": 1, "T4": 1})
    assert bound.value == approx(9) == bound.observed  # The printed sum of the terms is 3.
    assert bounds.adaptation_bound(*arguments).status == "estimate"
    with pytest.raises(ValueError, match="at least 1"):
        bounds.adaptation_bound(*arguments, norm=0.5)


def test_theorem_2_discrepancy_is_continuous_where_js_is_not():
    thetas = np.linspace(-1, 1, 9)
    curves = ContinuityDisplay.from_generator([[0.0]], lambda t: [[t]], thetas, Figure().subplots()).curves
    assert curves["Discrepancy"] == approx(4 * thetas**2)
    assert curves["Wasserstein"] == approx(abs(thetas))
    assert curves["Jensen-Shannon"] == approx(math.log(2) * (thetas != 0))
    noise = np.random.default_rng(0).normal(size=(100, 3))
    for step in (1e-1, 1e-3, 1e-5):
        values = [discrepancy(np.tanh(noise), np.tanh(theta * noise)) for theta in 1 + step * np.arange(-5, 6)]
        assert np.abs(np.diff(values)).max() <= 8 * step


def test_theorems_3_and_5_fail_no_more_often_than_delta():
    rng, errors = np.random.default_rng(0), []
    shares = np.array([0.5, 0.2, 0.7])  # Each law is on two unit vectors, so its second moment is diag(p, 1 - p).
    for _ in range(300):
        real, *samples = (np.eye(2)[(rng.random(400) > share).astype(int)] for share in shares)
        weights = rng.dirichlet([1, 1])
        single = bounds.discrepancy_bound(real, samples[0], 1, 0.2)
        mixed = bounds.ensemble_bound(real, samples, weights, 1, 0.2)
        truths = (single, 4 * 0.3), (mixed, 4 * abs(weights @ shares[1:] - 0.5))
        errors.append([abs(bound.observed - truth) / bound.details["slack"] for bound, truth in truths])
    # As shares of the slack. The lower limit shows that a slack a tenth as large would fail.
    assert all(0.1 < share <= 1 for share in np.quantile(errors, 0.8, axis=0))
    assert single.lower > 0 and not single.vacuous


def test_the_rademacher_error_covers_a_samples_discrepancy():
    # Linear hypotheses on two unit vectors: Rad <= 1/sqrt(n), and the squared loss is at most 4, with slope 4.
    n, bound = 40_000, rademacher_error(40_000, 1 / 200, 4, 4, 0.2)
    assert bound == approx(0.16 + 0.064379, abs=1e-6)
    drawn, other = (4 * abs(np.random.default_rng(0).binomial(n, p, 1000) / n - 0.5) for p in (0.5, 0.57))
    assert np.quantile(drawn, 0.8) < bound < other.min()


def test_the_norm_is_enforced_not_assumed():
    bound = bounds.discrepancy_bound([[1e6, 0.0]] * 10**4, [[0.0, 0.5]] * 10**4, max_norm=1)
    assert bound.observed == approx(4) and bound.details["slack"] == approx(0.130145, abs=1e-6) and bound.vacuous


def test_columns_are_matched_by_name():
    real = pd.DataFrame({"a": [1.0] * 50, "b": 0.0})
    assert bounds.discrepancy_bound(real, real[["b", "a"]], max_norm=1).observed == approx(0)


def test_features_come_from_functions_modules_and_fitted_models():
    A, B = np.random.default_rng(0).normal(size=(2, 50, 3))
    for features in (np.tanh, nn.Tanh()):
        assert bounds.discrepancy_bound(A, B, 9, features=features).observed == approx(
            discrepancy(np.tanh(A), np.tanh(B))
        )
    fitted = bounds.discrepancy_bound(A, B, 9, features=LogisticRegression().fit(A, A[:, 0] > 0))
    assert fitted.observed == approx(discrepancy(*(np.column_stack([x, np.ones(50)]) for x in (A, B))))
