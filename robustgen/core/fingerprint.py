"""Recognising training rows without keeping them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from robustgen.core.model import Rows, chunks
from robustgen.core.stored import storable

BITS_PER_ROW = 3
FALSE_ALARM = 1e-6


@storable("fingerprint", "step table n_rows n_single digest")
@dataclass(eq=False)
class Fingerprint:
    """A lossy sketch of a training set, enough to tell whether a batch of rows was taken from it.

    Each row sets one bit of a table with three bits a row. No feature value is stored, and over a quarter of all
    possible rows land on a set bit, so only a batch can be recognised, never a single row.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(600, 5))
    >>> fingerprint = Fingerprint.of(X[:400])
    >>> fingerprint.copied(X[100:200]), fingerprint.copied(X[400:])
    (1.0, 0.0)
    """

    step: float
    table: np.ndarray
    n_rows: int
    n_single: int
    digest: int

    @classmethod
    def of(cls, rows: Rows | np.ndarray, codes: Any = None) -> Self:
        """Sketch encoded `rows` (also an array or a sparse matrix) and their integer labels, in one pass."""
        shadow = _project(rows)
        low, high = np.quantile(shadow[:: 1 + len(shadow) // 1000, 0], [0.1, 0.9])
        # Cells far wider than float32 rounding, which can differ between two encodings of one row.
        step = 2.0 ** (math.frexp(high - low or abs(high))[1] - 13)
        keys = _keys(shadow, step)
        distinct, counts = np.unique(keys, return_counts=True)
        table = np.zeros(8 * math.ceil(BITS_PER_ROW * len(distinct) / 8), bool)
        table[distinct % np.uint64(len(table))] = True
        return cls(step, np.packbits(table), len(keys), int((counts == 1).sum()), _digest(keys, codes))

    def copied(self, rows: Rows | np.ndarray, codes: Any = None) -> float:
        """Estimate the share of `rows` that was taken from the training set; 0 unless chance cannot explain it."""
        keys = _keys(_project(rows), self.step)
        if len(keys) == self.n_rows and _digest(keys, codes) == self.digest:
            return 1.0
        if not self.n_single:
            return 0.0
        table, (distinct, counts) = np.unpackbits(self.table), np.unique(keys, return_counts=True)
        missed = table[distinct % np.uint64(len(table))] == 0
        # Good-Turing: a fresh row is new about as often as a training row is unique. Take a cautious lower limit.
        new = special.betaincinv(self.n_single, self.n_rows - self.n_single + 1, 1e-3)
        expected = new * (1 - table.mean())
        if special.bdtr(missed.sum(), len(distinct), expected) > FALSE_ALARM:
            return 0.0
        return max(0.0, float(1 - np.average(missed, weights=counts) / expected))


def _project(rows: Any) -> np.ndarray:
    width = math.prod(rows.shape[1:])
    directions = np.random.RandomState(0).standard_normal((width, 3))  # NumPy never changes this generator's stream.
    if sparse.issparse(rows):
        return rows @ directions
    parts = chunks(rows, 1 + 2**20 // width)
    return np.concatenate([np.asarray(part, np.float64).reshape(-1, width) @ directions for part in parts])


def _keys(shadow: np.ndarray, step: float) -> np.ndarray:
    # The offset keeps an all-zero row away from a cell's edge.
    first, second, third = np.floor(shadow / step + 0.5).view(np.uint64).T
    return _mix(_mix(_mix(first) + second) + third)


def _mix(keys: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return keys ^ keys >> 31


def _digest(keys: np.ndarray, codes: Any) -> int:
    """A checksum that ignores order. It recognises the whole training set even where every row has duplicates."""
    labels = np.uint64(0) if codes is None else np.asarray(codes).astype(np.uint64)
    return int(_mix(keys + labels).sum() >> 40)
