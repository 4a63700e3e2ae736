"""What labels alone say of their noise, given out-of-sample predictions of them, shaped ``(n_classes, n)``.

Overlap between classes fades as predictions get surer, and runs both ways. Noise does not fade, and may run one way.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax

BANDS = (0.2, 0.25, 0.45)  # The least likely fifth of all (row, class) pairs, and a fifth that are a little likelier.
SLOPE, SLOPE_SPREAD = 1.6, 0.4  # With right labels, their log-odds differ by about this, give or take this log-factor,
WEAK, FAINT = 0.55, 0.1  # except in this share of tables that explain next to nothing, where any lesser one is natural.
CLEAN = 0.65  # The prior chance that there is no floor.
ONE_WAY = 2.5  # Overlap may leave this many standard errors of the mistakes one-way.
TELLING_ROWS = 4000  # What overlap mimics of noise grows with the rows as true signs do, so more prove no more.
FALL = 0.7  # From the mean of both bands down to the floor, in units of the fall from one to the other.
# Overlap can be flat within a region too: where classes overlap everywhere, and in the middle grades of a rating. So
# predictions must explain this share of the labels, and the surest tenth of all rows show this share of the floor.
DISTINCT, SUREST, REACH = 0.3, 0.1, 0.7
STEEP = 30  # Log-odds for each unit that is lacking.
# Where positives go missing, the two bands end at these shares of the rows that are named, or of the class if larger.
OF_NAMED, OF_CLASS = (0.6, 1.4), (0.35, 0.65)

# The natural log-odds of a band, and the priors of each pair of them. Those of the likelier band are above -12.
_LEVELS, _STEP = np.linspace(-16, 1, 205, retstep=True)
_RISES = _LEVELS - _LEVELS[:, None] + _STEP / 2
_POSSIBLE, _LOGS = np.where((_RISES > 0) & (_LEVELS > -12), 0, -200), np.log(np.abs(_RISES))
_USUAL = softmax(_POSSIBLE - np.square((_LOGS - np.log(SLOPE)) / SLOPE_SPREAD) / 2 - _LOGS)
_LESSER = softmax(np.where(_RISES < 1, _POSSIBLE, -200))


@dataclass(frozen=True)
class Plateau:
    """The log-`odds` that there is a floor under a rate; and, if there is, its mean `height`."""

    odds: float
    height: float


def plateau(
    low: np.ndarray, high: np.ndarray, k: float, most: float, weak: float = WEAK, suspected: bool = False
) -> Plateau:
    """Weigh every floor up to `most` that two bands of events allow, where ``rate = floor + (1 − k·floor)·natural``.

    A band's natural rate may be anything, but that of the `high` one should lie above the other's by about `SLOPE`.
    Unless noise is already `suspected`, none is likelier than some, and light noise likelier than heavy.
    """
    ceiling = min((low.sum() + 3 * np.sqrt(low.sum()) + 3) / max(len(low), 1), most)
    floors = np.linspace(0, ceiling, 30)

    rates = floors[:, None] + (1 - k * floors[:, None]) * expit(_LEVELS)
    fits = np.array([band.sum() * np.log(rates) + (~band).sum() * np.log1p(-rates) for band in (low, high)])
    best = fits.max(2, keepdims=True)
    by_low, by_high = np.exp((fits - best).clip(-200))
    evidence = np.log((by_low @ ((1 - weak) * _USUAL + weak * _LESSER) * by_high).sum(1)) + best.sum((0, 2))
    evidence[1:] += 0 if suspected else np.log(2 * (1 - floors[1:] / most) + 1e-9)
    odds = np.logaddexp.reduce(evidence[1:]) - evidence[0] + np.log(floors[1] / most)
    odds += logit(CLEAN if suspected else 1 - CLEAN)
    return Plateau(odds, softmax(evidence[1:]) @ floors[1:])


def explained(predicted: np.ndarray) -> float:
    """The share of the labels' variance that the predictions account for."""
    return float(predicted.var(1).sum() / (1 - np.square(predicted.mean(1)).sum() + 1e-9))


def even_noise(predicted: np.ndarray, given: np.ndarray) -> Plateau:
    """The floor that every label has, even where it is least expected."""
    (k, n), named = predicted.shape, np.arange(len(predicted))[:, None] == given
    low, _, high, _ = np.split(named.ravel()[predicted.ravel().argsort()], np.int_(np.multiply(BANDS, k * n)))
    return plateau(low, high, k, 0.9 / k, weak=_weak(predicted))


def _flatness(predicted: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """The log-odds of a floor under the share of disputed labels, from two bands of all regions together."""
    k = len(predicted)
    odds = plateau(low, high, k / (k - 1), 0.9 * (k - 1) / k, weak=_weak(predicted)).odds
    return odds - STEEP * max(0, DISTINCT - explained(predicted))


def _reach(surest: np.ndarray, low: np.ndarray) -> float:
    """The log-odds that are lost if the `surest` rows of all are disputed far less often than the `low` bands."""
    expected = len(surest) * low.sum() / max(len(low), 1) + 1e-9
    return STEEP * min(0, (surest.sum() + np.sqrt(expected)) / expected - REACH)  # With a standard error's grace.


def _weak(predicted: np.ndarray) -> float:
    return WEAK * np.exp(-explained(predicted) / FAINT)


def missed_share(predicted: np.ndarray, named: np.ndarray) -> Plateau:
    """The share of a class that goes under other labels, from the `predicted` chance that a row is `named` as it.

    Whoever vouches for one class alone has doubts about the rest, so here noise is the likelier case.
    """
    ranked, n = named[np.argsort(-predicted)], named.sum()
    size = n / max(ranked[:n].mean(), n / len(named))  # Of the whole class, if its likeliest rows are all of it.
    low, high, _ = np.split(~ranked, np.int_(np.maximum(np.multiply(OF_NAMED, n), np.multiply(OF_CLASS, size))))
    return plateau(low, high, 1, 0.97, weak=0.0, suspected=True)


@dataclass(frozen=True)
class Hearts:
    """Counts of the labels (columns) of the rows that are predicted as each class (rows).

    Attributes
    ----------
    everywhere : in the whole of that region
    mistakes, sizes : other labels than the class's own, and all labels, away from its edge
    rates : the floor under the share of mistakes; NaN for a class without a region in which its own label leads
    flat : the log-odds that there is such a floor, be it of another height in each region
    reach : what those log-odds lose if the surest rows of all lie far below it
    """

    everywhere: np.ndarray
    mistakes: np.ndarray
    sizes: np.ndarray
    rates: np.ndarray
    flat: float
    reach: float

    @classmethod
    def of(cls, predicted: np.ndarray, given: np.ndarray) -> Self:
        (k, n), regions = predicted.shape, predicted.argmax(0)
        second, best = np.partition(predicted, k - 2, axis=0)[-2:]
        order, sizes = np.lexsort([second - best, regions]), np.bincount(regions, minlength=k)
        place = np.empty(n)
        place[order] = (np.arange(n) + 0.5 - (sizes.cumsum() - sizes)[regions[order]]) / sizes[regions[order]]
        bands, cells = np.searchsorted(np.multiply(BANDS, 2), place), regions * k + given
        low, middle, high, edge = (np.bincount(cells[bands == b], minlength=k * k).reshape(k, k) for b in range(4))
        inner, whole = low + middle, low + middle + high
        near, far, mean = (1 - each.diagonal() / each.sum(1).clip(1) for each in (inner, high, whole))
        # Overlap shows as a rise from one band to the other, beyond chance, and goes on falling in the surer one.
        error = 2 * np.sqrt(mean * (1 - mean) / sizes.clip(1))  # Of a difference between halves.
        rise = (far - near - error).clip(0)
        usable = (inner.diagonal() > 0) & (inner.argmax(1) == np.arange(k))
        counts = whole * usable[:, None]
        rates = np.where(usable, np.maximum(mean - FALL * rise, near / 2), np.nan)
        disputed = regions != given
        flat = _flatness(predicted, disputed[bands == 0], disputed[bands == 2])
        reach = _reach(disputed[np.argsort(second - best)[: int(SUREST * n)]], disputed[bands == 0])
        return cls(whole + edge, counts - np.diag(counts.diagonal()), counts.sum(1), rates, flat, reach)

    def one_way(self) -> float:
        """The log-odds of noise, from the mistakes that the flow back cannot match."""
        regions = self.everywhere.sum(1)
        worth = min(1, TELLING_ROWS / regions.sum())
        back = worth * self.sizes[:, None] * self.everywhere.T / np.minimum.outer(regions, regions).clip(1)
        forth = worth * self.mistakes
        excess = np.sum((forth - back - np.sqrt(forth + back) - 1).clip(0) * (self.sizes > 0))
        return 3 * (excess / np.sqrt(max(forth.sum(), 1)) - ONE_WAY)
