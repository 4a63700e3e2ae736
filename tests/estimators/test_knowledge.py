"""What a user can tell a fit: the noise, checked labels, and who gave each label."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from robustgen import RobustClassifier
from robustgen.data.corruptions import matrix_noise, symmetric_noise


@pytest.fixture(scope="module")
def uncertain():
    """X, each row's chance of class 1, and its class."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    chance = expit(1.3 * X[:, 0] - 0.5)
    return X, chance, (rng.random(4000) < chance).astype(int)


@pytest.mark.parametrize("noise", [0.25, [[1, 0], [0.4, 0.6]]])
def test_known_noise_gives_the_true_chances(uncertain, noise):
    X, chance, truth = uncertain
    y = symmetric_noise(truth, noise) if noise == 0.25 else matrix_noise(truth, noise)
    model = RobustClassifier(noise=noise).fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - chance).mean() < 0.06
    assert model.noise_rate_ == pytest.approx(np.mean(y != truth), abs=0.02)


def test_no_noise_means_no_flags(blobs):
    model = RobustClassifier(noise="none", steps=40).fit(*blobs[:2])
    assert model.noise_rate_range_ == pytest.approx((0, 0), abs=1e-6) and not model.label_issues_.flagged.any()


@pytest.mark.parametrize("noise", ["some", 0.7, True, np.eye(2), np.ones((3, 3))])
def test_impossible_noise_is_refused(blobs, noise):
    with pytest.raises(ValueError, match="noise must be"):
        RobustClassifier(noise=noise).fit(*blobs[:2])


def test_verifying_every_positive_finds_the_unlabelled_ones():
    rng = np.random.default_rng(0)
    truth = rng.random(2000) < 0.3
    X, y = rng.normal(size=(2000, 4)) + 2.0 * truth[:, None], truth & (rng.random(2000) < 0.35)
    assert RobustClassifier().fit(X, y, verified=y).score(X, truth) > 0.93


def test_the_review_loop_finds_a_rule_that_labels_alone_cannot():
    X = np.random.default_rng(0).normal(size=(2000, 4))
    truth = (X[:, 0] > 0).astype(int)
    y, corrections = truth * (X[:, 1] < 0.5), np.full(2000, np.nan)
    first = model = RobustClassifier().fit(X, y)
    for _ in range(2):
        rows = model.next_to_review(80)
        assert np.isnan(corrections[rows]).all() and len(set(rows)) == 80
        corrections[rows] = truth[rows]
        model = RobustClassifier().fit(X, y, corrections=corrections)
    wrong, checked, review = y != truth, ~np.isnan(corrections), model.review_
    assert first.score(X, truth) < 0.87 and model.score(X, truth) > 0.95
    assert (review.checked, review.found) == (160, np.sum(wrong & checked))
    assert review.remaining == pytest.approx(np.sum(wrong & ~checked), rel=0.2)
    assert model.noise_rate_ == pytest.approx(wrong.mean(), abs=0.03)


@pytest.mark.parametrize("way", ["corrections", "verified"])
def test_checking_the_top_of_the_queue_does_no_harm(uncertain, way):
    X, chance, truth = uncertain
    y = symmetric_noise(truth, 0.2)
    first = RobustClassifier().fit(X, y)
    top = first.label_issues_.p_wrong.rank(ascending=False, method="first").to_numpy() <= 300
    if way == "verified":
        second = RobustClassifier().fit(X, np.where(top, truth, y), verified=top)
    else:
        second = RobustClassifier().fit(X, y, corrections=np.where(top, truth, np.nan))
    before, after = (np.where(model.predict(X), chance, 1 - chance).mean() for model in (first, second))
    assert after > before - 0.005


def test_an_annotator_who_swaps_two_classes_is_found_and_is_never_a_feature(blobs):
    X, _, truth = blobs
    table = pd.DataFrame(X).add_prefix("x").assign(annotator=np.resize(list("pqrs"), len(X)))
    y = np.where((table.annotator == "s") & (truth < 2), 1 - truth, truth)
    with pytest.warns(UserWarning, match="name who gave the label"):
        RobustClassifier(steps=20).fit(table, y)
    model = RobustClassifier().fit(table, y, annotator="annotator")
    assert model.annotator_quality_.idxmin() == "s" and "annotator" not in model.feature_names_in_
    assert (model.label_issues_.flagged == (y != truth)).mean() > 0.99


@pytest.mark.parametrize("people", [3, 7])
def test_one_row_for_each_annotation_counts_as_votes(uncertain, people):
    X, _, truth = (each[:500].repeat(people, axis=0) for each in uncertain)
    y = symmetric_noise(truth, 0.15)
    issues = RobustClassifier(steps=60).fit(X, y, annotator=np.arange(len(y)) % people).label_issues_
    assert np.mean(issues.suggested == truth) > 0.92


@pytest.mark.parametrize("values", [8, 25])
def test_people_who_are_alike_by_chance_are_not_one_item(values):
    rng = np.random.default_rng(0)
    X = rng.integers(values, size=(1500, 3))
    y = 3 * (X[:, 0] + X[:, 1]) / values + rng.logistic(size=1500) > 3
    model = RobustClassifier(steps=60).fit(X, y, annotator=rng.integers(300, size=1500))
    assert model.label_issues_.flagged.mean() < 0.02


def test_the_accuracy_is_that_of_the_decisions_that_class_weights_lead_to():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 2))
    y = X[:, 0] + rng.logistic(size=8000) > 2.5
    model = RobustClassifier(class_weight="balanced", noise="none", steps=100).fit(X[:4000], y[:4000])
    assert model.accuracy_ == pytest.approx(model.score(X[4000:], y[4000:]), abs=0.04) and model.accuracy_ < 0.75


def test_minus_one_is_a_vote_among_two_values_and_is_questioned_as_a_label(blobs):
    X, _, truth = blobs
    sign = np.where(truth == 0, 1, -1)
    votes = np.column_stack([symmetric_noise(sign, 0.15, seed) for seed in range(3)])
    assert RobustClassifier(steps=40).fit(X, votes=votes).score(X, sign) > 0.97
    with pytest.warns(UserWarning, match="-1 was taken as a class"):
        RobustClassifier(steps=20).fit(X, np.where(np.arange(600) % 2, -1, truth))
