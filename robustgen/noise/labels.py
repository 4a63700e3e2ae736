"""What is known of each row's label, and the folds that keep a row's label from predicting itself."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Labels:
    """One entry for each row.

    Attributes
    ----------
    given : class numbers, or -1 for no label
    weights : positive, with mean 1
    trusted : rows whose label is never overruled
    groups : numbers from 0; the rows of a group are never used to predict each other
    votes : class numbers or -1, with a column for each annotator
    """

    given: np.ndarray
    n_classes: int
    weights: np.ndarray
    trusted: np.ndarray
    groups: np.ndarray
    votes: np.ndarray | None = None

    @property
    def shares(self) -> np.ndarray:
        """How often each label is given."""
        totals = np.bincount(self.given + 1, self.weights, self.n_classes + 1)[1:] + 1e-3
        return (totals / totals.sum()).astype(np.float32)
