"""The mean target of each level, for columns that have too many levels for indicators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.data.rows import Encoder
from robustgen.data.tables import TableEncoder
from robustgen.tasks.base import Task
from robustgen.views.base import Scorer, Scores, Source, View

N_FOLDS = 10  # With many folds, a training row's score rests on nearly as many rows as a new row's will.
PRIORS = (0.25, 1.0, 4.0, 16.0)  # How many rows' worth of the overall mean a level may start with.
BANDS = 32  # What this many bands of a number explain, a network or a tree finds without knowing its levels.
SIGNIFICANT = 4.0  # Standard errors, so that none of many idle columns passes by chance.
TRIFLING = 0.01  # A share of the variance that is not worth a column for each class.
MAX_OUTPUTS = 32  # Of a wider target, only the leading directions get a column.


@storable("level-scores", "used tables width")
@dataclass(eq=False)
class LevelScores(Scorer):
    """For each `used` column of ``encoder.levels``, a table with a line for each level and a last one for the rest."""

    used: list[int]
    tables: list[np.ndarray]
    width: int

    def columns(self, encoder: Encoder, X: Any) -> np.ndarray:
        levels = encoder.levels(X)
        return np.hstack([table[levels[:, k]] for k, table in zip(self.used, self.tables, strict=True)])


@dataclass(frozen=True)
class Levels(View):
    """It predicts nothing itself, but appends columns for the views that follow and for the network."""

    appends = True

    levels: np.ndarray
    counts: list[int]
    ordered: list[bool]

    @classmethod
    def of(cls, source: Source, task: Task) -> Self | None:
        if not (isinstance(encoder := source.encoder, TableEncoder) and encoder.level_counts):
            return None
        ordered = [isinstance(levels.keys, np.ndarray) for _, levels in encoder.coded]
        return cls(encoder.levels(source.X)[source.positions], encoder.level_counts, ordered)

    def cross_fit(self, examples: Examples, task: Task, seed: int) -> Scores:
        weights, folds = examples.weights * examples.labelled, examples.folds(N_FOLDS, seed)
        signal = _leading(task.signal(examples.given), weights)
        used, tables, columns = [], [], []
        for k, (levels, count) in enumerate(zip(self.levels.T, self.counts, strict=True)):
            levels, left = np.where(levels < 0, count, levels), signal
            if self.ordered[k]:
                bands = np.digitize(levels, np.unique(np.quantile(levels, np.arange(1, BANDS) / BANDS)))
                left = signal - _Means(bands, BANDS, signal, weights, folds).held_out(1.0)
            if not _explains(_Means(levels, count, left, weights, folds), left, weights, examples.groups):
                continue
            means = _Means(levels, count, signal, weights, folds)
            prior = min(PRIORS, key=lambda prior: weights @ np.square(means.held_out(prior) - signal).sum(1))
            held = means.held_out(prior)
            scale = held[:, 0].std()
            used.append(k)
            tables.append(means.table(prior) / scale)
            columns.append(held / scale)
        if not used:
            return Scores({})
        return Scores({}, scorer=LevelScores(used, tables, len(used) * signal.shape[1]), columns=np.hstack(columns))


class _Means:
    """Each level's mean of a centred `signal`, shrunk toward zero. Level number `count` stands for all unknown ones."""

    def __init__(
        self, levels: np.ndarray, count: int, signal: np.ndarray, weights: np.ndarray, folds: np.ndarray
    ) -> None:
        n, values = len(levels), np.c_[np.ones(len(levels), np.float32), signal]
        cells = np.unique(levels * N_FOLDS + folds, return_inverse=True)[1]
        self.totals = sparse.coo_array((weights, (levels, np.arange(n))), (count + 1, n)) @ values
        self.others = self.totals[levels] - (sparse.coo_array((weights, (cells, np.arange(n)))) @ values)[cells]

    def table(self, prior: float) -> np.ndarray:
        return self.totals[:, 1:] / (self.totals[:, :1] + prior)

    def held_out(self, prior: float) -> np.ndarray:
        """Each row's, from the other folds."""
        return self.others[:, 1:] / (self.others[:, :1] + prior)


def _explains(means: _Means, signal: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the levels explain a share of `signal` that is neither chance nor trifling."""
    held = means.held_out(PRIORS[2])
    agreement, (spread, total) = (
        (held * signal).sum(1) * weights,
        (weights @ np.square(v).sum(1) for v in (held, signal)),
    )
    chance = SIGNIFICANT * np.linalg.norm(np.bincount(groups, agreement))
    return bool(agreement.sum() > max(chance, np.sqrt(TRIFLING * spread * total)))


def _leading(signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`signal`, centred, along the directions in which it varies most; two classes vary along one only."""
    centred = signal - np.average(signal, 0, weights)
    spreads, directions = np.linalg.eigh(np.atleast_2d(np.cov(centred.T, aweights=weights, ddof=0)))
    kept = np.flatnonzero(spreads >= 1e-4 * spreads[-1])[::-1][:MAX_OUTPUTS]
    return (centred @ directions[:, kept]).astype(np.float32)
