"""Exact optimal transport between labelled samples."""

import math
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from robustgen.core.arrays import as_array

MAX_PAIRS = 50_000_000
MAX_PIVOTS = 100_000_000


def distance(X: Any, y: Any, X_other: Any, y_other: Any, label_cost: float) -> float:
    """W₁ under the cost ``‖x' − x‖₂ + label_cost · 1[y' ≠ y]``."""
    (x, labels, mass), (x_other, labels_other, mass_other) = _atoms(X, y), _atoms(X_other, y_other)
    if len(mass) * len(mass_other) > MAX_PAIRS:
        raise ValueError(
            f"Exact transport is limited to {MAX_PAIRS:,} pairs of atoms, got {len(mass):,} x {len(mass_other):,}."
        )
    if label_cost < math.inf:
        return _solve(mass, mass_other, cdist(x, x_other) + label_cost * (labels[:, None] != labels_other))
    total = 0.0
    for label in {*labels, *labels_other}:  # Mass cannot leave its class, so each class is a problem of its own.
        here, there = labels == label, labels_other == label
        share, share_other = mass[here].sum(), mass_other[there].sum()
        if not math.isclose(share, share_other, rel_tol=1e-6):
            return math.inf
        total += share * _solve(mass[here], mass_other[there], cdist(x[here], x_other[there]))
    return float(total)


def _atoms(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    X, y = as_array(X).astype(np.float64), as_array(y)
    if len(X) != len(y) or not len(X) or not np.isfinite(X).all():
        raise ValueError(f"Expected finite rows with one label each, got {len(X)} rows and {len(y)} labels.")
    X = X.reshape(len(X), -1)
    if y.ndim == 1:
        return X, y, np.full(len(X), 1 / len(X))
    if not ((y >= 0).all() and np.allclose(y.sum(1), 1, atol=1e-2)):
        raise ValueError("Soft labels must be probabilities that sum to 1 in each row.")
    rows, labels = y.nonzero()
    return X[rows], labels, y[rows, labels] / y.sum(dtype=np.float64)


def _solve(mass: np.ndarray, mass_other: np.ndarray, cost: np.ndarray) -> float:
    import ot

    value, log = ot.emd2(mass / mass.sum(), mass_other / mass_other.sum(), cost, numItermax=MAX_PIVOTS, log=True)
    if log["warning"]:  # POT still returns a number, and it can be far from the distance.
        raise RuntimeError(f"The transport solver did not reach an optimum: {log['warning']}")
    return float(value)
