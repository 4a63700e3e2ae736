"""Reading the labels that a person has checked, and finding the row that each was typed for."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from robustgen.cli.labelling import Labelling
from robustgen.cli.loading import Loaded
from robustgen.cli.queue import heading
from robustgen.core.words import fold
from robustgen.io.tables import Table, read_table

# Up to a tenth of a file's lines, or two, may be about rows that were edited or deleted since. A column in which more
# cells are strangers to the data was respelled, as spreadsheets do with dates, and is no use for finding rows.
_STRAY_SHARE, _STRAY_LINES = 0.1, 2
_DIGITS = 4  # Of a fraction. Spreadsheets keep at least seven, and rounding twice must seldom change these.


def read_corrections(paths: Iterable[Path], data: Loaded, prints: np.ndarray) -> np.ndarray:
    """The label that was typed for each row of `data`, or None. `prints` are the rows' fingerprints."""
    corrected = np.full(len(data.content), None)
    for path in paths:
        for position, label in _corrections(path, data, prints):
            if corrected[position] not in (None, label):
                row = f"{data.content.index.name} {data.content.index[position]}"
                raise ValueError(f"{path.name} corrects {row} in two ways: {corrected[position]!r} and {label!r}.")
            corrected[position] = label
    return corrected


def _corrections(path: Path, data: Loaded, prints: np.ndarray) -> Iterator[tuple[int, object]]:
    key = str(data.content.index.name)
    table = read_table(path, [key, "corrected"])
    own = {fold(name) for name in table.cells}
    lines = pd.DataFrame({"corrected": data.labelling.answers(table, "corrected")}, table.cells.index, dtype=object)
    if lines["corrected"].isna().all():
        raise ValueError(f"{path.name} has nothing in its 'corrected' column.")
    given = data.labelling.answers(table, "given", strict=False) if "given" in own else None
    lines["given"] = pd.Series(given, lines.index, object)

    rows = pd.DataFrame({"label": pd.Series(data.y.tolist(), dtype=object), "print": prints})
    if content := _content(table, lines["corrected"].notna(), data, prints):
        lines["content"], rows["content"] = content
        lines["place"] = data.content.index.astype(str).get_indexer(table.text(key)) if key in own else -1
    else:
        lines["content"], rows["content"] = table.text(key), data.content.index.astype(str)
        lines["place"] = pd.Index(rows["content"]).get_indexer(lines["content"])
        if key == "row":
            data.note(f"{path.name} repeats none of the data's cells, so its rows are matched by number alone.")
    yield from _place(path.name, lines, rows, data.labelling if "given" in own else None)


def _content(table: Table, needed: pd.Series, data: Loaded, prints: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """What each line of `table` says that its row holds, and what each row does hold, in a form to compare.

    That is the fingerprint, unless the data was edited so that a `needed` line's is gone, or else the repeated cells.
    """
    key, present = str(data.content.index.name), {fold(name) for name in table.cells}
    shared = {name: heading(name, key) for name in data.shown if fold(heading(name, key)) in present}
    if "fingerprint" in present:
        marks = table.text("fingerprint").str.lower()
        if marks[needed].isin(prints).all() or not (shared or data.files):  # An edited image still has its name.
            return marks.to_numpy(object), prints
    if not shared:
        return None
    source, lines, rows = Table("the data", data.shown), {}, {}
    for name, column in shared.items():
        typed, held = _as_resaved(table.text(column)), _as_resaved(source.text(name))
        if (~typed.isin(held)).sum() <= max(_STRAY_LINES, _STRAY_SHARE * len(typed)):
            lines[name], rows[name] = typed, held
    if len(lines) < len(shared) / 2:
        raise ValueError(f"{table.name} was written for other data: most of its columns hold other values.")
    typed, held = (pd.util.hash_pandas_object(pd.DataFrame(each), index=False) for each in (lines, rows))
    return typed.to_numpy(), held.to_numpy()


def _as_resaved(cells: pd.Series) -> pd.Series:
    """Cells in a form that a spreadsheet's saving leaves alone: +1, 01 and 1,0 are all 1."""
    codes, distinct = pd.factorize(cells)
    text = pd.Series([fold(cell) for cell in distinct], dtype=object)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float).dropna()
    text[numbers.index] = [f"{number:.{15 if number.is_integer() else _DIGITS}g}" for number in numbers]
    return pd.Series(text.to_numpy()[codes], dtype=object)


def _place(
    name: str, lines: pd.DataFrame, rows: pd.DataFrame, labelling: Labelling | None
) -> Iterator[tuple[int, object]]:
    """The position and the label of each correction. A line's `place` counts only where its content bears it out.

    `labelling` compares the given labels, if the lines have them.
    """
    stayed = (lines["place"] >= 0) & (rows["content"].to_numpy()[lines["place"]] == lines["content"])
    moved, label = not stayed.all(), rows["label"].to_numpy()
    # A line without a correction matters only if its label was typed over, which would otherwise be lost.
    changed = np.zeros(len(lines), bool)
    if labelling:
        changed = ~(stayed.to_numpy() & labelling.same(label[lines["place"]], lines["given"].to_numpy()))

    def among(found: np.ndarray, wanted: object) -> np.ndarray:
        return found[labelling.same(label[found], np.fromiter([wanted], object))] if labelling else found

    lines = lines.assign(settled=stayed & ~changed)[lines["corrected"].notna() | changed]
    wanted = rows[rows["content"].isin(lines["content"])]
    alike = {content: wanted.index.to_numpy()[found] for content, found in wanted.groupby("content").indices.items()}
    taken = set(lines["place"][lines["settled"]])
    for line in lines.itertuples():
        where = f"{name}, line {line.Index}"
        found = np.array(alike.get(line.content, ()) if moved else [line.place], int)
        if not len(found) and line.corrected is not None:
            raise ValueError(
                f"{where}: the data no longer has this row. If you edited the row, edit this line alike. "
                "If you deleted it, delete this line."
            )
        fitting = among(found, line.given)
        if not len(fitting) and line.corrected is not None:  # It may also have been put right in the data itself.
            fitting = among(found, line.corrected)
        if len(found) and not len(fitting):
            raise ValueError(
                f"{where} has the given label {line.given!r}, but the data has {label[found[0]]!r}. "
                "Type corrections in the 'corrected' column only."
            )
        if line.corrected is None:
            continue
        if rows["print"].iloc[fitting].nunique() > 1:
            raise ValueError(
                f"{where} fits {len(fitting):,} different rows, and the data's rows have moved since it was written. "
                "Put them back in their earlier order."
            )
        # What is left are exact copies, of which any will do.
        free = (row for row in fitting if row not in taken)
        taken.add(position := line.place if line.place in fitting else next(free, fitting[0]))
        yield position, line.corrected
