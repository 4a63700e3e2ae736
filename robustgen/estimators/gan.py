"""A GAN for tables and images, on any of the distances."""

import math
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, column_or_1d
from torch import Tensor, nn
from torch.nn.functional import one_hot

from robustgen.ball.scored import class_codes
from robustgen.core.game import Sample
from robustgen.core.model import Rows
from robustgen.core.random import Random, seeded
from robustgen.core.stored import storable
from robustgen.data.encoding import fit_encoder
from robustgen.data.rows import sample_rows
from robustgen.distances import DISTANCES, Distance, JensenShannon, Wasserstein
from robustgen.engine import Pace, Runtime, train
from robustgen.engine.turns import Draw
from robustgen.estimators.targets import as_labels, classes_of
from robustgen.fitting.runtime import runtime_for
from robustgen.games.gan import Comparison, GANGame
from robustgen.io.models import Saveable
from robustgen.networks.dense import DenseCritic
from robustgen.networks.generative import NETWORKS, ConvCritic, ConvGenerator, DenseGenerator, Generator, WaveCritic

DEFAULTS: dict[str, dict[str, Any]] = {
    "table": {"steps": 3000, "batch_size": 256, "rates": (1e-3, 1e-3), "candidates": 8},
    "image": {"steps": 8000, "batch_size": 64, "rates": (1e-3, 2e-3), "candidates": 1},
}
PENALTIES = {
    "table": {"discrepancy": 0.1, "js": 0.05, "wasserstein": 1.0},
    "image": {"discrepancy": 0.3, "js": 0.5, "wasserstein": 10.0},
}
MARGIN = 0.25  # Room around a table's range, so that its extremes do not lie where tanh is flat.


@storable("gan", "judge_ generator_ encoder_ extent_ history_ classes_ candidates_ seed_ class_shares_")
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
    random_state: Any = 0

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the distribution of the rows or images `X` or, given class labels `y`, that of each class."""
        self._check()
        weights = None if sample_weight is None else column_or_1d(sample_weight, dtype=np.float64)
        if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("sample_weight must be finite and not negative.")
        encoder = fit_encoder(X, backbone=None, present=None if weights is None else weights > 0)
        rows = encoder.transform(X)
        encoder.inverse(rows[:1])  # Refuse now what could not be sampled later.
        weights = np.ones(len(rows)) if weights is None else weights
        classes, codes = (None, None) if y is None else _classes(y, len(rows))
        n_classes = 0 if classes is None else len(classes)
        defaults: dict[str, Any] = DEFAULTS[encoder.kind] | ({"candidates": 1} if self.maxent else {})
        settings = defaults | {name: getattr(self, name) for name in defaults if getattr(self, name) != "auto"}

        runtime = runtime_for(self, rows, codes, weights)
        extent = _extent(rows, np.flatnonzero(weights))
        with seeded(runtime.seed_for("networks")):
            game = self._game(encoder.kind, extent, n_classes)
        generator = Pace(settings["rates"][0], settings["batch_size"], (0.0, 0.99), cooldown=0.5, average=0.05)
        critic = replace(generator, rate=settings["rates"][1], repeats=5 if self.clip else 1, average=0.0)
        paces = {"critic": critic, "witness": critic, "generator": generator}
        draw, static = weighted_draw(rows, weights, codes, n_classes, runtime), runtime.holds(rows)
        steps, candidates, hooks = settings["steps"], settings["candidates"], [game.relax]
        history = train(game, draw, paces, steps, runtime, stage="gan", callbacks=hooks, time_share=0.9, static=static)

        @torch.no_grad()
        def pair(rng: Random, n: int) -> tuple[Sample, Sample]:
            real = draw(rng, n)
            return real, game.imitate(real, rng)

        self.judge_ = discriminate(pair, encoder.shape, n_classes, steps, runtime).cpu() if candidates > 1 else None
        self.generator_, self.encoder_, self.extent_, self.history_ = game.generator.cpu(), encoder, extent, history
        self.classes_, self.candidates_, self.seed_ = classes, candidates, runtime.seed_for("sample")
        self.class_shares_: Any = None if codes is None else np.bincount(codes, weights) / weights.sum()
        return self

    def sample(self, n: int = 1, y: Any = None, random_state: Any = None) -> Any:
        """Draw `n` rows, in the form and units of the training data.

        For a model fitted with labels, `y` is one class or that of each row; by default they follow the training
        shares. Without a `random_state`, repeating a call repeats its rows.
        """
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=1)
        chance = check_random_state(self.seed_ if random_state is None else random_state)
        codes = self._codes(n, y, chance)
        rng, parts = Random(int(chance.randint(2**31))), []
        size = max(16, 2**16 // max(16, self.extent_[0].numel()))
        for start in range(0, n, size):
            labels = None if codes is None else one_hot(codes[start : start + size], len(self.class_shares_)).float()
            parts.append(self._generate(min(size, n - start), labels, rng).clamp(*self.extent_))
        return self.encoder_.inverse(torch.cat(parts))

    @torch.no_grad()
    def _generate(self, n: int, labels: Tensor | None, rng: Random) -> Tensor:
        labels = None if labels is None else labels.repeat(self.candidates_, 1)
        x = self.generator_(rng.normal(n * self.candidates_, self.generator_.noise_size), labels)
        if self.judge_ is None:
            return x
        chances = self.judge_(x, labels).view(-1, n).T.softmax(1)
        return x[torch.multinomial(chances, 1, generator=rng.generator)[:, 0] * n + torch.arange(n)]

    def _codes(self, n: int, y: Any, chance: np.random.RandomState) -> Tensor | None:
        if self.classes_ is None:
            if y is not None:
                raise ValueError("This GAN was fitted without labels, so it cannot sample a class.")
            return None
        if y is None:
            return torch.tensor(chance.choice(len(self.classes_), n, p=self.class_shares_))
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

    def _game(self, kind: str, extent: Tensor, n_classes: int) -> GANGame:
        shape, measure = tuple(extent.shape[1:]), DISTANCES[self.distance]
        if self.networks != "auto" and kind != "image":
            raise ValueError(f"networks={self.networks!r} is convolutional, so X must hold images.")
        usual = 0.0 if self.clip else PENALTIES[kind][self.distance]
        penalty = usual if self.penalty == "auto" else float(self.penalty)
        low, high = extent
        generator: Generator
        critic: Callable[..., nn.Module]
        if kind == "table":
            generator = DenseGenerator(shape, n_classes, 16).within(low.lerp(high, -MARGIN), high.lerp(low, -MARGIN))
            critic = DenseCritic if self.clip else WaveCritic  # Clipped, it would spend its whole slope on the waves.
        else:
            width, layers = NETWORKS[self.networks]
            generator = ConvGenerator(shape, n_classes, width=width).within(low, high)
            critic = partial(ConvCritic, layers=layers, batch_norm=not penalty)
        distance: Distance
        if measure is Wasserstein:
            distance, smoothing = Wasserstein(critic(shape, n_classes), self.clip, penalty), 0.0
        else:
            distance, smoothing = measure(critic(shape, n_classes, measure.width), self.clip), penalty
        return GANGame(generator, distance, smoothing, self.maxent, critic(shape, n_classes) if self.maxent else None)


def weighted_draw(rows: Rows, weights: np.ndarray, codes: np.ndarray | None, n_classes: int, runtime: Runtime) -> Draw:
    """Draws a `Sample` of `rows` in proportion to their `weights`, with labels if there are class `codes`."""
    placed, cumulative = runtime.place(rows), torch.tensor(weights.cumsum(), device=runtime.device)
    labels = None if codes is None else torch.tensor(codes, device=runtime.device)

    def draw(rng: Random, n: int) -> Sample:
        index = rng.weighted(cumulative, n)
        return Sample(placed[index], None if labels is None else one_hot(labels[index], n_classes).float())

    return draw


def discriminate(draw: Draw, shape: tuple[int, ...], n_classes: int, gan_steps: int, runtime: Runtime) -> nn.Module:
    """Fit the log density ratio of the first to the second of the two samples that `draw` returns."""
    network, batch_size = (ConvCritic, 64) if len(shape) > 1 else (WaveCritic, 256)
    with seeded(runtime.seed_for("judge")):
        judge = network(shape, n_classes)
    paces = {"critic": Pace(5e-3, batch_size, cooldown=0.5)}
    train(Comparison(JensenShannon(judge)), draw, paces, math.ceil(gan_steps / 4), runtime, stage="compare")
    return judge


def _classes(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    y = as_labels(y)
    if len(y) != n_rows or pd.isna(y).any():
        raise ValueError(f"y needs a label for each of the {n_rows} rows, but it has {pd.notna(y).sum()}.")
    classes = classes_of(y)
    return classes, class_codes(classes, y)


def _extent(rows: Rows, present: np.ndarray) -> Tensor:
    """The least and greatest value of each column, stacked; all pixels share theirs."""
    sample = rows[torch.tensor(sample_rows(present, math.prod(rows.shape[1:]), 0))]
    ends = sample.aminmax(dim=0 if sample.ndim == 2 else None)
    return torch.stack([end.expand(rows.shape[1:]) for end in ends])
