"""Any input as a list of fields, which can be compared cell by cell and placed in one space."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils import assert_all_finite

from robustgen.core.model import chunks
from robustgen.data.backbones import choose_backbone
from robustgen.data.columns import is_serial, level_key
from robustgen.data.datasets import Items
from robustgen.data.encoding import fit_encoder
from robustgen.data.frames import as_frame
from robustgen.data.inputs import as_input, holds_text
from robustgen.data.rows import EAGER_BYTES, LazyRows, gather
from robustgen.data.schema import Schema
from robustgen.data.tables import as_table
from robustgen.data.wide import MAX_WIDTH
from robustgen.engine.runtime import pick_device
from robustgen.inspection.tails import standardised, tempered

WIDTH = 256  # A random projection to this many dimensions keeps distances to about 5%.
CODE_WIDTH = 16  # Random codes this long set any two levels about as far apart as indicators would.
PROBE = 100  # Rows that show at once that most columns of numbers are no identifiers.
RUN, HASHES, BLOCK_LETTERS = 4, 2**18, 2_000_000  # Characters that are compared together; their hashes; and a block.
THUMBNAIL = 16  # Pixels a side. Noise and compression average out, and different pictures still differ.
CONTENT = 2.0  # The spread of a text or a picture among other columns, in standard deviations of one number.


@dataclass(frozen=True)
class Field:
    """One column of the training rows followed by the test rows. Pictures, or a wide sparse matrix, are one field.

    Attributes
    ----------
    cells : the numbers, with NaN for a gap; otherwise a code for each distinct cell, with -1 for a gap
        An identifier has them for the training rows alone, and is left out of every comparison.
    surface : of content, vectors that are close if the letters or the pixels are
    meaning : of content, vectors that are close if the subjects are; the surface, unless a backbone gives better
    """

    name: Hashable
    role: Literal["number", "category", "text", "vectors", "identifier"]
    cells: np.ndarray
    surface: np.ndarray | None = None
    meaning: np.ndarray | None = None

    @property
    def is_content(self) -> bool:
        return self.role in ("text", "vectors")


@dataclass(frozen=True)
class Space:
    """Rows as float32 `points`, where the ordinary differences in any field are about 1, and each axis's field."""

    points: np.ndarray
    axes: list[Field]

    def of(self, field: Field) -> np.ndarray:
        """A mask of the axes that come from `field`."""
        return np.array([each is field for each in self.axes])


@dataclass(frozen=True)
class Fields:
    """The fields of `n_train` training rows and of the test rows after them."""

    each: list[Field]
    n_train: int

    def __len__(self) -> int:
        return len(next(iter(self)).cells)

    def __iter__(self) -> Iterator[Field]:
        return (field for field in self.each if field.role != "identifier")

    def space(self, meaning: bool = False) -> Space:
        """A point for each row, to find copies by; or, with `meaning`, one with tempered tails and embedded content."""
        blocks = [(field, block.astype(np.float32)) for field in self for block in self._blocks(field, meaning)]
        points = np.empty((len(self), sum(len(block) for _, block in blocks)), np.float32)
        for start in range(0, len(self), 4096):  # Small pieces are turned over within the processor's cache.
            points[start : start + 4096] = np.vstack([block[:, start : start + 4096] for _, block in blocks]).T
        return Space(points, [field for field, block in blocks for _ in range(len(block))])

    def _blocks(self, field: Field, meaning: bool) -> Iterator[np.ndarray]:
        """Coordinates, shaped (some, rows)."""
        if field.role == "number":
            scaled = (tempered if meaning else standardised)(field.cells, field.cells[: self.n_train])
            if (gaps := np.isnan(scaled)).any():
                scaled[gaps] = 0
                yield gaps[None]
            yield scaled[None]
        elif field.role == "category":
            n_levels = field.cells.max() + 1 + (field.cells.min() < 0)
            signs = np.random.default_rng(0).choice([-1, 1], (CODE_WIDTH, n_levels)) / CODE_WIDTH**0.5
            yield (np.eye(n_levels) if n_levels <= CODE_WIDTH else signs).astype(np.float32)[:, field.cells]
        elif (vectors := field.meaning if meaning else field.surface) is not None:
            sample = vectors[: self.n_train : 1 + self.n_train // 5000]
            yield (vectors - sample.mean(0)).T * (CONTENT / (float(sample.var(0).sum()) ** 0.5 or 1.0))


def narrowed(points: np.ndarray, width: int = WIDTH) -> np.ndarray:
    """`points` in `width` dimensions, at about the same distances, unless that would not halve them."""
    if points.shape[1] <= 2 * width:
        return points
    return points @ (np.random.default_rng(0).standard_normal((points.shape[1], width), np.float32) / width**0.5)


def read_fields(X: Any, X_test: Any = None, backbone: str | None = None) -> Fields:
    """Type the columns by `X` alone, and read them in both sets."""
    sets = [as_input(as_frame(each)) for each in (X, X_test) if each is not None]
    if isinstance(sets[0], Items) or len(sets[0].shape) > 2:
        return Fields([_pictures(sets, backbone)], len(sets[0]))
    train = as_table(sets[0])
    if sparse.issparse(train) and (train.shape[1] > MAX_WIDTH or 8 * np.prod(train.shape) > EAGER_BYTES):
        matrices = [sparse.csr_array(as_table(each, train.shape[1])) for each in sets]
        return Fields([_sparse(sparse.vstack(matrices, "csr"))], train.shape[0])
    tables = [_frame(train)]
    schema = _schema(tables[0], holds_text(X), isinstance(train, pd.DataFrame))
    places = [np.arange(len(schema))]
    for each in sets[1:]:
        each, positions = schema.match(each)
        tables.append(_frame(as_table(each, len(schema) if positions is None else None)))
        places.append(places[0] if positions is None else positions)

    def read(j: int) -> Field:
        name, role = schema.names[j], schema.roles[j]
        if role == "identifier":
            return Field(name, "identifier", pd.factorize(tables[0].iloc[:, j], sort=schema.dtypes[j] in "fiu")[0])
        parts = [table.iloc[:, positions[j]] for table, positions in zip(tables, places, strict=True)]
        if role == "category":
            return Field(name, "category", _codes(parts))
        if role == "text":
            return _texts(name, [str(cell) for part in parts for cell in part.astype(object).fillna("")], backbone)
        values = [schema.read(j, part) for part in parts]
        cells = np.concatenate(values) if len(values) > 1 else values[0]
        assert_all_finite(cells, allow_nan=True, input_name="X")
        return Field(name, "number", cells)

    return Fields([read(j) for j in range(len(schema))], len(tables[0]))


def _schema(table: pd.DataFrame, text: bool, named: bool) -> Schema:
    schema = Schema(table[:1] if text else table, frame=named)
    if text:
        schema.assign(0, "text")
    numeric = [j for j, kind in enumerate(schema.dtypes) if kind in "fiu"]
    for j, first in zip(numeric, table.iloc[:PROBE, numeric].to_numpy(float, na_value=np.nan).T, strict=True):
        first = first[np.isfinite(first)]
        may_be = not np.any(first % 1) and len(np.unique(first)) == len(first)
        if may_be and is_serial(schema.read(j, table.iloc[:, j]), schema.names[j]):
            schema.assign(j, "identifier")
    if set(schema.roles) == {"identifier"}:  # With nothing else, they are the data.
        for j, kind in enumerate(schema.dtypes):
            schema.assign(j, "number" if kind in "fiu" else "text")
    return schema


def _frame(table: pd.DataFrame | np.ndarray | LazyRows | sparse.csr_array) -> pd.DataFrame:
    if isinstance(table, LazyRows):
        return pd.DataFrame(gather(table).numpy(), copy=False)
    return pd.DataFrame(table.toarray() if isinstance(table, sparse.csr_array) else table, copy=False)


def _codes(parts: list[pd.Series]) -> np.ndarray:
    found = [pd.factorize(part) for part in parts]
    keys = [np.array([*map(level_key, levels.tolist()), None], object)[codes] for codes, levels in found]
    return pd.factorize(np.concatenate(keys))[0]


def _texts(name: Hashable, texts: list[str], backbone: str | None) -> Field:
    """Texts are the same whatever their case and spacing, and close if they share their rarer runs of letters."""
    codes, distinct = pd.factorize(np.array([" ".join(["", *text.casefold().split(), ""]) for text in texts], object))
    surface = _folded(_runs(distinct))[codes]
    model = choose_backbone(backbone, "text", str(pick_device()))
    return Field(name, "text", codes, surface, model.embed(texts) if model else surface)


def _runs(texts: np.ndarray) -> sparse.csr_array:
    """The TF-IDF of hashed runs of `RUN` characters. scikit-learn cuts them out in Python, ten times as slowly."""
    blocks = []
    for some in np.array_split(texts, min(len(texts), 1 + sum(map(len, texts)) // BLOCK_LETTERS)):
        letters = np.frombuffer(("".join(some) + " " * RUN).encode("utf-32-le", "replace"), np.uint32)
        ends = np.cumsum([len(text) for text in some])
        owners = np.repeat(np.arange(len(some)), np.diff(ends, prepend=0))
        keys = np.zeros(len(owners), np.uint32)
        for start in range(RUN):
            keys = (keys + letters[start : start + len(keys)]) * np.uint32(2654435761)  # Knuth's multiplier.
        cells = (owners * HASHES + keys // (2**32 // HASHES))[np.arange(len(keys)) + RUN <= ends[owners]]
        cells, counts = np.unique(cells, return_counts=True)
        starts = cells.searchsorted(HASHES * np.arange(len(some) + 1))
        blocks.append(sparse.csr_array((1 + np.log(counts, dtype="f4"), cells % HASHES, starts), (len(some), HASHES)))
    runs = sparse.vstack(blocks, "csr")
    runs.data *= 1 + np.log((1 + len(texts)) / (1 + np.bincount(runs.indices))[runs.indices], dtype="f4")
    return normalize(runs, copy=False)


def _sparse(matrix: sparse.csr_array) -> Field:
    assert_all_finite(matrix.data, allow_nan=True, input_name="X")
    matrix.data = np.nan_to_num(matrix.data.astype(float))
    keys = matrix @ np.random.default_rng(0).random(matrix.shape[1])
    surface = _folded(matrix / (np.abs(matrix.data).max(initial=0) or 1.0))
    return Field("X", "vectors", pd.factorize(keys)[0], surface, surface)


def _folded(matrix: sparse.csr_array) -> np.ndarray:
    """A count sketch: each column is added to, or taken from, one of `WIDTH`. It keeps distances."""
    keys = pd.util.hash_array(matrix.indices).view(np.int64)
    values = np.copysign(np.float32(1), keys, dtype=np.float32) * matrix.data.astype(np.float32)
    return sparse.csr_array((values, keys & (WIDTH - 1), matrix.indptr), (matrix.shape[0], WIDTH)).toarray()


def _pictures(sets: list[Any], backbone: str | None) -> Field:
    pixels, keys, small = fit_encoder(sets[0], backbone=None), [], []
    size = min(THUMBNAIL, pixels.shape[1]), min(THUMBNAIL, pixels.shape[2])
    for batch in (batch for each in sets for batch in chunks(pixels.read(each), 256)):
        keys += [hash(image.tobytes()) for image in batch.numpy()]
        small.append(torch.nn.functional.adaptive_avg_pool2d(batch, size).flatten(1).numpy())
    surface = meaning = narrowed(np.concatenate(small))
    if backbone and (encoder := fit_encoder(sets[0], backbone=backbone, device=pick_device())).kind == "embedding":
        meaning = np.concatenate([gather(encoder.read(each)).numpy() for each in sets])
    return Field("X", "vectors", pd.factorize(np.array(keys))[0], surface, meaning)
