"""Mixtures of generators: EDGAN, and AdaGAN as its baseline."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from robustgen.core.certificate import Certificate
from robustgen.core.stored import storable
from robustgen.ensembles import boosting_weights
from robustgen.ensembles.mixing import GivenSample, Table, as_rows, draw_rows, is_sample, mix
from robustgen.estimators.gan import GAN
from robustgen.fitting.runtime import runtime_for
from robustgen.generation.judge import density_ratios
from robustgen.io.models import Saveable

Seed = int | np.random.RandomState | None

storable(
    "certificate",
    "quantity value distribution lower observed delta radius label_cost space assumptions estimate vacuous note "
    "details",
)(Certificate)


class _Mixture(Saveable, BaseEstimator):
    generators_: Sequence[object]
    weights: np.ndarray
    seed_: int

    def sample(self, n: int = 1, random_state: Seed = None) -> Table:
        """Draw `n` rows of the mixture. Without a `random_state`, repeating a call repeats its rows."""
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=1)
        chance = check_random_state(self.seed_ if random_state is None else random_state)
        counts = chance.multinomial(n, self.weights).tolist()
        parts = [draw_rows(g, count, chance) for g, count in zip(self.generators_, counts, strict=True) if count]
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
    random_state: Seed = 0

    def fit(self, real: ArrayLike, generators: Sequence[object], features: object = "auto") -> Self:
        """Find the weights."""
        check_scalar(self.n_samples, "n_samples", Integral, min_val=1)
        listed = isinstance(generators, list | tuple) or getattr(generators, "ndim", 0) > 2
        if not listed or not len(generators):
            raise ValueError("generators must be a list of one or more samples or generators.")
        if (max_norm := self.max_norm) is not None:
            check_scalar(max_norm, "max_norm", Real, min_val=0, max_val=math.inf, include_boundaries="neither")
        chance, real = check_random_state(self.random_state), as_rows(real)
        samples = [as_rows(g if is_sample(g) else draw_rows(g, self.n_samples, chance), real) for g in generators]
        kept = [GivenSample(rows) if is_sample(g) else g for g, rows in zip(generators, samples, strict=True)]
        self.weights, self.discrepancy, self.gap, self.bound = mix(
            real, samples, features, max_norm, self.delta, chance
        )
        self.generators_, self.seed_ = kept, int(chance.randint(2**31))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the mixture to one file, with its generators and with any samples that stand for generators."""
        if any(callable(generator) for generator in getattr(self, "generators_", ())):
            raise ValueError("A model file holds no code. Give edgan a sample of each function, not the function.")
        super().save(path)


def edgan(real: ArrayLike, generators: Sequence[object], features: object = "auto", **settings: Any) -> EDGAN:
    """Mix generators so that the discrepancy from the data is least (EDGAN, Adlam et al., 2019).

    The weights minimise ``4·‖Σ_k α_k·Σ_k − Σ_real‖₂`` over the simplex, where each Σ is an uncentred second moment.

    Parameters
    ----------
    real : array, tensor or DataFrame
    generators : list
        Each is a sample shaped like `real`, an object with ``sample(n)`` such as a `GAN`, or a function of n.
    features : "auto", None, "fourier", function, torch module or fitted classifier
        Where the moments are taken. None means the raw columns, on which the largest unit decides, and a mixture can
        match the data and still miss most of its modes. "fourier" has neither fault. "auto" means "fourier", or the
        raw columns if ``max_norm`` is given. A classifier gives its last hidden layer.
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
    >>> mixture = edgan([[1, 1], [1, -1]], [[[2, 0], [0, 0]], [[0, 1]]], features=None)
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

    generators_: list[GAN]

    def __init__(self, gan: GAN | None = None, n_components: int = 10, *, random_state: Seed = 0) -> None:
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
        return density_ratios(real, fake, encoder.kind, latest.history_[-1]["step"], runtime)
