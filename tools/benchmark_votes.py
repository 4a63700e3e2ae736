"""Compare ways to merge several annotators' votes. Usage: python tools/benchmark_votes.py FILE.npz ...

A file holds X_train, votes (rows by annotators, with -1 for none), y_true, X_test and y_test. It needs crowd-kit.
Each rival's labels train a logistic regression with a tuned penalty, which also gives cleanlab its probabilities.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from crowdkit.aggregation import DawidSkene, MajorityVote
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from robustgen import RobustClassifier


def errors(path):
    data = np.load(path)
    X, X_test, votes = data["X_train"].astype("f4"), data["X_test"].astype("f4"), data["votes"].astype(int)
    rows, people = np.nonzero(votes >= 0)
    cast = pd.DataFrame({"task": rows, "worker": people, "label": votes[rows, people]})
    linear = make_pipeline(
        StandardScaler(), LogisticRegressionCV(alphas=[1000, 100, 10, 1], cv=3, scoring="neg_log_loss")
    )

    merged = {"majority": MajorityVote(), "Dawid-Skene": DawidSkene(n_iter=100)}
    labels = {name: way.fit_predict(cast).sort_index().to_numpy(int) for name, way in merged.items()}
    chances = cross_val_predict(linear, X, labels["majority"], method="predict_proba")
    table = pd.DataFrame(votes).where(votes >= 0).dropna(axis=1, how="all")
    found = get_label_quality_multiannotator(table, chances, verbose=False)
    labels["cleanlab"] = found["label_quality"]["consensus_label"].to_numpy(int)
    models = {name: clone(linear) if np.ptp(y) else DummyClassifier() for name, y in labels.items()}
    predictions = {name: models[name].fit(X, y).predict(X_test) for name, y in labels.items()}

    model = RobustClassifier().fit(X, votes=votes)
    labels["robustgen"], predictions["robustgen"] = model.label_issues_["suggested"], model.predict(X_test)
    for name in labels:
        wrong, missed = np.mean(labels[name] != data["y_true"]), np.mean(predictions[name] != data["y_test"])
        yield {"set": Path(path).stem, "way": name, "label error": 100 * wrong, "test error": 100 * missed}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = pd.DataFrame([row for path in sys.argv[1:] for row in errors(path)])
    print(results.pivot_table(["label error", "test error"], "way", "set", sort=False).round(1).to_string())
