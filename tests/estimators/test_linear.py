import math
import tracemalloc
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
import torch
from pytest import approx
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from robustgen import RobustLogisticRegression, WassersteinBall, load
from robustgen.ball import logistic as logistic_solver


def problem(n, width, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, width)) * (rng.random((n, width)) < 0.7)
    return X, (2 * X @ rng.normal(size=(width, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(1)


def conic_optimum(X, y, radius, label_cost):
    n_classes = y.max() + 1
    W, b, multiplier, worst = (
        cp.Variable((X.shape[1], n_classes)),
        cp.Variable(n_classes),
        cp.Variable(),
        cp.Variable(len(y)),
    )
    logits = X @ W + cp.outer(np.ones(len(y)), b)
    normaliser = cp.Variable(len(y))
    constraints = [cp.norm(W[:, j] - W[:, k]) <= multiplier for j, k in combinations(range(n_classes), 2)]
    constraints += [normaliser >= cp.log_sum_exp(logits, axis=1), W[:, 0] == 0, b[0] == 0]
    for k in range(n_classes):
        loss = normaliser - logits[:, k]
        constraints += [worst[y == k] >= loss[y == k]]
        constraints += [worst >= loss - multiplier * label_cost] if label_cost < math.inf else []
    return cp.Problem(cp.Minimize(radius * multiplier + cp.mean(worst)), constraints).solve("CLARABEL")


@pytest.mark.parametrize("shape", [(80, 5, 2), (60, 4, 4), (20, 30, 3)])
@pytest.mark.parametrize(("radius", "label_cost"), [(0.02, 1), (0.05, 0.3), (0.001, 20), (0.1, math.inf), (0.6, 1)])
def test_objective_agrees_with_a_conic_solver(shape, radius, label_cost):
    X, y = problem(*shape)
    X[:, 0] = 30 * X[:, 0] + 100
    expected = conic_optimum(X, y, radius, label_cost)
    for rows in (X, sparse.csr_array(X)):
        model = RobustLogisticRegression(radius, label_cost).fit(rows, y)
        assert model.worst_case_loss_ == approx(expected, abs=3e-5)
        assert WassersteinBall(radius, label_cost).worst_case_loss(model, rows, y).value == approx(
            model.worst_case_loss_
        )


def test_radius_zero_is_logistic_regression():
    X, y = problem(300, 3, 3)
    expected = log_loss(y, LogisticRegression(alpha=0, tol=1e-8).fit(X, y).predict_proba(X))
    for scale in (1, 1e-9, 1e12):
        assert RobustLogisticRegression(radius=0).fit(scale * X, y).worst_case_loss_ == approx(expected, abs=1e-5)


@pytest.mark.parametrize(("setting", "value"), [("WARM_START_ROWS", 100), ("BLOCK_WORK", 1), ("BLOCK_WORK", -1e12)])
def test_the_paths_for_large_problems_reach_the_same_optimum(monkeypatch, setting, value):
    X, y = problem(2000, 4, 3)
    y[7] = 3
    expected = RobustLogisticRegression().fit(X, y).worst_case_loss_
    monkeypatch.setattr(logistic_solver, setting, value)
    assert RobustLogisticRegression().fit(X, y).worst_case_loss_ == approx(expected, abs=2e-5)


def test_wide_sparse_input_is_never_densified():
    X = sparse.random(500, 50_000, density=0.001, format="csr", random_state=np.random.default_rng(0))
    y = np.arange(500) % 2
    tracemalloc.start()
    model = RobustLogisticRegression().fit(X, y)
    bound, peak = model.ball_.worst_case_error(model, X, y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bound.observed == 0 and peak < 500 * 50_000 * 8 / 5


def test_an_unfinished_fit_warns_and_still_reports_its_true_objective():
    X, y = problem(100, 3, 2)
    with pytest.warns(ConvergenceWarning):
        model = RobustLogisticRegression(max_iter=2).fit(X, y)
    assert model.worst_case_loss_ == approx(model.ball_.worst_case_loss(model, X, y).value)


def test_save_and_load(tmp_path):
    X, y = problem(100, 3, 3)
    model = RobustLogisticRegression(label_cost=math.inf).fit(X, np.array(["a", "b", "c"])[y])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.predict(X) == model.predict(X)).all() and loaded.ball_ == model.ball_


@parametrize_with_checks([RobustLogisticRegression()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_column_names():
    check_dataframe_column_names_consistency("RobustLogisticRegression", RobustLogisticRegression())


def test_tensors_that_numpy_cannot_read_are_taken():
    X, y = torch.tensor([[2.0], [1.0], [-1.0], [0.5]], requires_grad=True), torch.tensor([1, 1, 0, 0])
    model = RobustLogisticRegression().fit(X, y, sample_weight=torch.ones(4, requires_grad=True))
    expected = RobustLogisticRegression().fit(X.tolist(), y.tolist()).predict_proba(X.tolist())
    np.testing.assert_allclose(model.predict_proba(X), expected)
