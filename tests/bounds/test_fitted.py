"""The bounds on fitted `RobustClassifier`s."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from robustgen import RobustClassifier, RobustLogisticRegression, RobustRegressor, WassersteinBall, bounds, load
from robustgen.ball.models import unwrap
from robustgen.ball.scored import Scored
from robustgen.bounds.heads import last_layer

X, Y = load_digits(return_X_y=True)


@pytest.fixture(scope="module", params=[(64,), (8, 8)], ids=["table", "images"])
def fitted(request):
    rows = X[:800].reshape(-1, *request.param)
    return RobustClassifier(steps=60, backbone=None).fit(rows[:700], Y[:700]), rows[:700], rows[700:], Y[700:800]


def test_the_default_networks_are_covered(fitted):
    model, _, held, y = fitted
    for bound in (model.ball_.worst_case_loss(model, held, y), model.ball_.worst_case_error(model, held, y)):
        assert bound.observed < bound.lower <= bound.value and bound.space == model.ball_.space
    assert bound.observed == approx(1 - model.score(held, y))
    assert bounds.generalization_bound(model, held, y).vacuous
    assert bounds.robustness_gap(model, held, y).status == "estimate"
    features, head = last_layer(scored := Scored(model, held))
    assert features @ head == approx(scored.logits, abs=1e-3)


def test_a_saved_model_still_refuses_its_training_rows(fitted, tmp_path):
    model, train, held, y = fitted
    model.save(tmp_path / "model")
    loaded, rows = load(tmp_path / "model"), np.random.default_rng(0).permutation(700)[:50]
    assert bounds.certify(loaded, held, y).value == bounds.certify(model, held, y).value < 1
    with pytest.raises(ValueError, match="training data"):
        bounds.certify(loaded, train[rows], Y[rows])


def test_the_lipschitz_classifier_has_a_tight_certificate(tmp_path):
    model = RobustClassifier(classifier=bounds.LipschitzClassifier, steps=200).fit(X[:1000], Y[:1000])
    model.save(tmp_path / "model")
    bound = WassersteinBall(0.05).worst_case_error(load(tmp_path / "model"), X[1000:1300], Y[1000:1300])
    assert bound.observed < 0.15 and bound.lower <= bound.value < bound.lower + 0.05 < 0.5


def test_class_weights_are_part_of_the_certified_model():
    y = Y[:600] % 2
    model = RobustClassifier(steps=20, class_weight={0: 50, 1: 1}).fit(X[:300], y[:300])
    held, error = (model, X[300:600], y[300:]), 1 - model.score(X[300:600], y[300:])
    assert bounds.certify(*held).observed == approx(error) == WassersteinBall(0).worst_case_error(*held).value
    loss = log_loss(y[300:], model.predict_proba(X[300:600]))
    assert WassersteinBall(0).worst_case_loss(*held).value == approx(loss, rel=1e-4)


def test_a_scikit_learn_classifier_is_certified_but_has_no_network():
    model = RobustClassifier(classifier=LogisticRegression(), steps=20).fit(X[:300], Y[:300])
    assert bounds.certify(model, X[300:], Y[300:]).value < 0.4
    with pytest.raises(TypeError, match="needs a torch module"):
        model.ball_.worst_case_loss(model, X[:9], Y[:9])


def test_the_game_approaches_the_exact_linear_optimum():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 5))
    y = rows @ [1, -1, 0.5, 0, 0] + rng.logistic(size=1000) > 0
    game = RobustClassifier(0.1, math.inf, rectify=False, mixup=False, classifier=lambda s, k: torch.nn.Linear(*s, k))
    played = game.fit(rows, y).ball_.worst_case_loss(game, rows, y).value
    best = RobustLogisticRegression(0.1, math.inf).fit(game.encode(rows)[:].numpy(), y).worst_case_loss_
    assert best - 1e-5 <= played <= 1.05 * best


def test_the_default_network_has_a_certificate_near_its_attack():
    model = RobustClassifier(steps=150).fit(X[:1000], Y[:1000])
    bound = WassersteinBall(0.05).worst_case_error(model, X[1000:1100], Y[1000:1100])
    assert bound.status == "certificate" and bound.observed < bound.lower <= bound.value < 2.5 * bound.lower


def test_a_robust_regressor_brings_its_own_clip():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2600, 3))
    y = 100 * (rows[:, 0] + 0.3 * rng.normal(size=2600))
    model = RobustRegressor(steps=20).fit(rows[:300], y[:300])
    bound = bounds.certify(model, rows[300:600], y[300:600])
    truth = np.minimum(abs(model.predict(rows[600:]) - y[600:]), model.error_clip_).mean()
    assert bound.status == "certificate" and truth < bound.value < truth + 0.05 * model.error_clip_
    with pytest.raises(ValueError, match="training data"):
        bounds.certify(model, rows[:100].round(3), y[:100])


def test_an_embedding_is_named_as_the_space():
    texts = [f"the parcel number {n} came {'late' if n % 2 else 'early'} on day {n % 7}" for n in range(60)]
    model = RobustClassifier(steps=5, backbone=None).fit(texts, np.arange(60) % 2)
    assert "embedding" in unwrap(model)[2] and "standardised" not in unwrap(model)[2]


def test_no_table_within_tolerance_is_worse_than_the_certificate():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(40, 10, 600), "income": rng.lognormal(8, 1, 600), "debt": rng.random(600)})
    y = table["age"] / 10 - np.log(table["income"]) + 2 * table["debt"] + 0.3 * rng.normal(size=600) > -3
    model = RobustClassifier(steps=60, tolerances={"age": 2, "income": 200}).fit(table[:400], y[:400])
    held, y = table[400:], y[400:]
    moves = itertools.product(np.linspace(-2, 2, 3), np.linspace(-200, 200, 3), [0])
    truth = np.any([model.predict(held + np.array(move)) != y for move in moves], 0).mean()
    bound = model.ball_.worst_case_error(model, held, y)
    assert bound.observed < truth <= bound.value < 1.4 * truth and bound.lower <= bound.value
    assert model.ball_.worst_case_error(model, held, y, delta=0.05).status == "certificate"
    # With a gap that training never had, the model is no longer its network at one encoded row.
    gapped = held.assign(debt=np.nan)
    assert WassersteinBall(0.01).worst_case_error(model, gapped, y).status == "estimate"
    assert model.ball_.worst_case_error(model, gapped, y).value >= 1 - model.score(gapped, y)


def test_training_rows_are_recognised_beside_scores_that_come_from_their_labels():
    rng = np.random.default_rng(0)
    level = rng.integers(300, size=3000)
    table, y = pd.DataFrame({"shop": [f"s{n}" for n in level], "x": rng.normal(size=3000)}), level % 2
    model = RobustClassifier(steps=5).fit(table[:2500], y[:2500])
    assert model.scorers_ and bounds.certify(model, table[2500:], y[2500:]).status != "estimate"
    with pytest.raises(ValueError, match="training data"):
        bounds.certify(model, table[:500], y[:500])


def test_a_model_of_tags_gets_a_bound_but_no_worst_case():
    rows = np.random.default_rng(0).normal(size=(600, 3))
    tags = [np.array(list("abc"))[row > 0].tolist() for row in rows]
    model = RobustClassifier(steps=20).fit(rows[:300], tags[:300])
    bound = bounds.certify(model, rows[300:], [*tags[300:-1], None])
    assert bound.observed == approx(np.mean(model.predict(rows[300:-1]) != (rows[300:-1] > 0)))
    assert bound.observed < bound.value < bound.observed + 0.04 and bound.status == "certificate"
    with pytest.raises(TypeError, match="one class a row"):
        WassersteinBall(0.1).worst_case_error(model, rows[300:], tags[300:])
