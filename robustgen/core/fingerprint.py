"""Recognising training rows without keeping them."""

import bisect
import math
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from robustgen.core.copies import TAIL, Shadow, cell_keys, mix
from robustgen.core.model import Matrix
from robustgen.core.stored import storable
from robustgen.core.threads import on_one_blas_thread

BITS_PER_ROW = 3
BITS_PER_WIDE_CELL = 2
FALSE_ALARM = 1e-6
CROWDED = 0.15  # Wide cells grow until this share of the distinct training rows has company in one.
DENSER = 0.1  # Fresh rows may land in held cells this much more often, as those of one compact class do.
FEWEST_BYTES = 32  # Labels whose order compresses below this could come in that order by chance.


@storable("wide-cells", "step table alone")
@dataclass(eq=False)
class WideCells:
    """The cells that hold one training row, on a grid so wide that a rounded or jittered row stays in its cell.

    Attributes
    ----------
    alone : the share of the distinct training rows that are in those cells
    """

    step: float
    table: np.ndarray
    alone: float

    @classmethod
    def of(cls, points: np.ndarray, fine_step: float) -> Self:
        # Company grows in step with the number of rows, so a sample can stand for all of them.
        sample = points[:: 1 + math.isqrt(len(points)) // 32]
        allowed = CROWDED * len(sample) ** 2 / len(points)
        steps = fine_step * 2 ** np.arange(0, 15, 0.25)
        n_fit = bisect.bisect(steps, allowed, key=lambda step: len(sample) - len(_single(cell_keys(sample, step))))
        step = float(steps[max(n_fit - 1, 0)])
        single = _single(cell_keys(points, step))
        return cls(step, _table(single, BITS_PER_WIDE_CELL), len(single) / len(points))


@storable("fingerprint", "step table n_rows n_single digest", optional="wide order from_encoder")
@dataclass(eq=False)
class Fingerprint:
    """A lossy sketch of a training set, enough to tell whether a batch of rows was taken from it.

    Each row sets one bit in a table of exact cells and one in a table of wide cells, with five bits a row in all. No
    feature value is stored, and about a tenth of all possible rows land on two set bits, so only a batch can be
    recognised, never a single row.

    Attributes
    ----------
    from_encoder : whether the rows are what the model's ``encoder_`` returns, and not what its ``encode`` does

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(600, 5))
    >>> fingerprint = Fingerprint.of(X[:400])
    >>> fingerprint.copied(X[100:200]), fingerprint.copied(X[:400].round(2)) > 0.5, fingerprint.copied(X[400:])
    (1.0, True, 0.0)
    """

    step: float
    table: np.ndarray
    n_rows: int
    n_single: int
    digest: int
    # Files of format 1 lack the rest.
    wide: WideCells | None = None
    order: int | None = None
    from_encoder: bool = False

    @classmethod
    @on_one_blas_thread
    def of(cls, rows: Matrix, codes: ArrayLike | None = None, *, from_encoder: bool = False) -> Self:
        """Sketch encoded `rows` (also an array or a sparse matrix) and their integer labels, in one pass."""
        shadow = Shadow.of(rows)
        keys, (first, counts) = shadow.keys, shadow.distinct
        # Copies that were made on purpose do not make it likelier that a fresh row repeats a training row.
        most = 1 if shadow.multiple == 1 or shadow.is_discrete else shadow.multiple
        return cls(
            shadow.step,
            _table(keys[first], BITS_PER_ROW),
            len(keys),
            int(counts[counts <= most].sum()),
            _digest(keys, codes),
            WideCells.of(shadow.wide[first], shadow.step),
            None if codes is None or not _is_irregular(codes) else zlib.crc32(_as_bytes(codes)),
            from_encoder,
        )

    def copied(self, rows: Matrix | Shadow, codes: ArrayLike | None = None) -> float:
        """Estimate the share of `rows` that was taken from the training set; 0 unless chance cannot explain it.

        Of rows that were changed since, only some are recognised, so the share is then too low.
        """
        shadow = rows if isinstance(rows, Shadow) else Shadow.of(rows)
        keys = cell_keys(shadow.whole, self.step)
        if len(keys) == self.n_rows and self.digest in (_digest(keys, codes), _digest(keys, None)):
            return 1.0
        if not self.n_single:
            return 0.0
        # Good-Turing: a fresh row is new about as often as a training row is unique. Take a cautious lower limit.
        new = special.betaincinv(self.n_single, self.n_rows - self.n_single + 1, TAIL)
        share = _excess(self.table, keys, new)
        if self.wide is None:
            return share
        wide_keys = cell_keys(shadow.wide, self.wide.step)
        return max(share, _excess(self.wide.table, wide_keys, new * self.wide.alone - DENSER))

    def has_labels(self, codes: ArrayLike) -> bool:
        """Whether these are the training labels in their order, which no change to the features can hide."""
        return self.order == zlib.crc32(_as_bytes(codes))


def _single(keys: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(keys, return_counts=True)
    return distinct[counts == 1]


def _table(keys: np.ndarray, bits_per_key: int) -> np.ndarray:
    table = np.zeros(8 * max(1, math.ceil(bits_per_key * len(keys) / 8)), bool)
    table[keys % np.uint64(len(table))] = True
    return np.packbits(table)


def _excess(packed: np.ndarray, keys: np.ndarray, new: float) -> float:
    """The share of `keys` that is in the table, beyond what is expected if a share `new` of fresh keys is not."""
    table, (distinct, counts) = np.unpackbits(packed), np.unique(keys, return_counts=True)
    missed = table[distinct % np.uint64(len(table))] == 0
    expected = new * (1 - table.mean())
    if expected <= 0 or special.bdtr(missed.sum(), len(distinct), expected) > FALSE_ALARM:
        return 0.0
    return max(0.0, float(1 - np.average(missed, weights=counts) / expected))


def _digest(keys: np.ndarray, codes: ArrayLike | None) -> int:
    """A checksum that ignores order. It recognises the whole training set even where every row has duplicates."""
    labels = np.uint64(0) if codes is None else np.asarray(codes).astype(np.uint64)
    return int(mix(keys + labels).sum() >> 40)


def _as_bytes(codes: ArrayLike) -> bytes:
    return np.asarray(codes).astype(np.uint8).tobytes()


def _is_irregular(codes: ArrayLike) -> bool:
    """Whether the labels are about as hard to compress as shuffled ones: not sorted, and not dealt in turns."""
    head = np.asarray(codes)[:4096]
    size, shuffled = (len(zlib.compress(_as_bytes(x), 1)) for x in (head, np.random.default_rng(0).permutation(head)))
    return size >= max(FEWEST_BYTES, 0.75 * shuffled)
