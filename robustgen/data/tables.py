"""Encoding arrays, sparse matrices and DataFrames."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array
from torch import Tensor

from robustgen.core.examples import Form
from robustgen.core.stored import storable
from robustgen.data.backbones import Backbone
from robustgen.data.columns import Category, Date, is_serial
from robustgen.data.filling import SAMPLE, Filler
from robustgen.data.inputs import as_input
from robustgen.data.kinds import FEW_ROWS, Cells, ColumnType
from robustgen.data.levels import Levels, may_be_codes
from robustgen.data.rows import SAMPLE_CELLS, Encoder, Index, LazyRows, sample_rows
from robustgen.data.scaling import Scaler
from robustgen.data.schema import NUMERIC, Schema, column_at
from robustgen.data.text import Text
from robustgen.data.wide import MAX_WIDTH, Bag, Reduction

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
        X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        X = pd.DataFrame(X, dtype=object if X.dtype.kind in "OU" else None)
    if width is not None and X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} features, but robustgen is expecting {width} features as input.")
    return X


def dense_rows(table: Any, index: Index) -> np.ndarray:
    """The rows at `index` of an array, a sparse matrix or lazy rows, as an array."""
    block = table.read(index) if isinstance(table, LazyRows) else table[index]
    return block.toarray() if isinstance(block, sparse.csr_array) else block


def _column(table: pd.DataFrame | np.ndarray, positions: np.ndarray | None, j: int) -> Cells:
    position = j if positions is None else positions[j]
    return table.iloc[:, position] if isinstance(table, pd.DataFrame) else table[:, position]


@storable("table-encoder", "schema parts constants numeric gaps scaler kind shape reduction coded filler")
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
    measured : collection of str
        The names of columns that are read in their own units, and neither as codes nor by rank.
    """

    schema: Schema

    def __init__(
        self,
        table: Any,
        rows: np.ndarray,
        backbone: Callable[[], Backbone | None],
        seed: int,
        frame: bool,
        text: bool,
        keep_width: bool = False,
        measured: Collection[str] = (),
    ) -> None:
        self.schema = schema = Schema(table, rows, frame)
        if text or schema.roles == ["identifier"]:
            schema.assign(0, "text")
            schema.written[0] = ColumnType("text")
        roles, sample = list(schema.roles), sample_rows(rows, len(schema), seed)
        self.parts: list[tuple[int, Any]] = []
        for j, role in enumerate(roles):
            if role == "category":
                self.parts.append((j, Category(column_at(table, rows, j))))
            elif role == "text":
                self.parts.append((j, Text(table.iloc[sample, j], backbone(), seed, keep_width)))
            elif role == "date":
                column = table.iloc[sample, j]
                self.parts.append((j, Date(schema.read(j, column), getattr(column.dtype, "tz", None) is not None)))
        for j, part in self.parts:
            if part.width:
                schema.assign(j, roles[j], part.note)
            else:
                schema.assign(j, "constant" if part.codes else "identifier")
        numbers = np.flatnonzero(np.array(roles) == "number")
        block = self._fit_numbers(self._representative(table, rows, sample, numbers), numbers, keep_width)
        free = np.array([str(schema.names[j]) not in measured for j in self.numeric], bool)
        self.scaler = Scaler().fit(block, np.flatnonzero(free) if len(free) <= VECTOR_WIDTH else ())
        self.coded = self._fit_levels(table, rows, roles, block, free)

        texts = [part for _, part in self.parts if isinstance(part, Text)]
        others = len(self.numeric) + sum(part.width > 0 for _, part in self.parts) - len(texts)
        for part in texts if others else []:
            part.make_room(others)
        self.kind = "embedding" if texts and not others else "table"
        width = len(self.numeric) + len(self.gaps) + sum(part.width for _, part in self.parts)
        self.shape, self.reduction, self.filler = (max(width, 1),), None, None
        if width > MAX_WIDTH:
            self.reduction = Reduction(self._rows(table, None).read(sample_rows(sample, width, seed)), MAX_WIDTH, seed)
            self.shape = (self.reduction.width,)
        elif len(self.gaps) < len(self.numeric) <= VECTOR_WIDTH:
            self.filler = Filler.of(np.nan_to_num(self.scaler.transform(block[:: 1 + (len(block) - 1) // SAMPLE])))

    def _representative(self, table: Any, rows: np.ndarray, sample: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The numbers in the `sample`. Where those are all alike, the extremes of all `rows` are put among them."""
        block = np.array(self._numbers(table, None, columns, sample), np.float64, order="F")
        flat = np.flatnonzero(~(np.fmin.reduce(block) < np.fmax.reduce(block)))
        if len(sample) < len(rows) and len(flat):  # A rare flag may be all that marks a rare class.
            for some in np.array_split(rows, 1 + len(rows) * len(self.schema) // SAMPLE_CELLS):
                seen = np.vstack([block[:3, flat], self._numbers(table, None, columns[flat], some)])
                block[:3, flat] = np.fmin.reduce(seen), np.fmax.reduce(seen), seen.min(0)  # The last keeps any gap.
        return block

    def _fit_numbers(self, block: np.ndarray, columns: np.ndarray, keep_width: bool) -> np.ndarray:
        assert_all_finite(block, allow_nan=True, input_name="X")
        schema, missing = self.schema, np.isnan(block)
        gaps, low = missing.any(0) & ~missing.all(0), np.fmin.reduce(block)
        used = (low < np.fmax.reduce(block)) | gaps
        # What has a unit was measured, however evenly.
        counted = [(k, j) for k, j in enumerate(columns) if (how := schema.type_of(j)).kind != "time" and not how.unit]
        serial = np.zeros(len(columns), bool)
        serial[[k for k, j in counted if is_serial(block[:, k], schema.names[j])]] = True
        # With nothing else to learn from, 1, 2, 3... is the feature.
        if any(part.width for _, part in self.parts) or (used & ~serial).any():
            used &= ~serial
        self.constants = np.full(len(schema), np.nan)
        for k, j in enumerate(columns.tolist()):
            if used[k]:
                schema.assign(j, "number", "number, some missing" if gaps[k] else "number")
            else:
                schema.assign(j, "identifier" if serial[k] else "constant")
                schema.needed[j], self.constants[j] = keep_width, np.nan if serial[k] else low[k]
        kept = used | keep_width
        self.numeric, self.gaps = columns[kept], np.flatnonzero((gaps & used)[kept])
        return np.where(used, block, low)[:, kept]

    def _fit_levels(
        self, table: Any, rows: np.ndarray, roles: list[str], block: np.ndarray, free: np.ndarray
    ) -> list[tuple[int, Levels]]:
        """Levels are counted on all `rows`, since in a sample most of a large table's would be seen once."""
        if not isinstance(table, pd.DataFrame | np.ndarray):
            return []
        found: dict[int, Levels | None] = {}
        for j in self.numeric[may_be_codes(block, free)].tolist():
            found[j] = Levels.of_numbers(self.schema.read(j, _column(table, None, j))[rows])
        categories = {j: part for j, part in self.parts if isinstance(part, Category)}
        for j in (j for j, role in enumerate(roles) if role in ("category", "identifier", "text")):
            if j in categories and categories[j].other < 0 and categories[j].width:  # Every level has an indicator.
                continue
            column = column_at(table, rows, j).dropna()
            if roles[j] == "category" or column.duplicated(keep=False).mean() > 0.5:
                found[j] = levels = Levels.of_category(column, len(categories[j].levels) if j in categories else 0)
                if levels and roles[j] != "text":
                    self.schema.assign(j, "category", f"category with {len(levels):,} levels")
                elif levels and np.mean([len(key) for key in levels.keys]) > NAME_LENGTH:
                    del found[j]
        return [(j, levels) for j, levels in sorted(found.items()) if levels]

    @property
    def names(self) -> list[Any]:
        return self.schema.names

    @property
    def n_columns(self) -> int:
        return len(self.schema)

    @property
    def form(self) -> Form:
        return "text" if self.kind == "embedding" else "vector" if len(self.numeric) > VECTOR_WIDTH else "table"

    @property
    def level_counts(self) -> list[int]:
        return [len(levels) for _, levels in self.coded]

    def levels(self, X: Any, chosen: Sequence[int] | None = None) -> np.ndarray:
        table, positions = self.locate(X)
        coded = self.coded if chosen is None else [self.coded[k] for k in chosen]
        found = np.empty((table.shape[0], len(coded)), np.int32, order="F")
        if coded and (not isinstance(table, pd.DataFrame) or len(table) <= FEW_ROWS):
            table = table.to_numpy() if isinstance(table, pd.DataFrame) else dense_rows(table, slice(None))
        for k, (j, levels) in enumerate(coded):
            cells = _column(table, positions, j)
            found[:, k] = levels.number(self.schema.read(j, cells) if self.schema.roles[j] == "number" else cells)
        return found

    def remember(self, types: Mapping[str, ColumnType]) -> None:
        for j, name in enumerate(self.schema):
            if name in types and types[name].kind == self.schema.type_of(j).kind:
                self.schema.written[j] = types[name]

    def read(self, X: Any) -> LazyRows:
        return self._rows(*self.locate(X))

    def raw_numbers(self, X: Any, index: np.ndarray) -> np.ndarray:
        """The columns that `scaler` takes, for the rows of `X` at `index`."""
        return self._numbers(*self.locate(X), self.numeric, index)

    def locate(self, X: Any) -> tuple[Any, np.ndarray | None]:
        """`X` as a table, and the position in it of each training column; None if they come in order."""
        X, positions = self.schema.match(X)
        table = X if isinstance(X, pd.DataFrame) else as_input(X)
        return as_table(table, len(self.schema) if positions is None else None), positions

    def _numbers(self, table: Any, positions: np.ndarray | None, columns: np.ndarray, index: Index) -> np.ndarray:
        """The training `columns` of a table, as one block of numbers."""
        if not isinstance(table, pd.DataFrame):
            block = dense_rows(table, index)
            return block if block.shape[1] == len(columns) else block[:, columns]
        chosen = table.iloc[index, columns if positions is None else positions[columns]]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in chosen.dtypes):
            return chosen.to_numpy()
        block = np.empty(chosen.shape, order="F")
        for k, (j, (_, cells)) in enumerate(zip(columns.tolist(), chosen.items(), strict=True)):
            block[:, k] = self.schema.read(j, cells)
        return block

    def _few_numbers(self, cells: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
        """As `_numbers`, for a frame's few rows in one array, which is far quicker than a Series for each column."""
        chosen = cells[:, self.numeric if positions is None else positions[self.numeric]]
        if chosen.dtype.kind in NUMERIC or not any(isinstance(cell, str) for cell in chosen.flat):
            with suppress(TypeError):  # pandas' own missing values, or times.
                return chosen.astype(float, casting="unsafe" if chosen.dtype.kind == "O" else "same_kind")
        columns = [self.schema.read(j, column) for j, column in zip(self.numeric.tolist(), chosen.T, strict=True)]
        return np.array(columns).reshape(-1, len(cells)).T

    def _rows(self, table: Any, positions: np.ndarray | None) -> LazyRows:
        if not isinstance(table, pd.DataFrame):
            cells = dense_rows(table, slice(None)) if self.parts else table
        elif len(table) <= FEW_ROWS:
            cells = table.to_numpy()
            table = self._few_numbers(cells, positions)
        else:
            cells, table = table, self._numbers(table, positions, self.numeric, slice(None))
        parsed = []
        for j, part in self.parts:
            column = _column(cells, positions, j)
            parsed.append(self.schema.read(j, column) if isinstance(part, Date) else part.parse(column))

        def encode(index: Index) -> np.ndarray:
            block = self._numbers(table, None, self.numeric, index)
            finite = np.isfinite(block).all()
            if not finite:
                assert_all_finite(block, allow_nan=True, input_name="X")
            scaled = self.scaler.transform(block)
            blocks = [scaled, np.isnan(scaled[:, self.gaps])] if len(self.gaps) else [scaled]
            if not finite:
                self._fill(scaled)
            blocks += [part.encode(values, index) for (_, part), values in zip(self.parts, parsed, strict=True)]
            encoded = np.concatenate(blocks, 1, dtype=np.float32) if len(blocks) > 1 else scaled
            if self.reduction:
                return self.reduction.transform(encoded)
            return encoded if encoded.shape[1] else np.zeros((len(block), 1), np.float32)

        def spread(index: Index) -> np.ndarray | None:
            block = self._numbers(table, None, self.numeric, index) if self.filler else np.empty(0)
            return self._fill(self.scaler.transform(block)) if np.isnan(block).any() else None

        return LazyRows((table.shape[0], *self.shape), encode, spread)

    def _fill(self, scaled: np.ndarray) -> np.ndarray | None:
        """Fill the gaps in place. Return how unsure each cell is, if any was filled from the rest of its row."""
        unknown = self.gaps if self.filler else slice(None)  # A gap that has an indicator stays 0, as in training.
        scaled[:, unknown] = np.nan_to_num(scaled[:, unknown])
        return self.filler.fill(scaled) if self.filler and np.isnan(scaled).any() else None

    def describe(self) -> dict[str, str]:
        return dict(zip(self.schema, self.schema.notes, strict=True))

    def inverse(self, encoded: Tensor) -> Any:
        if self.reduction or any(isinstance(part, Text) for _, part in self.parts):
            return super().inverse(encoded)
        widths = [len(self.numeric), len(self.gaps), *(part.width for _, part in self.parts)]
        scaled, gaps, *blocks = np.split(encoded.detach().cpu().double().numpy(), np.cumsum(widths), axis=1)
        values = np.tile(self.constants, (len(encoded), 1))
        values[:, self.numeric] = self.scaler.inverse(scaled)
        values[:, self.numeric[self.gaps]] += np.where(gaps > 0.5, np.nan, 0)
        if not self.schema.frame and not self.parts:
            return values
        columns = {j: restore_type(values[:, j], kind) for j, kind in enumerate(self.schema.dtypes)}
        columns |= {j: part.inverse(block) for (j, part), block in zip(self.parts, blocks, strict=False)}
        table = pd.DataFrame(columns).set_axis(self.names, axis=1)
        return table if self.schema.frame else table.to_numpy()


def restore_type(values: np.ndarray, kind: str) -> Any:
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
