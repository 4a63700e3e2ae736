import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from robustgen import RobustClassifier, RobustLogisticRegression, WassersteinBall, bounds, load


class Echo:
    """Predicts its input."""

    def __init__(self, classes):
        self.classes_ = np.array(classes)

    def predict(self, X):
        return X


@pytest.mark.parametrize(
    ("noise", "value"),
    [
        (None, 0.256235),
        (bounds.AnyNoise(at_most=0.2), 0.456235),
        (bounds.SymmetricNoise(at_least=0.2), 0.072303),
        (bounds.MarginNoise(at_least=0.2, margin=0.5), 0.112471),
    ],
)
def test_oracles(noise, value):
    bound = bounds.certify(Echo(range(10)), np.zeros(2000, int), np.r_[[0] * 1520, 1 + np.arange(480) % 9], noise=noise)
    assert (bound.value, bound.observed, bound.status) == (approx(value, abs=1e-6), 0.24, "certificate")
    assert ("clean" in bound.quantity) == (noise is not None) == (str(noise) in bound.assumptions)


def test_known_transition_oracle():
    noise = bounds.KnownTransition([[0.9, 0.1], [0.3, 0.7]])
    predicted, given = np.repeat([0, 1, 0, 1], [450, 150, 50, 350]), np.repeat([0, 0, 1, 1], [450, 150, 50, 350])
    mean = (-450 / 6 + 150 * 7 / 6 + 50 * 3 / 2 - 350 / 2) / 1000
    expected = -0.5 + 2 * bounds.kl_bound((mean + 0.5) / 2, 1000, 0.05)
    assert bounds.certify(Echo([0, 1]), predicted, given, noise=noise).value == approx(expected)


LOPSIDED = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.1, 0, 0.9]])


def failure_rate(case, noise, n=1000, error=0.1, draws=400):
    """Each case corrupts the labels in the way that is hardest on its assumption."""
    rng, failures = np.random.default_rng(0), 0
    for _ in range(draws):
        true, wrong, u = rng.integers(0, 3, n), rng.random(n) < error, rng.random(n)
        predicted = (true + wrong) % 3
        given = {
            "clean": true,
            "hides errors": np.where(wrong & (u < 0.5), predicted, true),
            "symmetric": (true + (u < 0.2) + (u < 0.1)) % 3,
            "pair": (true + (u < 0.2)) % 3,
            "lopsided": (u[:, None] > LOPSIDED.cumsum(1)[true]).sum(1),
        }[case]
        failures += bounds.certify(Echo(range(3)), predicted, given, 0.1, noise).value < error
    return failures / draws


@pytest.mark.parametrize(
    ("case", "noise", "least"),
    [
        ("clean", None, 0.05),
        ("hides errors", bounds.AnyNoise(at_most=0.05), 0.05),
        ("symmetric", bounds.SymmetricNoise(at_least=0.2), 0.05),
        ("pair", bounds.MarginNoise(at_least=0.2, margin=0.6), 0.05),
        ("lopsided", bounds.KnownTransition(LOPSIDED), 0),
    ],
)
def test_bounds_fail_no_more_often_than_delta(case, noise, least):
    # The first four are tight, so their rate sits just under delta; 0.03 is two standard errors.
    assert least <= failure_rate(case, noise) <= 0.1 + 0.03


def test_overstated_noise_gives_false_bounds():
    assert failure_rate("symmetric", bounds.SymmetricNoise(at_least=0.25), draws=50) > 0.7


def test_a_contradicted_assumption_is_vacuous_never_zero():
    y = np.arange(1000) % 2
    for noise in (bounds.SymmetricNoise(at_least=0.2), bounds.KnownTransition([[0.8, 0.2], [0.2, 0.8]])):
        bound = bounds.certify(Echo([0, 1]), y, y, noise=noise)
        assert bound.value == 1 and bound.vacuous and "contradict" in bound.note
    assert bounds.certify(Echo([0, 1]), y, 1 - y).vacuous


def test_the_models_own_noise_estimate_gives_only_an_estimate():
    model, y = Echo([0, 1]), np.arange(1000) % 2
    model.noise_rate_, model.transition_matrix_ = 0.0123, np.array([[0.99, 0.01], [0.02, 0.98]])
    for noise in (bounds.SymmetricNoise(at_least=model.noise_rate_), bounds.KnownTransition(model.transition_matrix_)):
        assert bounds.certify(model, y * (np.arange(1000) > 100), y, noise=noise).status == "estimate"


def test_missing_and_unknown_labels():
    y = pd.Series(["a"] * 90 + ["z"] * 10 + [None] * 50, index=np.zeros(150))
    bound = bounds.certify(Echo(["a", "b"]), np.array(["a"] * 150), y)
    assert bound.observed == 0.1 and "10 labels are not among" in bound.note and "50 rows have no label" in bound.note
    with pytest.raises(ValueError, match="no value in common"):
        bounds.certify(Echo([0, 1]), np.array([0, 1]), ["0", "1"])
    with pytest.raises(ValueError, match="Every audited row"):
        bounds.certify_audit(Echo(["a"]), np.array(["a"] * 150), y)


@pytest.mark.parametrize("n_typos", [2, 60])
@pytest.mark.parametrize("recurring", [False, True])
def test_typos_do_not_count_as_classes(n_typos, recurring):
    y, noise = np.arange(4000) % 2, bounds.SymmetricNoise(at_least=0.3)
    predicted = np.where(np.arange(4000) < 1500, 1 - y, y)
    if recurring:
        y[:n_typos] = 2 + np.arange(n_typos)
    right, padded = (bounds.certify(Echo(range(k)), predicted, y, noise=noise) for k in (2, 2 + n_typos))
    assert padded.value == right.value == approx((right.details["noisy_bound"] - 0.3) / 0.4)
    assert f"{n_typos} of the model's classes are too rare" in padded.note and "rare" not in right.note


class Own(nn.Module):
    """A module that works in single precision only."""

    def __init__(self, finish):
        super().__init__()
        self.weight, self.finish = nn.Parameter(torch.ones(1, 1)), finish

    def forward(self, x):
        return self.finish(x.float() @ self.weight).squeeze(1)


def test_a_users_module_is_run_as_it_is_and_must_give_logits():
    X = np.random.default_rng(0).normal(size=(100, 1))
    assert bounds.certify(Own(torch.tanh), X, X[:, 0] > 0).observed == 0
    # Read as a logit, this output would be right on all these rows, where the module is wrong on half.
    with torch.inference_mode(), pytest.raises(ValueError, match="final sigmoid"):
        bounds.certify(Own(torch.sigmoid), X, np.ones(100))


def test_audit_fails_no_more_often_than_delta():
    model, predicted = Echo([0, 1]), (np.arange(2000) < 200).astype(int)
    draws = (bounds.draw_audit(2000, 100, seed) for seed in range(400))
    assert (
        0.01 < np.mean([bounds.certify_audit(model, predicted[rows], 0 * rows).value < 0.1 for rows in draws]) <= 0.06
    )


def test_training_rows_are_refused_and_fresh_ones_are_not(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (2000, 11))  # A third of the fresh rows repeat a training row.
    y, rows = X[:, 0], rng.permutation(1000)
    RobustLogisticRegression().fit(X[:1000], y[:1000]).save(tmp_path / "model")
    pipeline = make_pipeline(StandardScaler(), RobustLogisticRegression())
    for model in (load(tmp_path / "model"), GridSearchCV(pipeline, {}, cv=2).fit(X[:1000], y[:1000])):
        assert bounds.certify(model, X[1000:], y[1000:]).value < 0.01
        for part in (rows, rows[:80]):
            with pytest.raises(ValueError, match="training data"):
                bounds.certify(model, X[part], y[part])
        with pytest.raises(ValueError, match="training data"):
            WassersteinBall(0.1).worst_case_error(model, X[rows], y[rows], delta=0.05)


def test_a_smaller_share_of_training_rows_gives_only_an_estimate():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = X[:, 0] > 0
    model, ball = RobustLogisticRegression().fit(X[:1000], y[:1000]), WassersteinBall(0.01)
    for first, status in ((1000, "certificate"), (600, "estimate")):
        held = model, X[first:], y[first:]
        assert bounds.certify(*held).status == ball.worst_case_error(*held, delta=0.05).status == status


@pytest.mark.parametrize(
    "call",
    [
        lambda: bounds.SymmetricNoise(at_least=20),
        lambda: bounds.MarginNoise(at_least=0.1, margin=0),
        lambda: bounds.KnownTransition([[0.5, 0.5], [0.5, 0.5]]),
        lambda: bounds.certify(Echo([0, 1]), [0], [0], delta=0),
        lambda: bounds.certify(Echo([0, 1]), [0], [0], noise=bounds.SymmetricNoise(at_least=0.5)),
        lambda: bounds.certify(Echo([0, 1]), [0], [0], noise=bounds.KnownTransition(np.eye(3))),
    ],
)
def test_bad_settings_are_refused(call):
    with pytest.raises(ValueError, match="must"):
        call()


class Jittered(torch.utils.data.Dataset):
    def __init__(self, X, noise):
        self.X, self.noise, self.rng = X, noise, np.random.default_rng(1)

    def __len__(self):
        return len(self.X)

    def __getitem__(self, position):
        return self.X[position] + self.noise * self.rng.normal(size=self.X.shape[1:]), 0


def test_changed_training_rows_are_no_hold_out():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 20))
    y = X[:, 0] > 0
    model = RobustClassifier(steps=5).fit(Jittered(X[:300], 0.0), y[:300])
    with pytest.raises(ValueError, match="training data"):
        bounds.certify(model, X[100:300].round(1), y[100:300])
    assert "in their order" in bounds.certify(model, X[:300].round(), y[:300]).note
    assert bounds.certify(model, Jittered(X[50:250], 1.0), y[50:250]).status == "estimate"
    assert bounds.certify(model, Jittered(X[300:], 0.0), y[300:]).status == "certificate"


@pytest.mark.parametrize("gap", ["", None, np.nan])
def test_an_empty_label_is_no_label(gap):
    model, y = Echo(["a", "b"]), ["a"] * 50 + [gap] * 50
    assert bounds.certify(model, np.array(["a"] * 100), y).value == approx(1 - 0.05 ** (1 / 50))
    with pytest.raises(ValueError, match="Every audited row"):
        bounds.certify_audit(model, np.array(["a"] * 100), y)


def test_an_audit_does_not_speak_of_given_labels():
    text = str(bounds.certify_audit(Echo([0, 1]), np.zeros(50), np.zeros(50)))
    assert "checked labels" in text and "given" not in text
