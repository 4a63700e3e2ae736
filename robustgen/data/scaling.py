"""Putting numbers on a common scale."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from robustgen.core.stored import storable

BOUND = 4.0
FARTHEST = 1e3  # Beyond this many scales, float32 cannot tell squashed values apart.
KNOTS, KNOT_ROWS = 32, 8  # A column's ranks are linear between up to this many quantiles, with this many rows to each.
HEAP = 1 / 16  # No one value counts for more of the rows, or a heap would leave the others no quantiles.
# A column is crammed if it would span less than this many scales with all its quantiles as close as a quarter of them
# are. A bell curve spans 2.5.
CRAMMED = 0.4
FAR = 8  # The squash leaves values beyond this many scales alike.
OUTLIERS, LONG = 2, 0.005  # A tail is long if it has more values there than these few and this share.
TAILS = np.outer([-1, 1], 2.0 ** np.arange(11)).ravel()  # Knots at which a logarithm is followed, out to `FARTHEST`.


@storable("column-scaler", "centre scale reach", optional="ranks")
class Scaler:
    """Centre each column on its median, divide by a robust scale, and squash: ``z / √(1 + (z/4)²)``.

    Far values, such as -999 for unknown or the giants among amounts, can set a scale on which all others look alike.
    Such a column's `z` gives way to the mean of ``asinh(z)`` and its rank, before the squash. A column that only has a
    long tail takes ``asinh(z)``, so that its far values stay apart. Either is the mean of `z` and a curve, for which
    `ranks` has the column's number, the knots and the heights.

    A column with two values becomes 0 and 1, a constant one 0, and NaN stays NaN.

    Examples
    --------
    >>> block = np.array([[0, 1e-9], [1, 2e-9], [0, 3e-9], [0, 1e12]])
    >>> Scaler().fit(block).transform(block).round(1).T
    array([[ 0. ,  1. ,  0. ,  0. ],
           [-1.1,  0. ,  1.1,  4. ]], dtype=float32)
    """

    ranks: Sequence[tuple[int, np.ndarray, np.ndarray]] = ()

    def fit(self, block: np.ndarray, rankable: Iterable[int] = ()) -> Self:
        """Learn from `block`, shaped (rows, columns), ignoring NaN. Only the `rankable` columns may be ranked."""
        columns = [column[~np.isnan(column)] for column in np.asarray(block.T, np.float64, order="C")]
        self.centre, self.scale, self.reach = np.array([*map(_measure, columns)]).reshape(-1, 3).T.copy()
        found = {int(j): _curve((columns[j] - self.centre[j]) / self.scale[j]) for j in rankable}
        self.ranks = [(j, *ranks) for j, ranks in found.items() if ranks]
        return self

    def transform(self, block: np.ndarray) -> np.ndarray:
        """Return a new float32 array with values between -4 and 4."""
        with np.errstate(over="ignore"):
            wide = block - self.centre  # In float64, so that small changes in a large number survive.
            wide /= self.scale
            for j, knots, ranks in self.ranks:
                wide[:, j] = (wide[:, j] + np.interp(wide[:, j], knots, ranks)) / 2
            z = wide.astype(np.float32, order="C")
        z.clip(-FARTHEST, FARTHEST, out=z)
        divisor = z * z
        divisor *= BOUND**-2
        divisor += 1
        z /= np.sqrt(divisor, out=divisor)
        return z

    def inverse(self, scaled: np.ndarray) -> np.ndarray:
        """Undo `transform`, in float64. A generator may leave the bounds, so far values stop near the data's edge."""
        limit = self.reach / np.hypot(1, self.reach / BOUND)
        scaled = np.clip(scaled, -limit, limit)
        z = scaled / np.sqrt(1 - (scaled / BOUND) ** 2)
        for j, knots, ranks in self.ranks:
            z[:, j] = 2 * z[:, j] - np.interp(2 * z[:, j], knots + ranks, ranks)
        return self.centre + z.clip(-self.reach, self.reach) * np.where(np.isinf(self.scale), 0, self.scale)


def _measure(values: np.ndarray) -> tuple[float, float, float]:
    """A column's centre, its scale, and how many scales from the centre `inverse` may go."""
    values = np.sort(values)
    if not len(values) or values[0] == values[-1]:
        return values[0] if len(values) else 0.0, np.inf, 0.0
    low, high = values[0], values[-1]
    if values[values.searchsorted(low, "right")] == high:
        return low, (high - low) * np.sqrt(1 - BOUND**-2), 2 * BOUND  # The squash then takes `high` to 1.
    centre = values[(len(values) - 1) // 2]
    distances = np.sort(np.abs(values[values != centre] - centre))
    cap = distances[int(0.9 * (len(distances) - 1))]
    spread = cap * np.sqrt(np.sum((np.minimum(distances, cap) / cap) ** 2) / len(values))
    # In a column that is nearly all one value, the spread alone would push every other value to the bound.
    scale = max(spread, distances[(len(distances) - 1) // 2] / 2)
    return centre, scale, max(2 * BOUND, min(distances[-1], FARTHEST * scale) / scale)


def _curve(z: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The knots and heights of what a scaled column is averaged with, if it is crammed or has a long tail."""
    values, counts = np.unique(z, return_counts=True)
    if min(len(values), n_knots := min(KNOTS, len(z) // KNOT_ROWS)) < 4:  # Too few to show a gap among their like.
        return None
    weights = np.minimum(counts, HEAP * len(z))
    knots = np.unique(np.quantile(values, np.linspace(0, 1, n_knots), weights=weights, method="inverted_cdf"))
    places = np.union1d(knots, TAILS)
    if np.quantile(np.diff(knots), 0.25) * len(knots) < CRAMMED:
        ranks = np.linspace(0, 12**0.5, len(knots))  # With a standard deviation of about 1.
        return places, np.arcsinh(places) + np.interp(places, knots, ranks) - np.interp(0, knots, ranks) - places
    long = np.sum(np.abs(values) > FAR) > OUTLIERS + LONG * len(values)
    return (places, 2 * np.arcsinh(places) - places) if long else None


@storable("whole-scaler", "centre scale")
class Whole:
    """Centre vectors and divide them all by one number, to a mean variance of 1, so their geometry is kept."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.centre = vectors.mean(0, dtype=np.float64).astype(np.float32)
        self.scale = float((vectors - self.centre).std()) or 1.0

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.centre) / self.scale
