"""Reading files whose values have types: parquet, feather, JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from robustgen.core.words import fold
from robustgen.data.frames import as_frame, first_cell
from robustgen.data.kinds import TEXT, storable_text
from robustgen.io.grids import Table, as_text, tidy

ARROW_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".feather": "ipc", ".arrow": "ipc"}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def parts_of(folder: Path) -> list[Path]:
    """The parquet files in a folder. Names that start with a full stop or an underscore are a writer's own."""
    found = (path for path in folder.rglob("*") if ARROW_FORMATS.get(path.suffix.lower()) == "parquet")
    return sorted(path for path in found if not any(part[0] in "._" for part in path.relative_to(folder).parts))


def arrow_frames(table: Table, path: Path, size: float) -> Iterator[pd.DataFrame]:
    """The rows of a parquet or feather file, or of a folder of parquet files, about `size` cells at a time."""
    from pyarrow import dataset, parquet

    paths, form = (parts_of(path), "parquet") if path.is_dir() else ([path], ARROW_FORMATS[path.suffix.lower()])
    partitions = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    source = dataset.dataset([str(each) for each in paths], format=form, **partitions)
    table.limit_shape(0 if size < np.inf else source.count_rows(), len(source.schema))
    if size == np.inf:
        yield source.to_table().to_pandas()
        return
    # A dataset's own scanner reads far ahead of a slow consumer, so each file is walked by hand.
    for part in source.get_fragments():
        keys = dataset.get_partition_keys(part.partition_expression)
        if form == "parquet":
            file = parquet.ParquetFile(part.path, buffer_size=2**16, pre_buffer=False)
            batches = file.iter_batches(max(1, int(size) // len(source.schema)), use_threads=False)
        else:
            file = pa.ipc.open_file(part.path)
            batches = map(file.get_batch, range(file.num_record_batches))
        for batch in batches:
            yield batch.to_pandas().assign(
                **{name: keys.get(name) for name in {*source.schema.names} - {*batch.schema.names}}
            )


def json_frames(table: Table, text: IO[str], lines: bool, size: float) -> Iterator[pd.DataFrame]:
    """The records of a JSON document, whole, or of JSON Lines, about `size` cells at a time."""
    start = text.tell()
    first = next(filter(str.strip, iter(text.readline, "")), "").strip()
    more = any(map(str.strip, iter(text.readline, "")))
    text.seek(start)
    # Either form is found under either suffix.
    if first and not (first.startswith("{") and (lines or (more and first.endswith("}")))):
        yield _document(table, _parse(table, text.read(), 0))
        return
    records, cells = [], 0
    for number, line in enumerate(text):
        if line.strip():
            records.append(record := _parse(table, line, number))
            if not isinstance(record, dict):
                raise ValueError(f"{table.name}, line {number + 1}: each line must be one object, {{...}}.")
            if (cells := cells + len(record) + len(line) // 20) >= size:
                yield pd.DataFrame(records)
                records, cells = [], 0
    yield pd.DataFrame(records)


def _parse(table: Table, text: str, lines_before: int) -> object:
    try:
        found = json.loads(text.rstrip())
        return json.loads(storable_text(json.dumps(found, ensure_ascii=False))) if "\\ud" in text.lower() else found
    except json.JSONDecodeError as error:
        raise ValueError(f"{table.name}, line {lines_before + error.lineno} is not JSON: {error.msg}.") from None


def _document(table: Table, found: object) -> pd.DataFrame:
    """A list of records, bare or under one key, or the columns, or the header and rows, as pandas writes them."""
    if isinstance(found, dict):
        if {"columns", "data"} <= found.keys() and isinstance(found["data"], list):
            return pd.DataFrame(found["data"], columns=found["columns"])
        if all(isinstance(value, dict) for value in found.values()):
            return pd.DataFrame(found).T.infer_objects() if all(map(str.isdigit, found)) else pd.DataFrame(found)
        lists = [value for value in found.values() if isinstance(value, list)]
        if len(lists) == len(found) > 1 and len({*map(len, lists)}) == 1:
            return pd.DataFrame(found)
        nested = [value for value in lists if value and isinstance(value[0], dict)]
        found = nested[0] if len(nested) == 1 else None if nested else [found]
    if not isinstance(found, list) or not all(isinstance(record, dict) for record in found):
        raise ValueError(f"{table.name} is not a table. It must hold one list of objects, or an object of columns.")
    return pd.DataFrame(found)


def tables_of(file: Table, frames: Iterable[pd.DataFrame], wanted: set[str]) -> Iterator[Table]:
    """Each frame as a table of text and numbers, with its rows numbered on from 1.

    Vectors are spread over several columns, unless theirs is `wanted` by name, as lists of labels are.
    """
    start, names = 1, dict[str, None]()
    for frame in (each for each in frames if len(each)):
        table = replace(file, notes=[*file.notes] if start == 1 else [])
        frame = frame.reset_index(drop=not any(frame.index.names))
        for name in (name for name, dtype in frame.dtypes.items() if dtype.kind == "O" and fold(name) in wanted):
            if isinstance(first_cell(frame[name]), list | np.ndarray):
                frame[name] = frame[name].map(_written, na_action="ignore")
        frame = as_frame(frame)
        table.limit_shape(*frame.shape)
        found = {str(name).strip(): _plain(table, str(name).strip(), column) for name, column in frame.items()}
        if len(found) < frame.shape[1]:
            raise ValueError(f"{file.name} has two columns of one name. Rename one.")
        columns = {name: cells for name, cells in found.items() if cells is not None}
        names |= dict.fromkeys(columns)  # A record may leave out a key, and so may a whole run of them.
        table.cells = pd.DataFrame({name: columns.get(name, np.nan) for name in names}, frame.index, copy=False)
        table.cells.index = pd.RangeIndex(start, start := start + len(frame))
        yield table


def _plain(table: Table, name: str, column: pd.Series) -> pd.Series | None:
    if column.dtype.kind in "iuf":
        return column
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if isinstance(column.dtype, pd.CategoricalDtype):
        table.categories.add(name)
    elif column.dtype == object:
        if isinstance(first_cell(column), bytes):
            table.notes.append(f"Left out column {name!r}, which holds bytes.")
            return None
        column = column.map(_written, na_action="ignore")
    cells = pa.chunked_array(pa.array(as_text(column).array)).combine_chunks()
    return pd.Series(pd.array(tidy(cells), TEXT), column.index)


def _written(cell: object) -> str:
    """A list as JSON, which is how a CSV file would hold it."""
    if not pd.api.types.is_list_like(cell):
        return str(cell)
    return json.dumps(
        cell, ensure_ascii=False, default=lambda odd: odd.tolist() if hasattr(odd, "tolist") else str(odd)
    )
