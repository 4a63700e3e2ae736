"""The review queue alone, from features or from any model's probabilities."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from robustgen.core.examples import Examples
from robustgen.data.rows import plain_array
from robustgen.estimators.classifier import RobustClassifier
from robustgen.inspection.queue import index_of, issue_table
from robustgen.tasks.base import NETWORK
from robustgen.tasks.classes import Classes
from robustgen.tasks.labels import as_labels, classes_of


def find_label_issues(
    y: Any,
    X: Any = None,
    *,
    pred_probs: Any = None,
    classes: Any = None,
    method: str = "posterior",
    random_state: Any = 0,
    **fit_arguments: Any,
) -> pd.DataFrame:
    """Find the labels that are probably wrong, from the features or from any model's probabilities.

    Parameters
    ----------
    y : labels, with None or NaN where there is none
    X : anything that `RobustClassifier` takes
    pred_probs : array or DataFrame, shaped (n, n_classes)
        Out-of-sample probabilities, such as those of ``cross_val_predict``, in place of `X`. One column is the chance
        of the second of two classes.
    classes : sequence, optional
        The class of each column of `pred_probs`. By default, its column names if they include the labels, and
        otherwise the sorted labels.
    method : {"posterior", "cleanlab"}
        "cleanlab" flags by confident learning; its `p_wrong` is one minus the given label's probability, which
        ranks rows but is not calibrated.
    random_state : int
    **fit_arguments
        `sample_weight`, `groups`, `verified` and `votes`, when `X` is given.

    Returns
    -------
    DataFrame
        In input order: ``given``, ``suggested``, ``p_wrong``, ``flagged`` and ``unfamiliar``.

    Examples
    --------
    >>> truth = np.arange(200) % 2
    >>> y = np.where(np.arange(200) < 20, 1 - truth, truth)
    >>> issues = find_label_issues(y, pred_probs=0.1 + 0.8 * np.eye(2)[truth])
    >>> issues.index[issues.flagged].tolist() == list(range(20))
    True
    """
    if method not in ("posterior", "cleanlab"):
        raise ValueError(f"method must be 'posterior' or 'cleanlab', got {method!r}.")
    if (X is None) == (pred_probs is None) or (X is None and fit_arguments):
        raise ValueError("Pass either X, with any of fit's arguments, or pred_probs.")
    index = index_of(X, y, pred_probs)
    if X is not None:
        model = RobustClassifier(random_state=random_state).fit(X, y, **fit_arguments)
        if method == "posterior":
            return model.label_issues_
        y, pred_probs, classes = model.label_issues_["given"], model.pred_probs_, model.classes_

    values = as_labels(y)
    probabilities, classes = _columns(values, pred_probs, classes)
    task = Classes(classes)
    examples = Examples.of(*task.code(values))
    given, labelled, n = examples.given, examples.labelled, len(examples)
    _warn_below_chance(probabilities, given)
    if method == "cleanlab":
        from cleanlab.filter import find_label_issues as confident_learning

        flagged = np.zeros(n, bool)
        flagged[labelled] = confident_learning(given[labelled], probabilities.T[labelled].astype(float), n_jobs=1)
        flagged &= ~np.asarray(fit_arguments.get("verified", False), bool)
        p_wrong = labelled * (1 - probabilities[given, np.arange(n)])
        return issue_table(task, examples, probabilities.T, p_wrong, index, flagged=flagged)
    verdict = task.judge(examples, {NETWORK: probabilities.T + np.float32(1e-4)}, 0)
    return issue_table(task, examples, verdict.posterior, verdict.p_wrong, index)


def _columns(values: np.ndarray, pred_probs: Any, classes: Any) -> tuple[np.ndarray, np.ndarray]:
    """`pred_probs` as ``(n_classes, n)``, and the class of each of its rows."""
    table = plain_array(pred_probs)
    if table.ndim == 1 or table.shape[1:] == (1,):  # The chance of the second of two classes.
        table = np.c_[1 - table.astype(float), table]
    probabilities = check_array(table, dtype=np.float32, order="F", ensure_min_features=2, input_name="pred_probs").T
    if probabilities.shape[1] != len(values):
        raise ValueError(f"pred_probs has {probabilities.shape[1]} rows, but there are {len(values)} labels.")
    if probabilities.min() < -1e-6 or np.abs(probabilities.sum(0) - 1).max() > 0.02:
        raise ValueError("Each row of pred_probs must hold probabilities that sum to 1.")
    if classes is None:
        classes = classes_of(values)
        if isinstance(pred_probs, pd.DataFrame) and set(classes.tolist()) <= set(pred_probs.columns):
            classes = pred_probs.columns
    if not len(set(classes)) == len(classes) == len(probabilities):
        raise ValueError(
            f"pred_probs has {len(probabilities)} columns for {len(set(classes))} classes. "
            "Pass classes= with the class of each column."
        )
    return probabilities, np.asarray(classes)


def _warn_below_chance(probabilities: np.ndarray, given: np.ndarray) -> None:
    rows = np.flatnonzero(given >= 0)[:: 1 + len(given) // 20_000]
    if not len(rows):
        raise ValueError("y has no labels.")
    sample, k = probabilities[:, rows], len(probabilities)
    sizes = np.bincount(given[rows], minlength=k)
    own = np.bincount(given[rows], sample[given[rows], np.arange(len(rows))], k) / sizes.clip(1)
    if (own < sample.mean(1) - 3 * sample.std(1) / np.sqrt(sizes.clip(1)))[sizes > 0].any():
        warnings.warn(
            "For some classes, pred_probs agrees with the labels less often than chance. "
            "Its columns may be in another order: name them with classes=.",
            stacklevel=3,
        )
