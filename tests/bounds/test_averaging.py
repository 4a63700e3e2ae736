"""Groups, weights, copies, numbers and tags in `certify`."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from robustgen import bounds
from robustgen.bounds.averaging import Averaging


class First:
    """Predicts the first column."""

    classes_ = np.array([0, 1])

    def predict(self, X):
        return np.asarray(X)[:, 0]


def grouped(rng, n_groups):
    """One group in ten has 30 rows and is wrong with a chance of 0.4; the others have one, wrong with 0.02."""
    large = rng.random(n_groups) < 0.1
    groups = np.repeat(np.arange(n_groups), np.where(large, 30, 1))
    return 1.0 * (rng.random(n_groups) < np.where(large, 0.4, 0.02))[groups], groups


@pytest.mark.parametrize(("average", "truth"), [("rows", (3 * 0.4 + 0.9 * 0.02) / 3.9), ("groups", 0.058)])
def test_grouped_bounds_cover_the_average_that_they_name(average, truth):
    rng, limits = np.random.default_rng(0), []
    for _ in range(150):
        wrong, groups = grouped(rng, 500)
        limits.append(Averaging.of(len(wrong), groups, None, average).limit(wrong, 0.1))
    assert np.mean(np.array(limits) < truth) <= 0.12 and np.median(limits) < 1.55 * truth
    bound = bounds.certify(First(), wrong[:, None], 0 * wrong, 0.1, groups=groups, average=average)
    assert bound.value == limits[-1] and bound.quantity.endswith(f"averaged over {average}")
    assert any("more than 30 rows" in line for line in bound.assumptions) == (average == "rows")


def test_weights_bound_the_weighted_error_and_zero_means_absent():
    rng, limits = np.random.default_rng(0), []
    for _ in range(150):
        weights = rng.exponential(size=600)
        wrong = 1.0 * (weights > 2)  # 14% of the rows, and 3/e² of the weight.
        limits.append(Averaging.of(600, None, weights).limit(wrong, 0.1))
    assert np.mean(np.array(limits) < 3 / np.e**2) <= 0.1 and np.median(limits) < 0.52
    bound = bounds.certify(First(), wrong[:, None], 0 * wrong, sample_weight=weights)
    assert bound.observed == approx(np.average(wrong, weights=weights)) and "by their weights" in bound.quantity
    masked = bounds.certify(First(), wrong[:, None], 0 * wrong, sample_weight=5 * (np.arange(600) < 99))
    assert masked == bounds.certify(First(), wrong[:99, None], np.zeros(99))


def test_groups_that_are_alike_count_as_one_row():
    wrong = 1.0 * (np.arange(50) < 10)
    exact = stats.beta.ppf(0.95, 11, 40)
    X, y, groups = wrong.repeat(7)[:, None], np.zeros(350), np.arange(50).repeat(7)
    assert bounds.certify(First(), X, y, groups=groups).value == approx(exact)
    assert bounds.certify_audit(First(), X, y, groups=groups).value == approx(exact)
    assert bounds.certify(First(), wrong[:, None], y[:50], groups=[None] * 50).value == approx(exact)


@pytest.mark.parametrize("counts", [[4], [40], [1, 2, 3, 7]])
@pytest.mark.parametrize("form", [np.asarray, lambda X: pd.DataFrame(X).astype({2: str}), np.ndarray.tolist])
def test_copies_do_not_tighten_a_bound(counts, form):
    X = np.column_stack([np.arange(100) < 20, np.random.default_rng(0).normal(size=(100, 3))])
    copied = X.repeat(np.resize(counts, 100), 0)
    bound = bounds.certify(First(), form(copied), np.zeros(len(copied)))
    assert bound.value == approx(stats.beta.ppf(0.95, 21, 80)) and f"{len(copied) - 100} rows are copies" in bound.note


@pytest.mark.parametrize("width", [1, 3, 8, 12])
def test_rows_that_repeat_by_chance_all_count(width):
    X = 1.0 * (np.random.default_rng(width).random((1000, width)) < 0.3)
    errors = X[:, 0].sum()
    assert bounds.certify(First(), X, np.zeros(1000)).value == approx(stats.beta.ppf(0.95, errors + 1, 1000 - errors))


def test_a_regressors_clipped_error_is_covered():
    rng, x = np.random.default_rng(0), np.arange(400.0)[:, None]
    model, truth = make_pipeline(LinearRegression()).fit(x, x[:, 0]), 1 - np.exp(-3)  # E min(Exp(1), 3).
    limits = np.array([3 * Averaging.of(400).limit(np.minimum(rng.exponential(size=400) / 3, 1), 0.1) for _ in x[:150]])
    assert np.mean(limits < truth) <= 0.1 and np.median(limits) < truth + 0.15
    y = np.r_[x[:-2, 0] + 1, 1e12, np.nan]
    bound = bounds.certify(model, x, y, clip=3)
    assert bound.observed == approx(401 / 399) and 401 / 399 < bound.value < 1.05 and "clipped at 3" in bound.quantity
    assert bounds.certify(model, x, y, noise=bounds.AnyNoise(at_most=0.1), clip=3).value == approx(bound.value + 0.3)
    with pytest.raises(ValueError, match="clip must be"):
        bounds.certify(model, x, y)
    with pytest.raises(ValueError, match="must be AnyNoise"):
        bounds.certify(model, x, y, noise=bounds.SymmetricNoise(at_least=0.1), clip=3)
    model[-1].error_clip_ = 3.0
    assert bounds.certify(model, x, y) == bound


def test_tags_are_scored_as_a_matrix_or_as_lists():
    X = np.random.default_rng(0).normal(size=(500, 3))
    model = KNeighborsClassifier().fit(X[:200], X[:200] > 0)
    bound = bounds.certify(model, X[200:], X[200:] > 0)
    assert bound.observed == approx(np.mean(model.predict(X[200:]) != (X[200:] > 0)))
    assert bound.observed < bound.value < bound.observed + 0.03 and "tags" in bound.quantity

    class Named:
        classes_, predict = np.array(["a", "b", "c"]), model.predict

    assert bounds.certify(Named, X[200:], [Named.classes_[row > 0].tolist() for row in X[200:]]) == bound
    assert bounds.certify(Named, X[200:], pd.DataFrame(X[200:, ::-1] > 0, columns=list("cba"))) == bound


@pytest.mark.parametrize(
    "arguments",
    [{"groups": [0]}, {"sample_weight": [1, -1]}, {"sample_weight": [0, 0]}, {"average": "groups"}, {"average": "x"}],
)
def test_bad_averaging_is_refused(arguments):
    with pytest.raises(ValueError, match=r"groups|weight"):
        bounds.certify(LogisticRegression().fit([[0], [1]], [0, 1]), [[0], [1]], [0, 1], **arguments)
