"""Giving types to the cells of a file: features as a model's schema has them, and labels as people spell them."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import compress
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robustgen.core.words import few, fold
from robustgen.data import spelling
from robustgen.data.gaps import MISSING, no_vote
from robustgen.data.kinds import FORMAT_1, IGNORED, SPELLINGS, ColumnType, Survey, read_text, survey
from robustgen.io.grids import Table, as_text
from robustgen.io.header import read_header

_OPTIONS = {"number": "--decimal", "date": "--dates"}
_FEW_WORDS = 3  # A column that had words among its numbers in training may have only those in a short file.

Types = dict[str, ColumnType]


def known_types(model: Any) -> Types:
    """The type of each column that a fitted model needs, as its training file or DataFrame had it."""
    schema = getattr(getattr(model, "encoder_", None), "schema", None)
    found = {name: column.type for name, column in schema.items() if column.needed} if schema else {}
    found = found if schema else dict.fromkeys(model.feature_names_in_, ColumnType("number"))
    filed = getattr(model, "file_layout_", {}).get("types", {})
    for name in found.keys() & filed.keys():
        kind, *rest = filed[name]
        found[name] = ColumnType(kind, FORMAT_1) if kind == "text" and len(rest) == 1 else ColumnType(kind, *rest)
    return found


def needed_columns(model_file: Path) -> list[str]:
    """The named columns that a saved model needs, from its header alone. Empty if it has none."""
    header = read_header(model_file)
    names, encoder = header.get("feature_names_in_") or [], header.get("encoder_") or {}
    if "schema" in encoder:
        return list(compress(names, encoder["schema"]["needed"]))
    if "notes" in encoder:  # Format 1.
        return list(compress(names, (not note.startswith(IGNORED) for note in encoder["notes"])))
    return names


def typed(
    table: Table, columns: Iterable[str], known: Mapping[str, tuple] | None = None, spellings: Iterable[str | None] = ()
) -> tuple[pd.DataFrame, Types]:
    """Read `columns` as numbers, dates, times or text, and return them with their types.

    Columns keep the kind and unit that they have in `known`, whatever this file's values look like.
    `spellings` is what the user said of ambiguous values: "point" or "comma", "day-first" or "month-first".
    """
    before, told = {name: ColumnType(*how) for name, how in (known or {}).items()}, set(spellings)
    cells, surveys = {}, {}
    for name in columns:
        cells[name], how = table.cells[table.find(name)], before.get(name)
        kind = how.kind if how else "text" if table.find(name) in table.categories else None
        if cells[name].dtype.kind in "iuf" and kind not in ("text", "date"):
            surveys[name] = Survey(how._replace(spelling=None) if how else ColumnType("number"))
        else:
            cells[name] = as_text(cells[name])
            surveys[name] = Survey(ColumnType("text")) if kind == "text" else survey(cells[name], how)
    table.spellings.update({name: each.type.spelling for name, each in surveys.items() if each.type.spelling})
    shown, frame, types = set(table.spellings.values()), {}, Types()
    for name, found in surveys.items():
        trained = before[name].spelling if name in before else None
        if found.type.kind == "text":
            frame[name], types[name] = _text(table, name, cells[name], found, trained), found.type
            continue
        # The user's word, then this column's values, then the file's other columns, then the training file and custom.
        evidence = [told, [table.spellings.get(name)], shown, {trained, _usual(found.doubtful, table.separator)}]
        types[name] = how = found.settle(*evidence)
        if not how.spelling:
            types[name] = how = found.settle(shown & {trained})
        if found.doubtful is not None and not how.spelling:
            option, ways = _OPTIONS[how.kind], SPELLINGS[how.kind]
            raise ValueError(
                f"{table.name}, row {cells[name].eq(found.doubtful).idxmax()}: {found.doubtful!r} in column {name!r} "
                f"can be read in two ways. Give {option} {ways[0]} or {option} {ways[1]}."
            )
        frame[name] = _convert(table, name, cells[name], how)
    return pd.DataFrame(frame, index=table.cells.index), types


def _usual(doubtful: str | None, separator: str) -> str | None:
    """The decimal mark that goes with a separator. Those who write 1,5 save with semicolons, or else with tabs."""
    if separator == ";":
        return "comma" if "," in (doubtful or "") else None
    return "point" if doubtful and ("." in doubtful or separator != "\t") else None


def _text(table: Table, name: str, text: pd.Series, found: Survey, trained: str | None) -> pd.Series:
    if found.remark:
        table.notes.append(f"Column {name!r} is read as text, as {found.remark}.")
    if trained == FORMAT_1:
        text = text.mask(text.str.fullmatch("(?i)true|false"), text.str.lower())
    text = text.mask(text == "")
    return text.astype("category") if table.find(name) in table.categories else text


def _convert(table: Table, name: str, cells: pd.Series, how: ColumnType) -> np.ndarray:
    stored = cells.dtype.kind in "iuf"
    values = cells.to_numpy(float, na_value=np.nan) if stored else read_text(cells, how)
    if (stray := np.isinf(values)).any():
        bad, what = cells[stray], f"{how.kind}s" + f" in {how.unit}" * bool(how.unit)
        example = f"{str(bad.iloc[0])[:40]!r} in row {bad.index[0]}"
        good = np.isfinite(values).sum()
        if len(bad) > good and (not how.lenient or bad.nunique() > max(good, _FEW_WORDS)):
            raise ValueError(f"{table.name}: column {name!r} should hold {what}, but has {example}.")
        table.notes.append(f"Column {name!r}: took {len(bad):,} as missing that are not {what}, such as {example}.")
        values = np.where(stray, np.nan, values)
    if how.kind != "number":
        return np.round(values * 1e6).astype("datetime64[us]" if how.kind == "date" else "timedelta64[us]")
    return values.astype("int64") if (np.abs(values) < 2**53).all() and not (values % 1).any() else values


def labels(
    table: Table,
    columns: Iterable[str],
    classes: Iterable[object] = (),
    *,
    exact: bool = False,
    missing: Iterable[str] = (),
) -> pd.DataFrame:
    """Read columns of labels, with None for an empty cell or one in `missing`.

    Spellings that differ only in case, spacing or a final full stop become one class (unless `exact`): the one in
    `classes` if there is one, else the commonest. Labels stay text unless all are plainly written whole numbers.
    """
    text = pd.DataFrame({name: table.text(name) for name in columns})
    return _labels(table, text.mask(text.isin(list(missing)), ""), list(classes), exact)


def votes(
    table: Table, label: str | None, columns: Iterable[str], *, exact: bool = False, missing: Iterable[str] = ()
) -> pd.DataFrame:
    """Read the `label` column, if there is one, and the annotators' `columns` alike, with None for no vote."""
    columns = list(columns)
    text = pd.DataFrame({name: table.text(name) for name in filter(None, [label, *columns])})
    text = text.mask(text.isin(list(missing)), "")
    if not exact:
        text = _without_na(table, text, [])
    cast = text[columns].to_numpy(object)
    gaps = no_vote(cast, set(text[label].unique()) - {""} if label else ())
    if marks := sorted(set(cast[gaps]) - {""}):
        table.notes.append(f"Took {few(marks)} as no vote. If it is a class, give it another name.")
        text[columns] = text[columns].mask(gaps, "")
    return _labels(table, text, [], exact)


def _without_na(table: Table, text: pd.DataFrame, classes: list[object]) -> pd.DataFrame:
    """R writes NA for no label. Among numbers or truth values it can mean nothing else."""
    found, named = {cell for name in text for cell in text[name].unique()} - {""}, {*map(str, classes)}
    plain = all(re.fullmatch(r"(?i)[-+]?(0|[1-9]\d*)([.,]\d+)?|true|false", cell) for cell in found - {"NA"})
    if "NA" not in found - named or not (plain or classes):
        return text
    table.notes.append("Took NA as no label. --exact-labels keeps it as a class.")
    return text.mask(text == "NA", "")


def _labels(table: Table, text: pd.DataFrame, classes: list[object], exact: bool) -> pd.DataFrame:
    if not exact:
        text = _without_na(table, _without_lists(table, text, classes), classes)
    counts = pd.concat([text[name] for name in text]).value_counts().drop("", errors="ignore").to_dict()

    def key(label: object) -> str:
        return str(label) if exact else re.sub(r"^(?:\+(?=\d))?(-?\d+)(?:\.0+)?$|(?<=\w)\.$", r"\1", fold(label))

    alike: dict[str, list[str]] = {}
    for spelled in sorted(counts, key=lambda spelled: (-counts[spelled], spelled)):
        alike.setdefault(key(spelled), []).append(spelled)
    whole = not classes and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", same[0]) for same in alike.values())
    chosen: dict[str, object] = {folded: int(same[0]) if whole else same[0] for folded, same in alike.items()}
    named = {key(label): label for label in classes}
    chosen |= _resaved({folded: same[0] for folded, same in alike.items() if folded not in named}, classes) | named
    if merged := [f"{few(map(repr, same), 4)} as {chosen[k]!r}" for k, same in alike.items() if len(same) > 1]:
        table.notes.append(f"Merged spellings of one class: {few(merged, 5)}. --exact-labels keeps them apart.")
    marks = [cell for cell in counts if cell.lower() in MISSING - {"-", "none"} or cell == "-1"]
    if marks and not classes and len(alike) > 2:
        table.notes.append(f"Took {marks[0]!r} as a class. If it means no label, give --unlabelled={marks[0]}.")
    meaning = {spelled: chosen[folded] for folded, same in alike.items() for spelled in same}
    meaning |= {str(label): label for label in classes}
    return pd.DataFrame(
        {name: [meaning.get(cell) for cell in text[name].tolist()] for name in text}, text.index, dtype=object
    )


def _without_lists(table: Table, text: pd.DataFrame, classes: list[object]) -> pd.DataFrame:
    """Labelling tools write one label as ["cat"]. A longer list is not a class."""
    item = r"""\s*+(?:"[^"]*"|'[^']*'|-?\d++)\s*+"""
    inside = {}
    for name in text:
        for cell in set(text[name][text[name].str.startswith("[")].unique()) - {*classes}:
            if re.fullmatch(rf"\[(?:{item})?\]", cell):
                inside[cell] = cell[1:-1].strip()
                with suppress(ValueError):
                    inside[cell] = str(json.loads(inside[cell]))
                inside[cell] = re.sub(r"^'(.*)'$", r"\1", inside[cell])
            elif re.fullmatch(rf"\[{item}(?:,?{item})++\]", cell):
                raise ValueError(
                    f"{table.name}, row {text[name].eq(cell).idxmax()}: the label column {name!r} is multi-label "
                    f"({cell[:40]}), and a row takes one class. If that is one class, pass --exact-labels."
                )
    return text.replace(inside) if inside else text


def _resaved(unknown: dict[str, str], classes: list[object]) -> dict[str, object]:
    """The class that a spreadsheet saved as each `unknown` label: 007 as 7, 0.50 as 0,5 or 2024-03 as Mar-24."""

    def meanings(label: str) -> set[tuple[str, float]]:
        found = [("number", spelling.number(label, way)) for way in SPELLINGS["number"]]
        found += [("date", spelling.date(label, way)) for way in SPELLINGS["date"]] + [("time", spelling.time(label))]
        return {(kind, float(f"{value:.15g}")) for kind, value in found if not isnan(value)}

    owners: dict[tuple[str, float], set[object]] = {}
    for label in classes if unknown else ():
        for meaning in meanings(str(label)):
            owners.setdefault(meaning, set()).add(label)
    if not owners:
        return {}
    found = {key: {each for one in meanings(cell) for each in owners.get(one, ())} for key, cell in unknown.items()}
    return {key: matches.pop() for key, matches in found.items() if len(matches) == 1}
