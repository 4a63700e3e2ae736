"""The two stages of a robust fit: members blind to a fold rectify the centre, then learn from all of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from robustgen.core.game import Sample
from robustgen.core.model import Selected
from robustgen.core.random import Random
from robustgen.engine import Callback, Progress, Runtime, train
from robustgen.estimators.recipe import Recipe, Stage
from robustgen.estimators.survey import Survey
from robustgen.networks.classifiers import Members
from robustgen.networks.movers import Mover
from robustgen.noise.model import OVERLAP
from robustgen.noise.posterior import Audit, audit

BLEND = 0.5  # A full step to each new posterior lets the network feed on its own mistakes.
WARM = 0.38  # The share of the first stage after which the members know enough to judge labels.


class Centre(nn.Module):
    """The rows with their label posterior, which, as a callback, it keeps up to date.

    Attributes
    ----------
    targets : what the classifier learns, shaped ``(n, n_classes)``: the given labels, unless `rectify`
    scores : each row's log-probabilities from the member that is blind to it, shaped ``(n_classes, n)``
    held_out : the pooled probabilities of the first round. Later ones are a little better, but the members have by then
        learned from targets that echo their own fold's labels
    offset : what class weights add to the classifier's logits
    """

    targets: Tensor
    scores: Tensor
    held_out: Tensor
    rounds: Tensor

    def __init__(self, survey: Survey, recipe: Recipe, rectify: bool, runtime: Runtime) -> None:
        super().__init__()
        self.survey, self.rectify, self.runtime, labels = survey, rectify, runtime, survey.labels
        self.n_rounds, class_weights = recipe.rounds if rectify else 0, recipe.game.class_weights
        self.offset = torch.zeros(labels.n_classes) if class_weights is None else class_weights.log()
        self.folds = torch.from_numpy(labels.folds(recipe.game.classifier.size, runtime.seed_for("folds")))
        self.weights = torch.from_numpy(labels.weights * np.where(labels.given < 0, 0.5 * rectify, 1.0))
        self.read = runtime.place(survey.rows)
        given = torch.from_numpy(labels.given)[:, None] == torch.arange(labels.n_classes)
        self.register_buffer("targets", given.float().to(runtime.device))
        self.register_buffer("scores", torch.zeros(labels.n_classes, len(given)))
        self.register_buffer("held_out", torch.zeros_like(self.scores))
        self.register_buffer("rounds", torch.zeros((), dtype=torch.long))

    def __call__(self, progress: Progress) -> None:
        if self.rounds < self.n_rounds and progress.done >= WARM + (1 - WARM) * self.rounds / self.n_rounds:
            self.update(progress.averaged["classifier"])  # type: ignore[arg-type]

    def update(self, classifier: Members, overlap: float = OVERLAP) -> Audit:
        """Pool the members' out-of-sample logits with the other views, and move the targets toward the posterior."""
        survey = self.survey
        for fold in self.folds.unique().tolist():
            inside = torch.nonzero(self.folds == fold)[:, 0]
            logits = self.runtime.evaluate(classifier.member(fold), Selected(self.read, inside.to(self.runtime.device)))
            self.scores[:, inside] = (logits - self.offset).log_softmax(1).T
        seed, sceptical = self.runtime.seed_for("noise"), survey.audit is not None and not survey.audit.informative
        found = audit(survey.views, self.scores.numpy(), survey.labels, survey.rows, seed, overlap, sceptical)
        if not self.rounds:
            self.held_out.copy_(torch.from_numpy(found.prior))
        if self.rectify:
            posterior = torch.from_numpy(found.posterior).T.to(self.runtime.device)
            self.targets.lerp_(posterior, BLEND if self.rounds else 1.0)
        self.rounds += 1
        return replace(found, prior=self.held_out.numpy())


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
    found = centre.update(game.classifier, 0.0 if centre.survey.decisive else OVERLAP)
    if recipe.survivors < game.classifier.size:
        game.classifier = game.classifier.first(recipe.survivors)
    before = _margin(game.classifier, centre)
    later = run(finish, centre.weights.expand(game.classifier.size, -1), callbacks)
    history += [entry | {"step": entry["step"] + history[-1]["step"]} for entry in later]
    if not found.informative and not found.labels.trusted.any():
        game.classifier.scale.fill_(0.01 / _margin(game.classifier, centre))  # Enough to break ties.
        game.classifier.shift.copy_(torch.from_numpy(found.labels.shares).log() + centre.offset)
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
