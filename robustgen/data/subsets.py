"""Choosing rows, whatever holds them."""

from typing import Any

import numpy as np


def take(rows: Any, positions: np.ndarray) -> Any:
    """The rows of a table, an array, a sparse matrix, a list or a Dataset at increasing `positions`."""
    from sklearn.utils import _safe_indexing  # Public and documented, despite its name.
    from torch.utils.data import Dataset, Subset

    if isinstance(rows, Dataset):
        return Subset(rows, positions.tolist())
    return _safe_indexing(rows.tocsr() if hasattr(rows, "tocsr") else rows, positions)


def one_of_each(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The position of one random row in each group."""
    order = rng.permutation(len(groups))
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])
