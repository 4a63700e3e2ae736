"""Giving types to the cells of a table: numbers, dates and labels as people spell them."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from robustgen.core.words import few, fold
from robustgen.io.tables import Table

# The two ways to spell each kind, under the option that settles which is meant.
_SPELLINGS = {"number": ("--decimal", "point", "comma"), "date": ("--dates", "day-first", "month-first")}
_MISSING = ["", "-", "--", "?", ".", "na", "n/a", "nan", "nat", "null", "none", "#n/a"]
_PLAIN = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_CODE = r"0\d+|\d{16,}"  # Leading zeros, or more digits than a float keeps.
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:[ T].*)?|(?i:[\w,. -]*(?:{_MONTH}).*\d{{4}}.*|\d\d?-(?:{_MONTH})-\d\d)"
_ENOUGH = 0.9  # The share of a column's values that must be readable as a kind.

Types = dict[str, tuple[str, str | None]]


def typed(
    table: Table, columns: Iterable[str], known: Mapping | None = None, spellings: Iterable[str | None] = ()
) -> tuple[pd.DataFrame, Types]:
    """Read `columns` as numbers, dates or text, and return them with each one's kind and spelling.

    Columns keep the kind that an earlier call gave them in `known`, whatever this file's values look like.
    `spellings` is what the user said of ambiguous values: "point" or "comma", "day-first" or "month-first".
    """
    known, told = known or {}, set(spellings)
    surveys = {name: _survey(table, name, known[name][0] if name in known else None) for name in columns}
    shown = {fits[0] for _, fits, _ in surveys.values() if len(fits) == 1}
    frame, types = {}, Types()
    for name, (kind, fits, doubtful) in surveys.items():
        if kind == "text":
            text = table.text(name)
            text = text.mask(text.str.fullmatch("(?i)true|false"), text.str.lower())
            frame[name], types[name] = text.astype(object).where(text != "", None), (kind, None)
            continue
        option, *ways = _SPELLINGS[kind]
        before = known[name][1] if name in known else None
        usual = _usual(doubtful, table.separator) if kind == "number" else None
        # The user's word, then this column's values, then the file's other columns, then the training file and custom.
        evidence = [told, fits if len(fits) == 1 else (), shown, {before, usual}]
        likely = next((found for each in evidence if (found := set(ways).intersection(each))), set())
        if len(likely) > 1:
            likely &= shown & {before}
        spelling = likely.pop() if likely else None
        if doubtful is not None and spelling is None:
            raise ValueError(
                f"{table.name}, row {table.text(name).eq(doubtful).idxmax()}: {doubtful!r} in column {name!r} can be "
                f"read in two ways. Give {option} {ways[0]} or {option} {ways[1]}."
            )
        frame[name], types[name] = _convert(table, name, kind, spelling or ways[0]), (kind, spelling)
    return pd.DataFrame(frame, index=table.cells.index), types


def _usual(doubtful: str | None, separator: str) -> str | None:
    """The decimal mark that goes with a separator, if `doubtful` holds that mark."""
    mark, spelling = (",", "comma") if separator == ";" else (".", "point")
    return spelling if doubtful and mark in doubtful else None


def _present(text: pd.Series) -> pd.Series:
    return text[~text.str.lower().isin(_MISSING)]


def _survey(table: Table, name: str, kind: str | None) -> tuple[str, list[str], str | None]:
    """A column's kind, the spellings that read most of it, and a value on which they disagree."""
    column = table.cells[table.find(name)]
    if kind == "text" or (kind != "date" and pd.api.types.is_numeric_dtype(column)):
        return kind or "number", [], None
    values = _present(table.text(name))
    sample = values.iloc[:: len(values) // 2000 + 1]
    if kind is None and (sample.empty or sample.str.fullmatch(_CODE).any()):
        return "text", [], None
    if kind != "date" and sample.str.fullmatch(_PLAIN).all():  # A short cut for most columns of a wide file.
        dotted = sample[sample.str.contains(".", regex=False)]
        if dotted.empty:
            return "number", [], None
        if not dotted.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}").all():
            return "number", ["point"], None
    for candidate in [kind] if kind else _SPELLINGS:
        readings = {way: _PARSERS[candidate](sample, way) for way in _SPELLINGS[candidate][1:]}
        most = max(reading.count() for reading in readings.values())
        if kind or most >= _ENOUGH * len(sample):
            fits = [way for way, reading in readings.items() if reading.count() == most]
            first, last = readings[fits[0]], readings[fits[-1]]
            return candidate, fits, next(iter(sample[first.notna() & first.ne(last)]), None)
        if most >= len(sample) / 2:
            row = max(readings.values(), key=pd.Series.count).isna().idxmax()
            table.notes.append(f"Column {name!r} is read as text, as cells like {sample[row]!r} are not {candidate}s.")
    return "text", [], None


def _convert(table: Table, name: str, kind: str, spelling: str) -> pd.Series:
    column = table.cells[table.find(name)]
    if kind == "number" and pd.api.types.is_numeric_dtype(column):
        column = column.dropna()
        values = column.astype(float)
    else:
        column = _present(table.text(name))
        values = _PARSERS[kind](column, spelling)
    if kind == "number":
        values = values.where(np.isfinite(values))
    if len(bad := column[values.isna()]):
        example = f"{str(bad.iloc[0])[:40]!r} in row {bad.index[0]}"
        if len(bad) > len(column) / 2:
            raise ValueError(f"{table.name}: column {name!r} should hold {kind}s, but has {example}.")
        table.notes.append(f"Column {name!r}: took {len(bad):,} as missing that are not {kind}s, such as {example}.")
    values = values.reindex(table.cells.index)
    whole = kind == "number" and values.abs().lt(2**53).all() and values.eq(values.round()).all()
    return values.astype("int64") if whole else values


def _numbers(text: pd.Series, spelling: str) -> pd.Series:
    if spelling == "point" and text.str.fullmatch(_PLAIN).all():
        return text.astype("float64[pyarrow]").astype(float)
    mark, group = (".", "[, '’]") if spelling == "point" else (",", "[. '’]")
    text = text.str.normalize("NFKC").str.replace("[−–]", "-", regex=True).str.replace(" ?[$€£¥₹] ?", "", regex=True)
    text = text.str.replace(r"^\((.+)\)$", r"-\1", regex=True).str.replace(r"^(.+)-$", r"-\1", regex=True)
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9][0-9])+,[0-9]{{3}})"
    valid = text.str.fullmatch(rf"[-+]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?(?: ?%)?")
    plain = text.where(valid).str.replace(f"{group}|%|^[+]", "", regex=True).str.replace(",", ".")
    values = pd.to_numeric(plain.astype(object).where(plain.notna(), None), errors="coerce").astype(float)
    return values.mask(text.str.endswith("%"), values / 100)


def _dates(text: pd.Series, spelling: str) -> pd.Series:
    # Rewriting to year-month-day first keeps the parser from swapping day and month when one order fails.
    text = text.str.replace(r"^(\d\d?/\d\d?)/([0-5]\d)\b", r"\1/20\2", regex=True)
    text = text.str.replace(r"^(\d\d?/\d\d?)/([6-9]\d)\b", r"\1/19\2", regex=True)
    text = text.str.replace(r"^(\d\d\.\d\d)\.([0-5]\d)\b", r"\1.20\2", regex=True)
    marks, order = ("[-/.]", r"\3-\2-\1") if spelling == "day-first" else ("[-/]", r"\3-\1-\2")
    text = text.str.replace(rf"^(\d\d?){marks}(\d\d?){marks}(\d{{4}})", order, regex=True)
    text = text.where(text.str.fullmatch(_DATE) & text.str.len().le(40))
    return pd.to_datetime(text, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)


_PARSERS = {"number": _numbers, "date": _dates}  # A value that does not follow the spelling becomes missing.


def labels(
    table: Table, columns: Iterable[str], classes: Iterable[object] = (), *, exact: bool = False
) -> pd.DataFrame:
    """Read columns of labels, with None for an empty cell.

    Spellings that differ only in case, spacing or a final full stop become one class (unless `exact`): the one in
    `classes` if there is one, else the commonest. Labels stay text unless all are plainly written whole numbers.
    """
    text = pd.DataFrame({name: table.text(name) for name in columns})
    counts = pd.concat([text[name] for name in text]).value_counts().drop("", errors="ignore")
    classes = list(classes)

    def key(label: object) -> str:
        return str(label) if exact else re.sub(r"^(-?\d+)\.0+$|(?<=\w)\.$", r"\1", fold(label))

    alike: dict[str, list[str]] = {}
    for spelled in sorted(counts.index, key=lambda spelled: (-counts[spelled], spelled)):
        alike.setdefault(key(spelled), []).append(spelled)
    whole = not classes and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", same[0]) for same in alike.values())
    chosen: dict[str, object] = {folded: int(same[0]) if whole else same[0] for folded, same in alike.items()}
    # A spreadsheet saves 007 as 7, and 0.50 as 0.5.
    numeric = [label for label in classes if re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(label))]
    resaved = pd.Series(numeric, [f"{float(str(label)):.15g}" for label in numeric], dtype=object)
    chosen |= resaved[~resaved.index.duplicated(keep=False)].to_dict() | {key(label): label for label in classes}
    if merged := [f"{few(map(repr, same), 4)} as {chosen[k]!r}" for k, same in alike.items() if len(same) > 1]:
        table.notes.append(f"Merged spellings of one class: {few(merged, 5)}. --exact-labels keeps them apart.")
    meaning = {spelled: chosen[folded] for folded, same in alike.items() for spelled in same}
    meaning |= {str(label): label for label in classes}
    return pd.DataFrame(
        {name: [meaning.get(cell) for cell in text[name].tolist()] for name in text}, text.index, dtype=object
    )
