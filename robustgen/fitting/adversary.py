"""Building G and D, and the ball that holds them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor, nn

from robustgen.ball import WassersteinBall
from robustgen.core.examples import Examples
from robustgen.distances import DISTANCES, Distance, Wasserstein
from robustgen.engine import Pace
from robustgen.fitting.recipe import Recipe
from robustgen.fitting.subgroups import tilts_for
from robustgen.fitting.survey import Survey
from robustgen.games.damage import Damage
from robustgen.games.robust import RobustGame
from robustgen.networks.classifiers import Members, two_valued
from robustgen.networks.conditional import MixtureGenerator
from robustgen.networks.dense import DenseCritic
from robustgen.networks.generative import ConvCritic, ConvGenerator
from robustgen.networks.movers import Mover
from robustgen.tasks.base import Task, Verdict

# The shares of the rows that have stale and imprecise cells, in the smoothest tables and the most intricate. More than
# this costs accuracy on whole rows.
STALE_ROWS, JITTERED_ROWS = (0.12, 0.06), (0.1, 0.03)
SCARCE_STALE_ROWS = (1.0, 0.3)  # Where rows are scarce, stale cells keep C from learning them by heart.
STALE_CELLS, JITTER = 0.1, 0.3  # In such a row: the share of its cells, and the noise in standard deviations.
# How far a blend may reach, in distances between neighbours: if the labels are sure, and if this share of their entropy
# is in doubt.
BLENDS, DOUBTFUL = (0.7, 1.5), 0.08
KEEN = 4  # From this many automatic radii on, the game is played in full.
LONGER = (1.0, 2.5)  # What the last stage's steps are multiplied by, from the automatic radius to there.
SELDOM = (16, 1)  # Likewise, the steps between those in which C faces G. Short moves would not repay their time.
G_WAITS = 4  # G learns once in this many of those. D's turns are rarer still, unless the user sets its weight.
LINEAR_PACE = Pace(0.05, 1024)  # A batch's budget goes to one row, and must carry it far beyond its margin.
IMAGE_GAN, FLAT_GAN = Pace(5e-4, 64, (0.5, 0.99)), Pace(1e-3, 128, (0.5, 0.99))  # For the conditional G and its D.
HELD_BACK: dict[str, Any] = {"rate": 2e-3, "batch_size": 64, "every": 2, "weight_decay": 1.0, "average": 0.5}
GAN_STEPS = 1.5  # A factor on the steps of flat rows,
G_RATE = 0.02  # and on the rate of their G, which starts near the data and wanders off if D cannot keep up.
LABEL_GAIN = 6  # One label among many other inputs would go unheard for a long time.
MULTIPLIERS = {"transport": 0.1, "conditional": 50.0}


@dataclass(frozen=True)
class Adversary:
    """The players that oppose C, if there are any, with their paces and their ball.

    Attributes
    ----------
    recipe : the one that was asked for, with the steps and the pace that C needs against these players
    keenness : how much of the game is played, from 0 at the automatic radius to 1
    damaging : whether cells are damaged at random too
    """

    ball: WassersteinBall
    survey: Survey
    recipe: Recipe
    task: Task
    generator: nn.Module | None = None
    distance: Distance | None = None
    paces: dict[str, Pace] = field(default_factory=dict)
    keenness: float = 1.0
    damaging: bool = False

    @classmethod
    def of(cls, recipe: Recipe, survey: Survey, task: Task, classifier: Members) -> Self:
        settings, scales, images = recipe.settings, survey.geometry.scales, survey.examples.form == "image"
        usual = survey.geometry.push
        widest = usual if settings.box is None else settings.box.diagonal(scales)
        ball = WassersteinBall(
            widest if settings.radius == "auto" else settings.radius,
            math.inf if settings.label_cost == "auto" else settings.label_cost,
            "standardised pixels" if images else "standardised features, each scaled by its importance",
            None if settings.tolerances is None else dict(settings.tolerances),
        )
        nobody = cls(ball, survey, recipe, task)
        if not ball.radius:
            return nobody
        if settings.generator == "conditional":
            return nobody._conditional()
        return nobody._transport(ball.radius / usual, isinstance(classifier.member(0), nn.Linear))

    def _transport(self, radii: float, linear: bool) -> Self:
        """A `Mover` for a radius that is `radii` times the automatic one. The wider, the more work it is given."""
        recipe, survey, box = self.recipe, self.survey, self.recipe.settings.box
        shape, n_outputs = tuple(survey.sample.shape[1:]), self.task.n_outputs
        if box is not None:
            generator: Mover = box.mover(shape, n_outputs, survey.geometry.scales)
        else:
            generator = Mover(shape, n_outputs, self.ball.label_cost < math.inf, bounded=not linear)
        free = box is None and not linear  # A linear C cannot tell damaged rows, so whole ones would pay for them.
        keenness = float(np.interp(radii, (1, KEEN), (0, 1))) if free else 1.0
        opposed = round(1 / np.interp(keenness, (0, 1), np.reciprocal(SELDOM, dtype=float)))
        every, heeded = G_WAITS * opposed, recipe.settings.multiplier != "auto"
        paces = {
            "generator": Pace(1e-2, recipe.pace.batch_size // 4, every=every),
            "critic": Pace(1e-2, 64, (0.5, 0.99), every=1 if heeded else 2 * every),
        }
        recipe = _with_longer_finish(recipe, float(np.interp(keenness, (0, 1), LONGER)))
        return replace(
            self,
            recipe=replace(recipe, pace=LINEAR_PACE if linear else replace(recipe.pace, opposed=opposed)),
            generator=generator,
            distance=_distance(recipe, shape, n_outputs, survey.examples.form == "image"),
            paces=paces,
            keenness=keenness,
            # A number is read off its features finely, so damage cost regression a tenth of its accuracy.
            damaging=free and survey.examples.form == "table" and self.task.kind != "numbers",
        )

    def _conditional(self) -> Self:
        """The paper's G, which makes rows from noise. On images C is held back, or it would learn their quirks."""
        recipe, survey, images = self.recipe, self.survey, self.survey.examples.form == "image"
        shape, n_outputs = tuple(survey.sample.shape[1:]), self.task.n_outputs
        if images:
            generator: nn.Module = ConvGenerator(shape, n_outputs).within(*survey.sample.aminmax(dim=0))
            gan, pace, steps = IMAGE_GAN, replace(recipe.pace, **HELD_BACK), recipe.steps
        else:
            rows = survey.examples.some(len(survey.sample), 0)
            x, classes = survey.examples.rows[torch.from_numpy(rows)], torch.from_numpy(survey.examples.given[rows])
            generator = MixtureGenerator.of(x, classes, n_outputs)
            gan, pace, steps = FLAT_GAN, recipe.pace, GAN_STEPS * recipe.steps
        return replace(
            self,
            recipe=replace(recipe, pace=pace, steps=steps, mixup=0.0),
            generator=generator,
            distance=_distance(recipe, shape, n_outputs, images),
            paces={
                "critic": replace(gan, repeats=2),
                "generator": replace(gan, rate=gan.rate * (1 if images else G_RATE)),
            },
        )

    def game(self, classifier: Members, verdict: Verdict | None = None) -> RobustGame:
        """The game of the first stage or, given its `verdict`, of the last.

        A `Mover` waits for the last, since the members judge labels best on unmoved rows. Before that, features are
        only swapped, where they are so many that C would learn wrong labels by heart.
        """
        settings, survey, task, moving = self.recipe.settings, self.survey, self.task, isinstance(self.generator, Mover)
        multiplier = MULTIPLIERS[settings.generator] if settings.multiplier == "auto" else settings.multiplier
        # Where neighbours are far closer than other rows, a blend would land among rows of a third class.
        reach = BLENDS[0] if task.kind != "classes" else np.interp(_doubt(verdict), (0, DOUBTFUL), BLENDS)
        mixup = min(self.recipe.mixup, float(reach) * survey.geometry.near / survey.geometry.apart)
        if moving and verdict is None:
            wide = survey.examples.form == "vector" and not self.recipe.teaching
            swapping = task.kind == "classes" and (wide or survey.scarce)
            swaps = Damage(1.0, STALE_CELLS, 0.0, survey.sample[0]) if swapping else None
            return RobustGame(classifier, None, None, self.ball, 0, mixup, task.class_weights, task.loss, damage=swaps)
        if moving:  # A blend of two moved rows is nearer to the data than either, which undoes G's work.
            mixup *= 1 - self.keenness
        return RobustGame(
            classifier,
            self.generator,
            self.distance,
            self.ball,
            multiplier,
            mixup,
            task.class_weights,
            task.loss,
            damage=_damage(survey) if self.damaging else None,
            tilts=None if verdict is None else _tilts(survey.examples, verdict),
        )


def _with_longer_finish(recipe: Recipe, factor: float) -> Recipe:
    """`recipe` with `factor` times the steps in its last stage, unless the user chose the steps."""
    total = recipe.first_share + factor * (1 - recipe.first_share)
    return replace(recipe, steps=recipe.steps * total, first_share=recipe.first_share / total)


def _doubt(verdict: Verdict | None) -> float:
    """The entropy that is left in the label posterior, as a share of that of the classes."""
    if verdict is None:
        return 1.0
    return float(entr(verdict.posterior.clip(0, 1)).sum(1).mean() / (entr(verdict.posterior.mean(0)).sum() + 1e-9))


def _tilts(examples: Examples, verdict: Verdict) -> Tensor | None:
    return None if examples.subgroups is None else torch.from_numpy(tilts_for(examples, verdict)[examples.subgroups])


def _damage(survey: Survey) -> Damage:
    """No row has an indicator between its two values, so those are never jittered."""
    sample, intricacy = survey.sample, survey.intricacy
    stale, jittered = (float(np.interp(intricacy, (0, 1), shares)) for shares in (STALE_ROWS, JITTERED_ROWS))
    stale = max(stale, survey.scarcity * float(np.interp(intricacy, (0, 1), SCARCE_STALE_ROWS)))
    return Damage(stale, STALE_CELLS, jittered, JITTER * sample.std(0, correction=0) * ~two_valued(sample))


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
