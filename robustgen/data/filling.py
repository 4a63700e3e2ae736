"""Filling a missing number from the rest of its row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from robustgen.core.stored import storable
from robustgen.core.threads import on_one_blas_thread
from robustgen.data.scaling import BOUND

SAMPLE = 4000
ROWS_A_PART, MAX_PARTS = 100, 32  # A part needs rows enough for a covariance of its own.
MAX_NUMBERS = 256**2  # In all the parts' matrices, so that filling a row costs about what predicting does.
MIN_PART = 10  # A mean of fewer rows would give too much of them away in a model file.
RIDGE = 0.02  # The share of a column's variance that the others are never trusted to explain.
CLUSTERING, SOLVING = 6, 4  # Steps of k-means, and of conjugate gradients.
GUESSES = 8  # A prediction for a row with filled cells is the mean over this many of their likely values.
BLOCK = 256  # Rows that are filled at a time, since every part holds a copy of them.


@storable("filler", "means precisions offsets")
@dataclass(eq=False)
class Filler:
    """A mixture of Gaussians, whose conditional mean stands in for a missing cell.

    Attributes
    ----------
    means, precisions : of the parts, shaped ``(parts, 1, width)`` and ``(parts, width, width)``
    offsets : twice the log of each part's share, plus the log-determinant of its precision, shaped ``(parts, 1)``

    Examples
    --------
    >>> height = np.random.default_rng(0).normal(size=(500, 1))
    >>> filler, row = Filler.of(np.hstack([height, -height])), np.array([[1.0, np.nan]])
    >>> filler.fill(row).round(1), row.round(1)
    (array([[0. , 0.2]]), array([[ 1., -1.]]))
    """

    means: np.ndarray
    precisions: np.ndarray
    offsets: np.ndarray

    @classmethod
    @on_one_blas_thread
    def of(cls, block: np.ndarray) -> Self:
        """Fit the complete, scaled rows of `block`: a part for each of their clusters."""
        x = block[np.random.default_rng(0).permutation(len(block))[:SAMPLE]].astype(np.float32)
        n, width = x.shape
        labels = _clusters(x, max(1, min(n // ROWS_A_PART, MAX_PARTS, MAX_NUMBERS // width**2)))
        parts = [x[labels == k] for k in np.flatnonzero(np.bincount(labels) >= MIN_PART)] or [0 * x]
        sizes, means = (
            np.array([len(part) for part in parts]),
            np.stack([part.mean(0, keepdims=True) for part in parts]),
        )
        scatters = np.stack([(part - mean).T @ (part - mean) for part, mean in zip(parts, means, strict=True)])
        # Each part borrows as many rows' worth of the pooled covariance as there are columns.
        covariances = (scatters + width * scatters.sum(0) / sizes.sum()) / (sizes + width)[:, None, None]
        covariances += np.diag(RIDGE * x.var(0) + 1e-4)
        offsets = 2 * np.log(sizes) - np.linalg.slogdet(covariances)[1]
        return cls(means, np.linalg.inv(covariances).astype(np.float32), offsets[:, None].astype(np.float32))

    def fill(self, block: np.ndarray) -> np.ndarray:
        """Replace each NaN of `block`, in place, by its mean given the rest of its row.

        Returns the standard deviation of each cell, which is zero for those that were known.
        """
        missing, spread = np.isnan(block), np.zeros_like(block)
        gappy = np.flatnonzero(missing.any(1))
        for start in range(0, len(gappy), BLOCK):
            rows = gappy[start : start + BLOCK]
            block[rows], spread[rows] = np.where(missing[rows], self._moments(block[rows]), [block[rows], spread[rows]])
        block.clip(-BOUND, BOUND, out=block)
        return spread.clip(0, BOUND)

    def _moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the missing cells of `rows`; other entries mean nothing."""
        missing, diagonal = np.isnan(rows), self.precisions.diagonal(0, 1, 2)[:, None]
        gap = np.where(missing, 0, rows.astype(np.float32) - self.means)
        # Conjugate gradients solve every row's own system at once, with nothing but products.
        pull, step, last = gap @ self.precisions, np.zeros_like(gap), np.float32(1)
        for _ in range(SOLVING):
            descent = -pull * missing / diagonal
            size = -_dot(descent, pull)
            step, last = descent + size / last * step, size + 1e-12
            bent = step @ self.precisions
            length = size / (_dot(step, bent) + 1e-12)
            gap, pull = gap + length * step, pull + length * bent
        # The diagonal stands in for the determinant of the missing cells' precision.
        fit = (self.offsets[:, None] - _dot(gap, pull) - _dot(missing, np.log(diagonal))) / 2
        shares = np.exp(fit - fit.max(0))
        shares, answers = shares / shares.sum(0), self.means + gap
        mean = (shares * answers).sum(0)
        return mean, np.sqrt((shares * ((answers - mean) ** 2 + 1 / diagonal)).sum(0))


def guesses(width: int) -> np.ndarray:
    """Offsets in standard deviations, shaped ``(GUESSES, width)``: the normal quantiles, shuffled in each column."""
    ranks = np.random.RandomState(0).rand(width, GUESSES).argsort().T  # The one stream that NumPy will never change.
    return ndtri((ranks + 0.5) / GUESSES).astype(np.float32)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)[..., None]


def _clusters(x: np.ndarray, count: int) -> np.ndarray:
    """A few steps of k-means, which take less time than importing scikit-learn's."""
    means = x[:count]
    for _ in range(CLUSTERING):
        labels = (x @ means.T - np.square(means).sum(1) / 2).argmax(1)
        members = np.eye(count, dtype=x.dtype)[labels]
        means = members.T @ x / members.sum(0).clip(1)[:, None]
    return labels
