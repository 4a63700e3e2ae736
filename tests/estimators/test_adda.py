import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.utils.estimator_checks import parametrize_with_checks

from robustgen import ADDAClassifier, RobustClassifier, bounds, load
from robustgen.adaptation import stage
from robustgen.adaptation.shift import Shift, collapse, measure_shift
from robustgen.adaptation.source import probabilities
from robustgen.data.corruptions import shifted, symmetric_noise

QUICK = RobustClassifier(radius=0, steps=100)


def blobs(n, seed):
    return make_blobs(n, centers=3 * np.eye(3, 5), cluster_std=0.8, random_state=seed)


def turned_moons():
    (X, y), (X_target, y_target) = (make_moons(500, noise=0.07, random_state=seed) for seed in range(2))
    cos, sin = np.cos(0.6), np.sin(0.6)
    return X, y, (X_target - [0.5, 0.25]) @ [[cos, sin], [-sin, cos]] + [0.5, 0.25], y_target


@pytest.mark.parametrize("distance", ["js", "wasserstein", "discrepancy"])
def test_plain_adda_undoes_an_offset_and_leaves_the_head_and_the_source_model(distance):
    (X, y), (X_target, y_target) = blobs(400, 0), blobs(400, 1)
    X_target = X_target + np.array([2, 0, 0, 0, 0])
    model = ADDAClassifier(distance, self_training=False, rescale=False, source=QUICK, steps=150)
    model.fit(X, y, X_target=X_target)
    assert 1 - model.score(X_target, y_target) < 0.7 * (1 - model.source_model_.score(X_target, y_target))
    np.testing.assert_array_equal(model.source_model_.predict_proba(X), clone(QUICK).fit(X, y).predict_proba(X))
    features = model.network_.features(model.encode(X))
    torch.testing.assert_close(model.network_.head(features), model.source_model_.network_.head(features))


def test_self_training_follows_turned_moons_despite_wrong_labels(tmp_path):
    X, y, X_target, y_target = turned_moons()
    model = ADDAClassifier(source=QUICK, rescale=False).fit(X, symmetric_noise(y, 0.1), X_target=X_target)
    assert model.adapted_ and model.score(X_target, y_target) > model.source_model_.score(X_target, y_target) + 0.02
    model.save(tmp_path / "adda")
    np.testing.assert_array_equal(load(tmp_path / "adda").predict_proba(X_target), model.predict_proba(X_target))
    blind, full = model.diagnose(X, y, X_target), model.diagnose(X, y, X_target, y_target)
    assert blind.estimate and set(blind.details) == {"T1", "discrepancy"} and full.observed <= full.value


@pytest.mark.parametrize("share", [1.0, 0.2])
def test_recalibrated_columns_are_converted_even_if_class_shares_change(share):
    (X, y), (X_target, y_target) = blobs(900, 0), blobs(900, 1)
    kept, names = (y_target == 0) | (np.arange(900) < share * 900), np.array(["a", "b", "c"])
    source = pd.DataFrame(X, columns=list("vwxyz"))
    target = pd.DataFrame(shifted(X_target[kept], 3.0), columns=list("vwxyz")).iloc[:, ::-1]
    with pytest.warns(UserWarning, match="other units"):
        model = ADDAClassifier(source=QUICK).fit(source, names[y], X_target=target)
    truth = names[y_target[kept]]
    assert model.rescaled_ and model.score(target, truth) > 0.97 > model.source_model_.score(target, truth) + 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 1], [2]])
def test_a_change_of_class_shares_alone_changes_nothing(classes):
    (X, y), (X_target, y_target) = blobs(600, 0), blobs(600, 1)
    model = ADDAClassifier(source=QUICK).fit(X, y, X_target=X_target[np.isin(y_target, classes)])
    assert not model.rescaled_ and not model.adapted_


@pytest.fixture(scope="module")
def workers():
    """Pay rises with age and skill. The source model has seen only people of 30 and over."""
    age, skill = np.random.default_rng(0).uniform([18, -2], [60, 2], (3000, 2)).T
    X, y = np.c_[age.round(), skill], (age / 12 + skill > 3.7).astype(int)
    known = (X[:, 0] >= 30) & (np.arange(3000) < 1000)
    return clone(QUICK).fit(X[known], y[known]), X[known], y[known], X[1000:]


@pytest.mark.parametrize(("low", "high"), [(18, 29), (30, 40), (50, 60)])
def test_a_selection_is_not_taken_for_other_units(workers, low, high):
    source, X, y, fresh = workers
    shift = measure_shift(source, X, y, fresh[(low <= fresh[:, 0]) & (fresh[:, 0] <= high)], True, 0)
    assert shift.encoder is source.encoder_ and not shift.unsettled and shift.outside == (high < 30)


@pytest.mark.parametrize("unit", [12, 1e-3])
def test_other_units_are_not_taken_for_a_selection(workers, unit):
    source, X, y, fresh = workers
    target = fresh[fresh[:, 0] >= 30]
    shift = measure_shift(source, X, y, target * unit, True, 0)
    torch.testing.assert_close(source.encode(target * unit, shift.encoder), source.encode(target), atol=0.2, rtol=0)


def test_shares_are_corrected_only_as_far_as_mistakes_can_explain_them(workers):
    shift = Shift(workers[0].encoder_, True, True, usual=np.array([0.5, 0.5]), distrust=0.75)
    assert shift.shares(np.array([[0.7, 0.3]])) == pytest.approx([0.55, 0.45])
    assert shift.shares(np.array([[0.99, 0.01]])) == pytest.approx([0.99, 0.01])


def sparse_counts(n, seed):
    """Mostly zeros, as word counts are. The second class uses more words."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    chance = np.where(y[:, None], np.repeat([0.4, 0.15], 10), np.repeat([0.05, 0.2], 10))
    return rng.exponential(size=(n, 20)) * (rng.random((n, 20)) < chance), y


@pytest.mark.parametrize("unit", [1, 50])
def test_noisy_sensors_are_not_taken_for_other_class_shares(unit):
    (X, y), (X_target, _) = sparse_counts(1000, 0), sparse_counts(1000, 1)
    X_target = unit * (X_target + np.random.default_rng(0).normal(0, 0.3, X.shape))
    source = clone(QUICK).fit(X, y)
    shift = measure_shift(source, X, y, X_target, True, 0)
    shares = shift.shares(probabilities(source.network_, source.encode(X_target, shift.encoder), "table"))
    assert shares == pytest.approx([0.5, 0.5], abs=0.08) and (shift.encoder is source.encoder_) == (unit == 1)


def test_shorter_documents_are_not_taken_for_other_class_shares():
    rng, y = np.random.default_rng(0), np.arange(800) % 8
    topics = rng.dirichlet(np.full(200, 3), 8)[y] * rng.lognormal(0, 0.4, (800, 1))
    X, X_target = rng.poisson(topics * np.geomspace(150, 500, 8)[y, None]), rng.poisson(topics[:160] * 180)
    source = clone(QUICK).fit(X, y)
    shares = measure_shift(source, X, y, X_target, False, 0).shares(source.predict_proba(X_target))
    assert shares == pytest.approx(np.full(8, 1 / 8), abs=0.025)


def test_images_in_another_range_and_position_are_adapted():
    digits = load_digits()
    X, y = digits.images[digits.target < 4] / 16, digits.target[digits.target < 4]
    X_target = 1000 * np.roll(X[1::2], 1, axis=2) - 2000
    with pytest.warns(UserWarning, match="other units"):
        model = ADDAClassifier(source=RobustClassifier(radius=0, steps=60), steps=120).fit(X[::2], y[::2], X_target)
    assert model.adapted_ and model.encoder_.scale == pytest.approx(1000 * model.source_model_.encoder_.scale)
    assert model.score(X_target, y[1::2]) > max(0.9, model.source_model_.score(X_target, y[1::2]))


@pytest.mark.parametrize("failure", ["collapse", "divergence"])
def test_a_failed_adaptation_is_never_returned(monkeypatch, failure):
    def ruin(game, *args, **settings):
        if failure == "divergence":
            raise FloatingPointError
        for weight in game.target.parameters():
            weight.data.zero_()
        return []

    monkeypatch.setattr(stage, "train", ruin)
    X, y, X_target, _ = turned_moons()
    with pytest.warns(UserWarning, match="Adaptation failed"):
        model = ADDAClassifier(source=QUICK, rescale=False).fit(X, y, X_target=X_target)
    assert not model.adapted_
    np.testing.assert_array_equal(model.predict(X_target), model.source_model_.predict(X_target))


def test_unlabelled_source_rows_and_a_missing_target_are_handled():
    X, y, X_target, y_target = turned_moons()
    labels = np.where(np.arange(len(y)) % 3 == 0, None, y)
    with torch.inference_mode():
        model = ADDAClassifier(source=QUICK, rescale=False, steps=40).fit(X, labels, X_target=X_target)
    assert model.adapted_ and model.score(X_target, y_target) > 0.65
    with pytest.warns(UserWarning, match="No X_target"):
        assert not model.fit(X, y).adapted_


def test_collapse_tells_swapped_classes_from_a_recovery():
    codes, shares = np.arange(100) % 2, np.array([0.5, 0.5])
    assert "unrelated" in collapse(1 - codes, codes, shares)
    assert "lost 1 of the 2" in collapse(0 * codes, codes, shares)
    assert "one class" in collapse(0 * codes, 0 * codes, shares)
    assert not collapse(codes, 0 * codes, shares) and not collapse(codes, np.arange(100) // 80, shares)


@pytest.mark.parametrize(
    ("settings", "X_target", "message"),
    [
        ({"distance": "kl"}, np.ones((20, 5)), "distance must be"),
        ({"source": RobustClassifier(classifier=torch.nn.Linear(5, 3))}, np.ones((20, 5)), "no classifier"),
        ({}, np.ones((20, 4)), "4 features"),
        ({}, np.ones((3, 5)), "at least 10 rows"),
    ],
)
def test_bad_input_is_refused_before_any_training(monkeypatch, settings, X_target, message):
    monkeypatch.delattr(RobustClassifier, "fit")
    with pytest.raises(ValueError, match=message):
        ADDAClassifier(**settings).fit(*blobs(60, 0), X_target=X_target)


def test_a_certificate_refuses_the_source_rows(blobs):
    X, y, _ = blobs
    model = ADDAClassifier(steps=20, rescale=False).fit(X, y, X_target=X + 0.5)
    with pytest.raises(ValueError, match="train"):
        bounds.certify(model, X, y)


def test_a_converted_model_recognises_its_target_rows_and_is_exported_with_their_units(tmp_path):
    (X, y), (X_target, y_target) = blobs(300, 0), blobs(600, 1)
    X_target = 10 * X_target + 50
    with pytest.warns(UserWarning, match="other units"):
        ADDAClassifier(source=QUICK).fit(X, y, X_target=X_target[:300]).save(tmp_path / "adda")
    model = load(tmp_path / "adda")
    seen, fresh = (bounds.certify(model, X_target[part], y_target[part]) for part in (slice(300), slice(300, None)))
    assert seen.estimate and "adapted to" in seen.note and not fresh.estimate
    pytest.importorskip("onnx")
    model.export(tmp_path / "adda.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "adda.onnx")
    (only,) = session.get_inputs()
    np.testing.assert_allclose(session.run(None, {only.name: X_target})[1], model.predict_proba(X_target), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([ADDAClassifier(source=RobustClassifier(radius=0, rectify=False, steps=20))])
def test_scikit_learn_contract(estimator, check):
    name = check.func.__name__
    if name.startswith(("check_estimator_sparse_array", "check_estimator_sparse_matrix")):
        pytest.skip("Twenty fits on what the source model reads, and is checked for.")
    check(estimator if name.startswith("check_classifiers") else estimator.set_params(source__steps=1))
