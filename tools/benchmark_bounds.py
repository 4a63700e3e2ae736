"""Measures the figures in docs/bounds.md. Usage: python tools/benchmark_bounds.py TABLES [PART ...]

TABLES is a folder of NAME.npz files with arrays X and y. Times are process CPU seconds, so run it on one thread.
The `speed` part compares with the `dro` package if that is importable.
"""

import argparse
import importlib.util
import itertools
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from scipy import sparse, stats
from sklearn.preprocessing import StandardScaler

from robustgen import RobustClassifier, RobustLogisticRegression, WassersteinBall, bounds
from robustgen.bounds.averaging import Averaging
from robustgen.core.fingerprint import Fingerprint
from robustgen.data.encoding import fit_encoder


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
            rows = rng.permutation(len(y))[:2000]
            bound = bounds.certify(model, X[rows], noisy(y[rows]), noise=bounds.SymmetricNoise(at_least=0.2))
            gaps.append(100 * (bound.value - errors[-1]))
    gaps = np.array(gaps)
    print(f"clean error {np.mean(errors):.2%}; the certificate is a median {np.median(gaps):.1f} points above it,")
    print(f"within 4 points in {np.mean(abs(gaps) <= 4):.0%} of {len(gaps)} draws, below it in {np.mean(gaps < 0):.1%}")
    print(f"and vacuous in {np.mean(gaps > 50):.1%}")


def overlap(folder):
    """The fingerprint on every table: false alarms on fresh rows, and how often jittered training rows are noticed."""
    alarms, noticed, seconds = [], [], []
    for path, seed, size in itertools.product(sorted(folder.glob("*.npz")), range(3), (300, 4000)):
        rng, (X, y) = np.random.default_rng(seed), (part[:10_000] for part in table(folder, path.stem, seed))
        n = min(size, len(y) // 2)
        rows = fit_encoder(X[:n]).transform(X)[:].numpy()
        fingerprint, spent = timed(Fingerprint.of, rows[:n], y[:n])
        fresh = [rows[n:], rows[n : n + 100], *(rows[n:][y[n:] == k] for k in np.unique(y[n:]))]
        alarms += [fingerprint.copied(batch) > 0 for batch in fresh]
        jitter = rows[:n].std(0) * rng.normal(size=rows[:300].shape)
        noticed.append([fingerprint.copied(rows[:300] + share * jitter) > 0 for share in (0.003, 0.01, 0.03, 0.1, 0.3)])
        seconds += [spent] * (n == 4000)
    print(f"{sum(alarms)} alarms in {len(alarms)} fresh batches; {1000 * np.median(seconds):.0f} ms for 4,000 rows")
    print(f"noticed at 0.3, 1, 3, 10 and 30% of a deviation, of {len(noticed)}: {np.mean(noticed, 0).round(2)}")


def groups(folder):
    """500 groups, a tenth of them with 30 rows and wrong with a chance of 0.4, the rest with one row and 0.02."""
    rng, limits = np.random.default_rng(0), []
    for _ in range(1000):
        large = rng.random(500) < 0.1
        names = np.repeat(np.arange(500), np.where(large, 30, 1))
        wrong = 1.0 * (rng.random(500) < np.where(large, 0.4, 0.02))[names]
        ways = (names, None, "rows"), (names, None, "groups"), ()
        limits.append([Averaging.of(len(wrong), *way).limit(wrong, 0.05) for way in ways])
    truths = {"by row": 1.218 / 3.9, "by group": 0.058, "by row, groups withheld": 1.218 / 3.9}
    for (name, truth), found in zip(truths.items(), np.transpose(limits), strict=True):
        print(f"{name}: truth {truth:.1%}, median bound {np.median(found):.1%}, false in {np.mean(found < truth):.1%}")


def networks(folder):
    """Worst-case error on 1,000 held-out rows with fixed labels: at radius 0.05, and with every column a little off."""
    for name in ("optdigits", "satimage"):
        X, y = table(folder, name)
        tolerances = dict(enumerate(0.01 * np.ptp(X, axis=0)))
        for label, classifier in (("default", None), ("Lipschitz", bounds.LipschitzClassifier)):
            model = RobustClassifier(classifier=classifier).fit(X[:3000], y[:3000])
            balls = {"radius 0.05": WassersteinBall(0.05), "1% of the range": WassersteinBall(0, tolerances=tolerances)}
            for moves, ball in balls.items():
                bound, seconds = timed(ball.worst_case_error, model, X[3000:4000], y[3000:4000])
                print(
                    f"{name}, {label}, {moves}: error {bound.observed:.1%}, attacked {bound.lower:.1%}, "
                    f"certified {bound.value:.1%} ({bound.status}) in {seconds:.1f} s"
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
    parts = {part.__name__: part for part in (speed, scale, holdout, overlap, groups, networks, game, margin)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"\n{parts[name].__doc__}", flush=True)
        parts[name](arguments.tables)
