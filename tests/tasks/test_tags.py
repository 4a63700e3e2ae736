import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from robustgen import RobustClassifier, load
from robustgen.tasks.tags import Tags, are_tags

NAMES = np.array(["cat", "dog", "owl"])
TABLE = np.array([[1, 0, 0], [0, 0, 0], [0, 1, 1]])


def planted(n, sharpness, missed=0.0, seed=0):
    """Rows, each tag's chance, the true tags, and those that were given."""
    rng = np.random.default_rng(seed)
    chances = expit(sharpness * ((X := rng.normal(size=(n, 3))) - 0.4))
    truth = rng.random((n, 3)) < chances
    return X, chances, truth, truth & (rng.random((n, 3)) >= missed)


def judged(y, view, **per_row):
    task, examples = Tags.read(y, None, **per_row)
    return task.judge(examples, {"oracle": view}, 0)


@pytest.mark.parametrize(
    "y",
    [
        TABLE,
        TABLE.tolist(),
        TABLE > 0,
        sparse.coo_matrix(TABLE),
        pd.DataFrame(TABLE, columns=NAMES, dtype="Int8"),
        [["cat"], [], ["owl", "dog", "owl"]],
        pd.Series([{"cat"}, set(), {"owl", "dog"}], [7, 7, 1]),
        [(0,), (), np.array([2, 1])],
    ],
)
def test_every_form_of_tags_has_the_same_code(y):
    _, examples = Tags.read(y, None)
    assert are_tags(y) and examples.labelled.all() and examples.given.tolist() == TABLE.tolist()


@pytest.mark.parametrize("y", [["a", "b"], [["a"], ["b"]], np.ones((3, 1)), pd.DataFrame({"y": [1, 2]}), [1, None], []])
def test_a_column_is_one_class_a_row(y):
    assert not are_tags(y)


def test_gaps_are_unlabelled_and_columns_are_matched_by_name():
    task, examples = Tags.read([["cat"], None, [], ["owl", "dog"]], None)
    assert examples.labelled.tolist() == [True, False, True, True]
    given, labelled = task.code(pd.DataFrame([[1, 0, 0], [None] * 3], columns=NAMES[::-1]))
    assert given.tolist() == [[0, 0, 1], [0, 0, 0]] and labelled.tolist() == [True, False]
    for y, cause in (([["bat"]], "'bat' is not among"), ([[1, None, 0]], "gaps beside"), (np.eye(2), "each of the 3")):
        with pytest.raises(ValueError, match=cause):
            task.code(y)


@pytest.mark.parametrize("sharpness", [0.5, 2, 8])
def test_right_tags_are_left_alone_however_hard_they_are(sharpness):
    _, chances, truth, _ = planted(3000, sharpness)
    verdict = judged(truth, chances)
    assert np.mean(verdict.p_wrong > 0.35) < 0.005 and np.abs(verdict.prior - chances).mean() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_events_whose_chances_level_off_are_not_missed_tags(seed):
    rng = np.random.default_rng(seed)
    chances = np.array([0.45, 0.7, 0.3]) * expit(2 * rng.normal(size=(3000, 3)) - [0, 1, 0]) ** [0.3, 1, 0.5]
    verdict = judged(rng.random((3000, 3)) < chances, chances)
    assert np.mean(verdict.p_wrong > 0.5) < 0.02 and np.abs(verdict.prior - chances).mean() < 0.05


def test_a_tag_that_the_features_hardly_predict_gets_the_rate_of_the_others():
    X, chances, _, _ = planted(4000, 8)
    chances[:, 2] = 0.2 + 0.2 * (X[:, 2] > 0)
    rng = np.random.default_rng(1)
    y = (rng.random(X.shape) < chances) & (rng.random(X.shape) > 0.2)
    assert judged(y, 0.8 * chances).findings["transition_matrix_"][:, 1, 0] == pytest.approx(0.2, abs=0.06)


def test_each_tag_has_its_own_rate():
    missed = np.array([0.4, 0.2, 0.0])
    _, chances, truth, y = planted(4000, 6, missed)
    verdict = judged(y, chances * (1 - missed))
    assert verdict.findings["transition_matrix_"][:, 1, 0] == pytest.approx(missed, abs=0.05)
    assert verdict.rate_range[0] < (y != truth).any(1).mean() < verdict.rate_range[1]


def test_checks_reveal_what_weak_features_hide():
    _, chances, truth, y = planted(2000, 1, 0.3)
    verdict = judged(y, 0.7 * chances, corrections=np.where(np.arange(2000)[:, None] < 300, truth, np.nan))
    assert verdict.rate == pytest.approx((y != truth).any(1).mean(), abs=0.05)
    assert verdict.p_wrong[:300].tolist() == (y != truth).any(1)[:300].tolist()


@pytest.mark.parametrize("classifier", [None, LogisticRegression()])
def test_missed_tags_are_named_and_learned_all_the_same(classifier, tmp_path):
    X, _, truth, y = planted(800, 30, 0.3)
    lists = [None, *(NAMES[row].tolist() for row in y[1:])]
    model = RobustClassifier(classifier=classifier, steps=80).fit(X, lists)
    assert model.classes_.tolist() == NAMES.tolist() and np.mean(model.predict(X) == truth) > 0.93
    issues = model.label_issues_
    assert issues.given[0] is None and not issues.flagged[0] and np.mean(issues.flagged == (y != truth).any(1)) > 0.9
    for column, tags in (("suggested", truth), ("doubtful", truth & ~y)):
        assert np.mean([set(names) == set(NAMES[row]) for names, row in zip(issues[column], tags, strict=True)]) > 0.85
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.find_label_issues(X, y).flagged.equals(model.find_label_issues(X, y).flagged)
    assert loaded.score(X, lists) == pytest.approx(np.mean((model.predict(X) == y)[1:].all(1)))
