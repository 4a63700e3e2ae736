"""The defaults of a robust fit: one preset for each form of input, scaled to the size of the data."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustgen.core.examples import Form
from robustgen.engine import Pace
from robustgen.fitting.settings import Settings
from robustgen.fitting.survey import Survey
from robustgen.tasks.base import Task

USUAL_ROWS = 4000  # The presets are for this many rows,
USUAL_OUTPUTS = 10  # and up to this many outputs.
MANY_ROWS = 30_000  # From here on, two members are enough, and one wide network may serve,
MANY_OUTPUTS = 100  # as it does for this many outputs.
PLENTY = 300_000  # On fewer rows it would learn uncertain labels by heart, so only intricate vectors get it.
NARROWED_RATE, NARROWED_DECAY = 2.0, 0.1  # The narrow ones in its place take this factor on its rate, and this decay.
EFFORT = (0.55, 0.9)  # Factors on the steps, for the smoothest tables and the most intricate.
DETAIL = (0.5, 2.0)  # Likewise on the rate of orthogonal steps, which learn fine detail several times as fast,
SMOOTH, FEW_ROWS = 0.2, 1500  # and wrong labels too, so that a table of less intricacy or fewer rows takes none.
QUICKER = 0.65  # On many rows, orthogonal steps need this share of the usual number.
LARGER, MAX_BATCH = 1.7, 512  # On fewer, they learn as much from larger batches, which spread their cost.
NARROW = 96  # Up to twice the usual rows, they also learn as much in networks of this width, unless the ball is wide.
SCARCE_EFFORT = 1.3  # The least factor where rows are scarce, since C must then learn them all damaged.
TEACHING = 0.5  # The `teaching` of the smoothest rows, which the pool of views fits better than a network does.
SCARCE_MEMBERS = 8  # On a few such rows, networks differ most and cost least.
WARM = 0.38  # The share of the first stage after which the members know enough to judge labels.
STEPS_A_ROUND, MAX_ROUNDS = 250, 8  # Between two rounds of rectifying, the members need time to follow.
PASSES_A_REVIEW, MIN_REVIEWS, MAX_REVIEWS = 2, 4, 50
OWN_RATE, OWN_STEPS = 4e-3, 3  # Nothing is known of a user's network, so it goes gently and for longer.


@dataclass(frozen=True)
class Recipe:
    """How to train.

    Attributes
    ----------
    members, survivors : how many networks play the first stage, each blind to a fold, and how many go on to serve
    width, depth : of each member: its hidden layers, or its first convolutions
    pace, steps : the classifier's, over both stages. A batch size counts the rows of one member
    first_share : the share of the steps that the first stage takes
    mixup : the largest share of a second row in a blend
    reviewed : whether the last stage goes on rectifying, as its network soon outgrows the members
    finest : the largest factor on the rate that orthogonal steps may take
    teaching : the share of an unchecked row's lesson that gives way to the pooled prediction
    """

    members: int
    survivors: int
    width: int
    depth: int
    pace: Pace
    steps: float
    first_share: float
    mixup: float
    reviewed: bool = False
    finest: float = DETAIL[1]
    teaching: float = 0.0
    settings: Settings = field(default_factory=Settings)

    def suited_to(self, task: Task, survey: Survey) -> Self:
        """The recipe with the steps and the mixup that this task needs, and a table as intricate as this one."""
        recipe = replace(self, mixup=self.mixup * task.mixing)
        if survey.examples.form == "image":
            return recipe
        simple = survey.examples.form == "table" or (task.kind == "classes" and survey.intricacy <= SMOOTH)
        long = MANY_ROWS <= len(survey.examples) < PLENTY
        if simple and long and task.n_outputs < MANY_OUTPUTS and not self.settings.own_network:
            recipe = recipe._narrowed()
        if task.kind != "classes" or self.settings.own_network:
            return replace(recipe, steps=self.steps * task.effort)
        return recipe._for_classes(task, survey)

    def _narrowed(self) -> Self:
        """Narrow networks that all serve. Orthogonal steps are long enough without their higher rate."""
        pace = replace(self.pace, rate=NARROWED_RATE * self.pace.rate, weight_decay=NARROWED_DECAY)
        return replace(self, survivors=self.members, width=FLAT.width, pace=pace, finest=self.finest / NARROWED_RATE)

    def _for_classes(self, task: Task, survey: Survey) -> Self:
        examples, n, intricacy = survey.examples, len(survey.examples), survey.intricacy
        detail = min(self.finest, float(np.interp(intricacy, (0, 1), DETAIL))) * (intricacy > SMOOTH and n > FEW_ROWS)
        detailed = replace(self.pace, orthogonal=detail)
        if n >= MANY_ROWS and self.survivors == 1:  # The views are too weak to teach the wide network anything.
            return replace(self, pace=detailed, steps=self.steps * (QUICKER if detail else 1.0))
        recipe = replace(self, teaching=TEACHING * (1 - intricacy) * (1 - survey.scarcity))
        least = SCARCE_EFFORT * survey.scarcity * min(1, FEW_ROWS / n) ** 0.5
        recipe = replace(recipe, steps=self.steps * max(least, float(np.interp(intricacy, (0, 1), EFFORT))))
        if survey.scarce and n <= FEW_ROWS and self.survivors > 1:
            return replace(recipe, members=SCARCE_MEMBERS, survivors=SCARCE_MEMBERS)
        if not detail or examples.form != "table":
            return recipe
        size = min(MAX_BATCH, round(LARGER * detailed.batch_size / 16) * 16)
        growth = size / detailed.batch_size
        pace = replace(detailed, batch_size=size, rate=detailed.rate * growth**0.5)
        gentle = self.settings.radius == "auto" or self.settings.radius <= survey.geometry.push
        small = n <= 2 * USUAL_ROWS and task.n_outputs <= NARROW / 3 and gentle
        return replace(recipe, width=NARROW if small else self.width, pace=pace, steps=recipe.steps / growth)

    @property
    def stage_steps(self) -> tuple[int, int]:
        """The steps of the two stages."""
        steps = round(self.steps) if self.settings.steps == "auto" else self.settings.steps
        first = max(1, round(steps * self.first_share))
        return first, max(1, steps - first)

    @property
    def rounds(self) -> list[float]:
        """The shares of the first stage after which the centre is rectified."""
        steps = sum(self.stage_steps)
        warm = WARM * min(1, self.steps / steps)  # Left longer with the given labels, members learn them by heart.
        count = int(np.clip(steps // STEPS_A_ROUND, 2, MAX_ROUNDS)) * self.settings.rectify
        return np.linspace(warm, 1, count, endpoint=False).tolist()

    def reviews(self, n_rows: int) -> list[float]:
        """The same for the last stage."""
        passes = self.stage_steps[1] * self.pace.batch_size / n_rows
        count = int(np.clip(passes / PASSES_A_REVIEW, MIN_REVIEWS, MAX_REVIEWS))
        return np.linspace(0, 1, count * self.reviewed * self.settings.rectify, endpoint=False)[1:].tolist()


FLAT = Recipe(4, 4, 128, 2, Pace(2e-2, 224, weight_decay=0.05, average=0.1), steps=330, first_share=0.55, mixup=0.5)
LARGE_FLAT = replace(FLAT, members=2, survivors=1, width=256)
IMAGE = Recipe(2, 1, 16, 1, Pace(3e-3, 64, weight_decay=0.05, average=0.1), 1500, 0.45, mixup=0.1, reviewed=True)
LARGE_IMAGE = replace(IMAGE, width=32)
GPU_IMAGE = replace(IMAGE, members=4, width=64, depth=2)
LARGE_GPU_IMAGE = replace(GPU_IMAGE, pace=replace(IMAGE.pace, batch_size=256), steps=2400)


def recipe_for(settings: Settings, form: Form, shape: tuple[int, ...], n_outputs: int, gpu: bool) -> Recipe:
    """The recipe for encoded rows of this `form` and `shape`, rows included."""
    recipe = _for_images(shape, gpu) if form == "image" else _for_flat_rows(shape[0], n_outputs)
    if settings.own_network:
        members, longer = (2, 1) if form == "image" else (3, OWN_STEPS)
        pace = replace(recipe.pace, rate=min(recipe.pace.rate, OWN_RATE))
        recipe = replace(recipe, members=members, survivors=1, pace=pace, steps=recipe.steps * longer)
    return replace(recipe, settings=settings, mixup=recipe.mixup * settings.mixup)


def _for_flat_rows(n_rows: int, n_outputs: int) -> Recipe:
    """More rows get more steps of larger batches at a lower rate, and need less mixup."""
    recipe, size = FLAT if n_rows < MANY_ROWS and n_outputs < MANY_OUTPUTS else LARGE_FLAT, n_rows / USUAL_ROWS
    pace = replace(
        recipe.pace,
        rate=recipe.pace.rate * float(np.clip(size**-0.6, 0.15, 1)),
        batch_size=int(np.clip(recipe.pace.batch_size * size ** (1 / 3), 48, MAX_BATCH)) // 16 * 16,
        weight_decay=recipe.pace.weight_decay * (1 if n_rows < MANY_ROWS else 4),
    )
    steps = recipe.steps * size ** (0.3 if size < 1 else 0.75) * np.clip(n_outputs / USUAL_OUTPUTS, 1, 3) ** 0.15
    return replace(recipe, pace=pace, steps=min(steps, 15 * n_rows**0.5), mixup=recipe.mixup * min(1, 5 / size))


def _for_images(shape: tuple[int, ...], gpu: bool) -> Recipe:
    n_rows, colour = shape[0], shape[1] == 3
    recipe = IMAGE if n_rows <= MANY_ROWS / 3 else LARGE_IMAGE
    if gpu:
        recipe = GPU_IMAGE if n_rows <= MANY_ROWS else LARGE_GPU_IMAGE
    mixup = recipe.mixup * (colour or n_rows < MANY_ROWS)  # Blended scans are unlike any, and plenty need none.
    return replace(recipe, steps=recipe.steps * (n_rows / USUAL_ROWS) ** 0.75, mixup=mixup)
