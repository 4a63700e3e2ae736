"""The weights of a mixture: EDGAN's convex program, and AdaGAN's reweighting of the data."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import ArpackError, eigsh

TOLERANCE = 1e-7
NEW_DIRECTIONS = 12
MAX_ROUNDS = 40


class Solution(NamedTuple):
    """Weights, the spectral norm that they reach, and a value below which no weights can go."""

    weights: np.ndarray
    upper: float
    lower: float


def smallest_norm(matrices: np.ndarray) -> Solution:
    """Minimise ``‖Σ α_k A_k‖₂`` over the simplex, for symmetric `matrices` shaped ``(p, d, d)``.

    Only a few eigenvectors matter at the optimum. Each round solves the program on the span of those seen so far,
    which bounds the optimum from below, and then finds the whole matrix's leading eigenvectors at that solution,
    which bound it from above and supply new directions.

    Examples
    --------
    >>> smallest_norm(np.array([np.diag([1.0, -1.0]), np.diag([-1.0, 0.0])])).weights.round(5)
    array([0.33333, 0.66667])
    """
    p, d, _ = matrices.shape
    sizes = np.array([linalg.norm(matrix) for matrix in matrices])
    weights = np.eye(p)[sizes.argmin()]
    best, basis = Solution(weights, np.inf, 0.0), np.empty((d, 0))
    for _ in range(MAX_ROUNDS):
        values, vectors = _outer_eigenpairs(np.tensordot(weights, matrices, 1))
        if (norm := float(np.abs(values).max())) < best.upper:
            best = best._replace(weights=weights, upper=norm)
        elif basis.shape[1] == d:
            break
        if best.upper - best.lower <= TOLERANCE * best.upper + 1e-12 * (weights @ sizes):
            break
        leading = vectors[:, np.argsort(-np.abs(values))[:NEW_DIRECTIONS]]
        basis = np.linalg.qr(np.hstack([basis, leading])).Q
        weights, lower = _interior_point(basis.T @ (matrices @ basis) / best.upper)
        best = best._replace(lower=max(best.lower, lower * best.upper))
    # Lanczos iteration can stop short of the norm, so the certificate comes from a full decomposition.
    upper = float(np.abs(np.linalg.eigvalsh(np.tensordot(best.weights, matrices, 1))).max())
    return Solution(best.weights, upper, min(best.lower, upper))


def _outer_eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and eigenvectors, among them those of largest magnitude."""
    if len(matrix) > 300 and (size := linalg.norm(matrix)):
        with suppress(ArpackError):
            start = np.random.default_rng(0).normal(size=len(matrix))
            values, vectors = eigsh(matrix / size, NEW_DIRECTIONS, v0=start, tol=1e-10, maxiter=200)
            return size * values, vectors
    values, vectors = np.linalg.eigh(matrix)
    return values, vectors


def _interior_point(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights for small matrices whose optimum is at most 1, and a lower bound on that optimum.

    With ``B_k = I + diag(A_k, −A_k)``, the weights are proportional to the y of the semidefinite program
    ``max Σ y`` subject to ``Σ y_k B_k ⪯ I`` and ``y ≥ 0``. Its dual is ``min tr X`` subject to ``⟨B_k, X⟩ − s_k = 1``.
    The steps are those of Helmberg, Rendl, Vanderbei and Wolkowicz (1996), with both diagonal blocks stacked.
    """
    p, d, _ = matrices.shape
    eye = np.stack([np.eye(d)] * 2)
    B = eye + np.stack([matrices, -matrices], 1)
    flat = B.reshape(p, -1)
    y, X, s = 1 / (2 * p * linalg.norm(flat, axis=1)), eye / d, np.ones(p)
    centring = 0.3
    with suppress(np.linalg.LinAlgError):  # Rounding ends the path; any point on it gives valid bounds.
        for _ in range(100):
            S = eye - np.tensordot(y, B, 1)
            if (gap := np.vdot(X, S) + y @ s) < 1e-11:
                break
            mu, inverse = centring * gap / (2 * d + p), np.linalg.inv(S)
            schur = flat @ (X @ B @ inverse).reshape(p, -1).T + np.diag(s / y)
            dy = np.linalg.solve(schur, 1 - mu * (flat @ inverse.ravel() - 1 / y))
            dS, ds = -np.tensordot(dy, B, 1), (mu - s * dy) / y - s
            dX = mu * inverse - X - X @ dS @ inverse
            dX = (dX + dX.mT) / 2
            step = 0.95 / max(0.95, _reach(X, dX), _reach(S, dS), -(ds / s).min(), -(dy / y).min())
            X, s, y, centring = X + step * dX, s + step * ds, y + step * dy, max(0.05, (1 - step) ** 0.5 / 2)
    # For any symmetric Z, ‖M‖₂ ≥ ⟨M, Z⟩ / ‖Z‖_nuclear, and ⟨M(α), Z⟩ is least at a corner of the simplex.
    Z = X[0] - X[1]
    nuclear = np.abs(np.linalg.eigvalsh(Z)).sum()
    return y / y.sum(), float(np.tensordot(matrices, Z).min() / nuclear) if nuclear else 0.0


def _reach(matrix: np.ndarray, change: np.ndarray) -> float:
    """The reciprocal of the longest step along `change` that keeps `matrix` positive definite."""
    root = np.linalg.inv(np.linalg.cholesky(matrix))
    return -np.linalg.eigvalsh(root @ change @ root.mT).min()


def boosting_weights(ratios: np.ndarray, share: float) -> np.ndarray:
    """AdaGAN's weights on the data: ``(λ − (1 − β)·r)₊ / (Nβ)``, with λ such that they sum to 1.

    `ratios` holds r, the mixture's density over the data's at each row, and `share` is β, the next component's weight.

    Examples
    --------
    >>> boosting_weights(np.array([0.2, 0.6, 1.2, 4]), 0.5).round(2)
    array([0.45, 0.35, 0.2 , 0.  ])
    """
    covered, total = (1 - share) * ratios, len(ratios) * share
    levels = (total + np.cumsum(np.sort(covered))) / np.arange(1, len(ratios) + 1)
    return np.maximum(levels.min() - covered, 0) / total
