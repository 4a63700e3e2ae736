"""Encoding arrays, sparse matrices and DataFrames."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array
from torch import Tensor

from robustgen.core.stored import storable
from robustgen.data.backbones import Backbone
from robustgen.data.columns import FEW_ROWS, Category, Date, is_serial, numbers, role_of
from robustgen.data.inputs import as_input
from robustgen.data.levels import FEW_VALUES, MAX_CODED, Levels
from robustgen.data.rows import Encoder, Index, LazyRows, sample_rows
from robustgen.data.scaling import Scaler
from robustgen.data.text import Text
from robustgen.data.wide import MAX_WIDTH, Bag, Reduction

NUMERIC = "fiub"
VECTOR_WIDTH = 256  # More numbers than this are pixels or an embedding, rather than facts that someone recorded.
NAME_LENGTH = 60  # Longer texts are prose, which a model file must not hold, rather than the names of things.


def as_table(X: Any, width: int | None = None) -> Any:
    """Validate `X` as a numeric array, a CSR array, a DataFrame or lazy rows, copying none of them."""
    if isinstance(X, pd.DataFrame):
        if X.empty:
            check_array(np.empty(X.shape))
    elif sparse.issparse(X):
        X = sparse.csr_array(check_array(X, accept_sparse="csr", ensure_all_finite="allow-nan", input_name="X"))
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    elif not isinstance(X, LazyRows) and not (X.ndim == 2 and X.size and X.dtype.kind in NUMERIC):
        # check_array costs more than encoding a row, so it only sees input that may be wrong.
        X = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))
    if width is not None and X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} features, but robustgen is expecting {width} features as input.")
    return X


def _dense(table: Any, index: Index) -> np.ndarray:
    block = table.read(index) if isinstance(table, LazyRows) else table[index]
    return block.toarray() if isinstance(block, sparse.csr_array) else block


@storable(
    "table-encoder",
    "frame n_columns names named types notes lenient parts constants numeric gaps scaler kind shape reduction coded",
)
class TableEncoder(Encoder):
    """Scaled numbers, an indicator for each that had gaps, then the categories, dates and texts in column order.

    Parameters
    ----------
    table : what `as_table` returns
    rows : ndarray
        The positions of the rows that may be learned from.
    backbone : callable
        Returns the model for free text, or None. It is only called if there is any.
    seed : int
    frame, text : bool
        Whether `inverse` returns a DataFrame, and whether the only column is known to be text.
    keep_width : bool
        Encode ignored columns of numbers as zeros, rather than dropping them.
    """

    def __init__(
        self,
        table: Any,
        rows: np.ndarray,
        backbone: Callable[[], Backbone | None],
        seed: int,
        frame: bool,
        text: bool,
        keep_width: bool = False,
    ) -> None:
        self.frame, self.n_columns = frame, table.shape[1]
        self.names = table.columns.tolist() if frame else list(range(self.n_columns))
        self.named = frame and any(isinstance(name, str) for name in self.names)
        if self.named and table.columns.has_duplicates:
            raise ValueError(f"X has more than one column named {table.columns[table.columns.duplicated()][0]!r}.")
        everyone, rows = rows, sample_rows(rows, self.n_columns, seed)
        if isinstance(table, pd.DataFrame):
            sample = table.iloc[rows]
            self.types = [dtype.kind for dtype in sample.dtypes]
            roles = ["number" if kind in NUMERIC else role_of(sample.iloc[:, j]) for j, kind in enumerate(self.types)]
            roles = ["text"] if text or roles == ["identifier"] else roles
        else:
            sample = _dense(table, rows)
            self.types, roles = [sample.dtype.kind] * self.n_columns, ["number"] * self.n_columns
        self.notes = ["identifier, ignored" if role == "identifier" else "number" for role in roles]
        self.lenient = [j for j, role in enumerate(roles) if role == "number or text"]
        makers: dict[str, Any] = {"category": Category, "date": Date, "text": lambda c: Text(c, backbone(), seed)}
        self.parts = [(j, makers[role](sample.iloc[:, j])) for j, role in enumerate(roles) if role in makers]
        for j, part in self.parts:
            self.notes[j] = part.note
        block = self._fit_numbers(sample, [j for j, role in enumerate(roles) if role.startswith("number")], keep_width)
        self.coded = self._fit_levels(table, everyone, roles, block)

        texts = [part for _, part in self.parts if isinstance(part, Text)]
        others = len(self.numeric) + sum(part.width > 0 for _, part in self.parts) - len(texts)
        for part in texts if others else []:  # A text's hundreds of columns must not drown the others.
            part.weight = min(1.0, max(others, 16) / part.width) ** 0.5
        self.kind = "embedding" if texts and not others else "table"
        width = len(self.numeric) + len(self.gaps) + sum(part.width for _, part in self.parts)
        self.shape, self.reduction = (max(width, 1),), None
        if width > MAX_WIDTH:
            encoded = self._rows(sample, np.arange(self.n_columns)).read(sample_rows(np.arange(len(rows)), width, seed))
            self.reduction = Reduction(encoded, MAX_WIDTH, seed)
            self.shape = (self.reduction.width,)

    def _fit_numbers(self, sample: Any, candidates: list[int], keep_width: bool) -> np.ndarray:
        block = self._numbers(sample, candidates, candidates) if isinstance(sample, pd.DataFrame) else sample
        block = np.asarray(block, np.float64, order="F")
        assert_all_finite(block, allow_nan=True, input_name="X")
        missing = np.isnan(block)
        gaps, low = missing.any(0) & ~missing.all(0), np.fmin.reduce(block)
        used = (low < np.fmax.reduce(block)) | gaps
        serial = np.array([is_serial(block[:, k], self.names[j]) for k, j in enumerate(candidates)], bool)
        # With nothing else to learn from, 1, 2, 3... is the feature.
        if any(part.width for _, part in self.parts) or (used & ~serial).any():
            used &= ~serial
        self.constants = np.full(self.n_columns, np.nan)
        for k, j in enumerate(candidates):
            if used[k]:
                self.notes[j] = "number, some missing" if gaps[k] else "number"
            elif serial[k]:
                self.notes[j] = "identifier, ignored"
            else:
                self.notes[j], self.constants[j] = "constant, ignored", low[k]
        kept = used | keep_width
        self.numeric, self.gaps = np.array(candidates, int)[kept], np.flatnonzero((gaps & used)[kept])
        block = np.where(used, block, low)[:, kept]
        self.scaler = Scaler().fit(block)
        return block

    def _fit_levels(
        self, table: Any, rows: np.ndarray, roles: list[str], block: np.ndarray
    ) -> list[tuple[int, Levels]]:
        """Levels are counted on all `rows`, since in a sample most of a large table's would be seen once."""
        found: dict[int, Levels | None] = {}
        if not isinstance(table, pd.DataFrame | np.ndarray):
            return []
        whole = (np.fmax.reduce(block) - np.fmin.reduce(block) >= FEW_VALUES) & ~(block[:100] % 1 > 0).any(0)
        for j in self.numeric[whole].tolist() if whole.sum() <= MAX_CODED else []:
            values = table[rows, j] if isinstance(table, np.ndarray) else numbers(table.iloc[rows, j], True)
            found[j] = Levels.of_numbers(values.astype(np.float64))
        indicators = {j: len(part.codes) for j, part in self.parts if isinstance(part, Category)}
        for j, role in enumerate(roles):
            if role not in ("category", "identifier", "text"):
                continue
            column = table.iloc[rows, j]
            if role == "category" or column.duplicated(keep=False)[column.notna().to_numpy()].mean() > 0.5:
                found[j] = levels = Levels.of_category(column, indicators.get(j, 0))
                if levels and role != "text":
                    self.notes[j] = f"category with {len(levels):,} levels"
                elif levels and np.mean([len(key) for key in levels.keys]) > NAME_LENGTH:
                    del found[j]
        return [(j, levels) for j, levels in sorted(found.items()) if levels]

    @property
    def form(self) -> str:
        return "vector" if len(self.numeric) > VECTOR_WIDTH else super().form

    @property
    def level_counts(self) -> list[int]:
        return [len(levels) for _, levels in self.coded]

    def levels(self, X: Any) -> np.ndarray:
        table, positions = self._locate(X)
        found = np.empty((table.shape[0], len(self.coded)), np.int32)
        if self.coded and not isinstance(table, pd.DataFrame | np.ndarray):
            table = _dense(table, slice(None))
        for k, (j, levels) in enumerate(self.coded):
            cells = table[:, j] if isinstance(table, np.ndarray) else table.iloc[:, positions[j]]
            if isinstance(levels.keys, np.ndarray) and cells.dtype.kind not in "fiu":
                cells = numbers(pd.Series(cells), True)
            found[:, k] = levels.number(cells)
        return found

    def read(self, X: Any) -> LazyRows:
        return self._rows(*self._locate(X))

    def raw_numbers(self, X: Any, index: np.ndarray) -> np.ndarray:
        """The columns that `scaler` takes, for the rows of `X` at `index`."""
        table, positions = self._locate(X)
        if isinstance(table, pd.DataFrame):
            return self._split(table.iloc[index], positions)[0]
        return _dense(table, index)[:, self.numeric]

    def _locate(self, X: Any) -> tuple[Any, np.ndarray]:
        """`X` as a table, and the position in it of each training column."""
        X = as_input(X)
        names = X.columns.tolist() if self.frame and isinstance(X, pd.DataFrame) else self.names
        both_named = self.named and any(isinstance(name, str) for name in names)
        if names != self.names and (both_named or set(names) == set(self.names)):
            return as_table(X), self._match(names)
        return as_table(X, self.n_columns), np.arange(self.n_columns)

    def _match(self, names: list[Any]) -> np.ndarray:
        """Where each training column is among `names`. Columns that were ignored may be absent."""
        found = {name: position for position, name in enumerate(names)}
        needed = [self.names[j] for j in sorted({*self.numeric, *(j for j, _ in self.parts + self.coded)})]
        if missing := [name for name in needed if name not in found]:
            raise ValueError(f"X is missing {len(missing)} column(s) seen in training: {str(missing[:10])[1:-1]}.")
        if len(found) < len(names) and (twice := [name for name in needed if names.count(name) > 1]):
            raise ValueError(f"X has more than one column named {twice[0]!r}.")
        return np.array([found.get(name, -1) for name in self.names])

    def _numbers(self, frame: pd.DataFrame, columns: Any, positions: Any) -> np.ndarray:
        block = np.empty((len(frame), len(columns)), order="F")
        for k, (j, position) in enumerate(zip(columns, positions, strict=True)):
            block[:, k] = numbers(frame.iloc[:, position], j in self.lenient)
        return block

    def _split(self, frame: pd.DataFrame, positions: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        """The numbers as a block, and the cells of each other column."""
        if len(frame) <= FEW_ROWS:
            cells = frame.to_numpy()  # One conversion is far quicker than a Series for each column.
            if cells.dtype.kind in NUMERIC + "O" and "m" not in self.types:
                with suppress(TypeError, ValueError):  # pandas' own missing values, or text among numbers.
                    block = cells[:, positions[self.numeric]].astype(float)
                    return block, [cells[:, positions[j]] for j, _ in self.parts]
        others = [frame.iloc[:, positions[j]] for j, _ in self.parts]
        chosen = frame.iloc[:, positions[self.numeric]]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in chosen.dtypes):
            return chosen.to_numpy(), others
        return self._numbers(frame, self.numeric, positions[self.numeric]), others

    def _rows(self, table: Any, positions: np.ndarray) -> LazyRows:
        if self.parts and not isinstance(table, pd.DataFrame):
            table = pd.DataFrame(_dense(table, slice(None)))
        table, others = self._split(table, positions) if isinstance(table, pd.DataFrame) else (table, [])
        parsed = [part.parse(cells) for (_, part), cells in zip(self.parts, others, strict=True)]

        def encode(index: Index) -> np.ndarray:
            block = _dense(table, index)
            finite = np.isfinite(block).all()
            if not finite:
                assert_all_finite(block, allow_nan=True, input_name="X")
            scaled = self.scaler.transform(block if block.shape[1] == len(self.numeric) else block[:, self.numeric])
            blocks = [scaled, np.isnan(scaled[:, self.gaps])] if len(self.gaps) else [scaled]
            if not finite:
                scaled[np.isnan(scaled)] = 0
            blocks += [part.encode(values, index) for (_, part), values in zip(self.parts, parsed, strict=True)]
            encoded = np.concatenate(blocks, 1, dtype=np.float32) if len(blocks) > 1 else scaled
            if self.reduction:
                return self.reduction.transform(encoded)
            return encoded if encoded.shape[1] else np.zeros((len(block), 1), np.float32)

        return LazyRows((table.shape[0], *self.shape), encode)

    def describe(self) -> dict[str, str]:
        return dict(zip(map(str, self.names), self.notes, strict=True))

    def inverse(self, encoded: Tensor) -> Any:
        if self.reduction or any(isinstance(part, Text) for _, part in self.parts):
            return super().inverse(encoded)
        widths = [len(self.numeric), len(self.gaps), *(part.width for _, part in self.parts)]
        scaled, gaps, *blocks = np.split(encoded.detach().cpu().double().numpy(), np.cumsum(widths), axis=1)
        values = np.tile(self.constants, (len(encoded), 1))
        values[:, self.numeric] = self.scaler.inverse(scaled)
        values[:, self.numeric[self.gaps]] += np.where(gaps > 0.5, np.nan, 0)
        if not self.frame and not self.parts:
            return values
        columns = {j: _restore(values[:, j], kind) for j, kind in enumerate(self.types)}
        columns |= {j: part.inverse(block) for (j, part), block in zip(self.parts, blocks, strict=False)}
        table = pd.DataFrame(columns).set_axis(self.names, axis=1)
        return table if self.frame else table.to_numpy()


def _restore(values: np.ndarray, kind: str) -> Any:
    """Give a column back its type, as far as its missing cells allow."""
    if kind == "m":
        return pd.to_timedelta(values, unit="s")
    if kind not in "iub" or np.any(np.abs(values) >= 2.0**63):
        return values
    whole = pd.Series(values.clip(0, 1) if kind == "b" else values).round()
    plain, nullable = ("bool", "boolean") if kind == "b" else ("int64", "Int64")
    return whole.astype(nullable if whole.hasnans else plain)


@storable("sparse-encoder", "n_columns bag shape")
class SparseEncoder(Encoder):
    """A sparse matrix too wide to densify, as a `Bag` of its columns."""

    kind = "embedding"

    def __init__(self, matrix: sparse.csr_array, rows: np.ndarray, seed: int) -> None:
        self.n_columns = matrix.shape[1]
        self.bag = Bag(matrix[sample_rows(rows, np.diff(matrix.indptr)[rows].mean(), seed)], seed)
        self.shape = (self.bag.width,)

    def read(self, X: Any) -> LazyRows:
        table = as_table(as_input(X), self.n_columns)
        matrix = table if sparse.issparse(table) else as_table(sparse.csr_array(np.asarray(table[:], np.float64)))
        return LazyRows((matrix.shape[0], *self.shape), lambda index: self.bag.transform(matrix[index]))

    def describe(self) -> dict[str, str]:
        return {"X": f"{self.n_columns:,} sparse columns, reduced to {self.bag.width:,}"}
