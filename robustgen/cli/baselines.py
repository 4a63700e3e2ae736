"""The models that a fit can be compared with."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from robustgen.cli.loading import Input
from robustgen.cli.output import say
from robustgen.estimators.classifier import RobustClassifier

PLAIN = {"radius": 0, "tolerances": None, "rectify": False, "noise": "auto", "mixup": False, "checkpoint": None}


def baselines(
    names: Collection[str], model: RobustClassifier, X: Input, y: np.ndarray, X_test: Input
) -> dict[str, np.ndarray]:
    """Train the named rivals of `model` on the labelled rows of `X`, and return their predictions for `X_test`."""
    predictions = {}
    # Warnings would repeat the main fit's, or be about settings that are not the user's.
    with warnings.catch_warnings(action="ignore"):
        if "plain" in names:
            plain = clone(model).set_params(**{name: PLAIN[name] for name in PLAIN.keys() & model.get_params()})
            predictions["the same network, trained plainly"] = plain.fit(X, y).predict(X_test)
        if "cleanlab" in names:
            predictions |= _cleanlab(model, X, y, X_test)
    return predictions


def _cleanlab(model: RobustClassifier, X: Input, y: np.ndarray, X_test: Input) -> dict[str, np.ndarray]:
    """cleanlab needs numbers, so it gets the features that robustgen's own network sees."""
    from cleanlab.classification import CleanLearning

    train, test = (model.encode(rows)[:].flatten(1).cpu().numpy() for rows in (X, X_test))
    codes, classes = pd.factorize(y, sort=True)
    rivals = {
        "cleanlab with logistic regression (its default)": LogisticRegression(max_iter=300),
        "cleanlab with a random forest": RandomForestClassifier(random_state=model.random_state),
    }
    if len(train) <= 5000:  # Often its best model on small data, but the time grows with the square of the rows.
        rivals["cleanlab with a support vector machine"] = CalibratedClassifierCV(SVC(C=3), ensemble=False)
    predictions = {}
    for name, rival in rivals.items():
        learner = CleanLearning(rival, seed=model.random_state, find_label_issues_kwargs={"n_jobs": 1})
        try:
            predictions[name] = classes[learner.fit(train[codes >= 0], codes[codes >= 0]).predict(test)]
        except ValueError as error:  # It refuses very rare classes, which must not cost the user the main fit.
            say(f"warning: {name} could not be trained: {error}", error=True)
    return predictions
