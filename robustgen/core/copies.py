"""Keys under which equal rows meet, and telling rows that were copied from rows that repeat by chance."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from robustgen.core.model import Matrix

N_WIDE = 12  # Enough directions to keep a million rows apart in cells as wide as the data's own spread.
MOST_COPIES = 16  # A row seen more often than this is a common case, unless many rows share its count.
TAIL = 1e-3  # The tail of each confidence limit below. An alarm needs several to be passed at once.


@dataclass
class Shadow:
    """Rows projected on fixed random directions.

    Attributes
    ----------
    whole, front : of each row, and of the first half of its features, on three directions
    wide : of each row, on `N_WIDE` others
    """

    whole: np.ndarray
    front: np.ndarray
    wide: np.ndarray

    @classmethod
    def of(cls, rows: Matrix) -> Self:
        width = math.prod(rows.shape[1:])
        stream = np.random.RandomState(0)  # NumPy never changes this generator, on which saved fingerprints rely.
        three = stream.standard_normal((width, 3))
        front = three * (np.arange(width) < width // 2)[:, None]
        directions = np.hstack([three, front, stream.standard_normal((width, N_WIDE))])
        if isinstance(rows, sparse.sparray | sparse.spmatrix):
            shadow = rows @ directions
        else:
            size = 1 + 2**20 // width
            parts = (rows[start : start + size] for start in range(0, len(rows), size))
            shadow = np.concatenate([np.asarray(part, np.float64).reshape(-1, width) @ directions for part in parts])
        return cls(*np.split(shadow, [3, 6], axis=1))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.whole[rows], self.front[rows], self.wide[rows])

    @cached_property
    def step(self) -> float:
        """A cell far wider than float32 rounding, which can differ between two encodings of one row."""
        low, high = np.quantile(self.whole[:: 1 + len(self.whole) // 1000, 0], [0.1, 0.9])
        return 2.0 ** (math.frexp(high - low or abs(high))[1] - 13)

    @cached_property
    def keys(self) -> np.ndarray:
        """One number for each row, the same for equal rows."""
        return cell_keys(self.whole, self.step)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The position of one row of each kind, and how often that kind occurs."""
        return np.unique(self.keys, return_index=True, return_counts=True)[1:]

    @cached_property
    def is_discrete(self) -> bool:
        """Whether repeats are to be expected: halves of different rows, put together, often make a row that occurs."""
        first, counts = self.distinct
        other = np.random.default_rng(0).permutation(first)
        spliced = cell_keys(self.front[first] + self.whole[other] - self.front[other], self.step)
        # If the halves were independent the two shares would be alike. The factor allows for some dependence.
        return bool(3 * np.isin(spliced, self.keys).mean() >= np.mean(counts > 1))

    @cached_property
    def multiple(self) -> int:
        """The largest count that more rows share than independent draws allow, as after copying a table; else 1.

        Under any population the expected numbers of rows seen k times obey ``n_k² ≤ n_(k−1)·n_(k+1)·(k + 1)/k``.
        """
        seen = np.append(np.bincount(self.distinct[1]), 0)
        k = 2 + np.flatnonzero(seen[2:])
        fewest = special.gammaincinv(seen[k], TAIL)
        most_beside = special.gammainccinv(seen[k - 1] + 1, TAIL) * special.gammainccinv(seen[k + 1] + 1, TAIL)
        return int(k[fewest**2 > most_beside * (k + 1) / k].max(initial=1))

    def originals(self) -> np.ndarray:
        """The row that stands for each: one of its copies, drawn at random, or itself if it may repeat by chance."""
        most = max(self.multiple, 1 if self.is_discrete else MOST_COPIES)
        order = np.random.default_rng(0).permutation(len(self.keys))
        _, first, kind, counts = np.unique(self.keys[order], True, True, True)
        return np.where(counts[kind] > most, order, order[first[kind]])[order.argsort()]


def cell_keys(points: np.ndarray, step: float) -> np.ndarray:
    """A hash of the cell in which each point lies, on a grid of this `step`."""
    keys = np.zeros(len(points), np.uint64)
    for start in range(0, len(points), 2**14):  # Blocks that stay in the cache.
        block = slice(start, start + 2**14)
        # The offset keeps an all-zero row away from a cell's edge.
        for column in np.floor(points[block] / step + 0.5).view(np.uint64).T:
            keys[block] = mix(keys[block] + column)
    return keys


def mix(keys: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return keys ^ keys >> 31
