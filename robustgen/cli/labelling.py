"""Whether the labels of a file are classes, numbers or tags, and reading each of these."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from robustgen.core.words import few, fold, nearest
from robustgen.data.kinds import ColumnType
from robustgen.io.cells import labels, typed
from robustgen.io.tables import Table

Kind = Literal["classes", "numbers", "tags"]

FEW_VALUES = 20  # Up to this many numbers are grades or codes, and each can be learned as a class.
_MARKS = ";|,"  # What may separate the tags in a cell, the least ambiguous first.
_YES, _NO = {"1", "1.0", "1,0", "true", "yes", "y", "x"}, {"0", "0.0", "0,0", "false", "no", "n"}
_SAME_NUMBER = 1e-6  # Spreadsheets keep at least seven digits.


@dataclass(frozen=True)
class Labelling:
    """How labels are written. `read` gives an object array of classes, floats or tuples of tags, with None for none.

    Attributes
    ----------
    exact, missing : whether to keep spellings of one name apart, and the cells that stand for no label
    decimal, unit : how numbers are written
    mark : what separates tags in a cell; empty if each has a column
    names : the classes or the tags, once they are known
    """

    kind: Kind = "classes"
    exact: bool = False
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    unit: str = ""
    mark: str = ";"
    names: tuple[object, ...] = ()

    def detect(self, table: Table, columns: Sequence[str], features: pd.DataFrame, told: Kind | None) -> Self:
        """The labelling of `columns`, whose kind the user may have `told`."""
        if len(columns) > 1:
            if told not in (None, "tags"):
                raise ValueError(f"Several label columns are tags. For {told}, name one.")
            return replace(self, kind="tags", mark="")
        if told == "classes" or (self.exact and not told):
            return self
        text = self._text(table, columns[0])
        cells = text[text != ""].unique().tolist()
        if told != "tags" and (told or _is_numeric(cells)):
            kind, known = None, {"label": ColumnType("number")} if told else None
            with suppress(*() if told or len(cells) > FEW_VALUES else (ValueError,)):  # A few classes, such as 1,234.
                values, types = typed(_alone(table, text, "label"), ["label"], known, [self.decimal])
                kind = types["label"].kind
            if kind == "number":
                numbers = replace(self, kind="numbers", unit=types["label"].unit)
                return numbers if told or is_quantity(values["label"].to_numpy(float), features) else self
        mark = _tag_mark(cells) or (told and next((m for m in _MARKS if any(m in cell for cell in cells)), ";"))
        return replace(self, kind="tags", mark=mark) if mark else self

    def read(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        """The label of each row."""
        if self.kind == "classes":
            return labels(table, columns, self.names, exact=self.exact, missing=self.missing)[columns[0]].to_numpy()
        if self.kind == "numbers":
            name, text = columns[0], self._text(table, columns[0])
            source = _alone(table, text, name) if self.missing else table
            values = typed(source, [name], {name: ColumnType("number", None, self.unit)}, [self.decimal])[0][name]
            codes = pd.to_numeric(np.array(self.missing, object), errors="coerce")  # -1 may be written -1.0.
            return with_gaps(values.to_numpy(float), (values.isna() | values.isin(codes)).to_numpy())
        return self._tags_in_cells(table, columns[0]) if len(columns) == 1 else self._tags_in_columns(table, columns)

    def answers(self, table: Table, column: str, strict: bool = True) -> np.ndarray:
        """The labels in a column of a corrections file. If `strict`, one that is not understood is refused."""
        # The queue has its own way with gaps, tags and decimals, whatever the data's.
        missing = ("",) if self.kind == "tags" else ()
        values = replace(self, missing=missing, mark=";", decimal=None).read(table, [column])
        cells, known = table.text(column), set(self.names)
        for position in np.flatnonzero(cells != "") if strict else ():
            value, where = values[position], f"{table.name}, line {cells.index[position]}"
            if value is None and cells.iloc[position] != "NA":  # R's way to leave a cell empty.
                raise ValueError(f"{where}: {cells.iloc[position]!r} is not a number.")
            for name in () if value is None or self.kind == "numbers" else value if self.kind == "tags" else [value]:
                if name not in known:
                    one = "tag" if self.kind == "tags" else "class"
                    raise ValueError(f"{where}: {name!r} is not a {one}. {nearest(name, known)}")
        return values

    def knowing(self, y: np.ndarray) -> Self:
        """With the `names` that occur in `y`."""
        return self if self.kind == "numbers" else replace(self, names=tuple(self.counts(y).index.tolist()))

    def same(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Where two arrays of labels agree."""
        if self.kind == "numbers":
            return np.isclose(first.astype(float), second.astype(float), _SAME_NUMBER, 0, equal_nan=True)
        return first.astype(object) == second.astype(object)

    def counts(self, y: np.ndarray) -> pd.Series:
        """How often each class or tag occurs, commonest first."""
        return pd.Series(y).explode().value_counts() if self.kind == "tags" else pd.Series(y).value_counts()

    def describe(self, y: np.ndarray) -> str:
        """What was found, in a sentence."""
        if self.kind == "numbers":
            values = y.astype(float)
            span = f"from {np.nanmin(values):.6g} to {np.nanmax(values):.6g} {self.unit}".strip()
            return f"The labels are numbers, {span}, so this is a regression. --kind classes overrules that."
        counts = self.counts(y)
        found = f"Found {len(counts):,} {self.kind}: {few(f'{name!r} ({rows:,})' for name, rows in counts.items())}."
        return (
            f"{found} If each cell is one class, pass --kind classes." if self.kind == "tags" and self.mark else found
        )

    def check(self, y: np.ndarray, where: str) -> None:
        """Refuse, before torch is even imported, labels that nothing can be learned from."""
        given = pd.Series(y).dropna()
        counts = self.counts(given.to_numpy())
        if counts.empty:
            raise ValueError(f"{where} is empty.")
        if len(counts) < 2:
            one = {"classes": "class", "numbers": "value", "tags": "tag"}[self.kind]
            raise ValueError(f"{where} has only one {one}, {str(counts.index[0])!r}.")
        if self.kind == "classes" and len(counts) > max(len(given) / 2, FEW_VALUES):
            raise ValueError(
                f"{where} has {len(counts):,} values in {len(given):,} rows, so it is continuous or an identifier, "
                "not classes. If it holds amounts, pass --kind numbers."
            )

    def _text(self, table: Table, column: str) -> pd.Series:
        text = table.text(column)
        return text.mask(text.isin(self.missing), "")

    def _tags_in_cells(self, table: Table, column: str) -> np.ndarray:
        text = table.text(column)
        parts = {cell: _split(cell, self.mark or ";") for cell in text.unique() if cell not in self.missing}
        if "[]" in parts:  # Where no tags are written so, an empty cell must mean something else.
            parts.pop("", None)
        elif "" in parts:
            table.notes.append("Took an empty cell as no tags. If it means no label, give --unlabelled=''.")
        spellings = pd.Series([tag for cell in text.tolist() for tag in parts.get(cell, ())], dtype="str")
        meant = labels(_alone(table, spellings, column), [column], self.names, exact=self.exact)[column]
        names = dict(zip(spellings.tolist(), meant.tolist(), strict=True))
        tags = {cell: _tags(names[tag] for tag in each) for cell, each in parts.items()}
        return _objects([tags.get(cell) for cell in text.tolist()])

    def _tags_in_columns(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        cells = pd.DataFrame({name: self._text(table, name).str.lower().replace("na", "") for name in columns})
        for name, column in cells.items():
            if (odd := ~column.isin([*_YES, *_NO, ""])).any():
                found = f"{table.name}, row {odd.idxmax()}: {column[odd].iloc[0]!r} in column {name!r}"
                raise ValueError(f"{found} is not 0 or 1, as a tag's must be. For annotators' columns, use --votes.")
        # Where only the tags that apply are ticked, a row without ticks has none.
        unlabelled = cells.eq("").all(axis=1) & cells.isin(_NO).any(axis=None)
        names, ticks = np.array(columns, object), cells.isin(_YES).to_numpy()
        return _objects([None if gap else _tags(names[row]) for row, gap in zip(ticks, unlabelled, strict=True)])


def of_array(y: np.ndarray, X: object, told: Kind | None) -> tuple[Labelling, np.ndarray]:
    """The labelling of labels that come as an array, and those labels as `Labelling.read` gives them."""
    if y.ndim == 2 and y.shape[1] > 1:
        if not np.isin(y, (0, 1)).all():
            raise ValueError(f"Labels of shape {y.shape} are tags, and must be 0 or 1.")
        return Labelling("tags", mark=""), _objects([_tags(np.flatnonzero(row).tolist()) for row in y])
    y, features = y.ravel(), pd.DataFrame(X if isinstance(X, np.ndarray) and X.ndim == 2 else None)
    if told == "numbers" or (not told and y.dtype.kind in "iuf" and is_quantity(y.astype(float), features)):
        return Labelling("numbers"), with_gaps(y.astype(float), pd.isna(y))
    return Labelling(), with_gaps(y, pd.isna(y)) if pd.isna(y).any() else y


def with_gaps(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """`values` as objects, with None at `gaps`."""
    return np.where(gaps, np.array(None), values)


def is_quantity(values: np.ndarray, features: pd.DataFrame) -> bool:
    """Whether numbers measure something, or only name classes."""
    rows = np.flatnonzero(~np.isnan(values))
    distinct = np.unique(values[rows])
    fractions, mostly_new = (distinct % 1 != 0).sum() > len(distinct) / 2, len(distinct) > len(rows) / 2
    if fractions or len(distinct) <= FEW_VALUES:
        return fractions and (mostly_new or len(distinct) > FEW_VALUES)
    if mostly_new:
        return np.ptp(distinct) + 1 != len(rows) or len(distinct) < len(rows)  # Else they number the rows.
    rows = rows[:: 1 + len(rows) // 20_000]
    return len(features) > 0 and _order_matters(values[rows], features.iloc[rows].select_dtypes("number").iloc[:, :200])


def _order_matters(values: np.ndarray, features: pd.DataFrame) -> bool:
    """Whether neighbouring values have similar rows, as counts and prices do, and numbered classes do not.

    Five bands of a quantity explain nearly as much of the features as all its values do. Five bands of K arbitrary
    codes explain about 4 / (K - 1) as much, which is under a fifth.
    """
    ranks = features.rank(pct=True)
    ranks = ((ranks - ranks.mean()) / ranks.std()).fillna(0)

    def explained(groups: np.ndarray) -> tuple[float, float]:
        """The sum of squares between groups above what chance gives, and what chance gives."""
        grouped = ranks.groupby(groups)
        chance = (grouped.ngroups - 1) * ranks.var().sum()
        return (grouped.sum() ** 2).div(grouped.size(), axis=0).sum().sum() - chance, chance

    (bands, chance), (each, _) = explained(pd.Series(values).rank(pct=True).to_numpy() // 0.2001), explained(values)
    return bool(bands > max(each / 2, 5 * chance))  # The second keeps features that say nothing from deciding.


def _is_numeric(cells: Sequence[str]) -> bool:
    """A quick test that spares most columns of names the full one, and keeps lists of numbers from it."""
    return any(re.search(r"\d", cell) for cell in cells[:50]) and not any(cell[0] == "[" for cell in cells)


def _split(cell: str, mark: str) -> list[str]:
    parts = cell.split(mark)
    if cell.startswith("[") and cell.endswith("]"):
        parts = [part.strip("'\" ") for part in cell[1:-1].split(",")]  # As Python prints a list.
        with suppress(ValueError):
            parts = json.loads(cell)
    return [tag for part in parts if (tag := str(part).strip())]


def _tag_mark(cells: Sequence[str]) -> str | None:
    """What separates tags, if the distinct `cells` hold several. "Smith, John" and "red; dark" may be one class."""
    if any(cell.startswith("[") and cell.endswith("]") and len(_split(cell, ",")) > 1 for cell in cells):
        return ";"
    alone = {fold(cell) for cell in cells}
    for mark in _MARKS:
        lists = [{fold(tag) for tag in _split(cell, mark)} for cell in cells]
        combined = len(set().union(*lists)) < len(cells) and len({len(tags) for tags in lists}) > 1
        if (combined and mark in "".join(cells)) or any(len(tags) > 1 and tags <= alone for tags in lists):
            return mark
    return None


def _tags(names: Iterable[object]) -> tuple[object, ...]:
    tags = tuple(sorted(set(names) - {None}, key=str))
    if odd := [tag for tag in tags if ";" in str(tag)]:
        raise ValueError(f"The tag {odd[0]!r} holds a semicolon, which separates tags in the results. Rename it.")
    return tags


def _alone(table: Table, cells: pd.Series, name: str) -> Table:
    """A table of one column, read as `table` is, and sharing its notes."""
    return replace(table, cells=cells.to_frame(name))


def _objects(values: list[tuple[object, ...] | None]) -> np.ndarray:
    return np.fromiter(values, object, len(values))
