"""Checking the arguments of `fit` that have an entry for each row, whatever the task."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array
from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.tasks.base import Task


def per_row(values: Any, n: int, name: str) -> np.ndarray:
    values = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
    if values.shape != (n,):
        raise ValueError(f"{name} must have one entry for each of the {n} samples, got shape {values.shape}.")
    return values


def weights_of(sample_weight: Any, n: int) -> np.ndarray:
    """Each row's weight. Those above zero have mean 1."""
    if not n:
        raise ValueError("Found 0 sample(s) while a minimum of 2 is required.")
    if sample_weight is None:
        return np.ones(n, np.float32)
    weights = per_row(sample_weight, n, "sample_weight")
    weights = check_array(weights, ensure_2d=False, ensure_non_negative=True, dtype=float, input_name="sample_weight")
    if not weights.any():
        raise ValueError("sample_weight must contain at least one non-zero number.")
    return np.where(weights > 0, (weights / weights[weights > 0].mean()).clip(1e-30), 0).astype(np.float32)


def numbered(values: Any, n: int, name: str) -> tuple[np.ndarray, pd.Index]:
    """A number for each row, and the distinct values in the order of their numbers. A gap is a value too."""
    codes, names = pd.factorize(per_row(values, n, name), use_na_sentinel=False)
    return codes, pd.Index(names)


def with_annotators(X: Any, examples: Examples, annotator: Any) -> tuple[Any, Examples, pd.Index]:
    """`X` without any column that names the annotators, the examples with their numbers, and their names."""
    if examples.votes is not None:
        raise ValueError("Give either votes, with a column for each annotator, or annotator; not both.")
    if isinstance(annotator, str):
        if not isinstance(X, pd.DataFrame) or annotator not in X:
            raise ValueError(f"X has no column {annotator!r} to take the annotator from.")
        annotator = X[annotator]
    who, names = numbered(annotator, len(examples), "annotator")
    if isinstance(X, pd.DataFrame) and len(X) == len(who) and len(names) > 1:
        X = X.drop(columns=[name for name in X if (pd.factorize(X[name], use_na_sentinel=False)[0] == who).all()])
    return X, replace(examples, annotators=who), names


def examples_of(
    task: Task, y: Any, weights: np.ndarray, groups: Any = None, verified: Any = None, corrections: Any = None
) -> Examples:
    """The examples, as yet without their rows, and with those of weight zero still among them."""
    examples, n = replace(Examples.of(*task.code(y)), weights=weights), len(weights)
    if verified is not None:
        verified = per_row(verified, n, "verified")
        if not np.isin(verified, (0, 1)).all() or not examples.labelled[verified.astype(bool)].all():
            raise ValueError("verified must be a mask, True only for rows that have a label.")
        examples = replace(examples, trusted=verified.astype(bool))
    if corrections is not None:
        checks, checked = task.code(corrections)
        if len(checks) != n:
            raise ValueError(f"corrections must have an entry for each of the {n} samples, with None where unchecked.")
        examples = replace(examples, checks=checks, checked=checked, trusted=examples.trusted & ~checked)
    if groups is not None:
        codes = pd.factorize(per_row(groups, n, "groups"))[0]
        codes = np.where(codes < 0, n + np.arange(n), codes)  # A row that names no group is one of its own.
        if not np.ptp(codes[weights > 0]):
            raise ValueError("groups has one value only, so no row can be predicted from outside its group.")
        examples = replace(examples, groups=codes)
    return examples
