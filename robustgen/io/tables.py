"""Finding the table in a user's file, and writing tables that are safe to open in a spreadsheet."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from robustgen.core.files import atomic
from robustgen.core.words import few, fold, nearest

MAX_BYTES = 2 * 10**9
MAX_CELLS = 300_000_000
MAX_COLUMNS = 20_000
TEXT = pd.StringDtype("pyarrow", na_value=np.nan)

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# With more candidates, a few accents in a mostly numeric file are taken for another alphabet.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp932")
_TOP = 50  # The header is looked for among this many rows.
_NUMBER = r"[-+]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?%?"
_FORMULA = r"'*[=+\-@\t\r]"  # Apostrophes count, so that text which already starts with one survives the round trip.


@dataclass
class Table:
    """The cells of a file before they are given types, and notes for the user on what was decided while reading.

    Cells are text, or numbers where the file stores them so. Their index is the row number that a spreadsheet shows.
    """

    name: str
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)
    separator: str = ""

    def find(self, column: str) -> str:
        """The file's own spelling of a column's name."""
        if column in self.cells:
            return column
        if len(alike := [name for name in self.cells if fold(name) == fold(column)]) == 1:
            return alike[0]
        raise ValueError(f"{self.name} has no column {column!r}. {nearest(column, self.cells)}")

    def text(self, column: str) -> pd.Series:
        """A column as text, with '' for an empty cell."""
        return _text(self.cells[self.find(column)])

    def set_aside(self, rows: Iterable[int], reason: str) -> None:
        """Drop rows, and say which and why."""
        if rows := list(rows):
            self.cells = self.cells.drop(index=rows)
            self.notes.append(f"Set aside {'rows' if len(rows) > 1 else 'row'} {few(rows, 5)}: {reason}.")


def read_table(
    path: Path,
    expect: Iterable[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited text (plain or gzip), a workbook or a parquet file.

    The column names in `expect` pick the separator, the header row and the sheet.
    """
    wanted = {fold(name) for name in expect}
    table, suffix = Table(path.name), path.suffix.lower()
    _limit(table, path.stat().st_size, MAX_BYTES, "bytes")
    try:
        if suffix in (".parquet", ".pq"):
            _read_parquet(table, path)
        elif suffix in _WORKBOOKS:
            _read_workbook(table, path, sheet, wanted)
        else:
            _crop(table, _split(table, _decode(table, path, encoding), separator, wanted), wanted)
    except (pa.ArrowInvalid, CalamineError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path.name} is damaged, or is not a {suffix} file: {error}") from None
    if table.cells.empty:
        raise ValueError(f"{path.name} has no rows below its header.")
    return table


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file in which no cell runs as a formula. `read_table` removes the apostrophes that this adds."""
    safe = pd.DataFrame({i: _escape(column) for i, (_, column) in enumerate(frame.items())})
    text = safe.to_csv(index=False, header=list(_escape(pd.Series(frame.columns))), lineterminator="\r\n")
    with atomic(path) as scratch:
        # Excel needs the byte-order mark to recognise UTF-8. Some programs trip on it, so ASCII goes without.
        scratch.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def _escape(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = column.astype(TEXT).fillna("")
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)


def _text(column: pd.Series) -> pd.Series:
    text = column.astype(TEXT).fillna("")
    return text.str.removesuffix(".0") if pd.api.types.is_float_dtype(column) else text


def _tidy(column: pd.Series) -> pd.Series:
    text = _text(column).str.strip()
    if text.str.contains(r"^'|[^ -~]").any():  # Most columns need none of this slower work.
        text = text.mask(text.str.match("'" + _FORMULA), text.str[1:])
        text = text.str.normalize("NFC").str.replace("[\u00a0\u202f]", " ", regex=True).str.replace("\0", "")
    return text


def _limit(table: Table, size: int, most: int, unit: str) -> None:
    if size > most:
        raise ValueError(f"{table.name} is past the limit of {most:,} {unit}. Pass arrays to the Python API instead.")


def _limit_shape(table: Table, rows: int, columns: int) -> None:
    _limit(table, columns, MAX_COLUMNS, "columns")
    _limit(table, rows * columns, MAX_CELLS, "cells")


def _decode(table: Table, path: Path, encoding: str | None) -> str:
    import chardet

    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        raw = stream.read(MAX_BYTES + 1)
    _limit(table, len(raw), MAX_BYTES, "bytes")
    name = encoding or chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    guessed = not encoding and not name.lower().startswith(("ascii", "utf"))
    table.notes.append(
        f"Encoding: {name}. That is a guess; --encoding overrides it." if guessed else f"Encoding: {name}."
    )
    try:
        return raw.decode(name).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{table.name} cannot be read as {name} text ({error}). Check --encoding.") from None


def _dialect(text: str, wanted: set[str]) -> tuple[str, int]:
    """The separator, and how the csv module should treat quotation marks."""
    sample = "\n".join(text[:100_000].replace("\0", "").splitlines()[:_TOP])
    # Punctuation in free text can look more regular than the real separator, but will not yield the right header.
    hits = {mark: _hits(re.split(f"[{mark}\n]", sample.replace('"', "")), wanted) for mark in ",;\t|"}
    marks = [mark for mark in hits if hits[mark] == max(hits.values())]
    if marks in ([","], [";"]):
        return marks[0], csv.QUOTE_MINIMAL

    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=marks)
    separator = (dialect and dialect.delimiter) or marks[0]
    bare = dialect and separator == "\t" and '"' in sample and dialect.quotechar != '"'  # As in many text corpora.
    return separator, csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL


def _split(table: Table, text: str, separator: str | None, wanted: set[str]) -> Iterator[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL
    if separator is None:
        separator, quoting = _dialect(text, wanted)
    table.separator = separator = "\t" if separator in ("tab", r"\t") else separator
    if len(separator) != 1:
        raise ValueError(f"The separator must be one character or 'tab', not {separator!r}.")
    table.notes.append(f"Separator: {separator!r}.")
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")  # StringIO takes four bytes a letter.
    rows = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    try:
        yield from rows
    except csv.Error as error:
        raise ValueError(f"{table.name}, line {rows.line_num}: {error}. Is a quotation mark unmatched?") from None


def _read_parquet(table: Table, path: Path) -> None:
    from pyarrow import parquet

    shape = parquet.read_metadata(path)
    _limit_shape(table, shape.num_rows, shape.num_columns)
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    columns = {}
    for name, column in frame.items():
        if not isinstance(next(iter(column.dropna()), None), np.ndarray | list | dict | bytes):
            values = column.dt.total_seconds() if column.dtype.kind == "m" else column
            columns[str(name).strip()] = values if values.dtype.kind in "iuf" else _tidy(values)
        elif column.map(np.shape).nunique() == 1 and np.asarray(column.iloc[0]).dtype.kind in "iuf":
            columns |= {f"{name}_{i}": pd.Series(part) for i, part in enumerate(np.stack(column.tolist()).T)}
        else:
            table.notes.append(f"Left out column {name!r}, whose cells are neither plain values nor equal vectors.")
    table.cells = pd.DataFrame(columns).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_workbook(table: Table, path: Path, sheet: str | None, wanted: set[str]) -> None:
    with CalamineWorkbook.from_path(path) as book:
        names, merges = book.sheet_names, path.suffix.lower() != ".ods"
        if sheet is not None and sheet not in names:
            raise ValueError(f"{table.name} has no sheet {sheet!r}. {nearest(sheet, names)}")
        sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in ([sheet] if sheet else names)]
    for each in sheets:
        _limit_shape(table, each.total_height + 1, each.total_width + 1)

    def promise(candidate: Any) -> tuple[int, int]:
        """The first sheet that names the expected columns wins, or else the longest."""
        hits = max((_hits(row, wanted) for row in candidate.to_python(nrows=_TOP)), default=0)
        return hits, 0 if hits else candidate.height

    chosen = max(sheets, key=promise)
    others = f" --sheet picks among {few(map(repr, names))}." if len(names) > 1 else ""
    table.notes.append(f"Sheet: {chosen.name!r}.{others}")
    values = chosen.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in chosen.merged_cell_ranges if merges and values else ():
        for row in values[top + 1 : bottom + 1] if left < len(values[0]) else ():  # A merged cell speaks for its rows.
            row[left] = values[top][left]
    rows = ([str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row] for row in values)
    for name, position in _crop(table, rows, wanted).items():
        stored = [values[row - 1][position] for row in table.cells.index.tolist()]
        # A stored number has no spelling to be ambiguous about.
        if all(value == "" or type(value) in (int, float) for value in stored):
            numbers = pd.Series([np.nan if value == "" else value for value in stored], table.cells.index, float)
            table.cells[name] = numbers.convert_dtypes()


def _hits(row: Iterable[object], wanted: set[str]) -> int:
    return len(wanted & {fold(cell) for cell in row})


def _grid(table: Table, rows: Iterator[list[str]]) -> tuple[pd.DataFrame, pd.Series]:
    """The tidied cells, padded to a rectangle, and the number of fields that each row had."""
    blocks, fields, width = [], list[int](), 0
    while block := list(islice(rows, 200)):  # Into Arrow early, as a Python string costs 50 bytes more than its text.
        fields += map(len, block)
        width = max(width, *map(len, block))
        _limit_shape(table, len(fields), width)
        blocks.append(pa.array(block, pa.list_(pa.large_string())))
    if not width:
        raise ValueError(f"{table.name} is empty.")
    cells = pa.concat_arrays(blocks)
    blocks.clear()
    counts = pd.Series(fields, pd.RangeIndex(1, len(fields) + 1))
    starts, lengths = cells.offsets.to_numpy()[:-1], counts.to_numpy()
    columns = (cells.values.take(pa.array(starts + i, mask=i >= lengths)) for i in range(width))
    return pd.DataFrame(dict(enumerate(_tidy(pd.Series(column, counts.index, TEXT)) for column in columns))), counts


def _crop(table: Table, lines: Iterator[list[str]], wanted: set[str]) -> dict[str, int]:
    """Put the header and the data rows into `table`, and return each column's position."""
    grid, fields = _grid(table, lines)
    filled = grid.ne("")
    counts = filled.sum(axis=1)
    if not counts.any():
        raise ValueError(f"{table.name} is empty.")
    top = grid[counts > 0].head(_TOP)
    rows = dict(zip(top.index, top.to_numpy(), strict=True))
    wide = counts[top.index] > counts[top.index].max() / 2
    header = max(rows, key=lambda row: (_hits(rows[row], wanted), wide[row]))
    if (beyond := filled.iloc[header:, fields[header] :].any(axis=1)).any():
        row = beyond.idxmax()
        raise ValueError(
            f"{table.name}, row {row} has {fields[row]} fields but the header (row {header}) has {fields[header]}. "
            f"Put quotation marks around cells that hold {table.separator!r}, or give --separator."
        )
    columns: dict[str, int] = {}
    for position, name in enumerate(rows[header]):
        if name in columns:
            raise ValueError(f"{table.name} has two columns named {name!r}. Rename one.")
        if name or filled[position].iloc[header:].any():
            columns[name or f"column {position + 1}"] = position
    counts = counts[counts.index <= counts[counts > 0].index[-1]]
    table.cells = grid.loc[counts.index, list(columns.values())].set_axis(list(columns), axis=1)
    table.set_aside(top.index[top.index < header], "above the header")
    table.cells = table.cells.loc[header + 1 :]
    if len(columns) > 1:  # In a single column, an empty row is a missing value.
        table.set_aside(table.cells.index[counts[table.cells.index] == 0], "empty")
    _drop_furniture(table, rows[header][list(columns.values())])
    if len(short := table.cells.index[fields[table.cells.index] <= max(columns.values())]):
        table.notes.append(f"Rows with too few fields, the rest taken as empty: {few(short, 5)}.")
    return columns


def _drop_furniture(table: Table, header: np.ndarray) -> None:
    """Set aside the rows that people add around data: repeated headers, footnotes, totals and units."""
    if table.cells.shape[1] > 1:
        alike = table.cells[table.cells.iloc[:, 0] == header[0]]
        table.set_aside(alike.index[(alike.to_numpy() == header).all(axis=1)], "the header again")
    if len(table.cells) < 3:
        return
    tail = table.cells.tail(_TOP)
    lone = tail.ne("").sum(axis=1).eq(1) & tail.iloc[:, 0].str.contains(r"[^\w.,-]")
    if tail.shape[1] > 2 and not lone.all():
        table.set_aside(tail.index[lone[::-1].cummin()[::-1]], "a footnote")
    if _ends_in_totals(table.cells):
        table.set_aside(table.cells.index[-1:], "totals")
    if len(table.cells) > 1 and _starts_with_units(table.cells.iloc[:_TOP, :_TOP]):
        table.set_aside(table.cells.index[:1], "units, not data")


def _ends_in_totals(cells: pd.DataFrame) -> bool:
    """Whether the last row's only word is "total" or the like, which no other row has in that column."""
    last = cells.iloc[-1]
    words = last[last.ne("") & ~last.str.contains(r"\d")]
    if len(words) != 1 or fold(words.iloc[0]).rstrip(":") not in ("total", "totals", "grand total", "sum"):
        return False
    return cells[words.index[0]].eq(words.iloc[0]).sum() == 1


def _starts_with_units(cells: pd.DataFrame) -> bool:
    """Whether the first row has words above columns of numbers, and no cell that comes again below."""
    first, below = cells.iloc[0], cells.iloc[1:]
    given = first[first.ne("")]
    numeric = [name for name in given.index if below[name].str.fullmatch(_NUMBER).mean() > 0.9]
    if not numeric or below[given.index].eq(given).any(axis=None) or first[numeric].str.contains(r"^\W*\d|\d\d").any():
        return False
    return len(numeric) > 1 or len(given) == 1  # One word in a full row is more likely a stray cell.
