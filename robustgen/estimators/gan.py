"""A GAN for tables and images, on any of the distances."""

import math
import os
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, column_or_1d

from robustgen.core.arrays import as_array, class_codes
from robustgen.core.random import Random
from robustgen.core.stored import storable
from robustgen.distances import DISTANCES
from robustgen.fitting.runtime import runtime_for
from robustgen.generation.judge import generate
from robustgen.generation.population import Population
from robustgen.generation.recipe import Recipe
from robustgen.generation.table import TableCode, fit_code
from robustgen.generation.training import fit_gan
from robustgen.io.models import Saveable
from robustgen.networks.generative import NETWORKS
from robustgen.tasks.labels import as_labels, classes_of


@storable("gan", "judge_ tilt_ generator_ encoder_ extent_ history_ classes_ candidates_ seed_ class_shares_")
@dataclass(eq=False, repr=False)
class GAN(Saveable, BaseEstimator):
    """A generative adversarial network. With the default distance it is the DGAN of Adlam et al. (2019).

    Parameters
    ----------
    distance : {"discrepancy", "wasserstein", "js"}
    maxent : float
        The weight of an entropy bonus, ``1/α`` in the paper's equation 13.
    penalty : float or "auto"
        The weight of the critic's gradient penalty, which pulls its slope to 1 for "wasserstein" and to 0 otherwise.
    clip : float, optional
        Keep the critic's weights within ``[-clip, clip]``, in place of a penalty. It then moves five times a step.
    networks : {"auto", "paper", "paper-deep"}
        For images: small networks that suit a CPU, or those of the paper's Table 6 for CIFAR or for CelebA.
    candidates : int or "auto"
        Our extension: a discriminator chooses each sampled row among this many. 1 gives the generator's own rows.
    batch_size, steps : int or "auto"
        By default the steps grow as the square root of the number of rows, up to a limit.
    rates : (float, float) or "auto"
        The learning rates of the generator and the critic.
    max_time, device, checkpoint, verbose, random_state
        As for `RobustClassifier`.

    Attributes
    ----------
    generator_, judge_ : torch modules; the second chooses among `candidates`, or is None
    classes_, class_shares_ : ndarray, or None if there were no labels
    history_ : list of dicts

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> GAN(steps=5).fit(X).sample(10).shape
    (10, 3)
    """

    distance: str = "discrepancy"
    _: KW_ONLY
    maxent: float = 0.0
    penalty: float | str = "auto"
    clip: float | None = None
    networks: str = "auto"
    candidates: int | str = "auto"
    batch_size: int | str = "auto"
    rates: tuple[float, float] | str = "auto"
    steps: int | str = "auto"
    max_time: float | None = None
    device: str = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    verbose: bool | str = "auto"
    random_state: int | np.random.RandomState | None = 0

    @torch.inference_mode(False)
    def fit(self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the distribution of the rows or images `X` or, given class labels `y`, that of each class."""
        self._check()
        weights = None if sample_weight is None else column_or_1d(as_array(sample_weight), dtype=np.float64)
        if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("sample_weight must be finite and not negative.")
        encoder = fit_code(X, weights)
        rows = encoder.transform(X)
        weights = np.ones(len(rows)) if weights is None else weights
        classes, codes = (None, None) if y is None else _classes(y, len(rows))
        runtime = runtime_for(self, rows, codes, weights)
        population = Population(rows, weights, codes, 0 if classes is None else len(classes))
        recipe = Recipe.of(encoder, int((weights > 0).sum()), self.get_params())
        self.generator_, self.judge_, self.tilt_, self.history_ = fit_gan(population, encoder, recipe, runtime)
        self.encoder_, self.extent_, self.candidates_ = encoder, population.extent, recipe.candidates
        self.classes_, self.seed_ = classes, runtime.seed_for("sample")
        self.class_shares_ = None if codes is None else np.bincount(codes, weights) / weights.sum()
        return self

    def sample(
        self, n: int = 1, y: ArrayLike | None = None, random_state: int | np.random.RandomState | None = None
    ) -> np.ndarray | pd.DataFrame:
        """Draw `n` rows, in the form and units of the training data.

        For a model fitted with labels, `y` is one class or that of each row; by default they follow the training
        shares. Without a `random_state`, repeating a call repeats its rows.
        """
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=1)
        chance = check_random_state(self.seed_ if random_state is None else random_state)
        codes, rng = self._codes(n, y, chance), Random(int(chance.randint(2**31)))
        n_classes = 0 if self.classes_ is None else len(self.classes_)
        rows = generate(self.generator_, self.judge_, self.tilt_, self.candidates_, n, codes, n_classes, rng)
        rows = rows.clamp_(*self.extent_)
        if isinstance(self.encoder_, TableCode):
            return self.encoder_.inverse(rows, int(chance.randint(2**31)))
        return self.encoder_.inverse(rows)

    def _codes(self, n: int, y: ArrayLike | None, chance: np.random.RandomState) -> torch.Tensor | None:
        if self.classes_ is None or self.class_shares_ is None:
            if y is not None:
                raise ValueError("This GAN was fitted without labels, so it cannot sample a class.")
            return None
        if y is None:
            return torch.tensor(chance.choice(len(self.classes_), n, p=self.class_shares_))
        y = as_array(y)
        if np.shape(y) not in ((), (n,)):
            raise ValueError(f"y must be one label, or {n} of them; got shape {np.shape(y)}.")
        codes = class_codes(self.classes_, np.broadcast_to(y, n))
        if (codes < 0).any() or not self.class_shares_[codes].all():
            raise ValueError(f"y has a label that was not trained on. The classes are {self.classes_}.")
        return torch.tensor(codes)

    def _check(self) -> None:
        for name, options in (("distance", [*DISTANCES]), ("networks", [*NETWORKS])):
            if getattr(self, name) not in options:
                raise ValueError(f"{name} must be one of {options}, got {getattr(self, name)!r}.")
        check_scalar(self.maxent, "maxent", Real, min_val=0, max_val=math.inf, include_boundaries="left")
        for name, least in {"penalty": 0, "candidates": 1, "batch_size": 2, "steps": 1}.items():
            if getattr(self, name) != "auto":
                check_scalar(getattr(self, name), name, Real if name == "penalty" else Integral, min_val=least)
        if self.clip is not None:
            check_scalar(self.clip, "clip", Real, min_val=0, include_boundaries="neither")
            if self.penalty not in ("auto", 0):
                raise ValueError("Give either clip or penalty, not both.")
        elif self.distance == "wasserstein" and self.penalty == 0:
            raise ValueError("A Wasserstein critic needs a penalty above 0, or clip.")
        if self.rates != "auto" and (np.shape(self.rates) != (2,) or not np.greater(self.rates, 0).all()):
            raise ValueError(f"rates must be two positive numbers, for generator and critic; got {self.rates!r}.")


def _classes(labels: ArrayLike, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    y = as_labels(labels)
    if len(y) != n_rows or pd.isna(y).any():
        raise ValueError(f"y needs a label for each of the {n_rows} rows, but it has {pd.notna(y).sum()}.")
    classes = classes_of(y)
    return classes, class_codes(classes, y)
