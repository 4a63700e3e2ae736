"""Building G and D, and the ball that holds them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from robustgen.ball import WassersteinBall
from robustgen.distances import DISTANCES, Distance, Wasserstein
from robustgen.engine import Pace
from robustgen.fitting.recipe import Recipe
from robustgen.fitting.survey import Survey
from robustgen.games.robust import RobustGame
from robustgen.networks.classifiers import Members, two_valued
from robustgen.networks.dense import DenseCritic
from robustgen.networks.generative import ConvCritic, ConvGenerator, DenseGenerator
from robustgen.networks.movers import Mover
from robustgen.tasks.base import Task

PUSH, FARTHEST = 0.03, 3.0  # The automatic radius is this share of the distance between neighbours, up to a limit.
SWAP, MAX_SWAP = 0.3, 0.1  # The share of the features that are swapped, for each unit of doubt in the labels.
LABEL_GAIN = 6  # One label among many other inputs would go unheard for a long time.
MULTIPLIERS = {"transport": 0.1, "conditional": 50.0}


def adapted(recipe: Recipe, images: bool) -> Recipe:
    """The recipe as its adversary needs it. A conditional G must learn the data itself, which takes a whole GAN's
    training, while C is held back, or it would learn the quirks of G's rows."""
    if recipe.settings.generator != "conditional" or recipe.settings.radius == 0:
        return recipe
    pace = replace(recipe.pace, rate=min(recipe.pace.rate, 2e-3), batch_size=64, every=2, weight_decay=1.0, average=0.5)
    return replace(recipe, pace=pace, steps=recipe.steps if images else max(2000, 6 * recipe.steps), mixup=0.0)


@dataclass(frozen=True)
class Adversary:
    """The players that oppose C, if there are any, with their paces and their ball."""

    generator: nn.Module | None
    distance: Distance | None
    paces: dict[str, Pace]
    ball: WassersteinBall
    survey: Survey
    recipe: Recipe
    task: Task

    @classmethod
    def of(cls, recipe: Recipe, survey: Survey, task: Task, classifier: Members) -> Self:
        settings, sample, images = recipe.settings, survey.sample, survey.examples.form == "image"
        shape, usual = tuple(sample.shape[1:]), PUSH * min(survey.geometry.near, FARTHEST)
        ball = WassersteinBall(
            usual if settings.radius == "auto" else settings.radius,
            math.inf if settings.label_cost == "auto" else settings.label_cost,
            "standardised pixels" if images else "standardised features, each scaled by its importance",
        )
        if not ball.radius:
            return cls(None, None, {}, ball, survey, recipe, task)
        generator: nn.Module
        if settings.generator == "transport":
            linear = isinstance(classifier.member(0), nn.Linear)
            generator = Mover(shape, task.n_outputs, ball.label_cost < math.inf, not linear)
            every = 12 if ball.radius == usual else 2  # Another radius than the usual calls for a keener adversary.
            paces = {
                "generator": Pace(1e-2, recipe.pace.batch_size // 2, every=every),
                "critic": Pace(5e-3, 32, (0.5, 0.99), every=3 * every),
            }
        else:
            generator = (ConvGenerator if images else DenseGenerator)(shape, task.n_outputs).within(
                *sample.aminmax(dim=0)
            )
            if isinstance(generator, DenseGenerator):
                _amplify_labels(generator.layers[0], task.n_outputs)
            gan = Pace(5e-4 if images else 2e-3, 64, (0.5, 0.99))
            paces = {"critic": replace(gan, repeats=2), "generator": gan}
        return cls(generator, _distance(recipe, shape, task.n_outputs, images), paces, ball, survey, recipe, task)

    def game(self, classifier: Members, rectifying: bool) -> RobustGame:
        """The game of one stage. While labels are in doubt, swaps of features keep C from learning rows by heart."""
        settings, ball, geometry = self.recipe.settings, self.ball, self.survey.geometry
        doubt = self.survey.doubt if self.task.kind == "classes" else 0.0
        if isinstance(self.generator, Mover):
            swap = min(MAX_SWAP, SWAP * doubt) * rectifying
            self.generator.aim(swap, 1.5 * ball.radius * _directions(self.survey.sample))
            ball = replace(ball, radius=ball.radius + _cost_of_swaps(self.survey.sample, swap))
        multiplier = MULTIPLIERS[settings.generator] if settings.multiplier == "auto" else settings.multiplier
        # Where neighbours are far closer than other rows, a blend would land among rows of a third class.
        mixup = min(self.recipe.mixup, (0.7 + min(0.8, 10 * doubt)) * geometry.near / geometry.apart)
        weights = self.task.class_weights
        return RobustGame(classifier, self.generator, self.distance, ball, multiplier, mixup, weights, self.task.loss)


def _cost_of_swaps(sample: Tensor, swap: float) -> float:
    squares = (sample[:1000] - sample[:1000].roll(1, 0)).square().flatten(1)
    drawn = torch.rand(squares.shape, generator=torch.Generator().manual_seed(0)) < swap
    return float((squares * drawn).sum(1).sqrt().mean())


def _directions(sample: Tensor) -> Tensor:
    """How a push of length 1 is shared among the features. No row has an indicator between its two values."""
    movable = sample.std(0, correction=0) * ~two_valued(sample)
    movable = movable if movable.any() else sample.std(0, correction=0) + 1e-6
    return movable / movable.norm()


def _distance(recipe: Recipe, shape: tuple[int, ...], n_outputs: int, images: bool) -> Distance | None:
    if recipe.settings.distance == "transport":
        return None
    kind = DISTANCES[recipe.settings.distance]
    if images:
        return kind(ConvCritic(shape, n_outputs, kind.width))
    critic = DenseCritic(
        shape, n_outputs, kind.width, (64,) if recipe.settings.generator == "transport" else (128, 128)
    )
    _amplify_labels(critic.layers[0], n_outputs)
    return Wasserstein(critic, penalty=1.0) if kind is Wasserstein else kind(critic)


@torch.no_grad()
def _amplify_labels(layer: nn.Module, n_outputs: int) -> None:
    layer.get_parameter("weight")[:, -n_outputs:] *= LABEL_GAIN
