import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from robustgen import RobustClassifier, find_label_issues


@pytest.fixture(scope="module")
def pred_probs(blobs):
    return cross_val_predict(LogisticRegression(), *blobs[:2], method="predict_proba")


@pytest.mark.parametrize("method", ["posterior", "cleanlab"])
@pytest.mark.parametrize("source", ["X", "pred_probs"])
def test_planted_errors_are_found(blobs, pred_probs, method, source):
    X, y, truth = blobs
    y = pd.Series(y, index=np.arange(600) + 7)
    issues = find_label_issues(y, method=method, **{source: X if source == "X" else pred_probs})
    assert issues.index.equals(y.index) and list(issues)[:4] == ["given", "suggested", "p_wrong", "flagged"]
    assert (issues.flagged == (y != truth)).mean() > 0.95 and (issues.suggested == truth).mean() > 0.95


def test_columns_are_matched_by_name_or_by_classes(blobs, pred_probs):
    _, y, truth = blobs
    names, shuffled = np.array(["a", "b", "c"]), np.c_[pred_probs[:, [1, 2, 0]], np.zeros(600)]
    by_name = find_label_issues(names[y], pred_probs=pd.DataFrame(shuffled, columns=list("bcad")))
    pd.testing.assert_frame_equal(by_name, find_label_issues(names[y], pred_probs=shuffled, classes=list("bcad")))
    assert (by_name.suggested == names[truth]).mean() > 0.97
    with pytest.raises(ValueError, match="classes="):
        find_label_issues(y, pred_probs=shuffled)
    with pytest.warns(UserWarning, match="less often than chance"):
        find_label_issues(y, pred_probs=pred_probs[:, [1, 0, 2]])


@pytest.mark.parametrize("change", [lambda p: 2 * p, lambda p: p[1:], lambda p: p * np.nan, lambda p: None])
def test_bad_probabilities_are_refused(blobs, pred_probs, change):
    with pytest.raises(ValueError, match="pred_probs"):
        find_label_issues(blobs[1], pred_probs=change(pred_probs))


@pytest.mark.filterwarnings("ignore")
def test_out_of_sample_probabilities_feed_cleanlab(blobs):
    from cleanlab.filter import find_label_issues as confident_learning

    X, y, truth = blobs
    flagged = confident_learning(y, RobustClassifier(steps=40).fit(X, y).pred_probs_, n_jobs=1)
    assert (flagged == (y != truth)).mean() > 0.95
