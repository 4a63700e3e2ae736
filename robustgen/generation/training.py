"""A GAN's fit, from encoded rows to networks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robustgen.core.game import Sample
from robustgen.core.random import Random, seeded
from robustgen.data.rows import Encoder
from robustgen.distances import DISTANCES, Distance, Wasserstein
from robustgen.engine import Pace, Runtime, train
from robustgen.games.gan import GANGame, Moments
from robustgen.generation.judge import fit_judge, fit_tilt
from robustgen.generation.population import Population
from robustgen.generation.recipe import Recipe
from robustgen.generation.table import TableCode
from robustgen.networks.dense import DenseCritic
from robustgen.networks.generative import (
    NETWORKS,
    ConvCritic,
    ConvGenerator,
    DenseGenerator,
    Generator,
    MixedGenerator,
    WaveCritic,
)

MARGIN = 0.25  # Room around a table's range, so that its extremes do not lie where tanh is flat.
TABLE_NOISE = 16
JUDGE_COST = 0.4  # The time of one of the judge's steps, as a share of one of the game's.


class Trained(NamedTuple):
    """A generator, what chooses among its rows (see `judge.generate`), and the history of its game."""

    generator: Generator
    judge: nn.Module | None
    tilt: Tensor | None
    history: list[dict[str, Any]]


def fit_gan(population: Population, encoder: Encoder, recipe: Recipe, runtime: Runtime) -> Trained:
    """Play the game, and then train the judge. The networks end on the CPU."""
    with seeded(runtime.seed_for("networks")):
        game = _game(_generator(population, encoder, recipe), population, recipe)
    pace = Pace(recipe.rates[0], recipe.batch_size, (recipe.momentum, 0.99), cooldown=0.5, average=0.05)
    critic = replace(pace, rate=recipe.rates[1], repeats=5 if recipe.clip else 1, average=0.0)
    paces = {"critic": critic, "witness": critic, "generator": pace}
    draw, static = population.drawn_on(runtime), runtime.holds(population.rows)
    share = 1 - JUDGE_COST * recipe.judge_share
    history = train(
        game, draw, paces, recipe.steps, runtime, stage="gan", callbacks=[game.relax], time_share=share, static=static
    )
    if recipe.candidates == 1:
        return Trained(game.generator.cpu(), None, None, history)

    @torch.no_grad()
    def pair(rng: Random, n: int) -> tuple[Sample, Sample]:
        real = draw(rng, n)
        return real, game.imitate(real, rng)

    judge, generator = fit_judge(pair, encoder.shape, population.n_classes, recipe, runtime).cpu(), game.generator.cpu()
    rng = Random(runtime.seed_for("tilt"))
    tilt = fit_tilt(generator, judge, recipe.candidates, population, rng) if recipe.moments else None
    return Trained(generator, judge, tilt, history)


def _generator(population: Population, encoder: Encoder, recipe: Recipe) -> Generator:
    (low, high), n_classes = population.extent, population.n_classes
    if not isinstance(encoder, TableCode):
        return ConvGenerator(encoder.shape, n_classes, width=NETWORKS[recipe.networks][0]).within(low, high)
    box = low.lerp(high, -MARGIN), high.lerp(low, -MARGIN)
    if not encoder.sizes:
        return DenseGenerator(encoder.shape, n_classes, TABLE_NOISE).within(*box)
    sample, shares = population.sample
    return MixedGenerator(encoder.gates, encoder.sizes, n_classes).within(*box).around(shares @ sample.x)


def _game(generator: Generator, population: Population, recipe: Recipe) -> GANGame:
    shape, n_classes, measure = generator.shape, population.n_classes, DISTANCES[recipe.distance]
    critic: Callable[..., nn.Module]
    if recipe.convolutional:
        critic = partial(ConvCritic, layers=NETWORKS[recipe.networks][1], batch_norm=not recipe.penalty)
    else:
        critic = DenseCritic if recipe.clip else WaveCritic  # Clipped, it would spend its whole slope on the waves.
    distance: Distance
    if measure is Wasserstein:
        distance, smoothing = Wasserstein(critic(shape, n_classes), recipe.clip, recipe.penalty), 0.0
    else:
        distance, smoothing = measure(critic(shape, n_classes, measure.width), recipe.clip), recipe.penalty
    witness = critic(shape, n_classes) if recipe.maxent else None
    moments = Moments(*population.sample) if recipe.moments else None
    return GANGame(generator, distance, smoothing, recipe.maxent, witness, moments)
