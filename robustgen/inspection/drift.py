"""Tests of whether the training rows and the test rows come from one distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from sklearn.utils.extmath import randomized_svd

from robustgen.distances import discrepancy
from robustgen.inspection.fields import Field, Fields, Space

LEVEL = 0.05  # The chance of any alarm at all without drift. The columns share half, and the joint test has half.
COLUMN_ROWS, JOINT_ROWS = 100_000, 1500  # Of each set.
CUTS = [0.01, 0.05, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.95, 0.99]
LEVELS = 30  # The commonest levels of a category are tested one by one, and the rest together.
CONTENT_AXES, JOINT_AXES = 8, 24  # More principal axes would add more noise than they show drift.
BOUND = 3.0  # In standard deviations. Second moments are otherwise ruled by a few far rows.
SHUFFLES = 199


@dataclass(frozen=True)
class Drift:
    """How the two sets differ: by field, in the order of `Fields.each`, and over all fields together.

    Attributes
    ----------
    scores : the largest difference between the two sets in the share of rows with some range of values, or some level
    drifted : where that is beyond chance
    overall : the `discrepancy` between the sets, on their leading principal axes and a constant
    jointly : whether that is beyond chance
    """

    scores: np.ndarray
    drifted: np.ndarray
    overall: float
    jointly: bool

    @classmethod
    def of(cls, fields: Fields, space: Space, related: np.ndarray) -> Self:
        """Test on one row of each group of `related` rows, since copies would make chance look like evidence."""
        rng, n = np.random.default_rng(0), fields.n_train
        train, test = (
            rng.permutation(start + np.unique(part, return_index=True)[1])
            for start, part in ((0, related[:n]), (n, related[n:]))
        )
        rows = np.r_[train[:COLUMN_ROWS], test[:COLUMN_ROWS]]
        scores, p_values = np.zeros(len(fields.each)), np.ones(len(fields.each))
        for j, field in enumerate(fields.each):
            if field.role != "identifier":
                scores[j], p_values[j] = _compare(_sets(field, rows, space), rows >= n)
        drifted = p_values * len(list(fields)) <= LEVEL / 2
        rows = np.r_[train[:JOINT_ROWS], test[:JOINT_ROWS]]
        overall, jointly = _joint(space.points[rows], rows >= n, rng)
        return cls(scores, drifted | (jointly and len(scores) == 1), overall, jointly)


def _sets(field: Field, rows: np.ndarray, space: Space) -> np.ndarray:
    """Masks, shaped (sets, rows). They are chosen without knowing which rows are test rows, so the test stays valid."""
    if field.role == "number":
        return _ranges(field.cells[rows])
    if field.is_content:
        return np.vstack([_ranges(axis) for axis in _principal(space.points[rows][:, space.of(field)], CONTENT_AXES).T])
    codes = field.cells[rows] + 1
    common = codes == np.argsort(-np.bincount(codes), kind="stable")[:LEVELS, None]
    return np.vstack([common, ~common.any(0)])


def _ranges(values: np.ndarray) -> np.ndarray:
    """The gaps, the values up to each cut, and two middle bands, which show a change of spread."""
    gaps = np.isnan(values)
    if gaps.all():
        return gaps[None]
    cuts = np.quantile(values[~gaps], CUTS, method="lower")
    below = values <= cuts[:, None]
    distinct = np.unique(cuts, return_index=True)[1]
    return np.vstack([gaps, below[distinct], values < cuts[0], below[-3] & ~below[2], below[-4] & ~below[3]])


def _compare(sets: np.ndarray, is_test: np.ndarray) -> tuple[float, float]:
    """The largest difference of shares, and a p-value: G-tests with Yates's correction, and Bonferroni's."""
    sizes = np.array([(~is_test).sum(), is_test.sum()])
    inside = np.stack([sets[:, ~is_test].sum(1), sets[:, is_test].sum(1)], 1)
    counts = np.stack([inside, sizes - inside], 1)
    expected = counts.sum(2, keepdims=True) * sizes / sizes.sum()
    corrected = counts - (counts - expected).clip(-0.5, 0.5)
    statistic = 2 * special.rel_entr(corrected, expected).sum((1, 2)).max()
    return float(np.abs(np.diff(inside / sizes)).max()), float(special.chdtrc(1, max(0, statistic))) * len(sets)


def _principal(points: np.ndarray, n_axes: int) -> np.ndarray:
    """The rows on their leading principal axes, each with variance 1 unless it has next to none."""
    centred = points - points.mean(0)
    _, lengths, axes = randomized_svd(centred, min(n_axes, *centred.shape), n_iter=2, random_state=0)
    return centred @ axes.T * (len(points) ** 0.5 / (lengths + 1e-3 * lengths[0] + 1e-12))


def _joint(points: np.ndarray, is_test: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    """The discrepancy, and whether it stands out among those of random splits: a permutation test, which is exact."""
    rows = np.column_stack([_principal(points, JOINT_AXES).clip(-BOUND, BOUND), np.ones(len(points))])
    found, as_large = float(discrepancy(rows[~is_test], rows[is_test])), 1
    for _ in range(SHUFFLES):
        split = rng.permutation(is_test)
        as_large += float(discrepancy(rows[~split], rows[split])) >= found - 1e-9
        if as_large > LEVEL / 2 * (SHUFFLES + 1):
            return found, False
    return found, True
