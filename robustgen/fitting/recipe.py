"""The defaults of `RobustClassifier`: its players, their paces and the length of training, all from the data."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustgen.ball import WassersteinBall
from robustgen.core.random import Random
from robustgen.data.augment import augment
from robustgen.distances import DISTANCES, Distance, Wasserstein
from robustgen.engine import Pace
from robustgen.fitting.geometry import two_valued
from robustgen.fitting.survey import Survey, ramps_for
from robustgen.games.robust import RobustGame
from robustgen.networks.classifiers import Committee, ConvNet, Members, StackedMLP
from robustgen.networks.dense import DenseCritic
from robustgen.networks.generative import ConvCritic, ConvGenerator, DenseGenerator
from robustgen.networks.movers import Mover

MANY_ROWS = 30_000  # From here on, one wide network serves better than several narrow ones.
WARM = 0.38  # The share of the first stage after which the members know enough to judge labels.


@dataclass(frozen=True)
class Stage:
    """One call of the engine. Batch sizes count the rows of one member, and `moves` is for `Mover.aim`."""

    name: str
    steps: int
    time_share: float
    paces: dict[str, Pace]
    ball: WassersteinBall
    moves: tuple[float, Tensor]
    augment: Callable[[Tensor, Random], Tensor]


@dataclass(frozen=True)
class Recipe:
    """A game, and how to play it.

    Attributes
    ----------
    rounds, reviews : the shares of the first stage, and of the second, after which the centre is rectified
    survivors : how many members go on to the second stage, and serve the predictions
    foreign : whether a step runs the user's code
    """

    game: RobustGame
    stages: tuple[Stage, Stage]
    rounds: list[float]
    reviews: list[float]
    survivors: int
    foreign: bool


def plan(settings: Any, survey: Survey, class_weights: Tensor | None, gpu: bool) -> Recipe:
    """Build the game that the `settings` of a `RobustClassifier` ask for."""
    sample, n_rows, n_classes = survey.sample, len(survey.rows), survey.labels.n_classes
    shape, images = tuple(sample.shape[1:]), sample.ndim > 2
    own = callable(settings.classifier) and not hasattr(settings.classifier, "fit")
    classifier = _own(settings.classifier, sample, n_classes) if own else _default(sample, n_rows, n_classes, gpu)
    pace, steps = _schedule(n_rows, n_classes, images, gpu)
    if own:  # Nothing is known of its depth or its initial weights, so go gently.
        pace, steps = replace(pace, rate=min(pace.rate, 4e-3)), steps * (1 if images else 3)
    every = 12 if settings.radius == "auto" else 2  # A radius of the user's own calls for a keener adversary.
    paces = {
        "generator": Pace(1e-2, pace.batch_size // 2, every=every),
        "critic": Pace(5e-3, 32, (0.5, 0.99), every=3 * every),
    }

    mixup = _mixup(survey) * settings.mixup
    label_cost = math.inf if settings.label_cost == "auto" else settings.label_cost
    generator: nn.Module | None = None
    multiplier = 0.1
    if settings.radius != 0 and settings.generator == "transport":
        generator = Mover(shape, n_classes, label_cost < math.inf, not isinstance(classifier.member(0), nn.Linear))
    elif settings.radius != 0:  # G must learn the data itself, which takes a whole GAN's training.
        generator = (ConvGenerator if images else DenseGenerator)(shape, n_classes).within(
            sample.amin(0), sample.amax(0)
        )
        gan = Pace(2e-3 / (4 if images else 1), 64, (0.5, 0.99))
        if isinstance(generator, DenseGenerator):
            _amplify_labels(generator.layers[0], n_classes)
        paces = {"critic": replace(gan, repeats=2), "generator": gan}
        # C is held back, or it would learn the quirks of G's rows.
        pace = replace(pace, rate=min(pace.rate, 2e-3), batch_size=64, every=2, weight_decay=1.0, average=0.5)
        multiplier, steps, mixup = 50.0, steps if images else max(2000, 6 * steps), 0.0
    distance = None if generator is None else _distance(settings, shape, n_classes)
    multiplier = multiplier if settings.multiplier == "auto" else settings.multiplier
    usual_steps = round(steps)
    steps = usual_steps if settings.steps == "auto" else settings.steps

    space = "standardised pixels" if images else "standardised features, each scaled by its importance"
    single = isinstance(classifier, Committee) or classifier.size == 2
    first = max(1, round(steps * (0.45 if images else _by_doubt(survey, 0.45, 0.6))))

    def stage(name: str, steps: int, time_share: float, doubt: float, warps: float, **slopes: Any) -> Stage:
        radius, swap, reach = _moves(settings.radius, survey, doubt)
        ball = WassersteinBall(radius, label_cost, space)
        all_paces = {name: replace(each, **slopes) for name, each in (paces | {"classifier": pace}).items()}
        return Stage(
            name, steps, time_share, all_paces, ball, (swap, reach), _augmenter(settings.augment, shape, n_rows, warps)
        )

    stages = (
        stage("rectify", first, 0.6, survey.doubt, 1.0, warmup=0.08),
        stage("finish", max(1, steps - first), 0.95, 0.0, 0.5, warmup=0.02, cooldown=1.0),
    )
    game = RobustGame(classifier, generator, distance, stages[0].ball, multiplier, mixup, class_weights)
    warm = WARM * min(1, usual_steps / steps)  # Left longer with the given labels, members would learn them by heart.
    rounds = np.linspace(warm, 1, int(np.clip(steps // 250, 2, 8)), endpoint=False).tolist()
    passes = stages[1].steps * pace.batch_size / n_rows
    reviews = np.linspace(0, 1, int(np.clip(passes / 2, 4, 50)), endpoint=False)[1:].tolist() if images else []
    return Recipe(game, stages, rounds, reviews, 1 if single else classifier.size, own or callable(settings.augment))


def _schedule(n_rows: int, n_classes: int, images: bool, gpu: bool) -> tuple[Pace, float]:
    """The classifier's pace and the number of steps."""
    size = n_rows / 4000
    if images:
        batch = 256 if gpu and n_rows > MANY_ROWS else 64
        pace = Pace(3e-3, batch, weight_decay=0.05, average=0.1)
        return pace, (2400 if gpu and n_rows > MANY_ROWS else 1500) * size**0.75
    batch = int(np.clip(224 * size ** (1 / 3), 48, 512)) // 16 * 16
    steps = 330 * size ** (0.3 if size < 1 else 0.75) * (min(n_classes, 30) / 5) ** 0.2
    rate = 2e-2 * np.clip(size**-0.6, 0.15, 1)
    return Pace(rate, batch, weight_decay=0.05 if n_rows < MANY_ROWS else 0.2, average=0.1), min(
        steps, 15 * n_rows**0.5
    )


def _by_doubt(survey: Survey, clean: float, noisy: float) -> float:
    return float(np.interp(survey.doubt, [0, 0.08], [clean, noisy]))


def _mixup(survey: Survey) -> float:
    """The largest share of a second row in a blend. Plentiful rows need less, and blended pixels are unlike any."""
    n_rows, shape = len(survey.rows), survey.sample.shape[1:]
    most = 0.5 * min(1, 20_000 / n_rows) if len(shape) == 1 else 0.1 * (shape[0] == 3 or n_rows < MANY_ROWS)
    # Where neighbours are far closer than other rows, a blend would land among rows of a third class.
    return min(most, _by_doubt(survey, 0.7, 1.5) * survey.geometry.near / survey.geometry.apart)


def _moves(radius: Any, survey: Survey, doubt: float) -> tuple[float, float, Tensor]:
    """The radius, and the share of features swapped and the largest push of each feature that together spend it.

    The more `doubt` is left in the labels, the more there is to gain by keeping C from learning rows by heart.
    The push stays small, since it costs accuracy on rows that no one has perturbed.
    """
    sample, push = survey.sample, 0.03 * min(survey.geometry.near, 3.0)
    swap, swapping = min(0.1, 0.3 * doubt), 0.0
    if swap:
        squares = (sample[:1000] - sample[:1000].roll(1, 0)).square()
        swapping = float((squares * (torch.rand_like(squares) < swap)).sum(1).sqrt().mean())
    if radius == "auto":
        radius = swapping + push
    elif radius < swapping + push:
        swap, swapping = (value * radius / (swapping + push) for value in (swap, swapping))
    movable = sample.std(0, correction=0) * ~two_valued(sample)  # No row has an indicator between its two values.
    movable = movable if movable.any() else sample.std(0, correction=0) + 1e-6
    return radius, swap, 1.5 * (radius - swapping) * movable / movable.norm()


def _augmenter(setting: Any, shape: tuple[int, ...], n_rows: int, warps: float) -> Callable[[Tensor, Random], Tensor]:
    if len(shape) == 1 or setting is None:
        return lambda x, rng: x
    if setting == "auto":
        # Photographs vary in pose far more than scans do, and many scans already show what variety there is.
        need = 1.5 if shape[0] == 3 else np.interp(np.log(n_rows), np.log([5000, 60_000]), [1.0, 0.5])
        return partial(augment, strength=need, share=warps * 0.8 * min(1, need) ** 2)
    return lambda x, rng: torch.stack([setting(image) for image in x])


def _default(sample: Tensor, n_rows: int, n_classes: int, gpu: bool) -> Members:
    shape = tuple(sample.shape[1:])
    if len(shape) > 1:
        size, width, depth = (4, 64, 2) if gpu else (2, 32 if n_rows > 10_000 else 16, 1)
        return Committee([ConvNet(shape, n_classes, width, depth) for _ in range(size)], n_classes)
    size, width = (4, 128) if n_rows < MANY_ROWS and n_classes < 100 else (2, 256)
    return StackedMLP(ramps_for(sample, sample), (width, width), n_classes, size)


def _own(classifier: Any, sample: Tensor, n_classes: int) -> Committee:
    """Copies of the user's module, or what their factory makes."""
    made_for, members = (tuple(sample.shape[1:]), n_classes), []
    for _ in range(2 if sample.ndim > 2 else 3):
        member = copy.deepcopy(classifier) if isinstance(classifier, nn.Module) else classifier(*made_for)
        try:
            shape = tuple(member.cpu().float().eval()(sample[:2]).shape)
        except (RuntimeError, AttributeError, TypeError) as error:
            raise ValueError(
                f"classifier cannot take encoded rows of shape {made_for[0]}: {error} "
                "A factory, called as classifier(input_shape, n_classes), can build a network that does."
            ) from error
        if shape != (2, n_classes):
            raise ValueError(f"classifier must return one logit for each of the {n_classes} classes, got {shape[1:]}.")
        vars(member)["made_for"] = made_for
        members.append(member)
    return Committee(members, n_classes)


def _distance(settings: Any, shape: tuple[int, ...], n_classes: int) -> Distance | None:
    if settings.distance == "transport":
        return None
    kind = DISTANCES[settings.distance]
    if len(shape) > 1:
        return kind(ConvCritic(shape, n_classes, kind.width))
    critic = DenseCritic(shape, n_classes, kind.width, (64,) if settings.generator == "transport" else (128, 128))
    _amplify_labels(critic.layers[0], n_classes)
    return Wasserstein(critic, penalty=1.0) if kind is Wasserstein else kind(critic)


@torch.no_grad()
def _amplify_labels(layer: Any, n_classes: int) -> None:
    """One label among many other inputs would go unheard for a long time."""
    layer.weight[:, -n_classes:] *= 6
