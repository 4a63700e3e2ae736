"""Deciding whether a column of text holds numbers, dates or times, and reading it. Files and DataFrames share this."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from robustgen.data import spelling
from robustgen.data.gaps import MISSING

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
SPELLINGS = {"number": ("point", "comma"), "date": ("month-first", "day-first"), "time": ("clock",)}
FORMAT_1 = "plain"  # The spelling of models that read only 1.5 and 2024-12-31.
IGNORED = ("identifier", "constant")  # The roles of columns that nothing is learned from.
FEW_ROWS = 64  # Below this, a Python loop is quicker than a call into pandas.
PROBE = 1000  # The values on which a column's kind is decided.
GLANCE = 40  # The values on which a kind is ruled out.
ENOUGH = 0.9  # The share of a column that must be readable as a kind.

_PLAIN = re.compile(r"(?:(?:-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)?\0)*+")
_DECIMAL = re.compile(r"\.(?![0-9]{3}\0)|(?<![0-9])0\.|[0-9]{4}\.")  # A full stop that cannot be grouping thousands.
_CODE = re.compile(r"(?:^|\0)(?:0[0-9]++|[0-9]{16,}+)\0")  # Leading zeros, or more digits than a float keeps.
_GAPS = pa.array(sorted({case(gap) for gap in MISSING for case in (str.lower, str.upper, str.title)}))

type Cells = pd.Series | np.ndarray


class ColumnType(NamedTuple):
    """How a column's text is read.

    Attributes
    ----------
    kind : {"number", "date", "time", "text"}
    spelling : str or None
        One of `SPELLINGS`, or None if no value has shown which.
    unit : str
        What numbers are converted to, such as "kg".
    lenient : bool
        Whether training had cells of another kind, such as "never", which then count as missing.
    """

    kind: str
    spelling: str | None = None
    unit: str = ""
    lenient: bool = False


@dataclass(frozen=True)
class Survey:
    """What a column's own values say: its type, a value that reads in two ways, and why it fell short of a kind."""

    type: ColumnType
    doubtful: str | None = None
    remark: str = ""

    def settle(self, *evidence: Collection[str | None]) -> ColumnType:
        """The type, spelled as the first of `evidence` to name one way has it. If that names both, it stays open."""
        ways = set(SPELLINGS.get(self.type.kind, ()))
        likely = next((found for each in evidence if (found := ways.intersection(each))), set())
        return self.type._replace(spelling=likely.pop() if len(likely) == 1 else None)


def survey(text: pd.Series, known: ColumnType | None = None) -> Survey:
    """Find the type of a column of `TEXT`, or only its spelling if it is `known` from training."""
    cells = pa.array(text.array)
    sample = cells[:: len(cells) // PROBE + 1].fill_null("").to_pylist()
    joined = "\0".join(sample) + "\0"
    if not known and _CODE.search(joined):
        return Survey(ColumnType("text"))
    if (not known or known.kind == "number") and any(sample) and _PLAIN.fullmatch(joined):
        shown = "point" if _DECIMAL.search(joined) else None
        # Most columns end here, which keeps wide files quick.
        if (shown or "." not in joined) and (len(sample) == len(cells) or _cast(cells) is not None):
            return Survey((known or ColumnType("number"))._replace(spelling=shown))
    found = pc.value_counts(cells.drop_null())
    found = found[:: len(found) // PROBE + 1]
    counts = dict(zip(*(part.to_pylist() for part in found.flatten()), strict=True))
    counts = {cell.strip(): n for cell, n in counts.items() if cell.strip().lower() not in MISSING}
    if known:
        return _examine(counts, known.kind, known)
    remark = ""
    for kind in SPELLINGS if counts else ():
        if (found := _examine(counts, kind)).type.kind == kind:
            return found
        remark = remark or found.remark
    return Survey(ColumnType("text"), remark=remark)


def _examine(counts: dict[str, int], kind: str, known: ColumnType | None = None) -> Survey:
    """Try a column's distinct values as one kind, in each of its spellings."""
    values, ways = list(counts), SPELLINGS[kind]
    glance = values[:: len(values) // GLANCE + 1]
    unit = known.unit if known else _unit(glance) if kind == "number" else ""

    def read(cells: list[str]) -> np.ndarray:
        return np.array([[*map(_reader(ColumnType(kind, way, unit)), cells)] for way in ways])

    if not known and np.isnan(read(glance)).all(0).mean() > 0.75:
        return Survey(ColumnType("text"))
    readings, weights = read(values), np.array([*counts.values()])
    rows = ~np.isnan(readings) @ weights
    fits = np.flatnonzero(rows == rows.max())
    first, last = readings[fits[0]], readings[fits[-1]]
    stray = np.isnan(first)
    # A word that comes again among few values, as in 0, 1, 2, 3+, is a level, and would be lost as a gap.
    slips = rows.max() >= ENOUGH * weights.sum() and weights[stray].max(initial=0) <= 1
    if not (known or slips or stray.mean() <= 1 - ENOUGH + 1e-9):
        remark = f"cells like {values[stray.argmax()]!r} are not {kind}s" if stray.mean() <= 0.5 else ""
        return Survey(ColumnType("text"), remark=remark)
    doubtful = next((values[i] for i in np.flatnonzero(~stray & (first != last))), None)
    shown = ways[fits[0]] if len(fits) == 1 else None
    return Survey(ColumnType(kind, shown, unit, known.lenient if known else bool(stray.any())), doubtful)


def _unit(values: list[str]) -> str:
    """The unit that most of `values` can be converted to, and among those the commonest."""
    found = [spelling.quantity(cell, way) for cell in values for way in SPELLINGS["number"]]
    units = Counter(unit for value, unit in found if not isnan(value))

    def reach(base: str) -> tuple[int, int]:
        return sum(n for unit, n in units.items() if unit in (base, "") or spelling.ratio(unit, base) > 0), units[base]

    best = max(units, key=reach, default="")
    # 5k beside 800 is 5,000. A lone "m" or "b" may as well be metres or bytes, so it stays as it is written.
    sizes = [unit for unit in units if spelling.ratio(unit, "") > 0]
    return "" if best in sizes and (len(sizes) > 1 or best == "k") else best


def _reader(how: ColumnType) -> Callable[[str], float]:
    if how.kind == "time":
        return spelling.time
    if how.kind == "number":
        return lambda cell: spelling.number(cell, how.spelling or "point", how.unit)
    if how.spelling:
        return lambda cell: spelling.date(cell, str(how.spelling))
    return lambda cell: _agreed(spelling.date(cell, way) for way in SPELLINGS["date"])


def _agreed(readings: Iterable[float]) -> float:
    found = {each for each in readings if not isnan(each)}
    return found.pop() if len(found) == 1 else nan


def read_text(cells: Cells, how: ColumnType) -> np.ndarray:
    """Numbers, or seconds, as float64: NaN for a gap, and infinity for a cell that is not of this type."""
    if len(cells) > FEW_ROWS and isinstance(cells, pd.Series) and cells.dtype == TEXT:
        if how.kind == "number" and how.spelling != "comma" and (plain := _cast(pa.array(cells.array))) is not None:
            return plain
        if how.kind == "date" and cells.str.fullmatch(r"\d{4}-\d\d-\d\d(?:[ T].*)?|", na=True).all():
            with suppress(ValueError):
                return seconds(pd.to_datetime(cells, format="ISO8601", utc=True))
    reader = _reader(how)

    def read(cell: object) -> float:
        if isinstance(cell, int | float | np.number) and how.kind != "date":  # Stored numbers have no spelling.
            return float(cell)
        value = reader(text := str(cell).strip())
        return np.inf if isnan(value) and text.lower() not in MISSING else value

    return map_cells(cells, read, nan, np.float64)


def _cast(cells: pa.Array | pa.ChunkedArray) -> np.ndarray | None:
    """Plainly written numbers, or None if there is any other cell."""
    try:
        return pc.if_else(pc.is_in(cells, _GAPS), None, cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def storable_text(cell: object) -> str:
    """A cell as text, with "?" for half of a character that was cut in two, which UTF-8 cannot hold."""
    return str(cell).encode(errors="replace").decode()


def seconds(instants: Any) -> np.ndarray:
    """Dates as seconds since 1970, in UTC if they have a zone."""
    index = pd.DatetimeIndex(instants)
    return ((index.tz_convert(None) if index.tz else index).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def map_cells(cells: Cells, convert: Callable[[Any], object], missing: object, dtype: type) -> np.ndarray:
    """Convert each cell that is not missing, calling `convert` once for each distinct one."""
    if len(cells) <= FEW_ROWS:
        return np.array(
            [convert(cell) if type(cell) is str or not pd.isna(cell) else missing for cell in cells.tolist()], dtype
        )
    positions, distinct = pd.factorize(cells)
    return np.array([*map(convert, distinct.tolist()), missing], dtype)[positions]
