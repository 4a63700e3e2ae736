"""Columns that give the label away."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from robustgen.inspection.neighbours import nearest_rows

SAMPLE = 1500  # Rows. The shares below are then known well enough.
RARE = 50  # A rare class keeps this many rows in the sample.
EVIDENCE = 25  # Changes of label that chance must lead one to expect, before their absence means anything.
MAX_LEVELS = 50  # With more, a column that fixes the label is the name of a merchant or a product: a fair feature.
# How much of chance's disagreement between neighbours in a column may be left. It is four times the error rate.
EXACT, COPIED = 0.02, 0.1
TIGHT = 0.987  # Of a column's variance, between the classes. Two classes then lie 17 standard deviations apart.
EASY = 0.3  # The other columns largely agree with the label if they leave this share of a guess's errors.
SAME_ORDER = 0.998  # The rank correlation with a numeric target that no separate measurement reaches.


def leaking_columns(X: object, y: object) -> list[Hashable]:
    """The names, or positions, of the columns of a table that are the label in another form.

    Such a column has one value for each class, or lies in a tight clump for each, or sorts the classes without a
    mistake where the other columns cannot, or puts numeric targets in their order. A feature that is merely strong
    leaves some rows on the wrong side. This takes a few milliseconds, and finds nothing in text or images.

    Parameters
    ----------
    X : DataFrame or array; anything else gives an empty list
    y : classes, numbers, or rows by tags, with None or NaN for no label

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> leaking_columns(X, y), leaking_columns(X.assign(shelf=y.map({0: "a", 1: "b", 2: "c"})), y)
    ([], ['shelf'])
    """
    if not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2 or X.shape[1] < 2:
        return []
    table, labels = pd.DataFrame(X, copy=False), pd.DataFrame(y)
    found = np.zeros(table.shape[1], bool)
    for _, target in labels.items():
        found |= _leaks(table, target)
    # Where most columns would do, the task is easy or the rows are copies of a few.
    return table.columns[found].tolist() if found.mean() <= 0.5 else []


def _leaks(table: pd.DataFrame, target: pd.Series) -> np.ndarray:
    rows, codes = _sample(pd.factorize(target)[0])
    found = np.zeros(table.shape[1], bool)
    if len(rows) < EVIDENCE:
        return found
    values, ordered = _numbers(table.iloc[rows])
    if target.dtype.kind in "fiu" and codes.max() >= MAX_LEVELS:
        ranked = pd.DataFrame(values.T).rank()
        with np.errstate(invalid="ignore", divide="ignore"):
            agreement = ranked.corrwith(pd.Series(target.to_numpy(float)[rows]).rank()).abs().to_numpy()
        found = ordered & (agreement > SAME_ORDER)
    counts = np.bincount(codes)
    chance = 1 - counts @ (counts - 1) / (len(codes) * (len(codes) - 1))
    if chance * len(codes) < EVIDENCE or len(codes) < 3 * len(counts):
        return found

    order = values.argsort(1)  # The rows are shuffled, so ties come in no particular order.
    changed = np.diff(codes[order]) != 0
    cells = np.take_along_axis(np.nan_to_num(values, nan=np.finfo(float).max), order, 1)
    tied = cells[:, 1:] == cells[:, :-1]
    levels = len(codes) - tied.sum(1)
    within = (changed & tied).sum(1) / np.maximum(1, tied.sum(1)) / chance
    few = levels <= min(max(MAX_LEVELS, 2 * len(counts)), len(codes) / 5)
    named = few & (within <= np.where(levels <= len(counts) + 1, COPIED, EXACT))
    sorts = ordered & ((changed.sum(1) - len(counts) + 1) / len(codes) / chance <= EXACT)
    # A measurement with a few dozen values is judged as one with many.
    found |= named & ~(sorts & (levels > len(counts) + 1))
    if (doubtful := sorts & ~found).any():
        filled = np.nan_to_num(values - np.nan_to_num(np.fmin.reduce(values, 1, keepdims=True)))
        easy = _others_suffice(filled[~(sorts | found)], codes)
        found[doubtful] = [not easy or _share_between(column, codes) > TIGHT for column in filled[doubtful]]
    return found


def _sample(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some labelled rows in random order, and their classes, numbered from 0."""
    rng, counts = np.random.default_rng(0), np.bincount(codes + 1)
    share = np.maximum(SAMPLE / max(1, int(counts[1:].sum())), min(RARE, SAMPLE / len(counts)) / np.maximum(counts, 1))
    rows = rng.permutation(np.flatnonzero((codes >= 0) & (rng.random(len(codes)) < share[codes + 1])))
    return rows, np.unique(codes[rows], return_inverse=True)[1]


def _numbers(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The table as numbers, shaped (columns, rows), and the columns whose order means something."""
    ordered = np.array([dtype.kind in "fiub" for dtype in table.dtypes])
    values = np.empty(table.shape[::-1])
    values[ordered] = table.iloc[:, ordered].to_numpy(float, na_value=np.nan).T
    for j in np.flatnonzero(~ordered):
        values[j] = pd.factorize(table.iloc[:, j].astype(str))[0]
    return values, ordered


def _share_between(column: np.ndarray, codes: np.ndarray) -> float:
    means = np.bincount(codes, column) / np.bincount(codes)
    return float(means[codes].var() / (column.var() or 1.0))


def _others_suffice(columns: np.ndarray, codes: np.ndarray) -> bool:
    """Whether the nearest row by `columns` mostly has the same label."""
    if not len(columns):
        return True
    spreads = columns.std(1) + (np.ptp(columns, axis=1) == 0)
    # Weighed by what each says of the label, so that idle columns do not hide the others.
    rows = columns.T / spreads * [_share_between(column, codes) for column in columns]
    wrong = codes[nearest_rows(rows, np.arange(len(rows)), 1)[:, 0]] != codes
    return bool(wrong.mean() <= EASY * (1 - np.bincount(codes).max() / len(codes)))
