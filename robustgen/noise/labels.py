"""What is known of each row's label, and the folds that keep a row's label from predicting itself."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from robustgen.core.model import Rows, chunks

MAX_COPIES = 16  # A row seen more often than this is a common case rather than a copy.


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

    def folds(self, n_folds: int, seed: int) -> np.ndarray:
        """Deal the groups out at random, class by class."""
        label = np.empty(self.groups.max() + 1, int)
        label[self.groups] = self.given
        order = np.lexsort([np.random.default_rng(seed).random(len(label)), label])
        return (order.argsort() % n_folds)[self.groups]


def merge_copies(rows: Rows, groups: np.ndarray | None = None) -> np.ndarray:
    """Group numbers under which identical rows, and the rows of each of `groups`, stay together."""
    primes = np.random.default_rng(0).integers(2**63, size=np.prod(rows.shape[1:]), dtype=np.uint64)
    bits = ((chunk + 0).flatten(1).numpy().view(np.uint32) for chunk in chunks(rows, 1 + 2**18 // len(primes)))
    _, copies, counts = np.unique(np.concatenate([part @ primes for part in bits]), False, True, True)
    n = len(copies)
    copies = np.where(counts[copies] > MAX_COPIES, n + np.arange(n), copies)
    if groups is not None:
        links = sparse.coo_array((np.ones(n, bool), (copies, 2 * n + groups)), shape=(3 * n, 3 * n))
        copies = connected_components(links, directed=False)[1][copies]
    return np.unique(copies, return_inverse=True)[1]
