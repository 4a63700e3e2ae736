"""Numbering the levels of a column that has too many of them for indicators."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from robustgen.core.stored import storable
from robustgen.data.columns import count_levels, level_key
from robustgen.data.kinds import Cells, map_cells

FEW_VALUES = 30  # With no more levels, a category's indicators are enough.
FEW_CODES = 5  # A network can tell this many codes apart from their order alone.
MAX_CODED = 64  # More columns of whole numbers, or of fractions, are measurements of one kind, such as pixels.
REPEATS = 3  # With fewer rows to each value, fractions tie by rounding, and not because they describe the same thing.


def may_be_codes(block: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Which of the `free` columns of a sample of numbers are worth a count of their levels."""
    fractions = free & (block[:100] % 1 > 0).any(0)
    spans = (np.fmax.reduce(block) - np.fmin.reduce(block)) * (free & ~fractions)
    whole = spans >= (FEW_CODES if np.sum(spans >= FEW_CODES) <= MAX_CODED else FEW_VALUES)
    return whole & (whole.sum() <= MAX_CODED) | fractions & (fractions.sum() <= MAX_CODED)


@storable("column-levels", "keys")
class Levels:
    """The values that a column holds on at least two rows, as sorted numbers or as a list of texts.

    Fractions are compared in float32, so that they are recognised in either precision.
    """

    def __init__(self, keys: np.ndarray | list[str]) -> None:
        self.keys = keys

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> Self | None:
        """The levels of numbers that might be codes, or stand for one as a shop's latitude does: of more than a few
        values, and mostly repeated."""
        values = values[~np.isnan(values)]
        fractional = np.any(values % 1)
        keys, counts = np.unique(_as(values, np.float32 if fractional else np.float64), return_counts=True)
        if fractional and REPEATS * len(keys) > len(values):
            return None
        again = counts > 1
        return cls(keys[again]) if again.sum() > FEW_CODES and counts[again].sum() > len(values) / 2 else None

    @classmethod
    def of_category(cls, column: pd.Series, indicators: int) -> Self | None:
        """The levels of a category, if many repeat and some of those have no indicator."""
        keys = sorted(key for key, n in count_levels(column.value_counts(sort=False)).items() if n > 1)
        return cls(keys) if len(keys) > max(indicators, FEW_VALUES) else None

    def number(self, cells: Cells) -> np.ndarray:
        """The position of each cell among the levels, or -1."""
        if isinstance(self.keys, np.ndarray):
            values = _as(cells, self.keys.dtype)
            found = self.keys.searchsorted(values).clip(max=len(self) - 1)
            return np.where(self.keys[found] == values, found, -1)
        return map_cells(cells, lambda cell: self._positions.get(level_key(cell), -1), -1, np.int32)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self.keys)}


@np.errstate(over="ignore")
def _as(values: Cells, dtype: DTypeLike) -> np.ndarray:
    return np.asarray(values, dtype)
