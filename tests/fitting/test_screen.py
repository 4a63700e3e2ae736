"""Which features are idle, where that was planted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from robustgen import RobustClassifier, RobustRegressor, load
from robustgen.data.corruptions import symmetric_noise
from robustgen.engine import Runtime
from robustgen.fitting.screen import idle_features
from robustgen.tasks.classes import Classes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def idle(X, y, **known):
    task, examples = Classes.read(y, None, None, None, **known)
    return idle_features(replace(examples, rows=torch.from_numpy(X).float()), task, Runtime())


RULES = {
    "a sum": lambda X: X[:, 0] + X[:, 1] > 0,
    "a ring": lambda X: np.hypot(X[:, 0], X[:, 1]) < 1.2,
    "an exclusive or": lambda X: X[:, 0] * X[:, 1] > 0,
    "waves": lambda X: X[:, 0] + 1.5 * np.sin(6 * X[:, 1]) > 0,
    "three classes": lambda X: np.where(X[:, 0] > 0.5, 2, X[:, 1] > 0),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_only_the_planted_features_are_kept(rule, seed):
    X = np.random.default_rng(seed).normal(size=(2000, 150))
    found = idle(X, symmetric_noise(rule(X).astype(int), 0.2, seed))
    assert not found[:2].any() and found[2:].sum() >= 145


def test_a_feature_that_only_cancels_part_of_another_is_kept():
    X = np.random.default_rng(0).normal(size=(2000, 50))
    y = X[:, 0] > 0
    X[:, 0] += X[:, 1]
    assert np.flatnonzero(~idle(X, y))[:2].tolist() == [0, 1]


def test_a_feature_that_only_the_checked_labels_follow_is_kept():
    X = np.random.default_rng(0).normal(size=(2000, 50))
    y, truth = (X[:, 0] > 0).astype(int), (X[:, 0] + 2 * X[:, 1] > 0).astype(int)
    assert idle(X, y)[1] and not idle(X, y, corrections=np.where(np.arange(2000) < 100, truth, None))[1]


def test_a_rare_flag_that_marks_a_rare_class_is_kept():
    X = np.random.default_rng(0).normal(size=(2000, 50))
    X[:, 1] = np.arange(2000) < 6
    assert np.flatnonzero(~idle(X, np.where(X[:, 1], 2, X[:, 0] > 0)))[:2].tolist() == [0, 1]


@pytest.mark.parametrize(
    "rule",
    [
        lambda X, rng: X[:, 0] + 0.1 * X[:, 1:].sum(1) > rng.logistic(size=len(X)),
        lambda X, rng: X[:, :3].prod(1) > 0,
        lambda X, rng: rng.integers(2, size=len(X)),
    ],
    ids=["many faint effects", "a pattern too fine to see", "no pattern"],
)
def test_nothing_is_idle_with(rule):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 100))
    assert idle(X, rule(X, rng)) is None


def test_a_network_saves_features_that_matter_only_three_at_a_time():
    X = np.random.default_rng(0).normal(size=(3000, 15))
    assert idle(X, X[:, 0] + 2 * X[:, 1:4].prod(1) > 0) is None and idle(X, X[:, 0] + X[:, 1] > 0).sum() > 11


def test_hundreds_of_idle_columns_do_no_harm():
    X = np.random.default_rng(0).normal(size=(3000, 400))
    y = X[:, 0] * X[:, 1] > 0
    assert RobustClassifier().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.95


def test_a_model_that_leaves_columns_out_is_stored_sampled_and_boxed_like_any(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 20))).add_prefix("x").assign(shop=rng.integers(40, size=600))
    y = X.x5 + rng.normal(size=40)[X.shop] > 0
    RobustClassifier(steps=40).fit(X, y).save(tmp_path / "model.safetensors")
    model = load(tmp_path / "model.safetensors")
    assert model.scorers_ and model.encode(X).shape[1] < 6
    np.testing.assert_array_equal(model.predict_proba(X.assign(x0=9.0)), model.predict_proba(X))
    moved = (model.sample(600, X, y)[0] - X).abs().max()
    assert moved.x0 < 1e-4 < moved.x5 < 1
    low, high = model.tolerance_box(X, {"x0": 1, "x5": 0.5})
    torch.testing.assert_close([low, high], [model.encode(X.assign(x5=X.x5 + off)) for off in (-0.5, 0.5)])
    assert np.ptp(model.predict_proba(X.assign(x5=np.nan))[:, 0]) > 0.3


def test_a_regressor_is_screened_too():
    X = np.random.default_rng(0).normal(size=(1500, 300))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    assert RobustRegressor().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9
