"""Encoding the columns that are not plain numbers."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from robustgen.core.stored import storable
from robustgen.data.kinds import Cells, map_cells
from robustgen.data.rows import Index
from robustgen.data.scaling import Scaler
from robustgen.data.schema import MAX_LEVELS

PERIODS = 86_400 * np.array([1, 7, 365.2425])
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid))$|[a-z]I[dD]$")


def is_serial(values: np.ndarray, name: object) -> bool:
    """Whether `values` are whole numbers that were handed out, one to a row, rather than measured."""
    values = values[~np.isnan(values)]
    if len(values) < 3 or np.any(values % 1) or len(np.unique(values)) < len(values):
        return False
    # Measurements spread over this range would have tied with probability above 1 − exp(−10).
    return len(values) ** 2 / 2 > 10 * np.ptp(values) or bool(ID_NAME.search(str(name)))


@storable("category-column", "codes levels width other missing note")
class Category:
    """One indicator for each common level, then one for rare and unseen levels and one for missing cells."""

    def __init__(self, column: pd.Series) -> None:
        found = column.value_counts(sort=False)
        counts = count_levels(found)
        present = counts.total()
        # A level that only a row or two have would put an identifier in the model file.
        least = 2 if present < 200 else 3
        common = {key: n for key, n in counts.most_common(MAX_LEVELS) if n >= least}
        cells = {level_key(cell): cell for cell in found.index.tolist()}
        self.codes = {key: code for code, key in enumerate(sorted(common))}
        self.levels = [cells[key] if isinstance(cells[key], int | float) else key for key in self.codes]
        # The file reader drops outer spaces and pandas keeps them, and either may be the source of new rows.
        self.codes = {key.strip(): code for key, code in self.codes.items() if key.strip()} | self.codes
        rare, missing = sum(common.values()) < present, present < len(column)
        # A state that training never showed gets no indicator, whose weights would be untrained: it is all zeros.
        self.width = len(common) + rare + missing
        self.other = len(common) if rare else -1
        self.missing = self.width - 1 if missing else -1
        self.note = f"category with {len(common)} levels" + " and rare ones" * rare + ", some missing" * missing
        if self.width == 1:
            self.width, self.note = 0, "constant, ignored" if common else "identifier, ignored"

    def parse(self, values: Cells) -> np.ndarray:
        return map_cells(values, self._code, self.missing, np.int8)

    def encode(self, codes: np.ndarray, index: Index) -> np.ndarray:
        return codes[index, None] == np.arange(self.width)

    def inverse(self, block: np.ndarray) -> Any:
        codes = block.argmax(1) if self.width else np.zeros(len(block), int)
        return pd.Categorical.from_codes(np.where(codes < len(self.levels), codes, -1), self.levels)

    def _code(self, cell: object) -> int:
        return self.codes.get(level_key(cell), self.other)


def count_levels(found: pd.Series) -> Counter[str]:
    """How many rows have each level, from a column's `value_counts`."""
    counts = Counter[str]()
    for cell, n in zip(found.index.tolist(), found.tolist(), strict=True):
        counts[level_key(cell)] += n
    return counts


def level_key(cell: object) -> str:
    """One spelling for 1, 1.0 and "1", since a level's type depends on the other cells that were read with it."""
    if isinstance(cell, float | np.floating):
        return str(int(cell) if float(cell).is_integer() else float(cell))
    return str(cell)


@storable("date-column", "zone step scaler width")
class Date:
    """The instant, its phase in the day, week and year, and whether it is missing."""

    note = "date"

    def __init__(self, seconds: np.ndarray, zoned: bool) -> None:
        self.zone = "UTC" if zoned else None
        self.step = 86_400 if not np.nan_to_num(seconds % 86_400).any() else 1
        parts = self._parts(seconds)
        # Rounded, or the rounding error in sin(π) would be scaled up to 1.
        self.scaler = Scaler().fit(parts.round(9), rankable=[0])
        self.width = parts.shape[1]

    def encode(self, seconds: np.ndarray, index: Index) -> np.ndarray:
        return np.nan_to_num(self.scaler.transform(self._parts(seconds[index])), copy=False)

    def inverse(self, block: np.ndarray) -> Any:
        parts = self.scaler.inverse(block)
        seconds = np.where(parts[:, -1] > 0.5, np.nan, np.round(parts[:, 0] / self.step) * self.step)
        return pd.to_datetime(seconds, unit="s").tz_localize(self.zone)

    @staticmethod
    def _parts(seconds: np.ndarray) -> np.ndarray:
        angles = seconds[:, None] % PERIODS * (2 * np.pi / PERIODS)
        return np.column_stack([seconds, np.sin(angles), np.cos(angles), np.isnan(seconds)])
