"""The most noise that labels allow, given out-of-sample predictions of them, shaped ``(n_classes, n)``.

If some rows have label j at rate r, no more than r of them can have been changed to j. That floor is counted where j
is least expected.
"""

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

BAND = 0.25  # A floor is read off this share of the cases, and the slope of overlap off the next as many.
FALL = 1 / 3  # Overlap shrinks about fourfold from one band to the next, so this share of their difference is left.
LEAST = 1e-3  # A rate that changes nothing, but still puts the rows of a clean set in a useful order.
LIKELIEST = 0.5  # The share of a class among which its missed rows are counted.
PLATEAU = 2 / 3  # A row with this share of its class's median lead is inside it. Of a distinct class, most rows are.
PRIOR_ROWS = 2  # Each class starts with this many rows' worth of even noise.
SORTING = 5  # Steps of k-means.


def even_matrix(rate: float, k: int) -> np.ndarray:
    """Noise that changes this share of the labels, to any other class alike."""
    return np.where(np.eye(k, dtype=bool), 1 - rate, rate / (k - 1)).astype(np.float32)


def floor(events: np.ndarray, size: float, errors: float) -> float:
    """The rate toward which `events` fall, less standard `errors`. The least expected lead, in bands of `size`."""
    n = max(1, round(size))
    low, high = ((band.sum() + 0.5) / (len(band) + 1) for band in (events[:n], events[n : 2 * n]))
    return float(max(0, low - FALL * max(0, high - low) - errors * np.sqrt(low * (1 - low) / n)))


def even_rate(predicted: np.ndarray, given: np.ndarray) -> float:
    """The rate of even noise, from the floor that all labels share."""
    k, named = len(predicted), np.arange(len(predicted))[:, None] == given
    height = floor(named.ravel()[predicted.ravel().argsort()], BAND * named.size, errors=1)
    return max(LEAST, (k - 1) * min(height, (1 - LEAST) / k))


def missed_share(predicted: np.ndarray, named: np.ndarray) -> float:
    """The share of a class that goes under other labels, from the `predicted` chance that a row is `named` as it."""
    ranked, n = named[np.argsort(-predicted)], named.sum()
    size = n / max(ranked[:n].mean(), n / len(named))  # Of the whole class, if its likeliest rows are all of it.
    return max(LEAST, floor(~ranked, LIKELIEST * size, errors=0))


def regions(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's best class, its lead over the next, and whether that puts it well inside the class."""
    region, (second, best) = scores.argmax(0), np.partition(scores, len(scores) - 2, axis=0)[-2:]
    lead = best - second
    return region, lead, lead >= PLATEAU * ndimage.median(lead, region, np.arange(len(scores)))[region]


def tally(region: np.ndarray, given: np.ndarray, k: int) -> np.ndarray:
    """Counts of the labels (columns) in each region (rows)."""
    return np.bincount(region * k + given, minlength=k * k).reshape(k, k)


def uneven_matrix(predicted: np.ndarray, given: np.ndarray, even: np.ndarray) -> np.ndarray:
    """The labels in the inner part of each class, whose regions k-means finds among the `predicted` mixtures.

    If 45% of class 1 is labelled 2, its likeliest label is nearly a coin toss. But a row of class 2 would be labelled
    2 or 3, and never 1.
    """
    k, matrix = len(even), even
    for _ in range(SORTING):
        region, _, inner = regions(matrix @ predicted - np.square(matrix).sum(1, keepdims=True) / 2)
        counts = _shrunk(tally(region[inner], given[inner], k)) + PRIOR_ROWS * even
        matrix = (counts / counts.sum(1, keepdims=True)).astype(np.float32)
    return matrix[linear_sum_assignment(matrix, maximize=True)[1].argsort()]


def _shrunk(counts: np.ndarray) -> np.ndarray:
    """`counts` without the part of their unevenness that chance explains, after James and Stein."""
    k, rate = len(counts), 1 - np.trace(counts) / max(1, counts.sum())
    level = counts.sum(1, keepdims=True) * even_matrix(rate, k)
    by_chance, found = k * (k - 1) - 1, np.sum(np.square(counts - level) / (level + 1e-9))
    return counts + (level - counts) * by_chance / max(found, by_chance)
