"""One column as a generator makes it: a choice among a few slots and, for numbers, a value on a line."""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from robustgen.core.stored import storable
from robustgen.data.columns import count_levels, level_key
from robustgen.data.kinds import map_cells
from robustgen.data.scaling import Scaler

REPEATED = 2  # A value that only one row has could identify that row, so it is not stored.
ATOM_SHARE, ATOM_ROWS = 0.05, 10  # A number this common is a point mass, which no smooth generator would hit.
FEW_VALUES = 3  # So few numbers are a choice, such as a flag, however rare each is.
GRID_SIZE, GRID_SHARE = 1000, 0.9  # Numbers keep to the values seen if this many cover this share of the rows.
MAX_DECIMALS = 6
SLOT_SHARE = 0.01  # A batch holds a rarer level too seldom for it to be learned on its own.


@storable("number-code", "atoms free scaler low high grid stride decimals")
class Numbers:
    """A slot for each point mass, gaps included, and a last one for all other numbers, which lie on a line.

    Attributes
    ----------
    atoms : the point masses, with NaN for a gap
    free : whether there are other numbers
    grid : the values to which those are rounded; if it is empty, they are multiples of ``stride / 10**decimals``
    stride : 0 if they are not rounded at all
    """

    def __init__(self, cells: np.ndarray) -> None:
        values, counts = np.unique(cells, return_counts=True)
        atom = np.isnan(values) | (counts >= max(ATOM_ROWS, ATOM_SHARE * len(cells)))
        if (~atom).sum() <= FEW_VALUES:
            atom |= counts >= REPEATED
        self.atoms, self.free = values[atom], not atom.all()
        rest, repeated = np.repeat(values[~atom], counts[~atom]), ~atom & (counts >= REPEATED)
        self.scaler = Scaler().fit(rest[:, None])
        self.low, self.high = (float(rest[0]), float(rest[-1])) if self.free else (0.0, 0.0)
        on_grid = repeated.sum() <= GRID_SIZE and counts[repeated].sum() >= GRID_SHARE * len(rest)
        self.grid = values[repeated & on_grid]
        self.stride, self.decimals = _resolution(values[~atom])

    @property
    def n_slots(self) -> int:
        return len(self.atoms) + self.free

    def slots(self, cells: np.ndarray) -> np.ndarray:
        """The slot of each cell."""
        found = pd.Index(self.atoms).get_indexer(cells)
        return np.where(found < 0, self.n_slots - 1, found)

    def line(self, cells: np.ndarray) -> np.ndarray:
        """Where each cell lies on the line; 0 for a point mass."""
        scaled = self.scaler.transform(cells[:, None])[:, 0]
        return np.where(np.isnan(cells) | np.isin(cells, self.atoms), 0, scaled)

    def cells(self, slots: np.ndarray, line: np.ndarray) -> np.ndarray:
        """The inverse of `slots` and `line`."""
        values = self.scaler.inverse(line[:, None])[:, 0].clip(self.low, self.high)
        if len(self.grid):
            values = self.grid[((self.grid[1:] + self.grid[:-1]) / 2).searchsorted(values)]
        elif self.stride:
            values = np.round(values * 10**self.decimals / self.stride) * self.stride / 10**self.decimals
        return np.where(slots < len(self.atoms), np.append(self.atoms, 0)[slots], values)


def _resolution(values: np.ndarray) -> tuple[int, int]:
    """The coarsest unit of which all `values` are multiples, such as a day or 5 cents, as a stride and its decimals."""
    for decimals in range(MAX_DECIMALS + 1):
        units = values * 10**decimals
        slack = np.minimum(1e-7 * np.abs(units), 0.01)  # Single precision cannot hold 0.1 exactly.
        if (np.abs(units - units.round()) <= slack).all() and (np.abs(units) < 2**53).all():
            return int(np.gcd.reduce(units.round().astype(np.int64))), decimals
    return 0, 0


@storable("level-code", "codes levels shares homes")
class Levels:
    """A slot for each common level and for gaps. Rare levels share slots, within which they keep their frequencies.

    Attributes
    ----------
    levels, codes : the levels as they were typed, and the position of each by its `level_key`
    shares, homes : the frequency and the slot of each level, followed by those of a gap
    """

    def __init__(self, cells: pd.Series, weights: np.ndarray) -> None:
        keys = sorted(key for key, n in count_levels(cells.value_counts()).items() if n >= REPEATED)
        typed = {level_key(cell): cell for cell in cells.dropna().unique().tolist()}
        self.codes = {key: code for code, key in enumerate(keys)}
        self.levels = [typed[key] if isinstance(typed[key], int | float) else key for key in keys]
        totals = np.bincount(self._codes(cells) + 1, weights, len(keys) + 2)[1:] if keys else np.ones(1)
        self.shares, self.homes = totals / totals.sum(), np.zeros(len(totals), int)
        self.group(cells, np.zeros((len(cells), 1)))

    @property
    def n_slots(self) -> int:
        return int(self.homes.max()) + 1

    @property
    def rare(self) -> np.ndarray:
        """Which levels share their slots."""
        return np.append(self.shares[:-1] < SLOT_SHARE, False)

    def group(self, cells: pd.Series, context: np.ndarray) -> None:
        """Put rare levels together if their rows are alike in `context`, so that they keep their ties to it."""
        own, rare = (self.shares > 0) & ~self.rare, np.flatnonzero(self.rare)
        self.homes[own] = np.arange(own.sum())
        if len(rare):
            means = pd.DataFrame(context).groupby(self._codes(cells)).mean().loc[rare].to_numpy()
            n_groups = int(np.clip(self.shares[rare].sum() / SLOT_SHARE, 1, len(np.unique(means, axis=0))))
            groups = KMeans(n_groups, random_state=0).fit_predict(means, sample_weight=self.shares[rare])
            self.homes[rare] = own.sum() + np.unique(groups, return_inverse=True)[1]

    def slots(self, cells: pd.Series) -> np.ndarray:
        """The slot of each cell. A level that is not stored stands for a rare one, or for any if there is none."""
        codes, chances = self._codes(cells), (self.shares * self.rare if self.rare.any() else self.shares)[:-1]
        unknown = codes < 0
        codes[unknown] = np.random.default_rng(0).choice(len(chances), unknown.sum(), p=chances / chances.sum())
        return self.homes[codes]

    def cells(self, slots: np.ndarray, rng: np.random.Generator) -> pd.Categorical:
        """A level from each slot."""
        codes = np.empty(len(slots), int)
        for slot in np.unique(slots):
            members, rows = np.flatnonzero(self.homes == slot), slots == slot
            codes[rows] = rng.choice(members, rows.sum(), p=self.shares[members] / self.shares[members].sum())
        return pd.Categorical.from_codes(np.where(codes < len(self.levels), codes, -1), self.levels)

    def _codes(self, cells: pd.Series) -> np.ndarray:
        return map_cells(cells, lambda cell: self.codes.get(level_key(cell), -1), len(self.levels), int)
