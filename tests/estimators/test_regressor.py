import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from robustgen import RobustRegressor, bounds, load

MINIBATCHES = "Weights change how batches are drawn, so they equal repeated rows only on average."


def prices(n, seed):
    """Rows, right prices, their true mean, and the prices with slips and zeros."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"size": rng.normal(size=n), "town": rng.choice(["a", "b"], n)}, 5 + np.arange(n)[::-1])
    median = np.exp(5 + 0.6 * X["size"] + 0.5 * (X.town == "a")).to_numpy()
    truth = median * rng.lognormal(0, 0.3, n)
    spoiled = truth * np.where(np.arange(n) % 10, 1, rng.choice([10, 0.1, 0], n))
    return X, truth, median * np.exp(0.3**2 / 2), spoiled


@pytest.fixture(scope="module")
def model():
    X, _, _, y = prices(1200, 0)
    return RobustRegressor(steps=120).fit(X, y)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [RobustRegressor(0, steps=20)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": MINIBATCHES for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    if check.func.__name__ in ("check_methods_subset_invariance", "check_methods_sample_order_invariance"):
        pytest.skip("It asks for more digits than float32 has. The next test stands in for it.")
    check(estimator)


def test_a_prediction_does_not_depend_on_the_other_rows(model):
    X = prices(30, 2)[0]
    alone = [model.predict(X[row : row + 1])[0] for row in range(30)]
    np.testing.assert_allclose(model.predict(X[::-1])[::-1], alone, rtol=1e-5)


def test_it_predicts_the_mean_of_skewed_prices_through_slips(model):
    X, truth, mean, _ = prices(4000, 1)
    assert model.score(X, mean) > 0.97 and model.predict(X).mean() == pytest.approx(mean.mean(), rel=0.03)
    for level in (0.5, 0.9):
        low, high = model.predict_interval(X, level).T
        assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(level, abs=0.04)


def test_the_queue_finds_the_slips_in_old_rows_and_new(model):
    X, _, _, y = prices(1200, 2)
    for issues in (model.label_issues_, model.find_label_issues(X, y)):
        assert issues.index.equals(X.index) and np.mean(issues.flagged == (np.arange(1200) % 10 == 0)) > 0.99
        assert issues.suggested[~issues.flagged].equals(issues.given[~issues.flagged])
    assert model.noise_rate_range_[0] < 0.1 < model.noise_rate_range_[1]


def test_a_saved_model_answers_the_same_and_is_certified(model, tmp_path):
    X, truth, _, y = prices(500, 3)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    pd.testing.assert_frame_equal(loaded.find_label_issues(X, y), model.find_label_issues(X, y))
    loss = np.abs(model.predict(X) - truth).clip(max=model.error_clip_).mean()
    assert loss < bounds.certify(loaded, X, truth).value < 2 * loss


def test_gaps_checks_and_zero_weights_with_another_regressor():
    rng = np.random.default_rng(0)
    truth = (X := rng.normal(size=(300, 2))) @ [3, 1] + 20 + 0.1 * rng.normal(size=300)
    y, corrections, weights = truth.astype(object), np.full(300, None), np.arange(300) != 4
    y[:5], corrections[1:3] = [None, 77.0, truth[2], 10 * truth[3], 1e9], truth[1:3]
    model = RobustRegressor(classifier=Ridge(), steps=30).fit(X, y, weights, corrections=corrections)
    issues = model.label_issues_[:5]
    assert issues.flagged.tolist() == [False, True, False, True, True] and issues.p_wrong[:3].tolist() == [0, 1, 0]
    assert issues.suggested[1] == truth[1] and issues.suggested.to_numpy() == pytest.approx(truth[:5], abs=1.5)
    assert model.score(X, truth) > 0.99


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["a"] * 20, "RobustClassifier"),
        (np.ones((20, 2)), "1d array"),
        ([np.inf] * 20, "infinity"),
        ([None] * 20, "0 sample"),
    ],
)
def test_unusable_targets_are_refused_with_the_cause(y, cause):
    with pytest.raises(ValueError, match=cause):
        RobustRegressor().fit(np.arange(40.0).reshape(20, 2), y)
