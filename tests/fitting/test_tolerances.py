import numpy as np
import pandas as pd
import pytest
import torch

from robustgen import RobustClassifier, WassersteinBall, load

TOLERANCES = {"gauge": 30, "age": 2}


@pytest.fixture(scope="module")
def table():
    """The gauge tells the classes apart best, but only by less than its tolerance."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=800)
    X = pd.DataFrame(
        {
            "gauge": 1000 + 40 * y + rng.normal(0, 5, 800),
            "age": np.where(rng.random(800) < 0.1, np.nan, rng.integers(18, 80, 800)),
            "steady": 3 * y + rng.normal(size=800),
            "town": rng.choice(["a", "b"], 800),
        }
    )
    return X, y


@pytest.fixture(scope="module")
def model(table):
    return RobustClassifier(tolerances=TOLERANCES, steps=150).fit(*table)


def test_training_within_tolerances_gives_up_the_column_that_they_spoil(table, model):
    (X, y), plain = table, RobustClassifier(steps=60).fit(*table)
    ours, theirs = (
        np.any([m.predict(X.assign(gauge=X["gauge"] + off)) != y for off in range(-30, 31, 10)], 0).mean()
        for m in (model, plain)
    )
    assert ours < 0.15 and theirs > 2 * ours  # `steady` alone errs on 7%.
    bound = model.ball_.worst_case_error(model, X[:50], y[:50])
    assert bound == WassersteinBall(0, tolerances=TOLERANCES).worst_case_error(model, X[:50], y[:50])
    assert "'gauge' off by up to 30" in bound.distribution


def test_the_generator_goes_to_the_edge_in_the_columns_own_units_and_leaves_the_rest(table, model, tmp_path):
    X, y = table
    model.save(tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    moved, labels = loaded.sample(len(X), X, y)
    for name, amount in TOLERANCES.items():
        assert 0.9 * amount < (moved[name] - X[name]).abs().max() < 1.001 * amount
    assert (moved["age"].isna() == X["age"].isna()).all()
    np.testing.assert_allclose(moved["steady"], X["steady"], atol=1e-4)
    assert (moved["town"] == X["town"]).all() and (labels == y).all() and loaded.ball_ == model.ball_


def test_the_box_holds_every_row_within_tolerance_and_touches_its_corners(table, model):
    X, rng = table[0].copy(), np.random.default_rng(0)
    X.loc[:20, "steady"] = np.nan  # These cells are filled from those that move.
    low, high = model.tolerance_box(X, TOLERANCES)
    for shares in (*rng.uniform(-1, 1, (5, 2, len(X))), (-1, -1), (1, 1)):
        x = model.encode(X.assign(gauge=X["gauge"] + 30 * shares[0], age=X["age"] + 2 * shares[1]))
        assert ((low <= x) & (x <= high)).all()
    torch.testing.assert_close(x[21:], high[21:])
    torch.testing.assert_close(model.generator_.corners(model.encode(X))[:, 21:], torch.stack([low, high])[:, 21:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tolerances": {"gage": 1}}, "'gage', which is not among"),
        ({"tolerances": {"town": 1}}, "'town' was read as a category"),
        ({"tolerances": {"age": -1}}, "at least 0"),
        ({"tolerances": {"age": "2"}}, "finite number"),
        ({"tolerances": 2}, "must map columns"),
        ({"tolerances": {"age": 1}, "label_cost": 1}, "keep labels fixed"),
    ],
)
def test_bad_tolerances_are_named(table, settings, message):
    with pytest.raises(ValueError, match=message):
        RobustClassifier(**settings).fit(*table)


def test_a_long_tail_with_a_tolerance_is_moved_in_its_own_units():
    X = np.random.default_rng(0).lognormal(0, 3, (300, 2))
    model = RobustClassifier(tolerances={0: 0.5}, steps=2).fit(X, X[:, 0] > 1)
    small = X[X[:, 0] < 20]
    box = torch.stack(model.tolerance_box(small, {0: 0.5}))
    torch.testing.assert_close(model.generator_.corners(model.encode(small)), box)


def test_a_column_that_was_read_as_a_code_cannot_be_certified_until_it_is_given_a_tolerance():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(200, size=1500), rng.normal(size=1500)]
    y = rng.integers(2, size=200)[X[:, 0].astype(int)] ^ (X[:, 1] > 1)
    with pytest.raises(ValueError, match="reads 0 as a code"):
        RobustClassifier(steps=2).fit(X, y).tolerance_box(X, {0: 1})
    assert RobustClassifier(tolerances={0: 1}, steps=2).fit(X, y).tolerance_box(X, {0: 1})[0].shape == X.shape
