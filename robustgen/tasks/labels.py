"""Class labels as users spell them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from robustgen.core.arrays import class_codes
from robustgen.data.gaps import no_vote

MAX_CLASSES = 5000


def as_labels(y: Any) -> np.ndarray:
    """`y` as a flat array in which None and NaN mean no label, as an empty string does."""
    if isinstance(y, Tensor):
        y = y.numpy(force=True)
    elif isinstance(y, pd.Series | pd.api.extensions.ExtensionArray) and pd.isna(y).any():
        y = np.asarray(y.astype(object))  # Otherwise whole numbers would turn into floats.
    elif isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":
        y = np.array(y, object)  # Otherwise NaN would turn into text.
    y = np.asarray(y)
    if y.ndim > 1 and y.shape[1:] != (1,):
        raise ValueError(f"y should be a 1d array of one class a row; multi-label targets {y.shape} are not supported.")
    y = column_or_1d(y, warn=True) if y.ndim != 1 else y
    empty = pd.Series(y, dtype=object).eq("").to_numpy() if y.dtype.kind in "OU" else np.False_
    return np.where(empty, np.array(None), y) if empty.any() else y


def classes_of(values: np.ndarray) -> np.ndarray:
    """The sorted distinct labels, refusing what cannot be classified."""
    distinct = pd.unique(values[~pd.isna(values)])
    kind = pd.api.types.infer_dtype(distinct)
    if distinct.dtype == object and kind in ("integer", "floating", "boolean", "mixed-integer-float"):
        distinct = np.array(distinct.tolist())
    elif kind.startswith("mixed"):
        raise ValueError("Unknown label type: the labels mix text with numbers or other objects.")
    with warnings.catch_warnings(action="ignore"):  # It warns that the labels are all distinct.
        check_classification_targets(distinct)
    if len(distinct) < 2:
        raise ValueError(f"Need labels of at least 2 classes, but got {'one class' if len(distinct) else 'none'}.")
    if len(distinct) > MAX_CLASSES:
        raise ValueError(f"Found {len(distinct):,} classes; the limit is {MAX_CLASSES:,}. Is y an identifier?")
    return np.sort(distinct).astype(values.dtype if values.dtype.kind == "U" else distinct.dtype)


def codes_of(values: np.ndarray, classes: np.ndarray, strict: bool = True) -> np.ndarray:
    """The position of each label in `classes`, or -1 where there is no label."""
    flat = values.ravel()
    codes = class_codes(classes, flat)
    if strict and len(unknown := pd.Series(flat[codes < 0], dtype=object).dropna()):
        raise ValueError(f"The label {unknown.iloc[0]!r} is not among the classes {classes.tolist()[:20]}.")
    return codes.reshape(values.shape)


def without_gaps(votes: Any, n: int, labels: np.ndarray) -> np.ndarray:
    """`votes` as objects, with None for each gap."""
    votes = np.array(votes.numpy(force=True) if isinstance(votes, Tensor) else votes, object)
    if votes.ndim != 2 or len(votes) != n:
        raise ValueError(f"votes must have {n} rows and a column for each annotator, got shape {votes.shape}.")
    votes[no_vote(votes, labels)] = None
    return votes
