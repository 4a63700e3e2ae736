"""Tables whose labels are right, however hard they are to predict."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from robustgen import RobustClassifier
from robustgen.data.corruptions import symmetric_noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def left_alone(model):
    return model.label_issues_.flagged.mean() < 0.02 and model.noise_rate_range_[0] == 0


@pytest.mark.parametrize(("base", "slope", "ceiling"), [(-3.2, 0.9, 1), (-1.0, 0.9, 1), (-3.0, 2.5, 0.7)])
def test_uncertain_events_get_their_chances(base, slope, ceiling):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 5))
    chance = ceiling * expit(base + slope * X[:, 0])
    model = RobustClassifier().fit(X[:3000], rng.random(3000) < chance[:3000])
    assert left_alone(model) and np.abs(model.predict_proba(X[3000:])[:, 1] - chance[3000:]).mean() < 0.03


def test_a_long_table_of_uncertain_events_gets_their_chances():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(33_000, 4))
    chance = expit(X[:, 0] + X[:, 1] * X[:, 2])
    model = RobustClassifier(steps=150).fit(X[:30_000], rng.random(30_000) < chance[:30_000])
    assert left_alone(model) and np.abs(model.predict_proba(X[30_000:])[:, 1] - chance[30_000:]).mean() < 0.04


@pytest.mark.parametrize(("grades", "blur"), [(5, 0.3), (5, 0.5), (8, 0.3)])
def test_the_middle_grades_of_a_rating_are_not_noise(grades, blur):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    model = RobustClassifier().fit(X, pd.qcut(X[:, 0] + blur * rng.normal(size=3000), grades, labels=False))
    assert left_alone(model) and len(set(model.predict(X))) == grades


def test_noise_on_a_rating_is_not_taken_to_include_its_overlap():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    truth = pd.qcut(np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=3000), 7, labels=False)
    assert RobustClassifier().fit(X, symmetric_noise(truth, 0.2)).noise_rate_ < 0.42


def test_heavy_weights_on_a_rare_class_leave_the_features_in_use():
    rng = np.random.default_rng(0)
    y = np.arange(2000) < 20
    model = RobustClassifier().fit(rng.normal(size=(2000, 3)) + 0.7 * y[:, None], y, sample_weight=np.where(y, 99, 1))
    common, rare = (model.predict_proba(rng.normal(size=(1000, 3)) + shift)[:, 1].mean() for shift in (0, 0.7))
    assert rare > common + 0.1


def test_a_rare_class_is_not_taught_away():
    rng = np.random.default_rng(0)
    y = np.arange(2000) < 20
    model = RobustClassifier().fit(rng.normal(size=(2000, 6)) + 1.7 * y[:, None], y)
    assert model.predict(rng.normal(size=(1000, 6)) + 1.7).mean() > 0.6  # The best rule finds 83%.


def test_irrelevant_columns_do_not_hide_a_ring():
    X = np.random.default_rng(0).normal(size=(5000, 120))
    y = np.hypot(X[:, 0], X[:, 1]) < 1.2
    assert RobustClassifier().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.94


def test_a_rule_of_thresholds_is_learned_nearly_as_trees_learn_it():
    X = np.random.default_rng(0).lognormal(size=(7000, 8))
    y = (X[:, 0] > 1.3) & (X[:, 1] < 2) | (X[:, 2] > 0.5) & (X[:, 2] < 0.7) | (X[:, 3] > 5)
    model = RobustClassifier().fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.98 and left_alone(model)  # Ramps at quantiles alone reach 96%.


def test_a_threshold_among_the_small_values_of_a_long_tail_is_learned():
    X = np.random.default_rng(0).lognormal(0, 6, (3000, 3))
    y = X[:, 0] * X[:, 1] > 1e-3
    model = RobustClassifier().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.95 and left_alone(model)


def test_a_level_that_all_columns_share_does_not_hide_their_differences():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3000, 6))
    X, y = z + 50 * rng.normal(size=(3000, 1)), z[:, 0] - z[:, 1] > z[:, 2] - z[:, 3]
    model = RobustClassifier().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.95 and left_alone(model)
    x = model.encode(X[:50])
    members = torch.stack([member(x) for member in model.network_.unstack()])  # What the certificates are about.
    torch.testing.assert_close(members.mean(0), model.network_(x), atol=1e-2, rtol=0)


def test_a_heap_of_zeros_may_be_measured_with_a_slight_error():
    rng, y = np.random.default_rng(0), np.arange(4000) % 2
    X = rng.exponential(size=(4000, 10)) * (rng.random((4000, 10)) < np.where(y[:, None], 0.4, 0.05))
    model, blurred = RobustClassifier().fit(X[:1000], y[:1000]), X + rng.normal(0, 0.03, X.shape)
    assert model.score(blurred[1000:], y[1000:]) > model.score(X[1000:], y[1000:]) - 0.02


def test_the_estimate_of_accuracy_counts_no_level_that_the_model_cannot_keep():
    rng = np.random.default_rng(0)
    patient, label = rng.integers(1000, size=6000), rng.integers(2, size=1000)
    X, y = pd.DataFrame({"patient": [f"p{n}" for n in patient], "pulse": rng.normal(size=6000)}), label[patient]
    model = RobustClassifier().fit(X[:2000], y[:2000])
    best = 1 - (1 + 2) * np.exp(-2) / 2  # With two visits on average, so many patients are kept. The rest are a toss.
    assert [model.accuracy_, model.score(X[2000:], y[2000:])] == pytest.approx([best, best], abs=0.04)
    assert left_alone(model)


def test_a_lookup_of_repeated_rows_is_learned():
    product, label = np.tile(np.arange(60), 10), np.random.default_rng(0).integers(3, size=60)
    X = pd.DataFrame({"product": [f"p{number}" for number in product]})
    model = RobustClassifier().fit(X, label[product])
    assert model.score(X, label[product]) > 0.97 and left_alone(model)


@pytest.mark.parametrize(
    "spell", ["shop {}".format, lambda code: 5000 + 3 * code, np.sin], ids=["text", "codes", "places"]
)
def test_hundreds_of_levels_are_signal(spell):
    rng = np.random.default_rng(0)
    shop, label = rng.integers(500, size=4500), rng.integers(2, size=500)
    X, y = pd.DataFrame({"shop": [spell(code) for code in shop], "size": rng.normal(size=4500)}), label[shop]
    model = RobustClassifier().fit(X[:3500], y[:3500])
    assert model.score(X[3500:], y[3500:]) > 0.95 and left_alone(model)


def test_a_few_codes_are_scored_but_a_count_is_not():
    rng = np.random.default_rng(0)
    X = rng.integers(20, size=(3000, 5))
    y = sum(rng.normal(size=20)[codes] for codes in X.T[:4]) + X[:, 4] / 5 > 2
    model = RobustClassifier().fit(X[:1500], y[:1500])
    assert len(used := model.scorers_[0].used) >= 3 and 4 not in used
    assert model.score(X[1500:], y[1500:]) > 0.89  # Unscored, 85%.


def test_the_scores_of_one_code_for_many_classes_do_not_drown_the_other_columns():
    rng = np.random.default_rng(0)
    y = rng.integers(20, size=4000)
    X = pd.DataFrame(rng.normal(size=(20, 3, 6))[y, rng.integers(3, size=4000)] + 0.3 * rng.normal(size=(4000, 6)))
    shops = X.assign(**{name: (3 * y + rng.integers(25, size=4000)) * 37 % 83 for name in "ab"}).rename(columns=str)
    with_shops, without = (RobustClassifier().fit(each[:2000], y[:2000]) for each in (shops, X))
    assert with_shops.scorers_ and with_shops.score(shops[2000:], y[2000:]) > without.score(X[2000:], y[2000:])


COLUMNS = {
    "constant": lambda rng, n: np.ones(n),
    "long tail": lambda rng, n: rng.lognormal(0, 4, n),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.03),
    "mostly gaps": lambda rng, n: np.where(rng.random(n) < 0.9, np.nan, rng.normal(size=n)),
    "count": lambda rng, n: rng.poisson(1, n),
    "identifier": lambda rng, n: rng.permutation(n),
    "flag": lambda rng, n: rng.random(n) < 0.1,
    "level": lambda rng, n: np.char.add("v", rng.zipf(1.5, n).astype(str)),
    "day": lambda rng, n: pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
    "tiny": lambda rng, n: 1e-9 * rng.normal(size=n),
}


@pytest.mark.parametrize("seed", range(16))
def test_an_odd_table_never_ends_below_the_majority_class(seed):
    rng = np.random.default_rng(seed)
    n, k, strength = rng.choice([60, 200, 600]), rng.choice([2, 2, 3, 6]), rng.choice([0, 0.5, 2])
    X = pd.DataFrame({name: COLUMNS[name](rng, n + 2000) for name in rng.choice([*COLUMNS], 5, False).tolist()})
    X["hint"] = rng.normal(size=len(X)).round(rng.choice([0, 4]))
    logits = np.log(rng.dirichlet([3] * k)) + strength * np.outer(X["hint"], rng.normal(size=k))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    model = RobustClassifier(random_state=seed).fit(X[:n], y[:n])
    low, high = model.noise_rate_range_
    assert 0 <= low <= model.noise_rate_ <= high <= 1
    np.testing.assert_allclose(model.predict_proba(X[n:]).sum(1), 1, atol=1e-5)
    # The majority of so few labels is itself uncertain by this much.
    assert model.score(X[n:], y[n:]) > np.mean(y[n:] == np.bincount(y[:n]).argmax()) - 0.4 / np.sqrt(n)
