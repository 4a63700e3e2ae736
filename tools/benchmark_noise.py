"""Measure RobustClassifier on tables whose labels are spoiled on purpose.

python tools/benchmark_noise.py compare [--picture errors.png]    beside cleanlab and plain training
python tools/benchmark_noise.py ablation                          each ingredient
python tools/benchmark_noise.py bad-data                          other kinds of bad data

The tables come from OpenML, or with --tables FOLDER from NAME.npz files that hold X and y.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cleanlab.classification import CleanLearning
from sklearn.datasets import fetch_openml
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score
from sklearn.model_selection import train_test_split

from robustgen import RobustClassifier
from robustgen.data import corruptions

OPENML = {"adult": 1590, "letter": 6, "magic": 1120, "optdigits": 28, "phoneme": 1489, "satimage": 182, "spambase": 44}
NOISES = {
    "symmetric": lambda X, y, *rest: corruptions.symmetric_noise(y, *rest),
    "pair": lambda X, y, *rest: corruptions.pair_noise(y, *rest),
    "instance": corruptions.instance_noise,
}
PLAIN = {"radius": 0, "rectify": False, "mixup": False}
ABLATION = {
    "plain": PLAIN,
    "mixup only": {"radius": 0, "rectify": False},
    "game and mixup": {"rectify": False},
    "rectified only": {"radius": 0, "mixup": False},
    "rectified and mixup (radius=0)": {"radius": 0},
    "default": {},
    "js critic": {"distance": "js"},
    "discrepancy critic": {"distance": "discrepancy"},
    "no critic": {"distance": "transport"},
    "label_cost=5": {"label_cost": 5.0},
    "boosted trees": {"classifier": HistGradientBoostingClassifier()},
    "the paper's algorithm": {"generator": "conditional", "rectify": False, "distance": "js"},
}


def tables(arguments):
    """Yields each table's name, X, X_test, y and y_test, with at most 4,000 and 5,000 rows."""
    for name in sorted(path.stem for path in arguments.tables.glob("*.npz")) if arguments.tables else OPENML:
        if arguments.tables:
            data = np.load(arguments.tables / f"{name}.npz")
            X, y = data["X"], data["y"].astype(int)
        else:
            X, y = fetch_openml(data_id=OPENML[name], return_X_y=True, as_frame=True)
            X, y = pd.get_dummies(X).to_numpy("float32"), pd.factorize(y)[0]
        size = min(4000, int(0.7 * len(y)))
        X, X_test, y, y_test = train_test_split(X, y, train_size=size, stratify=y, random_state=arguments.seed)
        yield name, X, X_test[:5000], y, y_test[:5000]


def play(contenders, noises, arguments):
    rows = []
    for table, X, X_test, truth, y_test in tables(arguments):
        for noise in noises:
            y = NOISES[noise](X, truth, arguments.rate, arguments.seed)
            for name, make in contenders.items():
                started = time.perf_counter()
                model = make().fit(X, y)
                row = {"model": name, "table": table, "seconds": time.perf_counter() - started}
                if isinstance(model, CleanLearning):
                    issues = model.get_label_issues()
                    doubt, flagged = -issues.label_quality, issues.is_label_issue
                else:
                    doubt, flagged = model.label_issues_.p_wrong, model.label_issues_.flagged
                row["error"] = 100 * np.mean(model.predict(X_test) != y_test)
                rows.append(
                    row | {"AP": average_precision_score(y != truth, doubt), "F1": f1_score(y != truth, flagged)}
                )
    results = pd.DataFrame(rows)
    print(results.groupby("model", sort=False).mean(numeric_only=True).round(3).to_string())
    return results.pivot_table("error", "table", "model", sort=False)


def compare(arguments):
    def cleanlab(model):
        return lambda: CleanLearning(model, seed=0, find_label_issues_kwargs={"n_jobs": 1})

    contenders = {
        "the same network, trained plainly": partial(RobustClassifier, **PLAIN),
        "cleanlab with a random forest": cleanlab(RandomForestClassifier(n_jobs=-1, random_state=0)),
        "robustgen": RobustClassifier,
    }
    errors = play(contenders, arguments.noises, arguments)
    print(errors.round(1).to_string())
    if arguments.picture:
        draw(errors, arguments.rate, arguments.picture)


def draw(errors, rate, path):
    colours = ["#bbb", "#e69f00", "#0072b2"]
    ax = errors.sort_values("robustgen").plot.bar(figsize=(10.5, 3.6), color=colours, rot=0, width=0.8, fontsize=9)
    ax.set(xlabel="", ylabel="test error (%)", title=f"Trained with {rate:.0%} of the labels wrong")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.1))
    ax.figure.savefig(path, dpi=100, bbox_inches="tight")


def ablation(arguments):
    play(
        {name: partial(RobustClassifier, **settings) for name, settings in ABLATION.items()},
        arguments.noises,
        arguments,
    )


def bad_data(arguments):
    """Balanced error, with clean labels."""
    rows, seed = [], arguments.seed
    for _, X, X_test, y, y_test in tables(arguments):
        for name, settings in {"plain": PLAIN, "default": {}, "radius=0.3": {"radius": 0.3}}.items():
            fit = lambda X, y, settings=settings: RobustClassifier(**settings).fit(X, y)  # noqa: E731
            clean = fit(X, y)
            with torch.no_grad():
                attacked = clean.network_(corruptions.adversarial(clean, X_test, y_test, 0.3, 10)).argmax(1).numpy()
            predictions = {
                "clean": clean.predict(X_test),
                "noisy features": fit(corruptions.noisy_features(X, 0.5, seed), y).predict(X_test),
                "100:1 imbalance": fit(*corruptions.imbalanced(X, y, 100, seed)).predict(X_test),
                "200 rows": fit(*corruptions.small_sample(X, y, 200, seed)).predict(X_test),
                "shifted test set": clean.predict(corruptions.shifted(X_test, 0.3, seed)),
                "attacked test set": attacked,
            }
            errors = {kind: 100 - 100 * balanced_accuracy_score(y_test, guess) for kind, guess in predictions.items()}
            rows.append({"model": name} | errors)
    print(pd.DataFrame(rows).groupby("model", sort=False).mean().T.round(1).to_string())


if __name__ == "__main__":
    parts = {"compare": compare, "ablation": ablation, "bad-data": bad_data}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=list(NOISES))
    parser.add_argument("--rate", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments)
