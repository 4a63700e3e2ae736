"""Tensors and labels as NumPy arrays."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor


def as_array(values: Any) -> np.ndarray:
    """`values` in NumPy, also from a tensor that has a gradient or is on another device."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()  # First, since Apple's GPUs have no float64.
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)


def label_array(labels: Any) -> np.ndarray:
    """`labels` in NumPy, with None for an empty string, so that ``pd.isna`` finds every row without a label."""
    array = as_array(labels)
    if array.dtype.kind not in "OU":
        return array
    array = np.array(labels, object)  # From the original, in which a NaN among strings is not yet text.
    array[pd.Series(array.ravel(), dtype=object).eq("").to_numpy().reshape(array.shape)] = None
    return array


def class_codes(classes: Any, labels: Any) -> np.ndarray:
    """The position of each label in `classes`, or -1."""
    position = {label: code for code, label in enumerate(as_array(classes).tolist())}
    codes, distinct = pd.factorize(as_array(labels))
    return np.array([*(position.get(label, -1) for label in distinct.tolist()), -1])[codes]
