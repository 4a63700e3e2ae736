"""Finding the table in rows of text: its header, and the rows that people add around it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from robustgen.core.words import few, fold, nearest
from robustgen.data.kinds import TEXT

MAX_BYTES = 2 * 10**9
MAX_CELLS = 300_000_000
MAX_COLUMNS = 20_000
PIECE_CELLS = 50_000  # Cells are held as Python strings only this many at a time.
TOP = 50  # The header is looked for among this many rows, and footnotes among as many.
NUMBER = r"[-+]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?%?"
FORMULA = r"'*[=+\-@\t\r]"  # Apostrophes count, so that text which already starts with one survives the round trip.

_ESCAPE = re.compile(f"^'(?={FORMULA})")
_SPACES = str.maketrans("\u00a0\u202f", "  ", "\0")


@dataclass
class Table:
    """The cells of a file before they are given types, and notes for the user on what was decided while reading.

    Cells are text, or numbers where the file stores them so. Their index is the row number that a spreadsheet shows.
    """

    name: str
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)
    separator: str = ""
    categories: set[str] = field(default_factory=set)  # The columns that the file declares to be categories.
    spellings: dict[str, str] = field(default_factory=dict)  # What columns have shown so far; chunks share it.

    def find(self, column: str) -> str:
        """The file's own spelling of a column's name."""
        if column in self.cells:
            return column
        if len(alike := [name for name in self.cells if fold(name) == fold(column)]) == 1:
            return alike[0]
        raise ValueError(f"{self.name} has no column {column!r}. {nearest(column, self.cells)}")

    def text(self, column: str) -> pd.Series:
        """A column as text, with '' for an empty cell."""
        return as_text(self.cells[self.find(column)])

    def limit(self, size: int, most: int, unit: str) -> None:
        """Refuse a file that is too large to hold."""
        if size > most:
            raise ValueError(
                f"{self.name} is past the limit of {most:,} {unit}. Pass arrays to the Python API instead."
            )

    def limit_shape(self, rows: int, columns: int) -> None:
        self.limit(columns, MAX_COLUMNS, "columns")
        self.limit(rows * columns, MAX_CELLS, "cells")


def as_text(column: pd.Series) -> pd.Series:
    """A column as `TEXT`, with '' for a missing cell and no decimal point in a whole number."""
    text = column if column.dtype == TEXT else column.astype(TEXT)
    text = text.fillna("") if pa.array(text.array).null_count else text
    return text.str.removesuffix(".0") if column.dtype.kind == "f" else text


def tidy(cells: pa.Array) -> pa.Array:
    """Drop outer spaces and the apostrophe that guards a formula, and write each accent and space in one way."""
    cells = pc.utf8_trim_whitespace(cells)
    odd = pc.match_substring_regex(cells, r"^'|[^ -~]")  # Most cells need none of this slower work.
    mended = (unicodedata.normalize("NFC", _ESCAPE.sub("", cell)) for cell in cells.filter(odd).to_pylist())
    return pc.replace_with_mask(cells, odd, pa.array([cell.translate(_SPACES) for cell in mended], cells.type))


def hits(row: Iterable[object], wanted: set[str]) -> int:
    """How many of the `wanted` names a row has."""
    return len(wanted.intersection(map(fold, set(row)))) if wanted else 0


@dataclass(frozen=True)
class _Grid:
    """Rows of tidied text, in Arrow, as a Python string costs 50 bytes more than its text."""

    rows: pa.LargeListArray
    counts: np.ndarray  # The filled cells in each row.
    reach: np.ndarray  # The position after the last of them.

    @classmethod
    def of(cls, lines: list[list[str]]) -> Self:
        raw = pa.array(lines, pa.large_list(pa.large_string()))
        cells, ends = tidy(raw.values), raw.offsets.to_numpy()
        filled = np.flatnonzero(pc.binary_length(cells).to_numpy())
        before = filled.searchsorted(ends)
        reach = np.maximum(np.r_[0, filled + 1][before[1:]] - ends[:-1], 0)
        return cls(pa.LargeListArray.from_arrays(raw.offsets, cells), np.diff(before), reach)

    @classmethod
    def join(cls, grids: list[Self]) -> Self:
        rows, counts, reach = zip(*((grid.rows, grid.counts, grid.reach) for grid in grids), strict=True)
        return cls(pa.concat_arrays(rows), np.concatenate(counts), np.concatenate(reach))

    def __getitem__(self, index: slice) -> Self:
        return type(self)(self.rows[index], self.counts[index], self.reach[index])

    def cells(self, rows: np.ndarray, width: int) -> list[list[str]]:
        """A few rows, cut or padded to `width`."""
        return [(row + [""] * width)[:width] for row in self.rows.take(rows).to_pylist()]

    def columns(self, rows: np.ndarray, positions: Iterable[int]) -> Iterator[pa.Array]:
        ends, cells = self.rows.offsets.to_numpy(), self.rows.values
        starts, lengths = ends[rows], np.diff(ends)[rows]
        shortest = lengths.min(initial=MAX_COLUMNS)
        for j in positions:
            yield (
                cells.take(starts + j)
                if j < shortest
                else cells.take(pa.array(starts + j, mask=j >= lengths)).fill_null("")
            )


def _grids(table: Table, lines: Iterator[list[str]], size: float) -> Iterator[tuple[_Grid, bool]]:
    """Runs of about `size` cells, and whether each is the last, which keeps enough rows to find footnotes in."""
    held, rows, width = list[_Grid](), 0, 1
    while block := list(islice(lines, max(200, PIECE_CELLS // width) if held else 200)):
        rows, width = rows + len(block), max(width, *map(len, block))
        table.limit_shape(rows, width)
        held.append(_Grid.of(block))
        if rows * width >= size:
            held = [grid := _Grid.join(held)]
            if len(filled := np.flatnonzero(grid.counts)) >= 3 * TOP:
                yield grid[: filled[-TOP]], False
                held, rows = [grid[filled[-TOP] :]], len(grid.counts) - int(filled[-TOP])
    if not any(grid.counts.any() for grid in held):
        raise ValueError(f"{table.name} is empty.")
    held = [_Grid.join(held)]
    yield held[0][: np.flatnonzero(held[0].counts)[-1] + 1], True


def crop(
    file: Table, lines: Iterator[list[str]], wanted: set[str], size: float
) -> Iterator[tuple[Table, dict[str, int]]]:
    """The data among `lines` in tables of about `size` cells, with each column's position in a line."""
    start, header, columns = 1, list[str](), dict[str, int]()
    for grid, last in _grids(file, lines, size):
        rows, aside, first = np.arange(len(grid.counts)), dict[str, np.ndarray](), not header
        if first:
            top = np.flatnonzero(grid.counts)[:TOP]
            wide = grid.counts[top] > grid.counts[top].max() / 2
            promise = [
                (hits(row, wanted), full) for row, full in zip(grid.rows.take(top).to_pylist(), wide, strict=True)
            ]
            at = top[promise.index(max(promise))]
            header, rows, aside["above the header"] = grid.rows[at].as_py(), rows[at + 1 :], top[top < at]
            columns = _name_columns(file, grid, rows, header, wanted)
        if len(beyond := rows[grid.reach[rows] > len(header)]):
            raise ValueError(
                f"{file.name}, row {start + beyond[0]} has {len(grid.rows[beyond[0]])} fields but the header (row "
                f"{at + 1}) has {len(header)}. Put quotation marks around cells that hold {file.separator!r}, or give "
                "--separator."
            )
        rows = _without_furniture(grid, rows, header, list(columns.values()), first, last, aside)
        notes = [*file.notes] if first else []
        for reason, dropped in aside.items():
            if len(dropped):
                notes.append(f"Set aside {'rows' if len(dropped) > 1 else 'row'} {few(start + dropped, 5)}: {reason}.")
        fields = np.diff(grid.rows.offsets.to_numpy())[rows]
        if len(short := rows[fields <= max(columns.values())]):
            notes.append(f"Rows with too few fields, the rest taken as empty: {few(start + short, 5)}.")
        cells = pa.table(list(grid.columns(rows, columns.values())), list(columns))
        frame = cells.to_pandas(types_mapper=lambda _: TEXT)
        frame.index = pd.Index(start + rows)
        yield Table(file.name, frame, notes, file.separator, spellings=file.spellings), columns
        start += len(grid.counts)


def _name_columns(file: Table, grid: _Grid, rows: np.ndarray, header: list[str], wanted: set[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for j, given in enumerate(header):
        if (name := given or f"column {j + 1}") in columns:
            raise ValueError(f"{file.name} has two columns named {name!r}. Rename one.")
        if given or name in wanted or pc.any(pc.not_equal(next(grid.columns(rows, [j])), "")).as_py():
            columns[name] = j
    return columns


def _without_furniture(
    grid: _Grid,
    rows: np.ndarray,
    header: list[str],
    used: list[int],
    first: bool,
    last: bool,
    aside: dict[str, np.ndarray],
) -> np.ndarray:
    """Move empty rows, repeated headers, footnotes, totals and units from `rows` into `aside`."""

    def drop(reason: str, dropped: np.ndarray) -> np.ndarray:
        aside[reason] = dropped
        return np.delete(rows, rows.searchsorted(dropped))

    def having(position: int, cell: str) -> np.ndarray:
        return rows[pc.equal(next(grid.columns(rows, [position])), cell).to_numpy(zero_copy_only=False)]

    width = len(header)
    if len(used) > 1:  # In a single column, an empty row is a missing value.
        rows = drop("empty", rows[grid.counts[rows] == 0])
        named = next(j for j in used if header[j])
        alike = having(named, header[named])
        rows = drop(
            "the header again", alike[[row == header for row in grid.cells(alike, width)]] if len(alike) else alike
        )
    if len(rows) < 3:
        return rows
    if last and len(used) > 2:
        tail = rows[-TOP:]
        openings = next(grid.columns(tail, used[:1])).to_pylist()
        lone = (grid.counts[tail] == 1) & [bool(re.search(r"[^\w.,-]", cell)) for cell in openings]
        if not lone.all():
            rows = drop("a footnote", tail[np.minimum.accumulate(lone[::-1])[::-1]])
    if last:
        # The last row's only word is "total" or the like, which no other row has in that column.
        words = [(j, cell) for j, cell in enumerate(grid.cells(rows[-1:], width)[0]) if re.fullmatch(r"\D+", cell)]
        totals = len(words) == 1 and fold(words[0][1]).rstrip(":") in ("total", "totals", "grand total", "sum")
        if totals and len(having(*words[0])) == 1:
            rows = drop("totals", rows[-1:])
    if first and len(rows) > 1 and _starts_with_units(grid.cells(rows[:TOP], min(width, used[0] + TOP))):
        rows = drop("units, not data", rows[:1])
    return rows


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has words above columns of numbers, and no cell that comes again below."""
    given = [(first, below) for first, *below in zip(*rows, strict=True) if first]
    if any(first in below for first, below in given):
        return False
    above = [first for first, below in given if np.mean([bool(re.fullmatch(NUMBER, cell)) for cell in below]) > 0.9]
    if not above or any(re.search(r"^\W*\d|\d\d", first) for first in above):
        return False
    return len(above) > 1 or len(given) == 1  # One word in a full row is more likely a stray cell.
