"""How the rows of a hold-out are averaged, and confidence limits for that average."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import optimize

from robustgen.ball.duals import count_bound
from robustgen.ball.overlap import INDEPENDENT
from robustgen.core.arrays import as_array, label_array

N_STAKES = 8  # Neighbouring stakes win nearly alike, so a few cost little more than the best one.


@dataclass(frozen=True)
class Averaging:
    """Each row's weight and group. Groups are the independent draws, and `by_group` gives them all one weight."""

    weights: np.ndarray
    groups: np.ndarray
    by_group: bool = False

    @classmethod
    def of(cls, n: int, groups: Any = None, sample_weight: Any = None, average: str = "rows") -> Self:
        """Check the arguments of `certify`. A row without a group is a group of its own."""
        if average not in ("rows", "groups"):
            raise ValueError(f"average must be 'rows' or 'groups', got {average!r}.")
        if average == "groups" and groups is None:
            raise ValueError("average='groups' needs groups.")
        weights = np.ones(n) if sample_weight is None else as_array(sample_weight).astype(float)
        names = np.arange(n) if groups is None else label_array(groups)
        for name, values in {"sample_weight": weights, "groups": names}.items():
            if values.shape != (n,):
                raise ValueError(f"{name} must have one entry for each of the {n} rows, got shape {values.shape}.")
        if not (np.isfinite(weights).all() and (weights >= 0).all()):
            raise ValueError("sample_weight must be finite and not negative.")
        codes = pd.factorize(names)[0]
        return cls(weights, np.where(codes < 0, n + np.arange(n), codes), average == "groups")

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.weights[rows], np.unique(self.groups[rows], return_inverse=True)[1], self.by_group)

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def is_grouped(self) -> bool:
        return self.n_groups < len(self.groups)

    @property
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.weights))

    @property
    def masses(self) -> np.ndarray:
        """What each group counts for, as a share of the most that one does."""
        masses = np.ones(self.n_groups) if self.by_group else np.bincount(self.groups, self.weights)
        return masses / masses.max()

    def means(self, losses: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, self.weights * losses) / np.bincount(self.groups, self.weights)

    def mean(self, losses: np.ndarray) -> float:
        return float(np.average(self.means(losses), weights=self.masses))

    def limit(self, losses: np.ndarray, delta: float) -> float:
        """An upper confidence limit for the population's average of `losses`, which lie in [0, 1]."""
        means, masses = self.means(losses), self.masses
        if np.ptp(masses) or not np.isin(means, (0, 1)).all():
            return betting_limit(means, masses, delta)
        return count_bound(means, delta)

    @property
    def name(self) -> str:
        """The words that follow the quantity; none for plain rows."""
        if self.by_group:
            return f", averaged over groups{' and weighted within each' if self.is_weighted else ''}"
        if self.is_weighted:
            return ", averaged over rows by their weights"
        return ", averaged over rows" if self.is_grouped else ""

    @property
    def assumptions(self) -> tuple[str, ...]:
        drawn = "the groups are independent draws from one population" if self.is_grouped else INDEPENDENT
        if not np.ptp(self.masses):
            return (drawn,)
        heaviest = np.bincount(self.groups, self.weights).max()
        size = f"a weight above {heaviest:.4g}"
        if not self.is_weighted:
            size = f"more than {np.bincount(self.groups).max()} rows"
        return drawn, f"no {'group' if self.is_grouped else 'row'} of the population has {size}, the most seen here"


def betting_limit(losses: np.ndarray, masses: np.ndarray, delta: float) -> float:
    """An upper confidence limit for ``E[mass·loss] / E[mass]``, from independent pairs with both in [0, 1].

    If that ratio is at least r, then ``Π (1 + stake·mass·(r − loss)/(1 − r))`` has a mean of at most 1 for every stake
    in [0, 1]. By Markov's inequality its average over fixed stakes then reaches 1/δ with a chance of at most δ. The
    limit is the r at which it does.

    Examples
    --------
    >>> round(betting_limit(np.full(1000, 0.1), np.ones(1000), 0.05), 3)
    0.104
    """
    stakes = np.geomspace(min(0.5, 2 / math.sqrt(len(losses))), 0.99, N_STAKES)[:, None]
    pairs, counts = np.unique(masses + 1j * losses, return_counts=True)

    def surplus(r: float) -> float:
        capital = np.log1p(stakes * (pairs.real * (r - pairs.imag) / (1 - r))) @ counts
        return float(np.logaddexp.reduce(capital)) + math.log(delta / N_STAKES)

    top = 1 - 1e-9
    return 1.0 if surplus(top) <= 0 else optimize.brentq(surplus, 0, top, xtol=1e-9)
