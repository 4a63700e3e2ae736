"""Rows that lie far from the others, beyond what the tails of the data explain."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtr

from robustgen.inspection.fields import narrowed
from robustgen.inspection.neighbours import square_distances

LIMIT = 3.0  # The score above which a row is an outlier.
REFERENCE, NEIGHBOURS = 1000, 10  # A clump of under 1% of the rows then cannot vouch for itself.
# Texts and pictures differ in so many ways that only a broad view shows a stranger: this many rows, and their centre.
# A row that is far from that may belong to a small topic, so it must be at least this share as far from its neighbours.
BROAD, LONELY = 250, 0.5
SHRINKAGE = 0.2  # Of the mean variance, added to each axis's, so that whitening does not blow up mere noise.
THINNING = 0.5  # Even a normal tail leaves its last rows this many times `LIMIT` standard deviations from the rest.
WILD_CELL = 5.5  # In standard deviations. One normal cell in 25 million lies farther out.
BLOCK = 512


def outlier_scores(points: np.ndarray, groups: np.ndarray, table: bool) -> np.ndarray:
    """How far each row's distance to its neighbours exceeds the median one, in spreads of that distance.

    Parameters
    ----------
    points : rows with tempered tails
    groups : a code shared by copies, which count once and are not each other's neighbours
    table : bool
        Whether the axes are columns. They are then whitened, so that breaking a relation between them counts, and one
        wild cell is enough, however many ordinary ones surround it. Other distances are squared, as cosine ones are.
    """
    rows = np.random.default_rng(0).permutation(np.unique(groups, return_index=True)[1])[:REFERENCE]
    if len(rows) < 3:
        return np.zeros(len(points))
    if not table:
        offsets = points - points[rows].mean(0)
        central, near = np.einsum("ij,ij->i", offsets, offsets), _distances(points, groups, rows[:BROAD]) ** 2
        return np.minimum(_excess(central, rows), _excess(near, rows) / LONELY)
    wildest, points = np.maximum(points.max(1), -points.min(1)), narrowed(points)
    distances = _distances(points, groups, rows, _whitening(points[rows]))
    return np.maximum(_excess(distances, rows, THINNING), wildest - WILD_CELL + LIMIT)


def _distances(
    points: np.ndarray, groups: np.ndarray, rows: np.ndarray, turn: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """From each point, the mean distance to the nearest of `rows`, one from each other group, after a `turn`."""
    k, reference = min(NEIGHBOURS, 1 + len(rows) // NEIGHBOURS), turn(points[rows])
    distances, places = np.empty(len(points)), pd.Index(groups[rows]).get_indexer(groups)
    for start in range(0, len(points), BLOCK):
        x, own = turn(points[start : start + BLOCK]), places[start : start + BLOCK]
        far = square_distances(x, reference)
        far[own >= 0, own[own >= 0]] = np.inf
        far.partition(k - 1)
        distances[start : start + BLOCK] = np.sqrt(far[:, :k].clip(0)).mean(1)
    return distances


def _excess(values: np.ndarray, rows: np.ndarray, slack: float = 0.0) -> np.ndarray:
    median, upper = np.quantile(values[rows], ndtr([0, 1]))
    return (values - median) / (upper - median + (slack or 0.01 * median + 1e-12))


def _whitening(points: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
    matrix = (axes / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-12)).astype(np.float32)
    return lambda rows: rows @ matrix
