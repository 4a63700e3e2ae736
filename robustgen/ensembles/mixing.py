"""EDGAN from generators to weights: their samples, the features of those, and the moments of the features."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from robustgen.bounds.heads import embed
from robustgen.bounds.sampling import ensemble_bound, second_moment
from robustgen.core.arrays import as_array
from robustgen.core.certificate import Certificate
from robustgen.core.stored import storable
from robustgen.data.encoding import fit_encoder
from robustgen.data.rows import gather
from robustgen.distances import in_column_order
from robustgen.ensembles.features import FourierFeatures
from robustgen.ensembles.weights import smallest_norm

MAX_BYTES = 4_000_000_000  # For the generators' moment matrices: ten of 7,000 features.
MIN_TO_SPLIT = 20  # Real rows, of which a fifth can be spent on setting the scale of the Fourier features.

type Table = np.ndarray | pd.DataFrame


class Mix(NamedTuple):
    """The best weights, their discrepancy, the most by which others could be better, and Theorem 5's bound."""

    weights: np.ndarray
    discrepancy: float
    gap: float
    bound: Certificate


@storable("given-sample", "rows")
class GivenSample:
    """A generator that is known only by some of its rows, which it draws with replacement."""

    def __init__(self, rows: Table) -> None:
        self.rows = dict(rows.reset_index(drop=True).items()) if isinstance(rows, pd.DataFrame) else np.array(rows)

    def sample(self, n: int, random_state: int) -> Table:
        rows = pd.DataFrame(self.rows) if isinstance(self.rows, dict) else self.rows
        return rows.take(np.random.default_rng(random_state).integers(len(rows), size=n), axis=0)


def is_sample(generator: object) -> bool:
    """Whether a user's `generator` is its rows themselves."""
    return isinstance(generator, pd.DataFrame | pd.Series) or not (hasattr(generator, "sample") or callable(generator))


def as_rows(rows: object, like: Table | None = None) -> Table:
    """`rows` as an array or a DataFrame, with the shape and the order of columns that `like` has."""
    table = rows if isinstance(rows, pd.DataFrame) else as_array(rows)
    if not table.ndim or not len(table):
        raise ValueError("Each sample needs at least one row.")
    if like is not None and (table := in_column_order(like, table)).shape[1:] != like.shape[1:]:
        raise ValueError(f"A real row has shape {like.shape[1:]}, but a generated one has {table.shape[1:]}.")
    return table


def draw_rows(generator: Any, n: int, chance: np.random.RandomState) -> Table:
    """`n` rows from a user's function, or from an object that has ``sample``."""
    draw, seed = getattr(generator, "sample", generator), int(chance.randint(2**31))
    rows = draw(n, random_state=seed) if "random_state" in inspect.signature(draw).parameters else draw(n)
    return as_rows(rows[0] if isinstance(rows, tuple) else rows)  # scikit-learn's mixtures add the components.


def mix(
    real: Table,
    samples: list[Table],
    features: object,
    max_norm: float | None,
    delta: float,
    chance: np.random.RandomState,
) -> Mix:
    """Weigh the `samples` so that their moments come closest to those of `real`; see `edgan`."""
    doubt = ""  # Why the bound is only an estimate.
    if features == "auto" and max_norm is not None:  # That norm is a length in the columns' own units.
        features = None
    elif features == "auto" and len(real) < MIN_TO_SPLIT:
        features, max_norm = _fourier(real, chance), 1.0
        doubt = "The features were scaled on the rows that they compare, as there are too few to set some aside."
    elif features in ("auto", "fourier"):
        spent, real = _split(real, chance)
        features, max_norm = _fourier(spent, chance), max_norm or 1.0
    elif isinstance(features, str):
        raise ValueError(f"The built-in features are 'auto' and 'fourier', not {features!r}.")
    if features is None and isinstance(real, pd.DataFrame) and not real.dtypes.map(is_numeric_dtype).all():
        raise ValueError("Only columns of numbers have moments. For this table, pass features='fourier'.")

    known = embed(features, real)
    if 8 * len(samples) * known.shape[1] ** 2 > MAX_BYTES:
        raise ValueError(
            f"{len(samples)} generators on {known.shape[1]:,} features are past the limit of {MAX_BYTES / 1e9:g} GB "
            "for their moments. Pass features='fourier', or a narrower embedding."
        )
    made = [embed(features, rows) for rows in samples]
    differences = np.empty((len(made), known.shape[1], known.shape[1]))
    for difference, rows in zip(differences, made, strict=True):
        difference[:] = second_moment(rows, max_norm)
    differences -= second_moment(known, max_norm)
    weights, upper, lower = smallest_norm(differences)

    longest = max_norm or max(np.linalg.norm(rows, axis=1).max() for rows in (known, *made)) or 1.0
    bound = ensemble_bound(known, made, weights, longest, delta)
    if max_norm is None:
        doubt = "max_norm was read from the samples. For a certificate, pass one that is chosen beforehand."
    return Mix(weights, 4 * upper, 4 * (upper - lower), replace(bound, estimate=True, note=doubt) if doubt else bound)


def _split(real: Table, chance: np.random.RandomState) -> tuple[Table, Table]:
    """Rows on which to scale the features, and the rest: the bound needs the two to be independent."""
    if len(real) < MIN_TO_SPLIT:
        raise ValueError(f"features='fourier' needs at least {MIN_TO_SPLIT} real rows, got {len(real)}.")
    order, n_spent = chance.permutation(len(real)), min(500, len(real) // 5)
    return real.take(order[:n_spent], axis=0), real.take(order[n_spent:], axis=0)


def _fourier(real: Table, chance: np.random.RandomState) -> Callable[[Table], np.ndarray]:
    """Fourier features of the encoded rows, in which no column's unit is left."""

    def columns(rows: Table) -> Table:
        return rows[:, None] if rows.ndim == 1 else rows

    def encode(rows: Table) -> np.ndarray:
        return gather(encoder.read(columns(rows))).flatten(1).double().numpy()

    encoder = fit_encoder(columns(real), backbone=None)
    waves = FourierFeatures(encode(real), 256, np.random.default_rng(chance.randint(2**31)))
    return lambda rows: waves(encode(rows))
