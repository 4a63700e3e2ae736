"""Numbers that stand for "unknown", such as 0, -1 or 999."""

import numpy as np
from scipy.stats import binom

from robustgen.noise.scores import quantiles

USUAL = np.array([0.0, -1.0, *(sign * (10.0**digits - 1) for digits in range(1, 10) for sign in (1, -1))])
MIN_COUNT, MAX_SHARE = 4, 0.35  # A commoner value is taken for a real one, like the zeros among insurance claims.
# A value stands apart if only this share of the others is within so many quartile ranges.
STRAGGLERS, APART = 0.05, 2.0
TELLING = 0.45  # The correlation from which a real value would be rarer where predictions are far from it.
VERY_TELLING = 0.75  # From here on it would all but vanish there.
SPIKE = 5  # In the midst of other values, a code is this many times as common as any of them.
LEVEL = 0.005  # The chance of taking a code for a real value because its rate seems to fall.


def find_codes(
    values: np.ndarray, predicted: np.ndarray | None = None, scores: np.ndarray | None = None
) -> dict[float, float]:
    """The codes among `values`, each with the share of the rows that have it in place of their value.

    A code is a usual one or an extreme, and does not care about the row. A real value gets ever rarer as the
    `predicted` normal `scores` move away from it. Where they cannot tell, a code must stand apart from the rest.
    """
    found: dict[float, float] = {}
    for code in np.intersect1d(np.r_[USUAL, values.min(), values.max()], values):
        hit = values == code
        if hit.sum() < MIN_COUNT or hit.mean() > MAX_SHARE:
            continue
        others = values[~hit]
        reach = APART * np.ptp(quantiles(others, [0.25, 0.75], np.ones(len(others))))
        apart = reach > 0 and np.mean(np.abs(others - code) <= reach) < STRAGGLERS
        if predicted is None or scores is None or not (predicted[~hit].std() and scores[~hit].std()):
            found |= {float(code): float(hit.mean())} if apart else {}
            continue
        order = np.argsort(-np.abs(predicted - scores[hit][0]), kind="stable")
        farthest, far, *_ = (int(part.sum()) for part in np.array_split(hit[order], 4))
        even = farthest + far >= binom.ppf(LEVEL, hit.sum(), 0.5)
        level = farthest >= max(MIN_COUNT, binom.ppf(LEVEL, farthest + far, 0.5))
        at_end = min(np.mean(others < code), np.mean(others > code)) < STRAGGLERS / 2
        odd = code in USUAL and (at_end or hit.sum() > SPIKE * np.unique(others, return_counts=True)[1].max())
        correlation = np.corrcoef(predicted[~hit], scores[~hit])[0, 1]
        if even and (apart or (odd and level and correlation > TELLING)):
            found[float(code)] = float(hit.mean())
        elif odd and level and correlation > VERY_TELLING:  # A real value too, with a floor of codes under it.
            found[float(code)] = 2 * (farthest + far) / len(values)
    return found
