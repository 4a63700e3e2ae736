import math

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from pytest import approx
from scipy import optimize, sparse, stats
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from robustgen import WassersteinBall
from robustgen.ball import attack, duals
from robustgen.ball.scored import Scored
from robustgen.bounds import LipschitzClassifier
from robustgen.core.random import seeded
from robustgen.plots.bounds import WorstCaseDisplay

X4, Y4 = [[2.0], [1.0], [-1.0], [0.5]], [1, 1, 0, 0]


def unit_slope():
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    return model


def primal(values, costs, radius):
    n, m = values.shape
    rows = np.kron(np.eye(n), np.ones(m))
    return -optimize.linprog(-values.ravel() / n, [costs.ravel() / n], [radius], rows, np.ones(n)).fun


@pytest.mark.parametrize(
    ("radius", "label_cost", "value", "multiplier"),
    [
        (0.1, 0.5, 0.831882, 4),
        (0.2, 0.5, 1.081882, 2),
        (0.1, 10, 0.531882, 1),
        (0.1, math.inf, 0.531882, 1),
        (0, 1, 0.431882, 1),
    ],
)
def test_loss_oracle(radius, label_cost, value, multiplier):
    bound = WassersteinBall(radius, label_cost).worst_case_loss(unit_slope(), X4, Y4)
    assert (bound.value, bound.lower, bound.observed) == approx((value, value, 0.431882), abs=1e-6)
    assert bound.details["multiplier"] == approx(multiplier) and bound.status == "certificate"


@pytest.mark.parametrize(
    ("radius", "label_cost", "value"), [(0.1, 0.5, 0.45), (0.1, 10, 0.35), (0.3, 10, 0.55), (0, 1, 0.25), (2, 1, 1)]
)
def test_error_oracle(radius, label_cost, value):
    bound = WassersteinBall(radius, label_cost).worst_case_error(unit_slope(), X4, Y4)
    assert bound.value == approx(value) and bound.vacuous == (value == 1)


@pytest.mark.parametrize("seed", range(20))
def test_closed_forms_match_the_primal_linear_program(seed):
    rng = np.random.default_rng(seed)
    radius, label_cost, slope = rng.uniform(0.01, 1, 3)
    losses, gains, free = rng.random(9), rng.exponential(size=9), np.zeros(9)
    far = 1e7  # The supremum sends ever less mass ever further.
    values = np.column_stack([losses, losses + gains, losses + slope * far])
    costs = np.column_stack([free, free + label_cost, free + far])
    expected = primal(values, costs, radius)
    assert duals.worst_loss(losses, gains, slope, radius, label_cost, free + 1)[0] == approx(expected, abs=1e-6)
    assert duals.best_mixture(values, costs, radius) == approx(expected, abs=1e-6)
    assert duals.worst_error(gains, radius) == approx(
        primal(np.tile([0, 1], (9, 1)), np.column_stack([free, gains]), radius)
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_attacks_reach_the_exact_bound_of_a_linear_model(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    y = np.array(list("abcd"))[(X[:, :n_classes] + 0.3 * rng.normal(size=(200, n_classes))).argmax(1)]
    model, ball = LogisticRegression().fit(X, y), WassersteinBall(0.05)
    scored, loss, error = Scored(model, X, y), ball.worst_case_loss(model, X, y), ball.worst_case_error(model, X, y)
    assert 0.99 * loss.value <= duals.best_mixture(*attack.ascent(scored), 0.05) <= loss.value + 1e-9
    assert 0.95 * error.value <= duals.worst_error(attack.boundary_distances(scored), 0.05) <= error.value
    assert ball.worst_case_loss(model, sparse.csr_array(X), y).value == approx(loss.value)


def test_no_attack_exceeds_a_certificate():
    rng, tight = np.random.default_rng(0), 0
    for seed in range(40):
        n_classes, activation = 2 + seed % 3, [nn.ReLU, nn.SiLU, nn.Tanh, nn.GELU, None][seed % 5]
        with seeded(seed):
            network = (
                nn.Sequential(nn.Linear(2, 2), activation(), nn.Linear(2, n_classes))
                if activation
                else LipschitzClassifier((2,), n_classes, hidden=(4,))
            )
        X = rng.normal(size=(15, 2))
        y = network(torch.tensor(X).float()).argmax(1)
        adversary = WassersteinBall(0, [0.3, 3, math.inf][seed % 3]).adversary(network, X, y)
        for radius in np.geomspace(1e-3, 2, 25):
            for bound in (adversary.loss(radius), adversary.error(radius)):
                assert bound.observed <= bound.lower <= bound.value + 1e-9
                tight += bound.lower - bound.observed > 0.9 * (bound.value - bound.observed)
    assert tight > 200  # Otherwise a bound that is too small could pass.


def test_population_bound_fails_no_more_often_than_delta():
    assert 2 * 0.02 + duals.kl_bound(0.1, 2000, 0.05) == approx(0.157215, abs=1e-6)
    rng, radius = np.random.default_rng(0), 0.05
    truth = duals.worst_error(np.maximum(stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5, loc=1.5), 0), radius)
    values = np.array(
        [duals.population_error(np.maximum(rng.normal(1.5, size=300), 0), radius, 0.2) for _ in range(300)]
    )
    assert np.mean(values < truth) <= 0.2 and np.median(values) < truth + 0.15
    bound = WassersteinBall(radius).worst_case_error(
        unit_slope(), rng.normal(1.5, size=(5000, 1)), [1] * 5000, delta=0.05
    )
    assert truth < bound.value < truth + 0.04 and bound.delta == 0.05


def test_the_model_and_the_global_state_are_left_alone():
    network, X = nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(1, 2)), torch.tensor(X4)
    state = torch.get_rng_state()
    with torch.no_grad():
        bound = WassersteinBall(0.1).worst_case_loss(network, X, Y4)
    assert bound.lower > bound.observed and X.tolist() == X4 and torch.equal(state, torch.get_rng_state())
    assert network.training and network[2].weight.dtype == torch.float32 and network[2].weight.grad is None


def test_a_pipeline_names_its_space():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X4, Y4)
    bound = WassersteinBall(0.1, space="another model's features").worst_case_loss(pipeline, X4, Y4)
    assert "pipeline" in bound.space and "softmax" in bound.assumptions[0]
    assert bound.value == approx(WassersteinBall(0.1).worst_case_loss(pipeline[1], pipeline[0].transform(X4), Y4).value)


def test_sparse_coefficients_are_read():
    model = SVC(kernel="linear").fit(sparse.csr_matrix(X4), Y4)
    assert WassersteinBall(0).worst_case_error(model, X4, Y4).value == 1 - model.score(X4, Y4)


def test_bad_input_is_named():
    ball = WassersteinBall(0.1)
    with pytest.raises(ValueError, match="label -1 is not among"):
        ball.worst_case_loss(unit_slope(), X4, [1, 1, -1, -1])
    with pytest.raises(ValueError, match="each of 4 rows"):
        ball.worst_case_loss(unit_slope(), X4, [1])
    with pytest.raises(TypeError, match="needs a torch module"):
        ball.worst_case_loss(DecisionTreeClassifier().fit(X4, Y4), X4, Y4)
    with pytest.raises(TypeError, match="pairs of classes"):
        ball.worst_case_error(SVC(kernel="linear").fit(X4, [0, 1, 2, 2]), X4, [0, 1, 2, 2])


def test_the_plot_draws_both_bounds():
    display = WorstCaseDisplay.from_estimator(unit_slope(), X4, Y4, [0.2, 0.1], 0.5, "loss", Figure().subplots())
    assert display.upper_.get_xydata() == approx(np.array([[0.1, 0.831882], [0.2, 1.081882]]), abs=1e-6)
    assert display.lower_.get_ydata() == approx(display.upper_.get_ydata())


class Offset(LogisticRegression):
    """Adds to its scores something that its intercept leaves out, as XGBoost's linear booster does."""

    def decision_function(self, X):
        return super().decision_function(X) + 0.05


def test_coefficients_are_compared_with_the_models_own_answers():
    ball, model = WassersteinBall(0.1), Offset().fit(X4, Y4)
    assert (model.predict(X4) == LogisticRegression().fit(X4, Y4).predict(X4)).all()
    with pytest.raises(TypeError, match="does not predict the class"):
        ball.worst_case_error(model, X4, Y4)
    huber = SGDClassifier("modified_huber", alpha=1.0, random_state=0).fit(X4, Y4)
    assert ball.worst_case_error(huber, X4, Y4).status == "certificate"
    assert ball.worst_case_loss(huber, X4, Y4).status == "estimate"
    with pytest.raises(TypeError, match="one class a row"):
        ball.worst_case_error(LinearRegression().fit(X4, Y4), X4, Y4)


def test_unlabelled_rows_and_copies_add_nothing():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y, ball = np.where(X[:, 0] > 0, "a", "b"), WassersteinBall(0.01)
    model = LogisticRegression().fit(X, y)
    plain = ball.worst_case_error(model, X[:100], y[:100], delta=0.05)
    assert ball.worst_case_error(model, X, [*y[:100], *[""] * 100], delta=0.05) == plain
    assert ball.worst_case_error(model, X[:100].repeat(5, 0), y[:100].repeat(5), delta=0.05).value == approx(
        plain.value
    )
