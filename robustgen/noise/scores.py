"""Normal scores: a rising map of numbers under which they are standard normal, whatever their skew or their ties."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from robustgen.core.stored import storable

SPACING = 0.25  # Between knots, in scores.
BEYOND = 8  # Rows that are left outside the last knot, so that no single row bends the tail.
TIED, HEAPED = 0.01, 0.05  # A value with this share of the rows gets a knot on each side: if it is met, or always.
FARTHEST = 12.0  # The score at which the tails end.


def quantiles(values: np.ndarray, shares: np.ndarray | list[float], weights: np.ndarray) -> np.ndarray:
    """Weighted quantiles, each of which is one of the values."""
    return np.quantile(values, shares, weights=weights, method="inverted_cdf")


@storable("normal-scores", "centre unit half knots scores")
@dataclass(eq=False)
class NormalScores:
    """Linear between `knots` in ``asinh((value - centre) / unit)``, so that a tail is continued like a logarithm.

    Attributes
    ----------
    half : half of the usual gap between values. A value stands for the cell that reaches this far to each side
    """

    centre: float
    unit: float
    half: float
    knots: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, reach: float = 3.0) -> Self:
        """Follow the ranks of `values` as far as the scores ``±reach``."""
        distinct, which = np.unique(values[weights > 0], return_inverse=True)
        mass = np.bincount(which, weights[weights > 0])
        total, once = mass.sum(), mass.clip(max=1)
        gaps = np.diff(distinct) if len(distinct) > 1 else np.abs(distinct) * 1e-6 + 1e-12
        half = float(quantiles(gaps, [0.5], np.minimum(mass, np.roll(mass, -1))[: len(gaps)])[0]) / 2
        low, centre, high = quantiles(distinct, [0.25, 0.5, 0.75], mass)
        unit = (high - low) or np.ptp(quantiles(distinct, [0.25, 0.75], once)) or 2 * half

        reach = float(np.clip(-ndtri(min(0.25, BEYOND / total)), 0, reach))
        met = np.zeros(len(distinct), bool)
        for counts, spacing in ((mass, SPACING), (once, 1.0)):  # The second finds the few values beside a great heap.
            shares = ndtr(np.linspace(-reach, reach, 2 + int(2 * reach / spacing)))
            met[np.searchsorted(counts.cumsum(), shares * counts.sum())] = True
        heaps = (mass > np.where(met, TIED, HEAPED) * total) & (mass > 1)
        edges = np.unique(np.r_[distinct[met | heaps] + half, distinct[heaps] - half])
        edges = edges[np.diff(edges, prepend=-np.inf) > half / 2]
        edges = edges if len(edges) > 1 else np.r_[edges - 2 * half, edges]
        below = np.r_[0, mass.cumsum()][np.searchsorted(distinct, edges)]
        scores = ndtri((below + np.arange(1, len(edges) + 1) / (len(edges) + 1)) / (total + 1))  # Strictly rising.

        knots, span = np.arcsinh((edges - centre) / unit), min(3, len(edges) - 1)
        first, last = (
            knots[end] + (far - scores[end]) * (knots[end] - knots[inner]) / (scores[end] - scores[inner])
            for end, inner, far in ((0, span, -FARTHEST), (-1, -1 - span, FARTHEST))
        )
        return cls(float(centre), float(unit), half, np.r_[first, knots, last], np.r_[-FARTHEST, scores, FARTHEST])

    def warp(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.centre) / self.unit)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.interp(self.warp(values), self.knots, self.scores)

    def inverse(self, scores: np.ndarray) -> np.ndarray:
        return self.centre + self.unit * np.sinh(np.interp(scores, self.scores, self.knots))

    def cells(self, values: np.ndarray) -> np.ndarray:
        """The lower and upper ends of each value's cell, stacked on a new first axis."""
        half = np.maximum(self.half, 1e-12 * np.abs(values))  # Wide enough to survive rounding.
        return np.stack([values - half, values + half])

    def middle(self, values: np.ndarray) -> np.ndarray:
        """The score that halves each value's cell."""
        return ndtri(ndtr(self(self.cells(values))).mean(0).clip(1e-4, 1 - 1e-4))
