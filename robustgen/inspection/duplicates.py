"""Rows that are copies of each other, exactly or nearly, or that describe one item."""

import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from robustgen.data.columns import ID_NAME
from robustgen.inspection.fields import Field, Fields, Space, narrowed, read_fields
from robustgen.inspection.neighbours import crowded, neighbours_of

NEIGHBOURS = 24  # Near copies are noticed in clumps of up to about twenty. Exact ones have no limit.
CLUSTER = 0.1  # A clump with a larger share of the rows is a kind of row, and not the copies of one.
GAP = 0.6  # Near copies are at most this share as far from each other as from any other row,
# and at most this share of the radius of their neighbourhood, or of a typical one. A word less already moves a short
# text far, and more cells of the search must then be asked.
CLOSE, HOMES = 0.25, 2
CLOSE_TEXT, HOMES_TEXT = 0.45, 8
FALSE_SHARE = 0.05  # Of the near copies found, those that rows falling at random would have produced.
SAMPLE = 200  # Rows from which the dimension and the typical radius are measured.
LOOK_ALIKES = 0.001  # The chance allowed for a pair.
WITNESSES, COMPARISONS = (2000, 20_000), 1_000_000  # It is measured on this many rows: more, within this budget.
RARE = 0.02  # A cell that a smaller share of the rows have is evidence of copying.
COINCIDENCE = 0.1  # Rows are alike by chance if independent columns would give this share of their repeats.
CONTENT_CELLS = 4  # A text or a picture is as unlikely to recur by chance as this many cells of its frequency.
MIN_ITEMS = 30  # A column with fewer values in common use names kinds, and not items.
MAX_REPEATS = 30  # So does one with more rows to a value, unless it is called an identifier.
ALIKE = 0.5  # The rows of one item differ by at most this share, in squares, of what those of two items do.

Links = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Copies:
    """A code from 0 for each row, shared by its exact and near copies.

    Attributes
    ----------
    groups : all of them
    related : the same, but apart where a table has so few possible rows that chance repeats them
    """

    groups: np.ndarray
    related: np.ndarray

    @classmethod
    def of(cls, fields: Fields, points: np.ndarray) -> Self:
        """Search `fields`, whose surface is at `points`."""
        n = len(fields)
        keys, surprise, evidence = np.zeros(n, np.uint64), np.zeros(n), np.zeros(n)
        for field in fields:
            keys += _hashed(field)
            surprise += (own := _surprise(field))
            evidence += _rare(own)
        _, firsts, distinct, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        in_order = np.sort(firsts)
        reach = (CLOSE_TEXT, HOMES_TEXT) if any(field.role == "text" for field in fields) else (CLOSE, HOMES)
        points = narrowed(points if len(firsts) == n else points[in_order])
        near = np.array(_near(points, *reach))
        if not all(field.is_content for field in fields):
            near = near[:, _look_alikes(points, *near) < LOOK_ALIKES]
        links = [(in_order[near[0]], in_order[near[1]]), *_edited(fields, in_order, keys, evidence)]
        rows, originals = np.arange(n), firsts[distinct]
        copied = n * np.exp(-surprise) < COINCIDENCE * (counts[distinct] - 1)
        return cls(_joined(n, [*links, (rows, originals)]), _joined(n, [*links, (rows[copied], originals[copied])]))


def related_rows(X: Any, groups: Any = None) -> tuple[np.ndarray, Hashable | None]:
    """Group numbers under which rows that are not independent stay on one side of a split.

    Parameters
    ----------
    X : a table, texts or images
    groups : a value for each row, optional
        Rows that share one stay together too, and no column is then looked for.

    Returns
    -------
    codes : ndarray
        From 0, shared by exact copies, near copies, and the rows of one item or group.
    column : a name, or None
        The column that identifies repeated items.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 8))
    >>> codes, _ = related_rows(np.vstack([X, X[:3].round(2)]))
    >>> codes[-3:]
    array([0, 1, 2], dtype=int32)
    """
    fields = read_fields(X)
    space = fields.space()
    copies = Copies.of(fields, space.points)
    column = item_column(fields, space, copies) if groups is None else None
    shared = [copies.related] if column is None else [copies.related, _items(column)]
    if groups is not None:
        shared.append(pd.factorize(pd.Series(groups))[0])
        if len(shared[-1]) != len(fields):
            raise ValueError(f"groups has {len(shared[-1])} values for {len(fields)} rows.")
    return _joined(len(fields), [_chain(codes) for codes in shared]), None if column is None else column.name


def item_column(fields: Fields, space: Space, copies: Copies) -> Field | None:
    """The column, if any, whose many repeated values each mark rows that are much alike in the other columns."""
    best, found = ALIKE, None
    # Copies count once, or they would make any column of whole numbers look like the names of items.
    rows = np.random.default_rng(0).permutation(np.unique(copies.related[: fields.n_train], return_index=True)[1])
    for field in fields.each:
        if len(fields.each) < 2 or field.is_content or np.any(field.cells[:1000] % 1 > 0):
            continue
        items = _items(field)
        order = rows[items[rows] >= 0]
        order = order[items[order].argsort(kind="stable")]
        same = np.diff(items[order]) == 0
        if min(same.sum(), (~same).sum()) < MIN_ITEMS:
            continue
        sizes = np.bincount(items[order])
        usual = sizes @ sizes / len(order)  # How many rows share a random row's value.
        if usual > len(order) / MIN_ITEMS or (usual > MAX_REPEATS and not ID_NAME.search(str(field.name))):
            continue
        # Rows with the next value are the yardstick: a measurement's neighbours are as alike as its ties.
        within, between = (_mean_square(space.points, order, pairs, ~space.of(field)) for pairs in (same, ~same))
        if within < best * between:
            best, found = within / between, field
    return found


def _items(field: Field) -> np.ndarray:
    """Codes in the order of the values, and -1 for a gap."""
    return pd.factorize(field.cells, sort=True)[0] if field.role == "number" else field.cells


def _mean_square(points: np.ndarray, order: np.ndarray, pairs: np.ndarray, columns: np.ndarray) -> float:
    at = np.flatnonzero(pairs)[:: 1 + pairs.sum() // 2000]
    first, second = order[at], order[at + 1]
    steps: np.ndarray = points[first] - points[second]
    return float((steps**2)[:, columns].sum(1).mean())


def _near(points: np.ndarray, close: float, homes: int) -> Links:
    """Join each row to the neighbours that are too close for chance, and well apart from the others.

    Where rows fall at random in m dimensions, one of the k nearest lies within a share r of the k-th's distance with
    chance below ``k·r^m``, at any density. The spacings ``j·log(d[j+1] / d[j])`` are exponential with mean 1/m.
    """
    k = min(NEIGHBOURS, len(points) - 1, max(3, int(CLUSTER * len(points))))
    if k < 2:
        return np.empty(0, int), np.empty(0, int)
    everyone = np.arange(len(points))
    sample = neighbours_of(points, everyone[:: 1 + len(points) // SAMPLE], k, everyone)[0]
    radius = np.median(sample[:, -1])
    spacings = np.diff(np.log(sample + 1e-30)) * np.arange(1, k)
    dimension = 1 / max(np.median(spacings[:, k // 3 :]) / np.log(2), 1 / points.shape[1])
    if not radius:
        return np.empty(0, int), np.empty(0, int)

    rows, distances, positions = crowded(points, close * radius, k, homes)
    near = distances.clip(1e-30, 1e30)
    ratios, apart = near[:, :-1] / np.minimum(radius, near[:, -1:]), near[:, :-1] <= GAP * near[:, 1:]
    chance = np.where(apart & (ratios <= close), k * (near[:, :-1] / near[:, -1:]) ** dimension, 1).clip(0, 1)
    p_values = np.ones(len(points))
    p_values[rows] = chance.min(1, initial=1)
    limit = p_values[stats.false_discovery_control(p_values) <= FALSE_SHARE].max(initial=0)
    row, rank = np.nonzero(np.logical_or.accumulate(chance[:, ::-1] <= limit, 1)[:, ::-1])
    return rows[row], positions[row, rank]


def _look_alikes(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair, how many rows chance would make as like the first as the second is.

    Rows that share their categories stand apart from all others, and are still different people if their amounts are
    no closer than amounts often are. So count the rows with the same equal cells, times the share as near in the rest.
    """
    expected = np.zeros(len(first))
    pairs = np.flatnonzero((points[first] == points[second]).any(1))  # The others were fairly tested already.
    sample = points[:: 1 + len(points) // np.clip(COMPARISONS // max(1, len(pairs)), *WITNESSES)].astype(float)
    for part in np.array_split(pairs, 1 + len(pairs) * len(sample) // COMPARISONS):
        x, other = points[first[part]].astype(float), points[second[part]]
        on_equal, on_rest = (
            (axes * x**2).sum(1)[:, None] - 2 * (axes * x) @ sample.T + axes @ sample.T**2
            for axes in (x == other, x != other)
        )
        same, near = on_equal < 1e-9, on_rest <= np.square(x - other).sum(1)[:, None] + 1e-9
        # Rows that are both are the pair itself and any further copies.
        alike, as_near = 1 + len(points) * (same & ~near).mean(1), (near & ~same).sum(1)
        expected[part] = alike * as_near / len(sample) * (as_near > 1)  # One row can be there however rare that is.
    return expected


def _edited(fields: Fields, rows: np.ndarray, keys: np.ndarray, evidence: np.ndarray) -> Iterator[Links]:
    """Join `rows` that differ in one cell, where no two rows of the table would share their rare cells by chance."""
    enough = np.log(len(fields) ** 2 / FALSE_SHARE)
    rows = rows[evidence[rows] > enough]
    for field in fields if len(rows) else ():
        rest = pd.Series((keys - _hashed(field))[rows])
        if (repeated := rest.duplicated(keep=False).to_numpy()).any():
            rare = (evidence - _rare(_surprise(field)))[rows] > enough
            first, second = _chain(np.where(repeated & rare, pd.factorize(rest)[0], -1))
            yield rows[first], rows[second]


def _rare(surprise: np.ndarray) -> np.ndarray:
    """Common cells are left out, since they go together far more often than independent columns would have them."""
    return surprise * (surprise > -np.log(RARE))


def _hashed(field: Field) -> np.ndarray:
    cells = np.where(np.isnan(field.cells), np.inf, field.cells + 0.0)  # One pattern of bits for gaps, and for zeros.
    return pd.util.hash_array(pd.util.hash_array(cells) + np.uint64(zlib.crc32(repr(field.name).encode())))


def _surprise(field: Field) -> np.ndarray:
    """Minus the log of the share of the rows that have each row's cell."""
    codes = pd.factorize(field.cells, use_na_sentinel=False)[0]
    return np.log(len(codes) / np.bincount(codes))[codes] * (CONTENT_CELLS if field.is_content else 1)


def _chain(codes: np.ndarray) -> Links:
    """Links between the rows that share a code other than -1."""
    rows = np.flatnonzero(codes >= 0)
    _, firsts, which = np.unique(codes[rows], return_index=True, return_inverse=True)
    return rows, rows[firsts[which]]


def _joined(n: int, links: list[Links]) -> np.ndarray:
    first, second = (np.concatenate(ends) for ends in zip(*links, strict=True))
    return connected_components(sparse.coo_array((np.ones(len(first), bool), (first, second)), (n, n)), False)[1]
