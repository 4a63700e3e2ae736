"""The two stages of a robust fit: members blind to a fold rectify the centre, then learn from all of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from robustgen.core.game import Sample
from robustgen.core.random import Random
from robustgen.engine import Callback, train
from robustgen.fitting.centre import Centre, Review
from robustgen.fitting.recipe import Recipe, Stage
from robustgen.networks.classifiers import Members
from robustgen.networks.movers import Mover
from robustgen.noise.posterior import Audit


def play(
    recipe: Recipe, centre: Centre, static: bool, callbacks: Sequence[Callback]
) -> tuple[Audit, list[dict[str, Any]]]:
    """Train the recipe's game, leave it calibrated on the CPU, and return the audit and the history."""
    game, runtime, (rectify, finish) = recipe.game, centre.runtime, recipe.stages

    def run(stage: Stage, weights: Tensor, callbacks: Sequence[Callback]) -> list[dict[str, Any]]:
        cumulative = weights.cumsum(1).to(runtime.device)
        game.to(runtime.device).ball = stage.ball
        if isinstance(game.generator, Mover):
            game.generator.aim(*stage.moves)

        def draw(rng: Random, n: int) -> Sample:  # Row r is for member r % size. Mixup needs them in pairs.
            index = rng.weighted(cumulative, n + n % 2).flatten()
            return Sample(stage.augment(centre.read[index], rng), centre.targets.index_select(0, index))

        options: dict[str, Any] = {"stage": stage.name, "time_share": stage.time_share, "static": static}
        return train(game, draw, stage.paces, stage.steps, runtime, callbacks=callbacks, **options)

    blind = (centre.folds != torch.arange(game.classifier.size)[:, None]) * centre.weights
    blind[blind.sum(1) == 0] = centre.weights  # With so few groups, a member would have nothing to learn from.
    history = run(rectify, blind, [centre, *callbacks])
    found = centre.update(game.classifier, centre.survey.overlap)
    if recipe.survivors < game.classifier.size:
        game.classifier = game.classifier.first(recipe.survivors)
    before = _margin(game.classifier, centre)
    review = Review(centre, found, recipe.reviews) if recipe.reviews and centre.rectify else None
    later = run(finish, centre.weights.expand(game.classifier.size, -1), [review, *callbacks] if review else callbacks)
    history += [entry | {"step": entry["step"] + history[-1]["step"]} for entry in later]
    if not found.informative and not found.labels.trusted.any():
        game.classifier.scale.fill_(0.01 / _margin(game.classifier, centre))  # Enough to break ties.
        game.classifier.shift.copy_(torch.from_numpy(found.labels.shares).log() + centre.offset)
    elif review:
        found = review.audit(game.classifier)
    elif centre.rectify:
        # The temperature can only be measured out of sample, before the last stage: undo what that stage added.
        game.classifier.scale.fill_(_sharpness(centre.scores, found) * before / _margin(game.classifier, centre))
    game.cpu()
    return found, history


def _margin(classifier: Members, centre: Centre) -> float:
    """How far the likeliest class's logit lies above the next, on average."""
    best, second = centre.runtime.evaluate(classifier, centre.survey.sample[:1000]).topk(2).values.T
    return float((best - second).mean()) + 1e-6


def _sharpness(scores: Tensor, found: Audit) -> float:
    """The factor on out-of-sample logits that best predicts the true labels."""
    every = 1 + scores.numel() // 200_000
    logits, posterior = scores[:, ::every], torch.from_numpy(found.posterior[:, ::every])
    weights = torch.from_numpy(found.labels.weights * (found.labels.given >= 0))[::every]

    def loss(power: float) -> float:
        return power**2 - float(((logits * np.exp(power)).log_softmax(0) * posterior).sum(0) @ weights)

    return float(np.exp(minimize_scalar(loss, bounds=(-1.5, 1.5), options={"xatol": 0.01}).x))
