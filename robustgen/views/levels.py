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

PRIORS = (0.25, 1.0, 4.0, 16.0)  # How many rows' worth of the overall mean a level may start with.
BANDS = 32  # What this many bands of a number explain, a network or a tree finds without knowing its levels.
JUMPY = 0.5  # Numbers are plainly codes if this share of their effect jumps from each value to the next.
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
        levels = encoder.levels(X, self.used).T
        return np.hstack([table[level] for level, table in zip(levels, self.tables, strict=True)])


@dataclass(frozen=True)
class Levels(View):
    """It appends columns for the views that follow and for the network.

    A training row's column rests on the rows before it in a random order, as in CatBoost. If it rested on all others,
    a model that knows the level could read the row's own label from what is missing. The encoder keeps
    only levels of two rows or more, so a training row counts as having a level only if two others have it too.
    """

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
        weights, signal = examples.weights * examples.labelled, task.signal(examples.given)
        turns = np.random.default_rng(seed).permutation(examples.groups.max() + 1)[examples.groups]
        mean, directions = _leading(signal, weights)
        signal, used, tables, columns, fits = ((signal - mean) @ directions).astype(np.float32), [], [], [], []
        variance = np.average(np.square(signal).sum(1), weights=weights)
        for k, (levels, count) in enumerate(zip(self.levels.T, self.counts, strict=True)):
            kept = np.where(levels < 0, count, levels)
            totals, left = _totals(kept, count + 1, signal, weights)[:-1], signal
            if self.ordered[k] and not _jumpy(totals, variance):
                bands = _bands(totals)
                if count <= BANDS or not _finer(totals, bands, variance * weights.sum()):
                    continue
                left = signal - _shrunk(_Sums(np.r_[bands, BANDS][kept], BANDS, signal, weights, turns).others, 1.0)
            levels = np.where(_others(kept, examples.groups) > 1, kept, count)
            if not _explains(_Sums(levels, count, left, weights, turns), left, weights, examples.groups):
                continue
            sums = _Sums(levels, count, signal, weights, turns)
            error, prior = min((weights @ np.square(_shrunk(sums.others, p) - signal).sum(1), p) for p in PRIORS)
            held = _shrunk(sums.others, prior)
            scale = held.var(0).sum() ** 0.5  # Together its scores weigh as one column.
            used.append(k)
            tables.append(_shrunk(np.vstack([totals, sums.totals[-1]]), prior) / scale)
            columns.append(_shrunk(sums.earlier, prior) / scale)
            fits.append((error, held))
        if not used:
            return Scores({})
        best = (mean + min(fits, key=lambda fit: fit[0])[1] @ directions.T).astype(np.float32)
        return Scores(
            {"levels": best}, None, LevelScores(used, tables, len(used) * signal.shape[1]), np.hstack(columns)
        )


class _Sums:
    """The weight and the weighted `signal` of each level, in `totals`; and for each row, of the `others` of its level,
    and of those whose turn came `earlier`. Level number `count` stands for all unknown ones."""

    def __init__(
        self, levels: np.ndarray, count: int, signal: np.ndarray, weights: np.ndarray, turns: np.ndarray
    ) -> None:
        stride = np.int64(turns.max() + 1)
        keys, cells = np.unique(levels * stride + turns, return_inverse=True)
        by_cell = _totals(cells, len(keys), signal, weights)
        running = np.vstack([0 * by_cell[:1], by_cell.cumsum(0)])
        starts = running[keys.searchsorted(np.arange(count + 2) * stride)]
        self.totals, self.earlier = np.diff(starts, axis=0), running[cells] - starts[levels]
        self.others = self.totals[levels] - by_cell[cells]


def _totals(levels: np.ndarray, count: int, signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A line for each of `count` levels: its weight, then its weighted `signal`."""
    n = len(levels)
    return sparse.coo_array((weights, (levels, np.arange(n))), (count, n)) @ np.c_[np.ones(n), signal]


def _jumpy(totals: np.ndarray, variance: float) -> bool:
    """Whether the means of levels in order stray from those on either side, beyond what the rows' `variance` gives."""
    totals = totals[totals[:, 0] > 0]
    sizes, means = totals[:, 0], _shrunk(totals, 0)
    by_chance = 1 / sizes[1:-1] + (1 / sizes[:-2] + 1 / sizes[2:]) / 4
    jumps = np.square(np.diff(means, 2, axis=0) / 2).sum(1) / by_chance
    effect, luck = (sizes * np.square(means).sum(1) - variance).sum(), SIGNIFICANT * variance * len(jumps) ** 0.5
    return bool((jumps - variance).sum() > max(JUMPY * effect, luck))


def _bands(totals: np.ndarray) -> np.ndarray:
    """For each of the levels in order, its band. They hold about equal weights."""
    below = totals[:, 0].cumsum() - totals[:, 0] / 2
    return (BANDS * below / (totals[:, 0].sum() + 1e-9)).astype(int)


def _finer(totals: np.ndarray, bands: np.ndarray, whole: float) -> bool:
    """Whether levels may explain more of the `whole` sum of squares than their `bands` do. It is a quick and lenient
    test, which takes the rows as independent."""
    coarse = np.add.reduceat(totals, np.unique(bands, return_index=True)[1])
    by_levels, by_bands = ((each[:, 1:] * _shrunk(each, 1e-9)).sum() for each in (totals, coarse))
    by_chance = (len(totals) - len(coarse)) / (totals[:, 0].sum() + 1e-9)
    return bool(by_levels - by_bands > (by_chance + TRIFLING / 2) * (whole - by_bands))


def _others(levels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, how many outside its group have its level."""
    _, cells, sizes = np.unique(levels * np.int64(groups.max() + 1) + groups, return_inverse=True, return_counts=True)
    return np.bincount(levels)[levels] - sizes[cells]


def _shrunk(sums: np.ndarray, prior: float) -> np.ndarray:
    """The means in `sums`, shrunk toward zero by `prior` rows."""
    return (sums[:, 1:] / (sums[:, :1] + prior)).astype(np.float32)


def _explains(sums: _Sums, signal: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the levels explain a share of `signal` that is neither chance nor trifling."""
    held = _shrunk(sums.others, PRIORS[2])
    agreement, (spread, total) = (
        (held * signal).sum(1) * weights,
        (weights @ np.square(v).sum(1) for v in (held, signal)),
    )
    chance = SIGNIFICANT * np.linalg.norm(np.bincount(groups, agreement))
    return bool(agreement.sum() > max(chance, np.sqrt(TRIFLING * spread * total)))


def _leading(signal: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `signal`, and the directions in which it varies most; two classes vary along one only."""
    spreads, directions = np.linalg.eigh(np.atleast_2d(np.cov(signal.T, aweights=weights, ddof=0)))
    leading = np.flatnonzero(spreads >= 1e-4 * spreads[-1])[::-1][:MAX_OUTPUTS]
    return np.average(signal, 0, weights), directions[:, leading]
