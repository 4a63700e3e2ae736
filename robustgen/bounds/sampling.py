"""Theorems 3 and 5 of Adlam et al. (2019): how far a measured discrepancy can be from the true one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robustgen.ball.duals import check_delta
from robustgen.bounds.heads import embed
from robustgen.core.certificate import Certificate
from robustgen.distances import in_column_order


def bernstein_error(n: int, width: int, max_norm: float, delta: float) -> float:
    """The discrepancy between a law and its n-point sample, for unit linear hypotheses and the squared loss."""
    t = math.log(2 * width / delta)
    return 4 * max_norm**2 * (math.sqrt(t / (2 * n)) + 2 * t / (3 * n))


def rademacher_error(n: int, rademacher: float, lipschitz: float, max_loss: float, delta: float) -> float:
    """The same for any hypotheses with a proved Rademacher complexity, and a bounded Lipschitz loss of ``h − h'``."""
    return 8 * lipschitz * rademacher + 3 * max_loss * math.sqrt(math.log(2 / delta) / (2 * n))


def second_moment(rows: np.ndarray, max_norm: float | None) -> np.ndarray:
    """The uncentred second moment of the `rows`, each shortened to at most `max_norm`."""
    if max_norm is not None:
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True) / max_norm, 1)
    return rows.T @ rows / len(rows)


def ensemble_bound(
    real: Any, samples: Sequence[Any], weights: Any, max_norm: float, delta: float = 0.05, features: Any = None
) -> Certificate:
    """Bound, from both sides, the true discrepancy between the data and a mixture of generators (Theorem 5).

    The measured discrepancy is within ``e_real + Σ_k weights_k·e_k`` of the true one, for all weights at once, so
    they may be fitted on these samples. If they minimise the measured discrepancy, the mixture is within
    ``details["excess"]``, plus the solver's gap, of the best mixture.

    Parameters
    ----------
    real : array of shape (n_rows, ...)
    samples : sequence of arrays, or of fitted generators with ``sample(n)``
    weights : array of shape (n_generators,), or the result of `edgan`
    max_norm : float
        Longer feature vectors are shortened to this length. Choose it without looking at the samples.
    delta : float, default=0.05
    features : function, torch module, fitted classifier or None
        The embedding: a fitted classifier gives its last hidden layer, and None the raw columns.

    Examples
    --------
    >>> real, left, right = np.tile(np.eye(2), (5000, 1)), [[1.0, 0.0]] * 10_000, [[0.0, 1.0]] * 10_000
    >>> round(ensemble_bound(real, [left, right], [0.5, 0.5], max_norm=1.0).value, 3)
    0.135
    """
    check_delta(delta)
    weights = np.asarray(getattr(weights, "weights", weights), dtype=float)
    if weights.shape != (len(samples),) or not ((weights >= 0).all() and abs(weights.sum() - 1) < 1e-6):
        raise ValueError("weights must hold one non-negative number for each generator, and sum to 1.")
    if not 0 < max_norm < math.inf:
        raise ValueError(f"max_norm must be positive and finite, got {max_norm}.")
    drawn = [s.sample(len(real)) if hasattr(s, "sample") and hasattr(s, "fit") else s for s in samples]
    real, *parts = [embed(features, in_column_order(real, rows)) for rows in (real, *drawn)]
    mixture = sum(weight * second_moment(x, max_norm) for x, weight in zip(parts, weights, strict=True))
    measured = 4 * float(np.abs(np.linalg.eigvalsh(mixture - second_moment(real, max_norm))).max())
    width = real.shape[1]
    own = bernstein_error(len(real), width, max_norm, delta / 2)
    others = np.array([bernstein_error(len(x), width, max_norm, delta / (2 * len(parts))) for x in parts])
    slack, ceiling = float(own + weights @ others), 4 * max_norm**2
    return Certificate(
        "discrepancy of the mixture from the data",
        min(measured + slack, ceiling),
        f"the laws of the samples, with feature vectors shortened to length {max_norm:g}",
        lower=max(measured - slack, 0.0),
        observed=measured,
        delta=delta,
        assumptions=("each sample is i.i.d., and neither the generators, the features nor max_norm depend on it",),
        vacuous=measured + slack >= ceiling,
        details={"slack": slack, "excess": 2 * (own + others.max())},
    )


def discrepancy_bound(
    real: Any, generated: Any, max_norm: float, delta: float = 0.05, features: Any = None
) -> Certificate:
    """Bound, from both sides, the true discrepancy between the data and one generator (Theorem 3).

    The arguments are those of `ensemble_bound`.

    Examples
    --------
    >>> rows = np.tile(np.eye(2), (5000, 1))
    >>> round(discrepancy_bound(rows, rows, max_norm=1.0).value, 6)
    0.130145
    """
    bound = ensemble_bound(real, [generated], [1.0], max_norm, delta, features)
    return replace(bound, quantity="discrepancy from the data", details={"slack": bound.details["slack"]})
