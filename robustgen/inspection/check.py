"""A check of the data itself, which needs no trained model."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from robustgen.core.model import Rows
from robustgen.data.frames import as_frame
from robustgen.data.rows import gather, plain_array
from robustgen.inspection.drift import Drift
from robustgen.inspection.duplicates import Copies, item_column
from robustgen.inspection.fields import Fields, read_fields
from robustgen.inspection.leaks import leaking_columns
from robustgen.inspection.outliers import LIMIT, outlier_scores

SAME_AMOUNT = 0.1  # In standard deviations. Fractional targets that differ by less do not conflict.
NAMED = 10  # Columns that a sentence lists.


@dataclass(frozen=True, repr=False)
class DataCheck:
    """What `check_data` found. Printing it gives the `findings`.

    Attributes
    ----------
    rows : DataFrame
        For each row of `X`, in order: ``duplicate_group``, a number shared with its exact and near copies, or -1;
        ``conflict``, if those have different labels; ``outlier_score``; and ``outlier``.
    test_rows : DataFrame or None
        For each row of `X_test`: ``leaked``, if it is a copy or near copy of a row of `X`, and ``copy_of``, the
        position of the first such row, or -1.
    columns : DataFrame
        By name: ``leaks_label``; ``drift``, the largest difference between the sets in the share of rows with some
        range of values or some level; and ``drifted``, if that is beyond chance.
    drift : float or None
        The `discrepancy` between the two sets.
    drifted : bool
        Whether they differ beyond chance, in any column or jointly. Sets that do not are flagged at most 5% of times.
    item_column : a name, or None
        A column that identifies repeated items.
    """

    rows: pd.DataFrame
    test_rows: pd.DataFrame | None
    columns: pd.DataFrame
    drift: float | None
    drifted: bool
    item_column: Hashable | None

    @property
    def findings(self) -> list[str]:
        """A sentence for each kind of fault that was found."""
        return list(self._sentences())

    def __repr__(self) -> str:
        return "\n".join(self.findings) or f"No fault was found in {len(self.rows):,} rows."

    def _sentences(self) -> Iterator[str]:
        rows, columns = self.rows, self.columns
        if columns["leaks_label"].any():
            yield f"The label is given away by {_named(columns['leaks_label'])}, so a model would copy its mistakes."
        if copies := (rows["duplicate_group"] >= 0).sum():
            yield f"{copies:,} rows are exact or near copies, which stand for {rows['duplicate_group'].max() + 1:,}."
        if conflicts := rows["conflict"].sum():
            yield f"{conflicts:,} rows have a copy with another label."
        if self.item_column is not None:
            yield f"Column {self.item_column!r} identifies repeated items, whose rows belong on one side of a split."
        if outliers := rows["outlier"].sum():
            yield f"{outliers:,} {'row lies' if outliers == 1 else 'rows lie'} far from all others."
        if self.test_rows is not None and (leaked := self.test_rows["leaked"].sum()):
            yield f"{leaked:,} of {len(self.test_rows):,} test rows are exact or near copies of training rows."
        if self.drifted:
            where = f"in {_named(columns['drifted'])}" if columns["drifted"].any() else "in how their columns combine"
            yield f"The test rows differ from the training rows{'' if len(columns) == 1 else ' ' + where}."


def check_data(
    X: Any, y: Any = None, X_test: Any = None, *, backbone: str | None = "auto", embeddings: Rows | None = None
) -> DataCheck:
    """Find duplicates, conflicting labels, outliers, leaked test rows, columns that give the label away, and drift.

    Parameters
    ----------
    X : a table, texts or images, in any form that `RobustClassifier` takes
    y : classes, numbers, or rows by tags, with None or NaN for no label; optional
    X_test : other rows of the same form, optional
    backbone : str or None
        The pretrained model in which text and photographs are searched for outliers and drift; "auto" takes one if
        its package is installed. Copies are always found from the letters and the pixels.
    embeddings : optional
        Vectors to use in place of a backbone's, such as a model's ``encode(X)``, if `X` is only text or images and
        there is no `X_test`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 6))
    >>> X[1], X[2, 3] = X[0] + 0.001, 40
    >>> check_data(X, y=np.arange(300) % 2)
    2 rows are exact or near copies, which stand for 1.
    2 rows have a copy with another label.
    1 row lies far from all others.
    """
    X, X_test = as_frame(X), as_frame(X_test)
    if embeddings is not None and X_test is not None:
        raise ValueError("embeddings stand for the rows of X alone, so they cannot be used with X_test.")
    fields = read_fields(X, X_test, backbone if embeddings is None else None)
    n, labels = fields.n_train, _labels(y, fields.n_train)
    if embeddings is not None:
        fields = _with_meaning(fields, embeddings)
    space = fields.space()
    copies = Copies.of(fields, space.points)
    items = item_column(fields, space, copies)
    del space  # Only one is held at a time.
    space = fields.space(meaning=True)

    groups = copies.groups[:n]
    scores = outlier_scores(space.points[:n], groups, table=not all(field.is_content for field in fields))
    repeated = np.where(np.bincount(groups)[groups] > 1, groups, np.nan)
    rows = {"duplicate_group": pd.factorize(repeated)[0], "conflict": _conflicts(labels, groups)}
    rows |= {"outlier_score": scores, "outlier": scores > LIMIT}
    columns = pd.DataFrame(
        {"leaks_label": False, "drift": np.nan, "drifted": False}, pd.Index([field.name for field in fields.each])
    )
    if y is not None:
        columns["leaks_label"] = columns.index.isin(leaking_columns(_parsed(fields), labels))
    found = DataCheck(pd.DataFrame(rows, _index(X)), None, columns, None, False, items and items.name)
    if X_test is None:
        return found

    first = np.unique(copies.groups, return_index=True)[1][copies.groups[n:]]
    test_rows = pd.DataFrame({"leaked": first < n, "copy_of": np.where(first < n, first, -1)}, _index(X_test))
    drift = Drift.of(fields, space, copies.related)
    return replace(
        found,
        test_rows=test_rows,
        columns=columns.assign(drift=drift.scores, drifted=drift.drifted),
        drift=drift.overall,
        drifted=drift.jointly or bool(drift.drifted.any()),
    )


def _labels(y: Any, n: int) -> pd.DataFrame:
    """A column for each target, and none without labels. A list of tags is one class, whatever its order."""
    if y is None:
        return pd.DataFrame(index=range(n))
    y = plain_array(y) if isinstance(y, Tensor) else as_frame(y)
    if getattr(y, "ndim", 1) == 1:
        y = pd.Series(y)
        y = y.astype(object).map(_hashable) if y.dtype.kind == "O" else y
    labels = pd.DataFrame(y).reset_index(drop=True)
    if len(labels) != n:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {[n, len(labels)]}")
    return labels


def _conflicts(labels: pd.DataFrame, groups: np.ndarray) -> np.ndarray:
    found = np.zeros(len(groups), bool)
    for _, target in labels.items():
        grouped = target.groupby(groups).transform
        if target.dtype.kind == "f" and (target % 1 > 0).any():
            found |= (grouped("max") - grouped("min") > SAME_AMOUNT * target.std()).to_numpy(bool, na_value=False)
        else:
            found |= (grouped("nunique") > 1).to_numpy(bool)
    return found


def _hashable(label: Any) -> Hashable:
    if pd.api.types.is_list_like(label):
        names = all(isinstance(tag, str) for tag in label)
        return repr(sorted(label) if names else list(label))
    return None if isinstance(label, str) and not label else label


def _with_meaning(fields: Fields, embeddings: Rows) -> Fields:
    if [field.is_content for field in fields.each] != [True] or len(embeddings.shape) != 2:
        return fields
    if len(embeddings) != len(fields):
        raise ValueError(f"embeddings has {len(embeddings)} rows, but X has {len(fields)}.")
    vectors = embeddings if isinstance(embeddings, np.ndarray) else gather(embeddings).numpy(force=True)
    return replace(fields, each=[replace(fields.each[0], meaning=vectors)])


def _parsed(fields: Fields) -> pd.DataFrame:
    """The training rows, with amounts and dates as numbers, and levels and whole texts as categories."""
    n = fields.n_train
    cells = {each.name: each.cells[:n] if each.role == "number" else pd.Categorical(each.cells[:n]) for each in fields}
    return pd.DataFrame(cells, copy=False)


def _index(X: object) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else None


def _named(flags: pd.Series) -> str:
    names = flags.index[flags].tolist()
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:NAMED]))}{more}"
