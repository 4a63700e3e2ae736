"""Mixtures of generators: EDGAN, and AdaGAN as its baseline."""

import inspect
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from robustgen.ball.scored import as_array
from robustgen.bounds.heads import embed
from robustgen.bounds.sampling import ensemble_bound
from robustgen.core.certificate import Certificate
from robustgen.core.game import Sample
from robustgen.core.random import Random
from robustgen.core.stored import storable
from robustgen.data.encoding import fit_encoder
from robustgen.data.rows import gather
from robustgen.distances import in_column_order
from robustgen.ensembles import FourierFeatures, boosting_weights, smallest_norm
from robustgen.estimators.gan import GAN, discriminate
from robustgen.fitting.runtime import runtime_for
from robustgen.io.models import Saveable

MAX_BYTES = 4_000_000_000  # For the generators' moment matrices: ten of 7,000 features.

storable(
    "certificate",
    "quantity value distribution lower observed delta radius label_cost space assumptions estimate vacuous note "
    "details",
)(Certificate)


@storable("given-sample", "rows")
class GivenSample:
    """A generator that is known only by some of its rows, which it draws with replacement."""

    def __init__(self, rows: Any) -> None:
        self.rows = dict(rows.reset_index(drop=True).items()) if isinstance(rows, pd.DataFrame) else np.array(rows)

    def sample(self, n: int, random_state: int) -> Any:
        rows = pd.DataFrame(self.rows) if isinstance(self.rows, dict) else self.rows
        return rows.take(np.random.default_rng(random_state).integers(len(rows), size=n), axis=0)


class _Mixture(Saveable, BaseEstimator):
    generators_: list[Any]
    weights: np.ndarray
    seed_: int

    def sample(self, n: int = 1, random_state: Any = None) -> Any:
        """Draw `n` rows of the mixture. Without a `random_state`, repeating a call repeats its rows."""
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=1)
        chance = check_random_state(self.seed_ if random_state is None else random_state)
        counts = chance.multinomial(n, self.weights).tolist()
        parts = [_draw(g, count, chance) for g, count in zip(self.generators_, counts, strict=True) if count]
        if all(isinstance(part, pd.DataFrame) for part in parts):
            return pd.concat(parts).take(chance.permutation(n)).reset_index(drop=True)
        return np.concatenate(parts)[chance.permutation(n)]


@storable("edgan", "bound weights discrepancy gap generators_ seed_")
@dataclass(eq=False, repr=False, kw_only=True)
class EDGAN(_Mixture):
    """The mixture that `edgan` returns, which describes its arguments and attributes."""

    max_norm: float | None = None
    delta: float = 0.05
    n_samples: int = 10_000
    random_state: Any = 0

    def fit(self, real: Any, generators: Sequence[Any], features: Any = None) -> Self:
        """Find the weights."""
        check_scalar(self.n_samples, "n_samples", Integral, min_val=1)
        listed = isinstance(generators, list | tuple) or getattr(generators, "ndim", 0) > 2
        if not listed or not len(generators):
            raise ValueError("generators must be a list of one or more samples or generators.")
        if (max_norm := self.max_norm) is not None:
            check_scalar(max_norm, "max_norm", Real, min_val=0, max_val=math.inf, include_boundaries="neither")
        chance, real = check_random_state(self.random_state), _rows(real)
        samples = [_like(real, g if _is_sample(g) else _draw(g, self.n_samples, chance)) for g in generators]
        kept = [GivenSample(rows) if _is_sample(g) else g for g, rows in zip(generators, samples, strict=True)]
        if features is None and isinstance(real, pd.DataFrame) and not real.dtypes.map(is_numeric_dtype).all():
            raise ValueError("Only columns of numbers have moments. For this table, pass features='fourier'.")
        if isinstance(features, str):
            real, features = _built_in(features, real, chance)
            max_norm = max_norm or 1.0

        real = embed(features, real)
        if 8 * len(samples) * real.shape[1] ** 2 > MAX_BYTES:
            raise ValueError(
                f"{len(samples)} generators on {real.shape[1]:,} features are past the limit of {MAX_BYTES / 1e9:g} GB "
                "for their moments. Pass features='fourier', or a narrower embedding."
            )
        samples = [embed(features, rows) for rows in samples]
        differences = np.empty((len(samples), real.shape[1], real.shape[1]))
        for difference, rows in zip(differences, samples, strict=True):
            difference[:] = _moment(rows, max_norm)
        differences -= _moment(real, max_norm)
        weights, upper, lower = smallest_norm(differences)

        longest = max_norm or max(np.linalg.norm(rows, axis=1).max() for rows in (real, *samples)) or 1.0
        self.bound = ensemble_bound(real, samples, weights, longest, self.delta)
        if max_norm is None:
            note = "max_norm was read from the samples. For a certificate, pass one that is chosen beforehand."
            self.bound = replace(self.bound, estimate=True, note=note)
        self.weights, self.discrepancy, self.gap = weights, 4 * upper, 4 * (upper - lower)
        self.generators_, self.seed_ = kept, int(chance.randint(2**31))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the mixture to one file, with its generators and with any samples that stand for generators."""
        if any(callable(generator) for generator in getattr(self, "generators_", ())):
            raise ValueError("A model file holds no code. Give edgan a sample of each function, not the function.")
        super().save(path)


def edgan(real: Any, generators: Sequence[Any], features: Any = None, **settings: Any) -> EDGAN:
    """Mix generators so that the discrepancy from the data is least (EDGAN, Adlam et al., 2019).

    The weights minimise ``4·‖Σ_k α_k·Σ_k − Σ_real‖₂`` over the simplex, where each Σ is an uncentred second moment.

    Parameters
    ----------
    real : array, tensor or DataFrame
    generators : list
        Each is a sample shaped like `real`, an object with ``sample(n)`` such as a `GAN`, or a function of n.
    features : None, "fourier", function, torch module or fitted classifier
        Where the moments are taken. None means the raw columns, on which a mixture can match the data and still
        miss most of its modes. "fourier" sees those. A classifier gives its last hidden layer.
    **settings
        ``max_norm``, to which longer feature vectors are shortened; ``delta=0.05``, the chance that the bound fails;
        ``n_samples=10_000``, the rows drawn from each generator; ``random_state=0``.

    Returns
    -------
    EDGAN
        It has the `weights`, their `discrepancy` on these samples, a `gap` by which no weights can improve on that,
        Theorem 5's `bound` on the true discrepancy, `sample` and `save`. The bound is a certificate if the features
        are "fourier" or `max_norm` is given, and otherwise an estimate.

    Examples
    --------
    >>> mixture = edgan([[1, 1], [1, -1]], [[[2, 0], [0, 0]], [[0, 1]]])
    >>> mixture.weights.round(4), round(mixture.discrepancy, 4)
    (array([0.3333, 0.6667]), 1.3333)
    """
    return EDGAN(**settings).fit(real, generators, features)


@storable("adagan", "generators_ seed_ weights")
class AdaGAN(_Mixture):
    """Boosted GANs (Tolstikhin et al., 2017): each is trained mostly on the rows that those before it miss.

    Parameters
    ----------
    gan : GAN, optional
        The pattern of every component, by default ``GAN("js", candidates=1)``. Its steps and time limit apply to each.
    n_components : int
        How many `generators_` to train. Their `weights` are equal, since component t joins with the share ``1/t``.
    random_state : int, RandomState or None

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> AdaGAN(GAN("js", steps=5), n_components=2).fit(X).weights
    array([0.5, 0.5])
    """

    def __init__(self, gan: GAN | None = None, n_components: int = 10, *, random_state: Any = 0) -> None:
        self.gan, self.n_components, self.random_state = gan, n_components, random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Train the components in turn."""
        check_scalar(self.n_components, "n_components", Integral, min_val=1)
        chance, emphasis = check_random_state(self.random_state), None
        self.generators_ = []
        for count in range(1, self.n_components + 1):
            self.seed_ = int(chance.randint(2**31))
            gan = clone(self.gan or GAN("js", candidates=1)).set_params(random_state=self.seed_)
            self.generators_.append(gan.fit(X, sample_weight=emphasis))
            self.weights = np.full(count, 1 / count)
            if count < self.n_components:
                emphasis = boosting_weights(self._density_ratios(X), 1 / (count + 1))
        return self

    def _density_ratios(self, X: Any) -> np.ndarray:
        """``(1 − D)/D`` at each row, for a fresh discriminator D of the data from the mixture so far."""
        encoder, latest = self.generators_[0].encoder_, self.generators_[-1]
        real = encoder.transform(X)
        fake = encoder.transform(self.sample(min(max(len(real), 2000), 20_000)))
        runtime = runtime_for(latest, real, fake)
        pools = [runtime.place(rows) for rows in (real, fake)]

        def draw(rng: Random, n: int) -> list[Sample]:
            return [Sample(pool[rng.integers(len(pool), n)]) for pool in pools]

        critic = discriminate(draw, encoder.shape, 0, latest.history_[-1]["step"], runtime)
        return runtime.evaluate(critic, real)[:, 0].clamp_min(-30).double().neg().exp().numpy()


def _is_sample(generator: Any) -> bool:
    return isinstance(generator, pd.DataFrame | pd.Series) or not (hasattr(generator, "sample") or callable(generator))


def _rows(rows: Any) -> Any:
    rows = rows if isinstance(rows, pd.DataFrame) else as_array(rows)
    if not rows.ndim or not len(rows):
        raise ValueError("Each sample needs at least one row.")
    return rows


def _like(real: Any, rows: Any) -> Any:
    """`rows`, checked against the shape of `real`, with named columns in its order."""
    rows = in_column_order(real, _rows(rows))
    if rows.shape[1:] != real.shape[1:]:
        raise ValueError(f"A real row has shape {real.shape[1:]}, but a generated one has {rows.shape[1:]}.")
    return rows


def _draw(generator: Any, n: int, chance: np.random.RandomState) -> Any:
    draw, seed = getattr(generator, "sample", generator), int(chance.randint(2**31))
    rows = draw(n, random_state=seed) if "random_state" in inspect.signature(draw).parameters else draw(n)
    return _rows(rows[0] if isinstance(rows, tuple) else rows)  # scikit-learn's mixtures add the components.


def _built_in(name: str, real: Any, chance: np.random.RandomState) -> tuple[Any, Any]:
    """The real rows that remain, and features scaled on the others: the bound needs the two to be independent."""
    if name != "fourier":
        raise ValueError(f"The built-in features are 'fourier', not {name!r}.")
    if len(real) < 20:
        raise ValueError(f"features='fourier' needs at least 20 real rows, got {len(real)}.")
    order, n_spent = chance.permutation(len(real)), min(500, len(real) // 5)
    spent, rest = real.take(order[:n_spent], axis=0), real.take(order[n_spent:], axis=0)
    encoder = fit_encoder(spent, backbone=None)

    def encode(rows: Any) -> np.ndarray:
        return gather(encoder.read(rows)).flatten(1).double().numpy()

    waves = FourierFeatures(encode(spent), 256, np.random.default_rng(chance.randint(2**31)))
    return rest, lambda rows: waves(encode(rows))


def _moment(rows: np.ndarray, max_norm: float | None) -> np.ndarray:
    if max_norm is not None:
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True) / max_norm, 1)
    return rows.T @ rows / len(rows)
