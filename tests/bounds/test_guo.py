import math

import numpy as np
import pytest
import torch
from pytest import approx
from scipy import stats
from torch import nn

from robustgen import bounds
from robustgen.bounds.generalization import log_complexity, slack
from robustgen.bounds.robustness import gap_terms
from robustgen.core.random import seeded


def linear(weight, bias=None):
    layer = nn.Linear(len(weight[0]), len(weight), bias=bias is not None)
    layer.load_state_dict({"weight": torch.tensor(weight)} | ({} if bias is None else {"bias": torch.tensor(bias)}))
    return layer


class Mean(nn.Module):
    def __init__(self, *members):
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x):
        return torch.stack([member(x) for member in self.members]).mean(0)

    def unstack(self):
        return list(self.members)


def test_theorem_2_is_exact_on_a_quadratic():
    points = np.array([1.0, 3.0])
    penalty, remainder = gap_terms(points, 1.0, 0.5, 2, 1)
    moved = points * (1 + 0.5 / math.sqrt(5))
    assert penalty + remainder == approx(np.mean(moved**2 - points**2) / 2) == approx(1.243034)
    assert penalty - remainder == approx(0.993034)


def test_theorem_2_needs_the_corrected_exponent():
    smoothness = np.array([1.0] + [0.01] * 15)
    gain = 0.5 / 16  # Moving the first of 16 points from 0 to 1, where the loss is z²/2.
    assert sum(gap_terms(np.zeros(16), smoothness, 0.25, 2, 1)) == approx(gain)
    assert 0.25**2 * math.sqrt(np.mean(smoothness**2)) == approx(0.015637, abs=1e-6)


@pytest.mark.parametrize(("n_outputs", "alpha", "beta"), [(1, 2, 1), (3, 2, 1), (3, 4, 1), (3, 1.5, 0.5), (2, 3, 0.3)])
def test_theorem_2_brackets_a_direct_search(n_outputs, alpha, beta):
    with seeded(0):
        model, X = nn.Linear(4, n_outputs).double(), torch.randn(40, 4, dtype=torch.float64)
        y, move = torch.randint(max(n_outputs, 2), (40,)), torch.randn_like(X)

    def loss(x):
        return nn.functional.cross_entropy(nn.functional.pad(model(x), (int(n_outputs == 1), 0)), y)

    for _ in range(30):  # The best response of the alpha-ball to the current gradients.
        gradient = torch.func.grad(loss)(X + move).detach()
        move = gradient * gradient.norm(dim=1, keepdim=True) ** (1 / (alpha - 1) - 1)
        move *= 0.2 / move.norm(dim=1).pow(alpha).mean() ** (1 / alpha)
    gap = bounds.robustness_gap(model, X, y, 0.2, alpha=alpha, beta=beta)
    assert 0 < gap.lower <= (loss(X + move) - loss(X)).item() <= gap.value and gap.status == "certificate"


def test_smoothness_is_proved_supplied_or_called_an_estimate():
    X, y = np.random.default_rng(0).normal(size=(3000, 2)), np.arange(3000) % 2
    assert bounds.robustness_gap(linear([[3.0, 4.0]]), X, y).details["smoothness"] == approx(25 / 4)
    hidden = nn.Sequential(linear([[3.0, 4.0]]), nn.Softplus(beta=1e-3), linear([[2.0]], [-2000 * math.log(2)]))
    sampled, supplied = (bounds.robustness_gap(hidden, X, y, smoothness=h) for h in (None, np.full(3000, 7.0)))
    assert (sampled.status, supplied.status) == ("estimate", "certificate") and supplied.assumptions
    assert sampled.details["smoothness"] == approx(25 / 4, rel=0.02)
    with pytest.raises(ValueError, match="alpha"):
        bounds.robustness_gap(hidden, X, y, alpha=1)


def test_theorem_3_oracles():
    assert slack(math.log(100), 10**4, math.log(0.05)) == approx(0.204162, abs=1e-6)
    assert slack(math.log(1e10), 10**4, math.log(0.05)) > 1
    assert math.exp(log_complexity([5, 2], [5, 3], 10, 2, 1)) == approx(1025774.05)


def test_theorem_3_reads_and_rounds_the_real_weights():
    network = nn.Sequential(linear([[3.0, 4.0], [0.0, 0.0]]), nn.ReLU(), linear([[1.0, 0.0], [0.0, 2.0]]))
    bound = bounds.generalization_bound(network, [[6.0, 8.0]], [0])
    assert bound.details["log_complexity"] == approx(log_complexity([8, 2], [8, 4], 10, 2, 1))
    assert bound.details["log_prior"] == approx(-math.log(2 * 2 ** (3 + 1 + 3 + 2) * 3**4))
    assert bound.vacuous and bound.value == 1


def test_biases_and_members_are_covered_by_one_explicit_network():
    with seeded(0):
        members = [nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)) for _ in range(2)]
        X = torch.randn(50, 3)
        for member in members:
            nn.init.normal_(member[0].bias, std=10)

    def with_constant(layer):
        corner = torch.eye(layer.in_features + 1)[-1:]
        return torch.cat([torch.cat([layer.weight, layer.bias[:, None]], 1), corner]).detach()

    first, second = (torch.block_diag(*(with_constant(member[i]) for member in members)) for i in (0, 2))
    rows = nn.functional.pad(X, (0, 1), value=1.0)
    logits = ((rows.repeat(1, 2) @ first.T).relu() @ second.T).view(50, 2, 3).mean(1)[:, :2]
    torch.testing.assert_close(logits, Mean(*members)(X))
    spectral = [torch.linalg.matrix_norm(matrix, 2) for matrix in (first, second)]
    row_norms = [matrix.norm(dim=1).sum() - 2 for matrix in (first, second)]
    explicit = log_complexity(spectral, row_norms, rows.norm(), 10, 1)
    bound = bounds.generalization_bound(Mean(*members), X, [0] * 50)
    assert explicit <= bound.details["log_complexity"] <= explicit + 5


def test_deep_and_convolutional_networks_do_not_overflow():
    deep = nn.Sequential(*[linear([[1e5, 0.0], [0.0, 1.0]]), nn.ReLU()] * 40)
    assert bounds.generalization_bound(deep, [[0.0, 1.0]], [1]).details["log_complexity"] > math.log(1e308)
    images = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)
    )
    assert "rows" in bounds.generalization_bound(images, np.ones((4, 1, 6, 6)), [0] * 4).note


def test_theorem_3_is_not_vacuous_on_many_easy_rows():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600_000)
    X = (2 * y - 1 + rng.normal(0, 0.4, len(y)))[:, None]
    network = linear([[1.0]])
    bound, tail = (bounds.generalization_bound(network, X, y, margin=1.0, tail=t) for t in (None, 0.9))
    assert stats.norm.cdf(-2.5) < bound.value < 1 and bound.status == "certificate"
    assert tail.value == approx(bound.value / 0.9)
