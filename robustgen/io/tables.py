"""Reading the table in a user's file, and writing tables that are safe to open in a spreadsheet."""

import codecs
import gzip
import lzma
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from robustgen.core.files import atomic
from robustgen.core.words import few, fold, nearest
from robustgen.io import grids
from robustgen.io.delimited import Content, find_encoding, open_text, split
from robustgen.io.grids import FORMULA, NUMBER, TEXT, TOP, Table, crop, hits
from robustgen.io.records import ARROW_FORMATS, JSON_SUFFIXES, arrow_frames, json_frames, parts_of, tables_of

__all__ = ["Table", "is_table", "read_chunks", "read_table", "table_writer", "write_table"]

CHUNK_CELLS = 500_000

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DAMAGE = (pa.ArrowInvalid, CalamineError, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError)


def is_table(path: Path) -> bool:
    """Whether `path` is for `read_table`, rather than arrays or a folder of images."""
    return bool(parts_of(path)) if path.is_dir() else path.suffix.lower() != ".npz"


def read_table(
    path: Path,
    expect: Iterable[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited text, JSON, a workbook, feather or parquet, or a folder of parquet files.

    Any file may be compressed. The column names in `expect` pick the separator, the header row and the sheet.
    """
    (table,) = _read(path, expect, encoding, separator, sheet, math.inf)
    return table


def read_chunks(
    path: Path,
    expect: Iterable[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
) -> Iterator[Table]:
    """As `read_table`, a run of rows at a time, at constant memory. Workbooks and JSON documents come whole."""
    return _read(path, expect, encoding, separator, sheet, CHUNK_CELLS)


def _read(
    path: Path, expect: Iterable[str], encoding: str | None, separator: str | None, sheet: str | None, size: float
) -> Iterator[Table]:
    file, wanted, rows = Table(path.name), {fold(name) for name in expect}, 0
    path.stat()
    try:
        with ExitStack() as stack:
            content = _content(file, path, stack, whole=size == math.inf)
            tables: Iterable[Table]
            if isinstance(content, Path) and content.suffix.lower() in _WORKBOOKS:
                tables = [_read_workbook(file, content, sheet, wanted)]
            elif isinstance(content, Path):
                tables = tables_of(file, arrow_frames(file, content, size), wanted)
            elif content.suffix in JSON_SUFFIXES:
                text = stack.enter_context(open_text(file, content, find_encoding(file, content, encoding)))
                tables = tables_of(file, json_frames(file, text, content.suffix != ".json", size), wanted)
            else:
                lines = split(file, content, find_encoding(file, content, encoding), separator, wanted)
                tables = (table for table, _ in crop(file, lines, wanted, size))
            for table in (each for each in tables if not each.cells.empty):
                rows += len(table.cells)
                yield table
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 and Arrow report damage as an OSError with no number.
            raise
        raise ValueError(f"{path.name} is damaged, or is not a {path.suffix or 'parquet'} file: {error}") from None
    if not rows:
        raise ValueError(f"{path.name} has no rows below its header.")


def _content(file: Table, path: Path, stack: ExitStack, whole: bool) -> Content | Path:
    """Text as a stream, and other formats as a path that their libraries can seek in."""

    def on_disk(source: Content) -> Path:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"table{source.suffix}")
        with source.open() as stream, copy.open("wb") as written:
            shutil.copyfileobj(stream, written)
        return copy

    if path.is_dir():
        if not parts_of(path):
            raise ValueError(f"{path} is a folder with no parquet files.")
        return path
    if not path.is_file():  # A pipe can be read only once.
        path = on_disk(Content("".join(path.suffixes), lambda: path.open("rb")))
    content = Content.of(path)
    binary = content.suffix in (*_WORKBOOKS, *ARROW_FORMATS)
    if whole or content.suffix in _WORKBOOKS:
        with content.open() as stream:
            stream.seek(grids.MAX_BYTES)
            file.limit(grids.MAX_BYTES + len(stream.read(1)), grids.MAX_BYTES, "bytes")
    return content if not binary else path if content.suffix == path.suffix.lower() else on_disk(content)


def _read_workbook(file: Table, path: Path, sheet: str | None, wanted: set[str]) -> Table:
    with CalamineWorkbook.from_path(path) as book:
        names, merges = book.sheet_names, path.suffix.lower() != ".ods"
        if sheet is not None and sheet not in names:
            raise ValueError(f"{file.name} has no sheet {sheet!r}. {nearest(sheet, names)}")
        sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in ([sheet] if sheet else names)]
    for each in sheets:
        file.limit_shape(each.total_height + 1, each.total_width + 1)

    def promise(candidate: CalamineSheet) -> tuple[int, int]:
        """The first sheet that names the expected columns wins, or else the longest."""
        found = max((hits(row, wanted) for row in candidate.to_python(nrows=TOP)), default=0)
        return found, 0 if found else candidate.height

    chosen = max(sheets, key=promise)
    others = f" --sheet picks among {few(map(repr, names))}." if len(names) > 1 else ""
    file.notes.append(f"Sheet: {chosen.name!r}.{others}")
    values = chosen.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in (chosen.merged_cell_ranges or ()) if merges and values else ():
        for row in values[top + 1 : bottom + 1] if left < len(values[0]) else ():  # A merged cell speaks for its rows.
            row[left] = values[top][left]
    rows = ([str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row] for row in values)
    ((table, positions),) = crop(file, rows, wanted, math.inf)
    index, columns = table.cells.index, dict(table.cells.items())
    for name, position in positions.items():
        stored = [values[row - 1][position] for row in index.tolist()]
        # A stored number has no spelling to be ambiguous about.
        if all(value == "" or type(value) in (int, float) for value in stored):
            numbers = pd.Series([np.nan if value == "" else value for value in stored], index, float)
            columns[name] = numbers.convert_dtypes()
    table.cells = pd.DataFrame(columns)
    return table


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows to a CSV file, which replaces `path` if the block succeeds.

    No cell runs as a formula. `read_table` removes the apostrophes that this adds.
    """
    plain = True
    with atomic(path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as body:

        def write(frame: pd.DataFrame) -> None:
            nonlocal plain
            safe = pd.DataFrame({i: _escape(column).array for i, (_, column) in enumerate(frame.items())})
            header = not body.tell() and list(_escape(pd.Series(frame.columns)))
            text = safe.to_csv(index=False, header=header, lineterminator="\r\n")
            plain &= text.isascii()
            body.write(text.encode())

        yield write
        body.seek(0)
        with scratch.open("wb") as written:
            # Excel needs the byte-order mark to recognise UTF-8. Some programs trip on it, so ASCII goes without.
            written.write(b"" if plain else codecs.BOM_UTF8)
            shutil.copyfileobj(body, written)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file as `table_writer` does."""
    with table_writer(path) as write:
        write(frame)


def _escape(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = column.astype(TEXT).fillna("")
    return text.mask(text.str.match(FORMULA) & ~text.str.fullmatch(NUMBER), "'" + text)
