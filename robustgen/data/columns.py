"""Recognising what a column holds, and encoding the columns that are not plain numbers."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from robustgen.core.stored import storable
from robustgen.data.rows import Index
from robustgen.data.scaling import Scaler
from robustgen.data.text import WORD

MAX_LEVELS = 100
FEW_ROWS = 64  # Below this, a Python loop is quicker than a call into pandas.
PERIODS = 86_400 * np.array([1, 7, 365.2425])
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid))$|[a-z]I[dD]$")

Cells = pd.Series | np.ndarray


def role_of(column: pd.Series) -> str:
    """Whether `column` holds a "number", a "number or text", a "date", a "category", "text" or an "identifier"."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not types.is_string_dtype(column.cat.categories):
        return "category"
    values = column.dropna()
    inferred = types.infer_dtype(values) if len(values) else "floating"
    if inferred == "complex":
        raise ValueError(f"Complex data not supported, in column {column.name!r}")
    if inferred in ("datetime64", "datetime", "date", "period"):
        return "date"
    if inferred.startswith(("integer", "floating", "boolean", "decimal", "timedelta", "mixed-integer-")):
        return "number"
    if inferred != "string" and (odd := [type(cell) for cell in values if types.is_list_like(cell)]):
        raise TypeError(
            f"In column {column.name!r}, each argument must be a string, a date or a number, not {odd[0].__name__!r}"
        )
    distinct = pd.Series(values.astype(str).unique())
    probe = distinct[:: 1 + len(distinct) // 1000]
    if probe.str.match(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.+Z -]*)?$").mean() >= 0.9:
        return "date"
    numeric = pd.to_numeric(probe, errors="coerce").notna().mean()
    if numeric >= 0.9 and inferred != "categorical" and not probe.str.match(r"0\d").any():
        return "number" if numeric == 1 and len(probe) == len(distinct) else "number or text"
    varied = len(distinct) > min(MAX_LEVELS, len(values) / 2)
    if np.mean([len(WORD.findall(text)) for text in probe]) >= (3 if varied else 8):
        return "text"
    return "identifier" if len(distinct) > 0.9 * len(values) else "category"


def is_serial(values: np.ndarray, name: object) -> bool:
    """Whether `values` are whole numbers that were handed out, one to a row, rather than measured."""
    values = values[~np.isnan(values)]
    if len(values) < 3 or np.any(values % 1) or len(np.unique(values)) < len(values):
        return False
    # Measurements spread over this range would have tied with probability above 1 − exp(−10).
    return len(values) ** 2 / 2 > 10 * np.ptp(values) or bool(ID_NAME.search(str(name)))


def numbers(column: pd.Series, lenient: bool) -> np.ndarray:
    """`column` as float64, with NaN for missing cells and, if `lenient`, for text."""
    if column.isna().all():
        return np.full(len(column), np.nan)
    if types.infer_dtype(column).startswith("timedelta"):
        column = pd.to_timedelta(column).dt.total_seconds()
    try:
        return pd.to_numeric(column, errors="coerce" if lenient else "raise").to_numpy(np.float64, na_value=np.nan)
    except ValueError as error:
        raise ValueError(f"Column {column.name!r} held numbers in training. {error}") from None


@storable("category-column", "codes levels width other missing note")
class Category:
    """One indicator for each common level, then one for rare and unseen levels and one for missing cells."""

    def __init__(self, column: pd.Series) -> None:
        cells = column.dropna().tolist()
        # A level that only a row or two have would put an identifier in the model file.
        least = 2 if len(cells) < 200 else 3
        common = {key: n for key, n in Counter(map(level_key, cells)).most_common(MAX_LEVELS) if n >= least}
        spelling = {level_key(cell): cell if isinstance(cell, int | float) else str(cell) for cell in set(cells)}
        self.codes = {key: code for code, key in enumerate(sorted(common))}
        self.levels = [spelling[key] for key in self.codes]
        rare, missing = sum(common.values()) < len(cells), len(cells) < len(column)
        # A state that training never showed gets no indicator, whose weights would be untrained: it is all zeros.
        self.width = len(common) + rare + missing
        self.other = len(common) if rare else -1
        self.missing = self.width - 1 if missing else -1
        self.note = f"category with {len(common)} levels" + " and rare ones" * rare + ", some missing" * missing
        if self.width == 1:
            self.width, self.note = 0, "constant, ignored" if common else "identifier, ignored"

    def parse(self, values: Any) -> np.ndarray:
        return map_cells(values, self._code, self.missing, np.int8)

    def encode(self, codes: np.ndarray, index: Index) -> np.ndarray:
        return codes[index, None] == np.arange(self.width)

    def inverse(self, block: np.ndarray) -> Any:
        codes = block.argmax(1) if self.width else np.zeros(len(block), int)
        return pd.Categorical.from_codes(np.where(codes < len(self.levels), codes, -1), self.levels)

    def _code(self, cell: object) -> int:
        return self.codes.get(level_key(cell), self.other)


def map_cells(cells: Cells, convert: Callable[[Any], object], missing: object, dtype: type) -> np.ndarray:
    """Convert each cell that is not missing, calling `convert` once for each distinct one."""
    if len(cells) <= FEW_ROWS:
        return np.array([missing if pd.isna(cell) else convert(cell) for cell in cells], dtype)
    positions, distinct = pd.factorize(cells)
    return np.array([*map(convert, distinct.tolist()), missing], dtype)[positions]


def level_key(cell: object) -> str:
    """One spelling for 1, 1.0 and "1", since a level's type depends on the other cells that were read with it."""
    if isinstance(cell, float | np.floating):
        return str(int(cell) if cell.is_integer() else float(cell))
    return str(cell)


@storable("date-column", "name lenient zone step scaler width")
class Date:
    """The instant, its phase in the day, week and year, and whether it is missing."""

    note = "date"

    def __init__(self, column: pd.Series) -> None:
        self.name, self.lenient = str(column.name), True
        self.zone = None if getattr(column.dtype, "tz", None) is None else "UTC"
        seconds = self.parse(column)
        self.lenient = bool(np.isnan(seconds).sum() > column.isna().sum())  # Words such as "never" stood for gaps.
        self.step = 86_400 if not np.nan_to_num(seconds % 86_400).any() else 1
        parts = self._parts(seconds)
        self.scaler = Scaler().fit(parts)
        self.width = parts.shape[1]

    def parse(self, values: Any) -> np.ndarray:
        if types.infer_dtype(values) == "period":
            values = pd.PeriodIndex(values).to_timestamp()
        try:
            instants = pd.to_datetime(values, utc=True, format="ISO8601", errors="coerce" if self.lenient else "raise")
        except ValueError:
            raise ValueError(f"Column {self.name!r} must hold dates, or text such as 2024-12-31.") from None
        since_epoch = pd.DatetimeIndex(instants).tz_localize(None).to_numpy() - np.datetime64(0, "s")
        return since_epoch / np.timedelta64(1, "s")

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
