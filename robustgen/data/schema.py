"""What each column of a table holds, and how to find and read it in new data."""

import re
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from robustgen.core.stored import storable
from robustgen.data.frames import as_frame
from robustgen.data.kinds import (
    FORMAT_1,
    IGNORED,
    PROBE,
    TEXT,
    Cells,
    ColumnType,
    Survey,
    read_text,
    seconds,
    storable_text,
    survey,
)

NUMERIC = "fiub"
MAX_LEVELS = 100
SPACELESS = "\u0e00-\u0e7f\u3040-\u9fff"  # Thai, Japanese and Chinese, where each character counts as a word.
WORD = re.compile(rf"[{SPACELESS}]|\S+")
PHRASE, SENTENCE = 3, 8  # The mean number of words that makes a column text: if its cells vary, and if they recur.
RECURRING = 10  # More rows to a value than copies, or several annotations of one item, would explain.

_MAY_BE_MORE = re.compile(r"(?i)\d|true|false")  # Most categories are passed by this alone.
_DATES = ("datetime64", "datetime", "date", "period")
_NUMBERS = ("integer", "floating", "boolean", "decimal", "mixed-integer-")


class Column(NamedTuple):
    """One column of a `Schema`.

    Attributes
    ----------
    role : {"number", "date", "category", "text", "identifier", "constant"}
    type : ColumnType
        How its cells are read if they come as text. Times and spans are numbers, of seconds.
    note : str
        The same in words, for people to read.
    needed : bool
        Whether new data must have it.
    """

    role: str
    type: ColumnType
    note: str
    needed: bool


@storable("table-schema", "frame names dtypes roles written notes needed")
class Schema(Mapping[str, Column]):
    """The columns of a table, by name. An encoder then `assign`s the roles that depend on its statistics.

    Parameters
    ----------
    table : DataFrame, or anything else that has a shape and holds numbers
    rows : ndarray, optional
        The positions of the rows that may be learned from.
    frame : bool, optional
        Whether the user's table had column names.

    Examples
    --------
    >>> schema = Schema(pd.DataFrame({"mass": ["70.5 kg", "81 kg", "900 g"], "on": ["3/14/2020", "3/4/2020", None]}))
    >>> schema["mass"].type.unit, schema["on"].type.spelling
    ('kg', 'month-first')
    >>> schema.read(0, np.array(["500 g", "n/a"]))
    array([0.5, nan])
    """

    def __init__(self, table: Any, rows: np.ndarray | None = None, frame: bool | None = None) -> None:
        self.frame = isinstance(table, pd.DataFrame) if frame is None else frame
        self.names = table.columns.tolist() if self.frame else list(range(table.shape[1]))
        if self.named and table.columns.has_duplicates:
            raise ValueError(f"X has more than one column named {table.columns[table.columns.duplicated()][0]!r}.")
        plain = [getattr(table, "dtype", np.dtype(float))] * len(self)
        self.dtypes = [dtype.kind for dtype in (table.dtypes if isinstance(table, pd.DataFrame) else plain)]
        self.roles, self.notes = ["number"] * len(self), ["number"] * len(self)
        self.written: dict[int, tuple] = {}  # The type of each column that is not of stored numbers.
        self.needed = [True] * len(self)
        surveys = {}
        for j in (j for j, kind in enumerate(self.dtypes) if kind not in NUMERIC):
            role, surveys[j] = _examine(column_at(table, rows, j).dropna())
            self.assign(j, role)
        shown = {each.type.spelling for each in surveys.values()}
        for j, each in surveys.items():
            self.written[j] = how = each.settle([each.type.spelling], shown)
            if how.kind == "date" and each.doubtful and not how.spelling:
                self.written[j] = how._replace(spelling="month-first")
                warnings.warn(
                    f"Took {each.doubtful!r} in column {self.names[j]!r} as month first, though no date there shows "
                    "which comes first. If the day does, convert it with pd.to_datetime(..., dayfirst=True).",
                    stacklevel=2,
                )

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return map(str, self.names)

    def __getitem__(self, name: str) -> Column:
        j = self._positions[name]
        return Column(self.roles[j], self.type_of(j), self.notes[j], self.needed[j])

    @property
    def named(self) -> bool:
        return self.frame and any(isinstance(name, str) for name in self.names)

    def type_of(self, j: int) -> ColumnType:
        """How the text of column `j` is read."""
        return ColumnType(*self.written.get(j, ["number"]))

    def assign(self, j: int, role: str, note: str | None = None) -> None:
        """Give column `j` a role."""
        self.roles[j], self.notes[j] = role, note or (f"{role}, ignored" if role in IGNORED else role)
        self.needed[j] = role not in IGNORED

    def match(self, X: Any) -> tuple[Any, np.ndarray | None]:
        """`X`, as a DataFrame if it is a table, and where each column is in it; None if they come in order."""
        if isinstance(X, pd.DataFrame) and X.columns.tolist() == self.names:
            return X, None
        X = as_frame(X)
        names = X.columns.tolist() if self.frame and isinstance(X, pd.DataFrame) else self.names
        both_named = self.named and any(isinstance(name, str) for name in names)
        if names == self.names or not (both_named or set(names) == set(self.names)):
            return X, None
        found = {name: position for position, name in enumerate(names)}
        needed = [name for name, is_needed in zip(self.names, self.needed, strict=True) if is_needed]
        if missing := [name for name in needed if name not in found]:
            raise ValueError(f"X is missing {len(missing)} column(s) seen in training: {str(missing[:10])[1:-1]}.")
        if len(found) < len(names) and (twice := [name for name in needed if names.count(name) > 1]):
            raise ValueError(f"X has more than one column named {twice[0]!r}.")
        return X, np.array([found.get(name, -1) for name in self.names])

    def read(self, j: int, cells: Cells) -> np.ndarray:
        """The cells of column `j`, of numbers, times or dates, as float64: seconds for the last two, NaN for a gap."""
        how = self.type_of(j)
        if cells.dtype.kind in NUMERIC and how.kind != "date":
            return cells.to_numpy(float, na_value=np.nan) if isinstance(cells, pd.Series) else cells.astype(float)
        inferred = types.infer_dtype(cells)
        if inferred.startswith("timedelta"):
            return pd.TimedeltaIndex(cells).total_seconds().to_numpy()
        if inferred in _DATES and how.kind == "date":
            return seconds(_instants(pd.PeriodIndex(cells).to_timestamp() if inferred == "period" else cells))
        if how.spelling == FORMAT_1:
            values = seconds(_instants(cells)) if how.kind == "date" else _plain_numbers(cells)
            values = np.where(np.isnan(values) & pd.notna(np.asarray(cells)), np.inf, values)
        else:
            values = read_text(cells, how)
        if (stray := np.isinf(values)).any() and not how.lenient:
            style = "".join(f" ({each})" for each in (how.unit, how.kind == "date" and how.spelling) if each)
            raise ValueError(
                f"Column {self.names[j]!r} held {how.kind}s{style} in training, "
                f"but has {str(np.asarray(cells)[stray][0])[:40]!r}, which is not one or reads in two ways."
            )
        return np.where(stray, np.nan, values)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self)}


def column_at(table: pd.DataFrame, rows: np.ndarray | None, j: int) -> pd.Series:
    """Column `j` at the increasing positions `rows`, with no copy if those are all."""
    return table.iloc[slice(None) if rows is None or len(rows) == len(table) else rows, j]


def _instants(cells: Any) -> Any:
    return pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce")


def _plain_numbers(cells: Cells) -> np.ndarray:
    return pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce").to_numpy(float, na_value=np.nan)


def _examine(values: pd.Series) -> tuple[str, Survey]:
    """The role of a column that is not of a numeric type, from its cells that are not missing."""
    words = Survey(ColumnType("text"))
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    if declared and not types.is_string_dtype(values.cat.categories):
        return "category", words
    inferred = types.infer_dtype(values) if len(values) else "floating"
    if inferred == "complex":
        raise ValueError(f"Complex data not supported, in column {values.name!r}")
    if inferred in _DATES:
        return "date", Survey(ColumnType("date"))
    if inferred.startswith(("timedelta", *_NUMBERS)):
        return "number", Survey(ColumnType("time" if inferred.startswith("timedelta") else "number"))
    if inferred.startswith("mixed") and (odd := [type(cell) for cell in values if types.is_list_like(cell)]):
        raise TypeError(
            f"In column {values.name!r}, each argument must be a string, a date or a number, not {odd[0].__name__!r}. "
            "Vectors must all have one length."
        )
    text = pd.Series(map(storable_text, values.tolist()) if values.dtype == object else values, dtype=TEXT)
    counts = text.value_counts()
    distinct, rows = counts.index, counts.to_numpy()
    probe = distinct[:: 1 + len(distinct) // PROBE].tolist()
    # What was declared a category stays one, unless it is too varied to be meant and is not made of codes.
    if not declared or (len(distinct) > MAX_LEVELS and not distinct.str.isdigit().all()):
        found = survey(text) if _MAY_BE_MORE.search(" ".join(probe)) else words
        if found.type.kind != "text":
            return "date" if found.type.kind == "date" else "number", found
    # Phrases from a list, such as diagnoses, are levels: new rows will mostly have one that has been seen.
    recur = rows.mean() >= RECURRING or (rows.mean() >= 2 and rows[:MAX_LEVELS].sum() > len(values) / 2)
    if np.mean([len(WORD.findall(cell, 0, 1000)) for cell in probe]) >= (SENTENCE if recur else PHRASE):
        return "text", words
    return "identifier" if len(distinct) > 0.9 * len(values) else "category", words
