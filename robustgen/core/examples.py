"""Training rows with all that is known of their labels. Rows come first in every array."""

from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from robustgen.core.model import Rows, Selected, chunks

Form = Literal["table", "vector", "text", "image"]

COINCIDENCE = 0.02  # A repeated row is a common case if its cells would meet by chance this share as often.
LOOKUP, SAMPLE = 6, 2000  # If nineteen in twenty distinct rows come this often, new rows will be the same few too.


@dataclass(frozen=True)
class Examples:
    """One entry for each row. Labels are in the code of their task.

    Attributes
    ----------
    given, labelled : the labels as they were given, and which rows have one
    checks, checked : the true labels, and the rows for which a person found one beside the given label
    trusted : rows whose given label is known to be right
    weights : positive, with mean 1
    groups : numbers from 0; the rows of a group are never used to predict each other
    rows, form : the encoded rows, with no columns if only labels are known, and what the encoder took them for
    relevance : how much each column of `rows` was found to matter, if a view has measured that
    votes : class numbers or -1, with a column for each annotator
    annotators, subgroups : numbers from 0, for who gave the label and for the part of the population
    """

    given: np.ndarray
    labelled: np.ndarray
    checks: np.ndarray
    checked: np.ndarray
    trusted: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    rows: Rows
    form: Form = "table"
    relevance: np.ndarray | None = None
    votes: np.ndarray | None = None
    annotators: np.ndarray | None = None
    subgroups: np.ndarray | None = None

    @classmethod
    def of(cls, given: np.ndarray, labelled: np.ndarray, rows: Rows | None = None, form: Form = "table") -> Self:
        """Independent rows of equal weight, of which none was checked."""
        n = len(given)
        rows, nobody = torch.empty(n, 0) if rows is None else rows, np.zeros(n, bool)
        return cls(given, labelled, given, nobody, nobody, np.ones(n, np.float32), np.arange(n), rows, form)

    def __len__(self) -> int:
        return len(self.given)

    @property
    def worth(self) -> np.ndarray:
        """The weights as evidence. Uneven ones sum to fewer rows than there are: Kish's effective sample size."""
        return self.weights * (self.weights.sum() / (self.weights @ self.weights + 1e-12))

    def take(self, positions: np.ndarray) -> Self:
        """The examples at `positions`."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "relevance"}
        taken = {name: values[positions] for name, values in arrays.items() if isinstance(values, np.ndarray)}
        index = torch.from_numpy(positions)
        rows = self.rows[index] if isinstance(self.rows, Tensor) else Selected(self.rows, index)
        return replace(self, **taken, rows=rows)  # type: ignore[arg-type]

    def some(self, size: int, seed: int) -> np.ndarray:
        """The positions of at most `size` labelled rows, in random order."""
        return np.random.default_rng(seed).permutation(np.flatnonzero(self.labelled))[:size]

    def shares(self, n_classes: int) -> np.ndarray:
        """How often each class is given as a label; never quite zero."""
        totals = np.bincount(self.given + 1, self.weights, n_classes + 1)[1:] + 1e-3
        return (totals / totals.sum()).astype(np.float32)

    def settle(self, chances: np.ndarray) -> np.ndarray:
        """The `chances` of each class, changed in place so that checks and trusted labels have the last word."""
        certain, truth = self.trusted | self.checked, np.where(self.checked, self.checks, self.given)
        chances[certain] = truth[certain, None] == np.arange(chances.shape[1])
        return chances

    def folds(self, n_folds: int, seed: int) -> np.ndarray:
        """Deal the groups out at random, in the order of their labels, so that the folds are alike."""
        label = np.zeros(self.groups.max() + 1)
        label[self.groups] = np.where(self.labelled, self.given.reshape(len(self), -1)[:, 0], -np.inf)
        order = np.lexsort([np.random.default_rng(seed).random(len(label)), label])
        return (order.argsort() % n_folds)[self.groups]

    def copies(self) -> np.ndarray:
        """A number for each row, which identical rows share."""
        primes = np.random.default_rng(0).integers(2**63, size=np.prod(self.rows.shape[1:]), dtype=np.uint64)
        blocks = chunks(self.rows, 1 + 2**18 // len(primes))
        keys = np.concatenate([(block + 0).flatten(1).numpy().view(np.uint32) @ primes for block in blocks])
        return np.unique(keys, return_inverse=True)[1]

    def with_copies_grouped(self) -> Self:
        """The same examples, in which copies of a record also share a group. Rows that are merely alike do not."""
        copies, n = self.copies(), len(self)
        _, first, counts = np.unique(copies, return_index=True, return_counts=True)
        common = np.full(len(counts), self.annotators is None and np.quantile(counts, 0.05) >= LOOKUP)
        if self.form == "table" and len(repeated := np.flatnonzero((counts > 1) & ~common)):
            columns = self.rows[:: 1 + n // SAMPLE].T.contiguous().sort().values
            for part in np.array_split(repeated, 1 + len(repeated) // SAMPLE):
                cells = self.rows[torch.from_numpy(first[part])].T.contiguous()
                ties = torch.searchsorted(columns, cells, right=True) - torch.searchsorted(columns, cells)
                by_chance = n * (ties.clamp_min(1) / columns.shape[1]).log().sum(0).exp().numpy()
                common[part] = by_chance > COINCIDENCE * counts[part]
        copies = np.where(common[copies], n + np.arange(n), copies)
        groups = np.unique(self.groups, return_inverse=True)[1]
        links = sparse.coo_array((np.ones(n, bool), (copies, 2 * n + groups)), shape=(3 * n, 3 * n))
        merged = connected_components(links, directed=False)[1][copies]
        return replace(self, groups=np.unique(merged, return_inverse=True)[1])
