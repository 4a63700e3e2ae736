"""A code for tables that a generator can write, and from which a table of the same kind is read back."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from robustgen.core.stored import storable
from robustgen.data.encoding import fit_encoder
from robustgen.data.inputs import as_input
from robustgen.data.rows import Encoder, Index, LazyRows, sample_rows
from robustgen.data.schema import Schema
from robustgen.data.tables import TableEncoder, as_table, dense_rows, restore_type
from robustgen.generation.columns import Levels, Numbers

CONTEXT_WIDTH = 64  # Rare levels are compared on at most this many random blends of the other columns.


def fit_code(X: Any, weights: np.ndarray | None) -> Encoder:
    """An encoder that can be inverted, for a table or for images. Rows of zero weight play no part."""
    encoder = fit_encoder(X, backbone=None, present=None if weights is None else weights > 0)
    rows = encoder.read(X)
    encoder.inverse(rows[:1])  # Refuse now what could not be sampled later.
    if not isinstance(encoder, TableEncoder):
        return encoder
    return TableCode(encoder.schema, X, np.ones(len(rows)) if weights is None else weights)


@storable("table-code", "schema columns zoned")
class TableCode(Encoder):
    """A row as the values of its numbers, then a one-hot slot for each column that has more than one.

    Unlike a classifier's encoder, it must keep what makes a sample look real: point masses, rounding and rare levels.
    """

    kind = "table"
    schema: Schema

    def __init__(self, schema: Schema, X: Any, weights: np.ndarray) -> None:
        self.schema = schema
        index = sample_rows(np.flatnonzero(weights), len(schema), 0)
        sample = self._take(*self._locate(X), index)
        self.zoned = [isinstance(dtype, pd.DatetimeTZDtype) for dtype in sample.dtypes]
        self.columns: list[Numbers | Levels] = []
        for j, role in enumerate(schema.roles):
            cells = pd.Series(np.nan, sample.index) if role == "identifier" else sample.iloc[:, j]
            if schema.type_of(j).kind == "text":
                self.columns.append(Levels(cells, weights[index]))
            else:
                self.columns.append(Numbers(cells.to_numpy() if role == "identifier" else schema.read(j, cells)))
        pooled = {j: code for j, code in enumerate(self.columns) if isinstance(code, Levels) and code.rare.any()}
        context = self._encode(sample)
        if context.shape[1] > CONTEXT_WIDTH:
            context = context @ np.random.default_rng(0).standard_normal((context.shape[1], CONTEXT_WIDTH), np.float32)
        for j, code in pooled.items():
            code.group(sample.iloc[:, j], context)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of slots in each choice."""
        return tuple(self.columns[j].n_slots for j in self._choices)

    @property
    def gates(self) -> tuple[int, ...]:
        """For each value, the slot without which it is 0, counted over all choices; or -1 if there is none."""
        ends = dict(zip(self._choices, np.cumsum(self.sizes).tolist(), strict=True))
        return tuple(ends.get(j, 0) - 1 for j in self._lines)

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (max(1, len(self._lines) + sum(self.sizes)),)

    def read(self, X: Any) -> LazyRows:
        table, positions = self._locate(X)
        return LazyRows((table.shape[0], *self.shape), lambda index: self._encode(self._take(table, positions, index)))

    def describe(self) -> dict[str, str]:
        return dict(zip(self.schema, self.schema.notes, strict=True))

    def inverse(self, encoded: Tensor, seed: int = 0) -> pd.DataFrame | np.ndarray:
        """The table of these rows. `seed` picks among the rare levels that share a slot."""
        rng, nothing, schema = np.random.default_rng(seed), np.zeros(len(encoded), int), self.schema
        values, *blocks = np.split(encoded.numpy(force=True), np.cumsum([len(self._lines), *self.sizes]), axis=1)
        lines = dict(zip(self._lines, values.T.astype(float), strict=True))
        slots = {j: block.argmax(1) for j, block in zip(self._choices, blocks, strict=False)}
        plain = not schema.frame and all(schema.type_of(j).kind in ("number", "time") for j in range(len(schema)))
        columns: dict[int, object] = {}
        for j, code in enumerate(self.columns):
            if isinstance(code, Levels):
                columns[j] = code.cells(slots.get(j, nothing), rng)
                continue
            numbers = code.cells(slots.get(j, nothing), lines.get(j, nothing))
            if schema.type_of(j).kind == "date":
                columns[j] = pd.to_datetime(numbers, unit="s").tz_localize("UTC" if self.zoned[j] else None)
            else:
                columns[j] = numbers if plain else restore_type(numbers, schema.dtypes[j])
        table = pd.DataFrame(columns).set_axis(schema.names, axis=1)
        return table if schema.frame else table.to_numpy(copy=True)

    @property
    def _lines(self) -> dict[int, Numbers]:
        return {j: code for j, code in enumerate(self.columns) if isinstance(code, Numbers) and code.free}

    @property
    def _choices(self) -> list[int]:
        return [j for j, code in enumerate(self.columns) if code.n_slots > 1]

    def _locate(self, X: Any) -> tuple[Any, np.ndarray | None]:
        X, positions = self.schema.match(X)
        return as_table(as_input(X), len(self.schema) if positions is None else None), positions

    @staticmethod
    def _take(table: Any, positions: np.ndarray | None, index: Index) -> pd.DataFrame:
        rows = table.iloc[index] if isinstance(table, pd.DataFrame) else pd.DataFrame(dense_rows(table, index))
        return rows if positions is None else rows.iloc[:, positions]

    def _encode(self, rows: pd.DataFrame) -> np.ndarray:
        encoded, value, slot = np.zeros((len(rows), *self.shape), np.float32), 0, len(self._lines)
        for j, (code, (_, cells)) in enumerate(zip(self.columns, rows.items(), strict=True)):
            if isinstance(code, Numbers) and code.free:
                encoded[:, value] = code.line(self.schema.read(j, cells))
                value += 1
            if code.n_slots > 1:
                chosen = code.slots(self.schema.read(j, cells)) if isinstance(code, Numbers) else code.slots(cells)
                encoded[np.arange(len(rows)), slot + chosen] = 1
                slot += code.n_slots
        return encoded
