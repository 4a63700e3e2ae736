"""Bringing sparse and very wide input down to a width that a network can take."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from robustgen.core.stored import storable
from robustgen.data.scaling import Whole

MAX_WIDTH = 2048
BAG_WIDTH = 1280
RANK = 512
MAX_TERMS = 30_000


@storable("reduction", "kept rest width axes")
class Reduction:
    """Keep the columns that carry most of a matrix's energy, and summarise the others by a truncated SVD."""

    def __init__(self, matrix: Any, width: int, seed: int) -> None:
        order = np.argsort(-(matrix * matrix).sum(0), kind="stable")
        # A rank near the number of rows would store their span, and new rows would fall outside it.
        rank = min(RANK, width // 2, matrix.shape[0] // 4) if len(order) > width else 0
        self.kept, self.rest, self.width = order[: width - rank], order[width - rank :], min(width, len(order))
        self.axes = np.zeros((len(self.rest), 0), np.float32)
        if rank:
            self.axes = randomized_svd(matrix[:, self.rest], rank, n_iter=2, random_state=seed)[2].T.copy()

    def transform(self, matrix: Any) -> np.ndarray:
        kept = matrix[:, self.kept]
        return np.hstack([kept.toarray() if sparse.issparse(kept) else kept, matrix[:, self.rest] @ self.axes])


@storable("terms", "terms unit rarity")
class Terms:
    """TF-IDF weights, in rows of length 1, for at most `limit` of the commonest columns of a wide CSR array."""

    def __init__(self, matrix: sparse.csr_array, limit: int) -> None:
        used = np.nan_to_num(matrix.data) != 0
        position, terms = pd.factorize(matrix.indices[used], sort=True)
        counts = np.bincount(position)
        # A term seen once says nothing about any other row, and would identify its own.
        common = np.sort(np.argsort(-counts, kind="stable")[: min(limit, max(1, np.sum(counts > 1)))])
        sizes = np.log(np.abs(matrix.data[used].astype(np.float64)))
        self.terms = terms[common].astype(np.int64)
        self.unit = np.exp(np.bincount(position, sizes) / counts)[common]
        self.rarity = 1 + np.log((1 + matrix.shape[0]) / (1 + counts[common]))

    def weigh(self, matrix: sparse.csr_array) -> sparse.csr_array:
        # Searching for the terms costs nothing per unused column, of which hashed input has millions.
        columns = self.terms.searchsorted(matrix.indices)
        known = (np.append(self.terms, -1)[columns] == matrix.indices) & (np.nan_to_num(matrix.data) != 0)
        starts = np.append(0, known.cumsum())[matrix.indptr]
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(starts))
        columns, values = columns[known], matrix.data[known]
        values = np.copysign(np.log1p(np.abs(values / self.unit[columns])), values) * self.rarity[columns]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        shape = matrix.shape[0], max(1, len(self.terms))
        return sparse.csr_array((values.astype(np.float32), columns, starts), shape)


@storable("bag", "terms unit rarity reduction whole width")
class Bag(Terms):
    """Encode a wide CSR array as a bag of terms: TF-IDF weights, then a `Reduction`."""

    def __init__(self, matrix: sparse.csr_array, seed: int, width: int = BAG_WIDTH) -> None:
        super().__init__(matrix, MAX_TERMS)
        weighted = self.weigh(matrix)
        self.reduction = Reduction(weighted, width, seed)
        self.whole = Whole(self.reduction.transform(weighted[:: 1 + matrix.shape[0] // 5000]))
        self.width = self.reduction.width

    def transform(self, matrix: sparse.csr_array) -> np.ndarray:
        return self.whole.transform(self.reduction.transform(self.weigh(matrix)))
