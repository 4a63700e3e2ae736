"""Bringing the many containers that rows arrive in down to a few."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from robustgen.data.datasets import ImageFolder, Items
from robustgen.data.rows import LazyRows, plain_array


def as_input(X: Any) -> Any:
    """Return `X` as an array, a DataFrame, a sparse matrix, `LazyRows` of vectors or `Items` that are images.

    A sequence of strings becomes an object array of one column.
    """
    if isinstance(X, pd.DataFrame | LazyRows | Items) or sparse.issparse(X):
        return X
    if isinstance(X, str | os.PathLike):
        return Items(ImageFolder(X))
    if isinstance(X, IterableDataset):
        raise TypeError("An IterableDataset cannot be read by position. Pass a Dataset with __getitem__ and __len__.")
    if isinstance(X, TensorDataset):
        X = X.tensors[0]
    elif isinstance(X, Dataset) or (isinstance(X, Sequence) and X and _is_picture(X[0])):
        items = Items(X)
        if not len(items):
            raise ValueError("Found a Dataset with 0 sample(s) while a minimum of 1 is required.")
        if isinstance(first := items[0], str):
            X = items.take(slice(None))
        elif first.ndim == 1:
            return LazyRows((len(items), len(first)), lambda index: np.stack(items.take(index)))
        else:
            return items
    array = plain_array(X)
    if array.dtype == object and array.ndim == 1 and array.size and np.ndim(array[0]):  # A column of vectors.
        if len({np.shape(cell) for cell in array}) > 1:
            raise ValueError("The rows of X are not all of one length.")
        return np.stack(array.tolist())
    return array[:, None] if holds_text(array) else array


def holds_text(X: Any) -> bool:
    """Whether `X` is a flat sequence of strings, some perhaps missing."""
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return flat and pd.api.types.infer_dtype(pd.Series(X, dtype=object).dropna()) == "string"


def _is_picture(item: Any) -> bool:
    return isinstance(item, Image.Image) or getattr(item, "ndim", 0) > 1
