"""Checking the labels and the other per-row arguments of `fit`."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from robustgen.ball.scored import class_codes
from robustgen.noise.labels import Labels
from robustgen.noise.votes import consensus

MAX_CLASSES = 5000
MIN_CLASS_SIZE = 5  # Too few to hold some out and still learn the class.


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


def per_row(values: Any, n: int, name: str) -> np.ndarray:
    values = np.asarray(values)
    if values.shape != (n,):
        raise ValueError(f"{name} must have one entry for each of the {n} samples, got shape {values.shape}.")
    return values


@dataclass(frozen=True)
class Targets:
    """The per-row arguments of `fit`, checked, for all rows: `present` marks those with a weight above zero."""

    classes: np.ndarray
    values: np.ndarray
    given: np.ndarray
    weights: np.ndarray
    verified: np.ndarray
    groups: np.ndarray | None
    votes: np.ndarray | None

    @property
    def present(self) -> np.ndarray:
        return self.weights > 0

    @classmethod
    def check(
        cls, y: Any, sample_weight: Any = None, groups: Any = None, verified: Any = None, votes: Any = None
    ) -> Self:
        if y is None and votes is None:
            raise ValueError("RobustClassifier requires y to be passed, but the target y is None.")
        values = np.full(len(votes), None) if y is None else as_labels(y)
        if not (n := len(values)):
            raise ValueError("Found 0 sample(s) while a minimum of 2 is required.")
        weights = np.ones(n)
        if sample_weight is not None:
            weights = per_row(sample_weight, n, "sample_weight")
            weights = check_array(
                weights, ensure_2d=False, ensure_non_negative=True, dtype=float, input_name="sample_weight"
            )
            if not weights.any():
                raise ValueError("sample_weight must contain at least one non-zero number.")
        named = values[weights > 0]
        if votes is not None:
            votes = np.asarray(votes, object if isinstance(votes, list | pd.DataFrame) else None)
            if votes.ndim != 2 or len(votes) != n:
                raise ValueError(f"votes must have {n} rows and a column for each annotator, got shape {votes.shape}.")
            cast = ~pd.isna(votes)
            for gap in ("", -1):  # -1 is the usual mark of no vote, unless it is a class.
                cast[cast] = votes[cast].astype(object) != (None if gap in set(named.tolist()) else gap)
            named = np.concatenate(
                [named.astype(object), pd.unique(votes[cast & (weights > 0)[:, None]]).astype(object)]
            )
        classes = classes_of(named)
        given = codes_of(values, classes, strict=False)
        verified = np.zeros(n, bool) if verified is None else per_row(verified, n, "verified")
        if not np.isin(verified, (0, 1)).all() or pd.isna(values[verified.astype(bool)]).any():
            raise ValueError("verified must be a mask, True only for rows that have a label.")
        if votes is not None:
            votes = np.where(cast, codes_of(votes, classes, strict=False), -1)
            agreed = consensus(votes, len(classes))
            filled = (given < 0) & (agreed >= 0)
            given, values = np.where(filled, agreed, given), np.where(filled, classes.astype(object)[agreed], values)
            values = classes[given] if (given >= 0).all() else values
        if groups is not None:
            groups = pd.factorize(per_row(groups, n, "groups")[weights > 0])[0]
            groups[groups < 0] = groups.max() + 1 + np.arange((groups < 0).sum())
            if not groups.any():
                raise ValueError("groups has one value only, so no row can be predicted from outside its group.")
        return cls(classes, values, given, weights, verified.astype(bool), groups, votes)

    def labels(self, groups: np.ndarray) -> Labels:
        """The rows that are present. The labels of a class too small to cross-check are trusted, with a warning."""
        present, k = self.present, len(self.classes)
        given, weights = self.given[present], self.weights[present]
        sizes = np.bincount(given + 1, minlength=k + 1)[1:]
        rare = np.flatnonzero((sizes > 0) & (sizes < MIN_CLASS_SIZE))
        if len(rare):
            warnings.warn(
                f"{len(rare)} of the classes, such as {self.classes[rare].tolist()[:5]}, have fewer than "
                f"{MIN_CLASS_SIZE} rows. Their labels cannot be checked and are taken as given.",
                stacklevel=4,
            )
        trusted, votes = (
            self.verified[present] | np.isin(given, rare),
            None if self.votes is None else self.votes[present],
        )
        if votes is not None:  # Learning starts from the votes, whatever y made of them.
            given = np.where(trusted | (votes < 0).all(1), given, consensus(votes, k))
        return Labels(given, k, (weights / weights.mean()).astype(np.float32), trusted, groups, votes)
