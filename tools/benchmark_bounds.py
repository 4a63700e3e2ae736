"""Measures the figures in docs/bounds.md. Usage: python tools/benchmark_bounds.py TABLES [PART ...]

TABLES is a folder of NAME.npz files with arrays X and y. Times are process CPU seconds, so run it on one thread.
The `speed` part compares with the `dro` package if that is importable.
"""

import argparse
import importlib.util
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from scipy import sparse, stats
from sklearn.preprocessing import StandardScaler

from robustgen import RobustClassifier, RobustLogisticRegression, WassersteinBall, bounds


def table(folder, name, seed=0):
    data = np.load(folder / f"{name}.npz")
    order = np.random.default_rng(seed).permutation(len(data["y"]))
    return data["X"][order].astype(float), data["y"][order].astype(int)


def timed(function, *args):
    start = time.process_time()
    return function(*args), time.process_time() - start


def dro_class():
    """WassersteinDRO, without the package's own __init__, which imports xgboost, lightgbm and torchattacks."""
    if (spec := importlib.util.find_spec("dro")) is None:
        return None
    sys.modules["dro"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("dro.linear_model.wasserstein_dro").WassersteinDRO


def speed(folder):
    """RobustLogisticRegression against dro's conic program, at radius 0.02 and label cost 1."""
    peer_class = dro_class()
    for name, n in (("spambase", 4000), ("magic", 18_000)):
        X, y = (part[:n] for part in table(folder, name))
        X = StandardScaler().fit_transform(X)
        ours, seconds = timed(RobustLogisticRegression(0.02, 1.0).fit, X, y)
        print(f"{name} {X.shape}: {seconds:.3f} s, objective {ours.worst_case_loss_:.7f}")
        if peer_class:
            peer = peer_class(X.shape[1], "logistic")
            peer.update({"eps": 0.02, "kappa": 1.0, "p": 2})
            theirs = timed(peer.fit, X, 2 * y - 1)[1]
            print(f"  dro: {theirs:.2f} s, objective {peer.robust_obj:.7f}; {theirs / seconds:.0f} times as long")


def scale(folder):
    """RobustLogisticRegression on a million correlated rows, and on wide sparse ones."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((10**6, 50)) @ (np.eye(50) + 0.15 * rng.standard_normal((50, 50)))
    for n_classes in (2, 10):
        y = (0.3 * X @ rng.normal(size=(50, n_classes)) + rng.gumbel(size=(len(X), n_classes))).argmax(1)
        print(f"{X.shape}, {n_classes} classes: {timed(RobustLogisticRegression().fit, X, y)[1]:.1f} s")
    X = sparse.random(20_000, 50_000, density=0.001, format="csr", random_state=rng)
    y = (X @ rng.normal(size=(50_000, 3))).argmax(1)
    print(f"sparse {X.shape}, 3 classes: {timed(RobustLogisticRegression().fit, X, y)[1]:.1f} s")


def holdout(folder):
    """The clean-error certificate on optdigits: 20% symmetric noise, 2,000 held-out rows, delta 0.05."""
    gaps, errors = [], []
    for seed in range(3):
        rng, (X, y) = np.random.default_rng(seed), table(folder, "optdigits", seed)

        def noisy(labels, rng=rng):
            return np.where(rng.random(len(labels)) < 0.2, (labels + rng.integers(1, 10, len(labels))) % 10, labels)

        model = RobustClassifier(random_state=seed).fit(X[:2500], noisy(y[:2500]))
        X, y = X[2500:], y[2500:]  # The population, on which the clean error is known exactly.
        errors.append(1 - model.score(X, y))
        for _ in range(100):
            rows = rng.integers(len(y), size=2000)
            bound = bounds.certify(model, X[rows], noisy(y[rows]), noise=bounds.SymmetricNoise(at_least=0.2))
            gaps.append(100 * (bound.value - errors[-1]))
    gaps = np.array(gaps)
    print(f"clean error {np.mean(errors):.2%}; the certificate is a median {np.median(gaps):.1f} points above it,")
    print(f"within 4 points in {np.mean(abs(gaps) <= 4):.0%} of {len(gaps)} draws, below it in {np.mean(gaps < 0):.1%}")
    print(f"and vacuous in {np.mean(gaps > 50):.1%}")


def networks(folder):
    """Worst-case error on 1,000 held-out rows, at radius 0.05 with fixed labels."""
    for name in ("optdigits", "satimage"):
        X, y = table(folder, name)
        for label, classifier in (("default", None), ("Lipschitz", bounds.LipschitzClassifier)):
            model = RobustClassifier(classifier=classifier).fit(X[:3000], y[:3000])
            bound = WassersteinBall(0.05).worst_case_error(model, X[3000:4000], y[3000:4000])
            print(
                f"{name}, {label}: error {bound.observed:.1%}, attacked {bound.lower:.1%}, "
                f"certified {bound.value:.1%} ({bound.status}), Lipschitz bound {bound.details['lipschitz']:.0f}"
            )


def game(folder):
    """The game with a linear classifier against the exact optimum, both in the game's space, with fixed labels."""
    for name in ("spambase", "magic", "satimage", "optdigits"):
        X, y = (part[:4000] for part in table(folder, name))
        for radius in (0.02, 0.1):
            model = RobustClassifier(
                radius, math.inf, rectify=False, mixup=False, classifier=lambda shape, k: torch.nn.Linear(*shape, k)
            ).fit(X, y)
            played = model.ball_.worst_case_loss(model, X, y).value
            best = RobustLogisticRegression(radius, math.inf).fit(model.encode(X)[:].numpy(), y).worst_case_loss_
            print(f"{name}, radius {radius}: game {played:.4f}, optimum {best:.4f}, {played / best - 1:+.1%}")


def margin(folder):
    """Guo et al.'s Theorem 3 where it is not vacuous: one weight, fitted on each of 1,000 samples of 600,000 rows."""
    rng, network, values = np.random.default_rng(0), torch.nn.Linear(1, 1, bias=False), []
    for _ in range(1000):
        y = rng.integers(0, 2, 600_000)
        x = 2 * y - 1 + rng.normal(0, 0.4, len(y))
        torch.nn.init.constant_(network.weight, x @ (2 * y - 1) / (x @ x))
        values.append(bounds.generalization_bound(network, x[:, None], y).value)
    truth = stats.norm.cdf(-2.5)
    print(f"true error {truth:.2%}; bound {min(values):.1%} to {max(values):.1%}; {sum(truth > values)} failures")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, scale, holdout, networks, game, margin)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"\n{parts[name].__doc__}", flush=True)
        parts[name](arguments.tables)
