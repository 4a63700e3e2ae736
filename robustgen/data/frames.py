"""Bringing the tables of other libraries, and cells that hold vectors, into a plain DataFrame."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd


def as_frame(X: Any) -> Any:
    """Return a table as a DataFrame with one value in each cell, and anything else as it is.

    A table is a pandas, polars or Arrow table, a Hugging Face ``Dataset``, a list of dicts or a dict of columns.
    Nested dicts become the columns ``name.key``, and vectors of one length the columns ``name_0``, ``name_1``...

    Examples
    --------
    >>> as_frame([{"age": 30, "v": [0.5, 1.0]}, {"age": 41, "v": None}]).columns.tolist()
    ['age', 'v_0', 'v_1']
    """
    if isinstance(X, np.ndarray):
        return X
    if isinstance(X, dict) and _is_hosted(next(iter(X.values()), None)):
        raise ValueError(f"X holds whole data sets. Pass one of them, such as X[{next(iter(X))!r}].")
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        X = pd.DataFrame(list(X))
    elif isinstance(X, dict) and not hasattr(X, "shape"):  # One kind of sparse matrix is a dict.
        X = pd.DataFrame({name: list(cells) if getattr(cells, "ndim", 1) > 1 else cells for name, cells in X.items()})
    elif not isinstance(X, pd.DataFrame):
        if hasattr(X, "collect_schema") and hasattr(X, "collect"):  # A lazy polars frame.
            X = X.collect()
        if _is_hosted(X):
            X = _shown(X)
        if not (hasattr(X, "to_pandas") and len(getattr(X, "shape", ())) == 2):
            return X
        X = X.to_pandas()
    nested = {j for j, dtype in enumerate(X.dtypes) if _may_nest(dtype) and _is_nested(first_cell(X.iloc[:, j]))}
    if not nested:
        return X
    plain = X.reset_index(drop=True)
    pieces = (_spread(*each) if j in nested else [each[1]] for j, each in enumerate(plain.items()))
    return pd.concat([piece for some in pieces for piece in some], axis=1).set_axis(X.index)


def _is_hosted(X: Any) -> bool:
    """Whether `X` is a Hugging Face ``Dataset``."""
    return hasattr(X, "select_columns") and hasattr(X, "format")


def _shown(dataset: Any) -> Any:
    """The columns that a Hugging Face ``Dataset`` is set to show or, if that is one of images, those."""
    names = dataset.column_names if dataset.format["output_all_columns"] else dataset.format["columns"]
    pictures = [name for name in names if type(dataset.features[name]).__name__ == "Image"]
    if pictures and len(names) > 1:
        raise ValueError(f"Images cannot be mixed with other columns. Pass X[{pictures[0]!r}], and the labels as y.")
    return dataset[pictures[0]] if pictures else dataset.select_columns(names)


def first_cell(column: pd.Series) -> object:
    """The first cell that is not missing, or None."""
    return next((cell for cell in column.array if _is_nested(cell) or not pd.isna(cell)), None)


def _may_nest(dtype: Any) -> bool:
    return dtype.kind == "O" and not isinstance(dtype, pd.StringDtype | pd.CategoricalDtype)


def _is_nested(cell: object) -> bool:
    return isinstance(cell, list | tuple | Mapping) or getattr(cell, "ndim", 0) > 0


def _spread(name: Hashable, column: pd.Series) -> Iterator[pd.Series | pd.DataFrame]:
    """A column of dicts or of equal vectors as several columns. Any other is left for its reader to refuse."""
    cells = column.dropna().tolist()
    if all(isinstance(cell, Mapping) for cell in cells):
        spread = as_frame(cells).add_prefix(f"{name}.")
    elif all(_is_nested(cell) and len(cell) == len(cells[0]) for cell in cells) and _is_vector(cells[0]):
        spread = pd.DataFrame(np.stack(cells)).infer_objects().add_prefix(f"{name}_")
    else:
        yield column
        return
    yield spread.set_axis(column.dropna().index).reindex(column.index)


def _is_vector(cell: Any) -> bool:
    return not isinstance(cell, Mapping) and len(cell) > 0 and all(_is_number(each) for each in cell)


def _is_number(cell: object) -> bool:
    return cell is None or pd.api.types.is_number(cell) or getattr(cell, "ndim", None) == 0
