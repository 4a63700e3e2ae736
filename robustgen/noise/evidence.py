"""Whether a floor is noise or overlap, from out-of-sample predictions shaped ``(n_classes, n)``.

Overlap fades as predictions get surer, and runs both ways. Noise does neither. No sign is proof, so they are added up
as log-odds. The weights come from public tables with right and spoiled labels; tools/weigh_evidence.py refits them.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from robustgen.noise.floors import LEAST, regions, tally

SUREST = 0.1  # The share of the rows in which overlap should have faded.
TAPER = 1.5  # Their weight is spread over this many times as many, or the seed would decide which disputes count.
THINNEST = 0.25  # Noise may vary with the features, but leaves even a class's surest rows this share of its rate.
TRUSTED = 3.0  # Nats. A larger gain may as well come from a form that happens to fit, so it counts less.


class Signs(NamedTuple):
    """What speaks for one account of the labels, or the weight of each in its log-odds.

    Attributes
    ----------
    prior : always 1
    gain : the nats by which it explains the labels better than simpler accounts do
    judged : the same, if labels are somebody's judgement. Those of a table may be events, whose chances take any form
    shared : the height of a floor that more than two distinct classes have in common, which overlap seldom leaves
    stubborn : how far the disputed labels last among the surest rows, or run one way
    distinct : the share of the true labels' variance that the features would explain
    rate : the share of the labels that would be wrong
    random : the square of the share that even noise would have drawn at random. Weak features leave a high floor too
    """

    prior: float = 1.0
    gain: float = 0.0
    judged: float = 0.0
    shared: float = 0.0
    stubborn: float = 0.0
    distinct: float = 0.0
    rate: float = 0.0
    random: float = 0.0


WEIGHTS = {
    "even": Signs(-0.2, gain=0.85, shared=23, random=-2.5),
    "uneven": Signs(-5.2, judged=1, stubborn=2, distinct=10, rate=-1.9, random=-7.7),
    "missed": Signs(-4.5, distinct=12, rate=13),
}


def chance_of(kind: str, signs: Signs) -> float:
    """The chance that labels with these `signs` have this `kind` of noise."""
    return float(expit(np.dot(WEIGHTS[kind], signs)))


def tempered(evidence: float) -> float:
    """`evidence` itself up to about `TRUSTED`, and its logarithm from there on."""
    return float(TRUSTED * np.arcsinh(evidence / TRUSTED))


def explained(predicted: np.ndarray) -> float:
    """The share of the labels' variance that the predictions account for."""
    return float(predicted.var(1).sum() / (1 - np.square(predicted.mean(1)).sum() + 1e-9))


def stubborn(predicted: np.ndarray, given: np.ndarray) -> float:
    """The logarithm of the share of the disputes that last among the surest rows, or run one way inside a class."""
    k, (region, lead, inner) = len(predicted), regions(predicted)
    disputed, surest = region != given, _surest(lead, np.zeros_like(region))
    lasting = surest @ disputed / (surest.sum() * disputed.mean() + 1)

    sizes, deep = np.bincount(region, minlength=k), disputed & inner
    forth = tally(region[deep], given[deep], k)
    back = forth.T * sizes[:, None] / np.minimum.outer(sizes, sizes).clip(1)  # Overlap fills a small class too.
    excess = (forth - back - np.sqrt(forth + back)).clip(0).sum(1)
    # Rows of which nothing is known all fall in the commonest class, and their disputes run one way too.
    ceiling = (np.bincount(region, disputed * _surest(lead, region), k) + 1) / (SUREST * THINNEST)
    one_way = np.minimum(excess, ceiling).sum() / (inner.mean() * disputed.sum() + 1)
    return float(np.log(lasting + one_way + LEAST))


def _surest(lead: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Weights that fall with a row's rank in its part, and sum to the `SUREST` share of that part."""
    ranks = pd.Series(-lead).groupby(parts).rank(pct=True, method="first").to_numpy()
    return 2 / TAPER * (1 - ranks / (TAPER * SUREST)).clip(0)
