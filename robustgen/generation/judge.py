"""A last discriminator, whose density ratios choose among generated rows or reweigh real ones."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn.functional import one_hot

from robustgen.core.game import Sample
from robustgen.core.model import Rows
from robustgen.core.random import Random, seeded
from robustgen.distances import JensenShannon
from robustgen.engine import Runtime, train
from robustgen.engine.turns import Draw
from robustgen.games.gan import Comparison
from robustgen.generation.population import Population
from robustgen.generation.recipe import PRESETS, Recipe
from robustgen.networks.generative import ConvCritic, Generator, WaveCritic

TILT_ROWS, TILT_CELLS = 2048, 2**23  # The rows on whose candidates the tilt is fitted, unless they hold more cells.
TILT_RIDGE = 1e-3  # Keeps the tilt finite for a slot that no candidate has.


def fit_judge(draw: Draw, shape: tuple[int, ...], n_classes: int, recipe: Recipe, runtime: Runtime) -> nn.Module:
    """Fit the log density ratio of the first to the second of the two samples that `draw` returns."""
    with seeded(runtime.seed_for("judge")):
        judge = (ConvCritic if recipe.convolutional else WaveCritic)(shape, n_classes)
    steps = math.ceil(recipe.judge_share * recipe.steps)
    train(Comparison(JensenShannon(judge)), draw, {"critic": recipe.judge}, steps, runtime, stage="compare")
    return judge


def density_ratios(real: Rows, fake: Rows, kind: str, gan_steps: int, runtime: Runtime) -> np.ndarray:
    """``(1 − D)/D`` at each `real` row, for a fresh discriminator D of those from the `fake` ones."""
    pools = [runtime.place(rows) for rows in (real, fake)]

    def draw(rng: Random, n: int) -> list[Sample]:
        return [Sample(pool[rng.integers(len(pool), n)]) for pool in pools]

    judge = fit_judge(draw, tuple(real.shape[1:]), 0, replace(PRESETS[kind], steps=gan_steps), runtime)
    return runtime.evaluate(judge, real)[:, 0].clamp_min(-30).double().neg().exp().numpy()


def fit_tilt(generator: Generator, judge: nn.Module, candidates: int, population: Population, rng: Random) -> Tensor:
    """For each class, the linear term to add to the judge's scores so that the chosen rows have the class's mean.

    A judge's small errors otherwise shift the frequencies of levels by a few points. The problem is convex.
    """
    (real, labels), shares = population.sample
    members = torch.ones(len(real), 1) if labels is None else labels
    means = (members.T * shares) @ real / (shares @ members).clamp_min(1e-30)[:, None]
    index = rng.weighted(shares.double().cumsum(0), min(TILT_ROWS, 1 + TILT_CELLS // (candidates * real.shape[1])))
    x, scores = _candidates(generator, judge, candidates, len(index), None if labels is None else labels[index], rng)
    members = members[index]
    x -= members @ means

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        tilt = torch.tensor(flat).float().view_as(means)
        tilted = scores + torch.einsum("cnw,nw->cn", x, members @ tilt)
        gaps = members.T @ torch.einsum("cn,cnw->nw", tilted.softmax(0), x) / len(index)
        loss = tilted.double().logsumexp(0).mean().item() + TILT_RIDGE / 2 * flat @ flat
        return loss, gaps.flatten().numpy() + TILT_RIDGE * flat

    found = minimize(objective, np.zeros(means.numel()), jac=True, method="L-BFGS-B", options={"maxfun": 40})
    return torch.tensor(found.x).float().view_as(means)


@torch.no_grad()
def generate(
    generator: Generator,
    judge: nn.Module | None,
    tilt: Tensor | None,
    candidates: int,
    n: int,
    codes: Tensor | None,
    n_classes: int,
    rng: Random,
) -> Tensor:
    """`n` encoded rows of the classes `codes`, each drawn among its `candidates` by their density ratios."""
    size, parts = max(16, 2**16 // max(16, math.prod(generator.shape))), []
    for start in range(0, n, size):
        count = min(size, n - start)
        labels = None if codes is None else one_hot(codes[start : start + size], n_classes).float()
        if judge is None:
            parts.append(generator(rng.normal(count, generator.noise_size), labels))
            continue
        x, scores = _candidates(generator, judge, candidates, count, labels, rng)
        if tilt is not None:
            scores += (x * (tilt if labels is None else labels @ tilt)).sum(2)
        parts.append(x[torch.multinomial(scores.T.softmax(1), 1, generator=rng.generator)[:, 0], torch.arange(count)])
    return torch.cat(parts)


@torch.no_grad()
def _candidates(
    generator: Generator, judge: nn.Module, candidates: int, n: int, labels: Tensor | None, rng: Random
) -> tuple[Tensor, Tensor]:
    """Rows shaped ``(candidates, n, ...)``, and their log density ratios."""
    labels = None if labels is None else labels.repeat(candidates, 1)
    x = generator(rng.normal(n * candidates, generator.noise_size), labels)
    return x.unflatten(0, (candidates, n)), judge(x, labels).view(candidates, n)
