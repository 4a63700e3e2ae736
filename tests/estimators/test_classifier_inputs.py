"""The awkward inputs that people bring."""

import subprocess
import tracemalloc
import warnings
from multiprocessing.process import BaseProcess

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs

from robustgen import RobustClassifier, find_label_issues


def quick(**settings):
    return RobustClassifier(steps=40, backbone=None, **settings)


@pytest.mark.parametrize(
    "names", [["no", "yes"], [False, True], [1, 2], [-1, 1], pd.Categorical(["z", "a"], ["z", "a"])]
)
def test_labels_come_back_as_they_were_given(blobs, names):
    X, _, truth = blobs
    y = pd.Series(names)[truth % 2]
    model = quick().fit(X, y)
    assert (model.predict(X) == y).mean() > 0.98 and (model.label_issues_.suggested == y.to_numpy()).mean() > 0.98
    assert model.label_issues_.given.tolist() == y.tolist()
    assert type(model.predict(X).tolist()[0]) is type(y.tolist()[0])


def test_tiny_classes_get_one_warning_and_are_kept():
    X, y = make_blobs([100, 100, 2, 1], centers=6 * np.eye(4), random_state=0)
    with pytest.warns(UserWarning, match="fewer than 5 rows") as caught:
        model = RobustClassifier().fit(X, y)
    assert len(caught) == 1
    assert not model.label_issues_.flagged[y > 1].any() and (model.predict(X[y > 1]) == y[y > 1]).all()


@pytest.mark.parametrize(
    "hide",
    [
        lambda y, gone: np.where(gone, np.nan, y),
        lambda y, gone: [np.nan if g else str(v) for v, g in zip(y, gone, strict=True)],
        lambda y, gone: np.where(gone, "", y.astype(str)),
        lambda y, gone: pd.Series(y, dtype="Int64").mask(gone),
    ],
)
def test_rows_without_labels_get_suggestions_and_no_flags(blobs, hide):
    X, y, truth = blobs
    gone = np.arange(600) % 2 == 0
    issues = quick().fit(X, hide(y, gone)).label_issues_[gone]
    assert issues.given.isna().all() and not issues.flagged.any()
    assert (issues.suggested.astype(int) == truth[gone]).mean() > 0.97


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.zeros(20), "one class"),
        (np.linspace(0, 1, 20), "continuous"),
        (np.arange(40).reshape(20, 2) % 3, "tags as 0 and 1"),
        ([], "0 sample"),
        ([None] * 20, "at least 2 classes"),
        (np.arange(19) % 2, "inconsistent"),
        (np.arange(6000), "limit is 5,000"),
    ],
)
def test_unusable_targets_are_refused_with_the_cause(y, cause):
    with pytest.raises(ValueError, match=cause):
        quick().fit(np.arange(40.0).reshape(20, 2), y)


def test_a_messy_frame_keeps_its_index_and_is_matched_by_name(blobs):
    X, y, truth = blobs
    frame = pd.DataFrame(
        {
            "id": [f"row-{i}" for i in range(600)],
            "size": np.where(np.arange(600) % 9 == 0, np.nan, X[:, 0]),
            "colour": np.array(["red", "green", "blue"])[truth],
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(X[:, 1], "D"),
            "same": 1,
        },
        np.arange(600)[::-1] // 2,
    )
    model = quick().fit(frame, y)
    assert model.label_issues_.index.equals(frame.index) and list(model.feature_names_in_) == list(frame)
    assert model.score(frame.iloc[:, ::-1].assign(extra=0), truth) > 0.98
    assert list(model.sample(3, frame, y)[0]) == list(frame)
    with pytest.raises(ValueError, match="colour"):
        model.predict(frame.drop(columns="colour"))


def test_wide_sparse_rows_and_free_text():
    rng, truth = np.random.default_rng(0), np.arange(300) % 2
    words = np.c_[rng.integers(20, 50_000, (300, 12)), rng.integers(0, 10, (300, 3)) + 10 * truth[:, None]]
    matrix = sparse.csr_array((np.ones(words.size), (np.arange(300).repeat(15), words.ravel())), (300, 50_000))
    for X in matrix, [" ".join(f"w{word}" for word in row) for row in words]:
        assert quick().fit(X[:200], truth[:200]).score(X[200:], truth[200:]) > 0.9


@pytest.mark.parametrize("change", [lambda X: X * 1e-9, lambda X: X * 1e12, lambda X: np.r_[[[1e30] * 4], X[1:]]])
def test_units_and_an_outlier_do_not_matter(blobs, change):
    X, y, truth = blobs
    assert quick().fit(change(X), y).score(change(X), truth) > 0.98


@pytest.mark.parametrize("grouped", [True, False])
def test_copies_and_groups_cannot_vouch_for_each_other(blobs, grouped):
    X, y, truth = (part[:150].repeat(4, 0) for part in blobs)
    rng = np.random.default_rng(0)
    X = np.c_[X, rng.normal(size=(150, 30)).repeat(4, 0)] + grouped * 1e-3 * rng.normal(size=(600, 34))
    model = RobustClassifier().fit(X, y, groups=np.arange(600) // 4 if grouped else None)
    assert model.label_issues_.flagged[y != truth].mean() > 0.85


def test_a_rare_clean_class_is_not_called_noise():
    X, y = make_blobs([4990, 10], centers=[[0, 0, 0], [3, 3, 0]], random_state=0)
    model = RobustClassifier().fit(X, y)
    assert model.label_issues_.flagged[y == 1].sum() <= 1
    assert model.predict(np.random.default_rng(0).normal([3, 3, 0], 1, (200, 3))).mean() > 0.55


@pytest.mark.parametrize("seed", range(3))
def test_overlap_is_not_noise(seed):
    X, y = make_blobs(2000, centers=[[0, 0], [1.7, 0]], random_state=seed)  # The Bayes error is 20%.
    assert RobustClassifier().fit(X, y).label_issues_.flagged.mean() < 0.03


def test_zero_weight_means_absent(blobs):
    X, y, _ = blobs
    kept = np.arange(600) % 3 > 0
    weighted = quick().fit(np.where(kept[:, None], X, 50 * X), np.where(kept, y, 7), sample_weight=kept)
    removed = quick().fit(X[kept], y[kept])
    np.testing.assert_allclose(weighted.predict_proba(X), removed.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(weighted.label_issues_.p_wrong[kept], removed.label_issues_.p_wrong, atol=1e-6)


def test_class_and_sample_weights_move_the_boundary():
    X, y = make_blobs([900, 100], centers=[[0], [2]], random_state=0)
    between = [[1.4]]  # The boundary is at 2.1 for these shares, and at 1 for equal ones.
    assert RobustClassifier().fit(X, y).predict(between) == 0
    assert RobustClassifier(class_weight="balanced").fit(X, y).predict(between) == 1
    assert RobustClassifier(class_weight={1: 9}).fit(X, y).predict(between) == 1
    assert RobustClassifier().fit(X, y, sample_weight=1 + 8 * y).predict(between) == 1


def test_rows_of_no_class_are_marked_and_not_relabelled(blobs):
    X, y, _ = blobs
    strays = np.random.default_rng(0).normal(-30, 5, (12, 4))
    issues = quick().fit(np.r_[strays, X], np.r_[np.arange(12) % 3, y]).label_issues_
    assert issues.unfamiliar[:12].all() and not issues.flagged[:12].any() and issues.unfamiliar[12:].mean() < 0.01


@pytest.mark.parametrize(("n", "width"), [(1000, 5), (300, 200), (300, 600)])
def test_unrelated_labels_give_the_class_shares(n, width):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2 * n, width)), rng.choice(3, n, p=[0.6, 0.3, 0.1])
    with pytest.warns(UserWarning, match="no better than chance"):
        model = RobustClassifier().fit(X[:n], y)
    assert not model.label_issues_.flagged.any()
    np.testing.assert_allclose(model.predict_proba(X[n:]) - np.bincount(y) / n, 0, atol=0.02)


def test_a_pattern_that_only_the_network_sees_is_not_mistaken_for_chance():
    X = np.random.default_rng(0).normal(size=(3000, 6))
    y = X[:, :3].prod(1) > 0
    with warnings.catch_warnings(action="error"):
        model = RobustClassifier().fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.75
    assert np.mean(model.pred_probs_.argmax(1) == y[:2000]) > 0.6


def test_no_process_is_started(blobs, monkeypatch):
    """A script without a main guard would run again in each child, wherever processes are spawned."""
    monkeypatch.setattr(BaseProcess, "start", lambda _: pytest.fail("A process was started."))
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("A program was started."))
    X, y, _ = blobs
    model = quick().fit(X, y)
    assert find_label_issues(y, pred_probs=model.pred_probs_, method="cleanlab").flagged.any()


def test_memory_for_many_classes_is_a_few_arrays_of_rows_by_classes():
    X, y = make_blobs(4000, 20, centers=400, random_state=0)
    tracemalloc.start()
    model = RobustClassifier(steps=60).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25 * 4 * 4000 * 400  # At this rate, 20,000 rows by 2,000 classes take 4 GB.
    assert model.score(X, y) > 0.9
