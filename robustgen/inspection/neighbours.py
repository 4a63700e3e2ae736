"""Nearest rows, by scikit-learn's search: exactly for a few rows, and within cells of the data for the crowded."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors

from robustgen.core.model import Rows
from robustgen.inspection.fields import narrowed

MIN_CELL = 400  # Rows. With fewer, a search costs less than the call to it.
MIN_CELLS = 3  # Times the cells that a row is in. With fewer, comparing every pair costs no more.
ROWS_A_CENTRE = 40  # Enough to make cells of about one size, which is all that is asked of them.
SKETCH, SLACK = 64, 1.25  # A projection to this many dimensions stretches one distance in 400 by more than this.
ROUNDING, BLOCK_ROWS = 1e-5, 400  # What float32 may lose of a product, and the rows that are screened at once.
BLOCK_CELLS = 20_000_000  # Numbers that are read at once.


def search(among: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to, and the positions of, the `k` rows `among` that are nearest to each query, nearest first."""
    return NearestNeighbors(algorithm="brute").fit(among).kneighbors(queries, min(k, len(among)))


def nearest_rows(rows: Rows | np.ndarray, positions: np.ndarray, k: int) -> np.ndarray:
    """The positions of the `k` other rows that are nearest to each of those at `positions`, nearest first.

    `rows` are numbers, such as a model's ``encode(X)``, and are read a block at a time.

    Examples
    --------
    >>> nearest_rows(np.array([[0.0], [1.0], [3.0], [3.5]]), np.array([0, 2]), 2)
    array([[1, 2],
           [3, 1]])
    """

    def read(index: slice) -> np.ndarray:
        block = np.asarray(rows[index], np.float32)
        return block.reshape(len(block), -1)

    positions, k = np.asarray(positions, int), min(k, len(rows) - 1)
    if not len(positions):
        return np.empty((0, k), int)
    size = max(k + 1, BLOCK_CELLS // int(np.prod(rows.shape[1:])))
    starts, queries = range(0, len(rows), size), np.empty((len(positions), read(slice(1)).size), np.float32)
    for start in starts:
        if (inside := (positions >= start) & (positions < start + size)).any():
            queries[inside] = read(slice(start, start + size))[positions[inside] - start]
    parts = [search(read(slice(start, start + size)), queries, k + 1) for start in starts]
    found = np.hstack([near + start for (_, near), start in zip(parts, starts, strict=True)])
    distances = np.hstack([far for far, _ in parts])
    distances = np.where(found == positions[:, None], np.inf, distances)
    return np.take_along_axis(found, distances.argsort(1, kind="stable")[:, :k], 1)


def neighbours_of(points: np.ndarray, rows: np.ndarray, k: int, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances to, and the positions of, the `k` nearest others `among` some points; infinity for too few."""
    distances, positions = np.full((len(rows), k), np.inf, np.float32), np.zeros((len(rows), k), np.int32)
    far, near = search(points[among] if len(among) < len(points) else points, points[rows], k + 1)
    others = (among[near] == rows[:, None]).argsort(1, kind="stable")[:, :-1]
    distances[:, : others.shape[1]] = np.take_along_axis(far, others, 1)
    positions[:, : others.shape[1]] = among[np.take_along_axis(near, others, 1)]
    return distances, positions


def crowded(points: np.ndarray, within: float, k: int, homes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have another `within` a distance, and `neighbours_of` them.

    Many rows are divided into up to √n/2 cells. Each searches its nearest cell and can be found in its `homes`
    nearest, so a border does not part close rows. A farther neighbour may be missed.
    """
    found = [(np.empty(0, int), np.empty((0, k), np.float32), np.empty((0, k), np.int32))]
    sketch = narrowed(points, SKETCH)
    for asking, present in _cells(sketch, homes):
        if len(rows := asking[_gaps(sketch, asking, present) <= (SLACK * within) ** 2]):
            distances, positions = neighbours_of(points, rows, k, present)
            close = distances[:, 0] <= within
            found.append((rows[close], distances[close], positions[close]))
    rows, distances, positions = map(np.concatenate, zip(*found, strict=True))
    return rows, distances, positions


def square_distances(x: np.ndarray, others: np.ndarray, allowance: float = 0.0) -> np.ndarray:
    """Between all pairs, by one product in the rows' own precision, less an `allowance` times their squared lengths."""
    own, theirs = ((1 - allowance) * np.einsum("ij,ij->i", each, each) for each in (x, others))
    return np.column_stack([-2 * x, own, np.ones_like(own)]) @ np.column_stack([others, np.ones_like(theirs), theirs]).T


def _gaps(points: np.ndarray, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """At most the squared distance from each of `rows`, which are `among` the others, to its nearest one.

    This is several times as quick as a search, and spares most rows that.
    """
    n, gaps = len(rows), np.full(len(rows), np.inf)
    others = points[np.r_[rows, np.setdiff1d(among, rows, assume_unique=True)]]
    for start in range(0, n, BLOCK_ROWS):  # A block meets only the rows from itself on, and serves both of a pair.
        block = slice(start, min(start + BLOCK_ROWS, n))
        squares = square_distances(others[block], others[start:], ROUNDING)
        np.fill_diagonal(squares, np.inf)
        gaps[block] = np.minimum(gaps[block], squares.min(1))
        gaps[start:] = np.minimum(gaps[start:], squares[:, : n - start].min(0))
    return gaps


def _cells(points: np.ndarray, homes: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each cell, the rows to which it is nearest, and those to which it is among the `homes` nearest."""
    n_cells = min(round(len(points) ** 0.5 / 2), len(points) // MIN_CELL)
    if n_cells < MIN_CELLS * homes:
        return [(np.arange(len(points)),) * 2]
    sample = points[np.random.default_rng(0).permutation(len(points))[: ROWS_A_CENTRE * n_cells]]
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        centres = KMeans(n_cells, init="random", n_init=1, max_iter=5, random_state=0).fit(sample).cluster_centers_
    cells = search(centres, points, homes)[1].ravel()
    members = np.split(cells.argsort(kind="stable"), np.bincount(cells).cumsum()[:-1])
    return [(each[each % homes == 0] // homes, each // homes) for each in members if (each % homes == 0).any()]
