"""Asking a quick network whether some features matter. It finds patterns in several at once, which no test foresees."""

import math

import torch
from torch import Tensor

from robustgen.ball import WassersteinBall
from robustgen.core.game import Sample
from robustgen.core.random import Random, seeded
from robustgen.engine import Pace, Runtime, train
from robustgen.games.robust import RobustGame
from robustgen.networks.classifiers import Ramps, StackedMLP

HIDDEN, PACE = (96, 96), Pace(2e-2, 384, weight_decay=0.05, warmup=0.08, average=0.1, orthogonal=2.0)
PASSES = 24  # About as many as a fit of an intricate table makes.
HELD = 0.2  # The share of the rows on which it is asked.
SIGNIFICANT = 3.0  # Standard errors.
TIME_SHARE = 0.1


def relies_on(features: Tensor, x: Tensor, signal: Tensor, runtime: Runtime) -> bool:
    """Whether a network predicts the `signal` of unseen rows worse once a mask of their `features` is shuffled.

    The rows must be in random order.
    """
    held = round(HELD * len(x))
    seen, wanted = x[held:].to(runtime.device), signal[held:].to(runtime.device)
    with seeded(runtime.seed_for("probe")):
        network = StackedMLP(Ramps(x.shape[1], 0), HIDDEN, signal.shape[1], 1)

    def draw(rng: Random, n: int) -> Sample:
        index = rng.integers(len(seen), n)
        return Sample(seen[index], wanted[index])

    game = RobustGame(network, None, None, WassersteinBall(0), 0, loss=_errors)
    steps = math.ceil(PASSES * len(x) / PACE.batch_size)
    train(game, draw, {"classifier": PACE}, steps, runtime, stage="probe", time_share=TIME_SHARE)
    own, shuffled = (
        _errors(runtime.evaluate(network, rows), signal[:held])
        for rows in (x[:held], torch.where(features, x[:held].roll(1, 0), x[:held]))
    )
    return bool((shuffled - own).mean() > SIGNIFICANT * (shuffled - own).std() / held**0.5)


def _errors(outputs: Tensor, signal: Tensor) -> Tensor:
    return (outputs - signal).square().mean(1)
