"""Pooling the views into one prediction of the true class. Arrays are shaped ``(n, n_classes)``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from robustgen.core.examples import Examples

SPAN = 4.0  # Probabilities times this are about as wide as logits.
DOUBT = 0.02  # No view is believed when it gives the wrong classes less than this in all.
FIRMNESS = 1.0  # The prior precision of each weight and bias.
MAX_STEPS = 30
BLOCK = 60_000  # Rows times classes that stay in the processor's cache.


def _clues(views: Sequence[np.ndarray], matrix: np.ndarray) -> np.ndarray:
    """What the pool weighs, shaped ``(n_clues, n_classes, n)``: with classes first, a softmax is quick.

    A view's logarithm suits right labels. Noise puts a floor under that, and then the probability itself says more, as
    does the logarithm of what lies above the floor. If 45% of class 1 is labelled 2, a view hardly prefers 1 to 2
    there; but class 2 would be labelled 2 or 3, and never 1. So the last clue is how near the views' mean lies to each
    row of the noise `matrix`.
    """
    chances = np.array([view.T for view in views], np.float32, order="C")
    mean, least = chances.mean(0, keepdims=True), np.float32(DOUBT / chances.shape[1])
    above = (mean - matrix.min(0)[:, None]).clip(0)
    found = [np.log(chances.clip(0) + least), SPAN * chances, np.log(above + least)]
    if len(matrix) > 2:  # Two classes cannot be mixed up that way.
        found.append(SPAN * (2 * matrix @ mean - np.square(matrix).sum(1, keepdims=True)))
    return np.concatenate(found)


def _softmax(logits: np.ndarray) -> np.ndarray:
    """Over the first axis, in place, and never so small that float32 slows down."""
    logits -= logits.max(0)
    np.exp(np.maximum(logits, -30, out=logits), out=logits)
    logits /= logits.sum(0)
    return logits


@dataclass(frozen=True)
class Pool:
    """``P(true | x) = softmax(Σ weight · clue + bias)``, and its log-likelihood on each label that it was fitted to."""

    weights: np.ndarray
    bias: np.ndarray
    matrix: np.ndarray
    fitness: np.ndarray

    def __call__(self, views: Sequence[np.ndarray]) -> np.ndarray:
        pooled, size = np.empty(views[0].shape, np.float32), max(256, BLOCK // len(self.bias))
        for start in range(0, len(pooled), size):
            clues = _clues([view[start : start + size] for view in views], self.matrix)
            pooled[start : start + size] = _softmax(np.tensordot(self.weights, clues, 1) + self.bias[:, None]).T
        return pooled

    @classmethod
    def fit(
        cls, views: Sequence[np.ndarray], examples: Examples, matrix: np.ndarray, start: Self | None = None
    ) -> Self:
        """The pool that best explains the labels of `examples`, if their noise is ``matrix[true, given]``."""
        clues, likelihood, weights = _clues(views, matrix), matrix.take(examples.given, 1), examples.weights
        (n_clues, k, n), n_views = clues.shape, len(views)
        clues -= clues.mean(1, keepdims=True)
        centres = clues.mean(2)
        clues -= centres[..., None]  # Otherwise the biases would have to chase every change of a weight.
        flat, usual = clues.reshape(n_clues, -1), np.repeat([1 / n_views, 0], [n_views, n_clues - n_views])

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            mix, bias = point[:n_clues].astype(np.float32), point[n_clues:].astype(np.float32)
            prior = _softmax((mix @ flat).reshape(k, n) + bias[:, None])
            evidence = np.einsum("kn,kn->n", prior, likelihood) + np.float32(1e-12)
            slopes = prior * (weights - likelihood * (weights / evidence))
            lean, offset = mix - usual, bias - mix @ centres
            value = FIRMNESS / 2 * (lean @ lean + offset @ offset) - weights @ np.log(evidence).astype(float)
            by_weight = flat @ slopes.ravel() + FIRMNESS * (lean - centres @ offset)
            return value / n, np.concatenate([by_weight, slopes.sum(1) + FIRMNESS * offset]) / n

        bounds = [(0, None)] * n_clues + [(None, None)] * k
        options = {"maxiter": MAX_STEPS, "ftol": 1e-6}
        mix, bias = (usual, 0.0) if start is None else (start.weights, start.bias)
        found = minimize(loss, np.r_[mix, bias + mix @ centres], jac=True, bounds=bounds, options=options)
        mix, bias = np.split(found.x.astype(np.float32), [n_clues])
        evidence = (_softmax(np.tensordot(mix, clues, 1) + bias[:, None]) * likelihood).sum(0)
        return cls(mix, bias - mix @ centres, matrix, weights * np.log(evidence + 1e-12, dtype=float))
