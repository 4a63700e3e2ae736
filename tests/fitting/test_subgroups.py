from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

from robustgen import RobustClassifier
from robustgen.core.examples import Examples
from robustgen.fitting.subgroups import tilts_for
from robustgen.inspection.slices import weak_slices

BEST = ndtr(-1)  # The classes lie two standard deviations apart, so both err this often at the midpoint.


def sites(n, seed):
    """Class 1 is rare at one site, and common at the other."""
    rng = np.random.default_rng(seed)
    site = (rng.random(n) < 0.4).astype(int)
    rate = np.array([0.12, 0.85])[site]
    y = (rng.random(n) < rate).astype(int)
    x = 2 * y - 1 + rng.normal(size=n)
    return (
        pd.DataFrame({"x": x, "site": np.array(["north", "south"])[site]}),
        y,
        expit(2 * x + np.log(rate / (1 - rate))),
    )


def errors(predicted, X, y):
    return pd.Series(predicted != y).groupby([X["site"].to_numpy(), y]).mean()


def test_the_tilts_reach_the_minimax_error_of_two_gaussians():
    X, y, p = sites(20_000, 0)
    site, prior = (X["site"] == "south").to_numpy(int), np.c_[1 - p, p]
    examples = replace(Examples.of(y, y >= 0), subgroups=site)
    tilts = tilts_for(examples, SimpleNamespace(prior=prior, posterior=np.eye(2)[y]))
    assert errors(prior.argmax(1), X, y).max() > 0.45
    assert errors((prior * tilts[site]).argmax(1), X, y).max() == pytest.approx(BEST, abs=0.035)


def test_a_pair_that_does_not_exist_is_not_served():
    X, y, p = sites(4000, 0)
    site = np.where((y == 0) & (p < 0.05), 2, X["site"] == "south")
    posterior, prior = 0.998 * np.eye(2)[y] + 0.001, np.c_[1 - p, p]
    examples = replace(Examples.of(y, y >= 0), subgroups=site)
    tilts = tilts_for(examples, SimpleNamespace(prior=prior, posterior=posterior))
    assert (prior * tilts[site]).argmax(1)[site == 2].mean() < 0.02


def test_a_fit_on_noisy_labels_serves_the_worst_pair_and_reports_each_subgroup():
    (X, truth, _), (X_test, y_test, _) = sites(3000, 0), sites(20_000, 1)
    y = truth ^ (np.random.default_rng(2).random(3000) < 0.1)
    model = RobustClassifier(steps=150).fit(X, y, subgroups=X["site"])
    predicted, table = model.predict(X_test), model.subgroups_.sort_index()
    assert errors(predicted, X_test, y_test).max() < BEST + 0.15
    assert table["rows"].to_dict() == X["site"].value_counts().to_dict()
    np.testing.assert_allclose(table["error"], pd.Series(predicted != y_test).groupby(X_test["site"]).mean(), atol=0.08)


@pytest.mark.parametrize(
    ("settings", "subgroups", "message"),
    [
        ({}, np.arange(600), "too many"),
        ({}, [0, 1], "one entry"),
        ({"class_weight": "balanced"}, [0] * 600, "class_weight"),
    ],
)
def test_bad_subgroups_are_named(blobs, settings, subgroups, message):
    with pytest.raises(ValueError, match=message):
        RobustClassifier(**settings).fit(*blobs[:2], subgroups=subgroups)


@pytest.mark.parametrize("planted", [True, False])
def test_a_planted_weak_slice_is_found_and_none_is_invented(planted):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"shop": rng.choice(list("abcd"), 2000), "size": rng.integers(4, size=2000), "z": rng.normal(size=2000)}
    )
    truth, weak = rng.integers(2, size=2000), (X["shop"] == "c") & (X["size"] > 1) & planted
    X["x"] = np.where(weak, rng.integers(2, size=2000), truth)
    found = weak_slices(RobustClassifier(steps=60).fit(X, truth ^ (rng.random(2000) < 0.05)), X)
    assert [set(name.split(" and ")) for name in found.index] == [{"shop = c", "size > 1"}] * planted
    assert found["rows"].sum() == weak.sum() and (found["error"] > 0.25).all()
