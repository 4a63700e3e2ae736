"""A robust fit: members blind to a fold rectify the centre, then learn from all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.core.random import Random, seeded
from robustgen.engine import Callback, Runtime, train
from robustgen.fitting.adversary import Adversary
from robustgen.fitting.centre import Centre, Review
from robustgen.fitting.classifier import build_classifier
from robustgen.fitting.outside import fit_on_game
from robustgen.fitting.recipe import Recipe
from robustgen.fitting.screen import idle_features
from robustgen.fitting.survey import Survey
from robustgen.games.robust import Batch, RobustGame
from robustgen.tasks.base import Task, Verdict
from robustgen.views.base import View

History = list[dict[str, Any]]

FIRST_SAY = 1 / 3  # The first round's share in the last word. Later ones know more, but echo the labels a little.


@dataclass(frozen=True)
class Result:
    """The trained `game`, on the CPU, and what was found on the way. `outside` is a fitted scikit-learn estimator."""

    game: RobustGame
    survey: Survey
    verdict: Verdict
    history: History
    outside: Any


def fit(
    examples: Examples,
    task: Task,
    views: Sequence[View],
    recipe: Recipe,
    runtime: Runtime,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Learn the true targets of `examples`, and judge their labels."""
    idle = idle_features(examples, task, runtime) if recipe.settings.screened else None
    survey = Survey.of(examples, task, views, runtime.seed_for("survey"), idle)
    recipe = recipe.suited_to(task, survey)
    with seeded(runtime.seed_for("networks")):
        members = build_classifier(recipe, survey, task.n_outputs)
        adversary = Adversary.of(recipe, survey, task, members)
    recipe = adversary.recipe
    centre = Centre(survey, task, recipe, runtime)

    game = adversary.game(members)
    history = _play(RECTIFY, game, adversary, centre, centre.blind_weights(), [centre, *callbacks])
    echo, verdict = centre.echo(), centre.update(members, last=True)
    unseen = echo * centre.first().prior + (1 - echo) * verdict.prior

    served = members.first(recipe.survivors)
    game, review = adversary.game(served, verdict), Review(centre, verdict, recipe.reviews(len(examples)))
    later = _play(FINISH, game, adversary, centre, centre.weights.expand(served.size, -1), [review, *callbacks])
    history += [entry | {"step": entry["step"] + history[-1]["step"]} for entry in later]

    verdict = review.revised(served)
    if recipe.settings.rectify:
        scale, shift = task.calibrate(centre.outputs(served), verdict, survey.examples)
        served.calibrate(scale, shift if game.tilts is None else 0.0)  # A shift would undo the tilts between classes.
    game.cpu()
    outside = fit_on_game(recipe.settings.classifier, centre, game) if recipe.settings.outside else None
    verdict = replace(verdict.toward(centre.first(), FIRST_SAY * (not recipe.reviewed)), prior=unseen)
    return Result(game, survey, verdict, history, outside)


@dataclass(frozen=True)
class Stage:
    """One call of the engine: its share of the time that is left, the shape of its rates, and how much it warps."""

    name: str
    time_share: float
    warmup: float
    cooldown: float
    warps: float


RECTIFY = Stage("rectify", time_share=0.6, warmup=0.08, cooldown=0.0, warps=1.0)
FINISH = Stage("finish", time_share=0.95, warmup=0.02, cooldown=1.0, warps=0.5)


def _play(
    stage: Stage, game: RobustGame, adversary: Adversary, centre: Centre, weights: Tensor, callbacks: Sequence[Callback]
) -> History:
    """Train `game` on rows drawn from the centre by `weights`, which has a line for each member."""
    recipe, runtime = centre.recipe, centre.runtime
    cumulative = weights.cumsum(1).to(runtime.device)

    def draw(rng: Random, n: int) -> Batch:  # Row r is for member r % size. Mixup needs them in pairs.
        index = rng.weighted(cumulative, n + n % 2).flatten()
        x = centre.read.index_select(0, index) if isinstance(centre.read, Tensor) else centre.read[index]  # Quicker.
        return Batch(centre.augment(x, rng, stage.warps), centre.targets.index_select(0, index), index)

    paces = adversary.paces | {"classifier": recipe.pace}
    foreign = recipe.settings.own_network or callable(recipe.settings.augment)
    return train(
        game,
        draw,
        {name: replace(pace, warmup=stage.warmup, cooldown=stage.cooldown) for name, pace in paces.items()},
        recipe.stage_steps[stage is FINISH],
        runtime,
        stage=stage.name,
        callbacks=callbacks,
        time_share=stage.time_share,
        static=runtime.holds(centre.survey.examples.rows) and not foreign,
    )
