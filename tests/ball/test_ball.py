import math

import numpy as np
import pytest
import torch
from pytest import approx

from robustgen import WassersteinBall
from robustgen.ball import transport


def moves(seed, shape=(3,), n=12):
    rng = np.random.default_rng(seed)
    x, labels = rng.normal(size=(n, *shape)), rng.dirichlet(np.ones(3), n)
    return [torch.tensor(a) for a in (x, labels, x + rng.normal(size=x.shape), rng.dirichlet(np.ones(3), n))]


def test_cost_adds_length_and_total_variation():
    x, labels = torch.zeros(2, 1, 2), torch.tensor([[1.0, 0.0], [1.0, 0.0]])
    moved = torch.tensor([[[3.0, 4.0]], [[0.0, 1.0]]]), torch.tensor([[0.75, 0.25], [1.0, 0.0]])
    assert WassersteinBall(1, 2).cost(x, labels, *moved).tolist() == [5.5, 1]
    assert WassersteinBall(1).cost(x, labels, *moved).tolist() == [math.inf, 1]


@pytest.mark.parametrize("label_cost", [0.3, 5, math.inf])
@pytest.mark.parametrize("radius", [0, 0.2])
@pytest.mark.parametrize("shape", [(3,), (2, 2, 2)])
def test_projection_lands_in_the_ball_by_exact_transport(label_cost, radius, shape):
    ball, (x, labels, *moved) = WassersteinBall(radius, label_cost), moves(0, shape)
    projected = ball.project(x, labels, *moved)
    assert float(ball.cost(x, labels, *projected).mean()) == approx(radius)
    assert ball.distance(x, labels, *projected) <= radius + 1e-9
    assert projected[1].min() >= 0 and projected[1].sum(1).numpy() == approx(1)


def test_projection_keeps_a_small_move_and_uses_the_given_mean():
    x, labels, *moved = moves(1)
    torch.testing.assert_close(WassersteinBall(50, 1).project(x, labels, *moved), tuple(moved))
    halved = WassersteinBall(1).project(x, labels, *moved, mean=lambda _: torch.tensor(2.0))[0]
    torch.testing.assert_close(halved, (x + moved[0]) / 2)


@pytest.mark.parametrize("radius", [0, 0.2])
def test_projection_gradients_are_right_and_finite_at_rest(radius):
    ball, (x, labels, *moved) = WassersteinBall(radius, 1), moves(2, n=3)
    assert torch.autograd.gradcheck(lambda *m: ball.project(x, labels, *m), [m.requires_grad_() for m in moved])
    still = [x.clone().requires_grad_(), labels.clone().requires_grad_()]
    total = sum(part.square().sum() for part in ball.project(x, labels, *still))
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(total, still))


@pytest.mark.parametrize("label_cost", [0.5, math.inf])
def test_a_translation_costs_its_length(label_cost):
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 3
    ball = WassersteinBall(1, label_cost)
    assert ball.distance(X, y, X + np.array([3, 4]), y) == approx(5)
    assert ball.distance(X, y, X + np.array([3, 4]), np.eye(3)[y]) == approx(5)


def test_labels_move_when_that_is_cheaper_than_moving_rows():
    X = [[0.0], [1.0]]
    assert WassersteinBall(1, 0.25).distance(X, ["a", "b"], X, ["b", "a"]) == approx(0.25)
    assert WassersteinBall(1, 9).distance(X, ["a", "b"], X, ["b", "a"]) == approx(1)
    assert WassersteinBall(1).distance(X, ["a", "b"], X, ["a", "a"]) == math.inf


@pytest.mark.filterwarnings("ignore:numItermax")
def test_transport_refuses_rather_than_guess(monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(8000, 2)), np.zeros(8000)
    with pytest.raises(ValueError, match="limited to 50,000,000"):
        WassersteinBall(1).distance(X, y, X, y)
    monkeypatch.setattr(transport, "MAX_PIVOTS", 3)
    with pytest.raises(RuntimeError, match="optimum"):
        WassersteinBall(1).distance(X[:50], y[:50], X[50:100], y[:50])


@pytest.mark.parametrize("arguments", [(-1,), (math.nan,), (math.inf,), (1, 0), (1, math.nan)])
def test_bad_balls_are_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        WassersteinBall(*arguments)
