"""The centre of the ball: the training rows with their rectified targets, kept up to date while C learns."""

from bisect import bisect
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from robustgen.core.model import Selected
from robustgen.engine import Progress, Runtime
from robustgen.fitting.classifier import augmenter
from robustgen.fitting.recipe import Recipe
from robustgen.fitting.survey import Survey
from robustgen.networks.classifiers import Members
from robustgen.tasks.base import NETWORK, Task, Verdict

BLEND = 0.5  # A full step to each new posterior lets the network feed on its own mistakes.
ECHO = 0.2  # Once the targets have moved by this share of the labels' spread, a late prediction echoes its own label.
UNLABELLED = 0.5  # The weight of a row whose target is only a prediction.


class Centre(nn.Module):
    """The rows with their targets which, as a callback of the first stage, it rectifies.

    Attributes
    ----------
    targets : what the classifier learns, shaped ``(n, n_outputs)``: the given labels, unless the recipe rectifies
    honest : what the members predicted in the first round, before any target had echoed the labels of their folds
    """

    targets: Tensor
    honest: Tensor
    rounds: Tensor

    def __init__(self, survey: Survey, task: Task, recipe: Recipe, runtime: Runtime) -> None:
        super().__init__()
        self.survey, self.task, self.recipe, self.runtime, examples = survey, task, recipe, runtime, survey.examples
        self.due, self.rectify = recipe.rounds, recipe.settings.rectify
        self.folds = torch.from_numpy(examples.folds(recipe.members, runtime.seed_for("folds")))
        known = examples.labelled | examples.checked
        self.weights = torch.from_numpy(examples.weights * np.where(known, 1.0, UNLABELLED * self.rectify))
        self.teachable = torch.from_numpy(task.teachable(examples))[:, None]
        self.augment = augmenter(recipe, examples, task, runtime.seed_for("augment"))
        self._first: Verdict | None = None
        self.read = runtime.place(examples.rows)
        start = task.start(examples, survey.verdict) if self.rectify else task.targets(examples.given)
        self.register_buffer("targets", torch.tensor(start, device=runtime.device))
        self.register_buffer("honest", torch.zeros(self.targets.shape))
        self.register_buffer("rounds", torch.zeros((), dtype=torch.long))

    def blind_weights(self) -> Tensor:
        """Each row's weight for each member, shaped ``(members, n)``: nothing in the member's own fold."""
        blind = (self.folds != torch.arange(self.recipe.members)[:, None]) * self.weights
        blind[blind.sum(1) == 0] = self.weights  # With so few groups, a member would have nothing to learn from.
        return blind

    def __call__(self, progress: Progress) -> None:
        if self.rounds < bisect(self.due, progress.done):
            self.update(progress.averaged["classifier"])  # type: ignore[arg-type]

    def update(self, classifier: Members, last: bool = False) -> Verdict:
        """Pool the members' out-of-sample predictions with the views', and move the targets toward the lesson."""
        outputs = torch.empty(self.targets.shape)
        for fold in self.folds.unique().tolist():
            inside = torch.nonzero(self.folds == fold)[:, 0]
            outputs[inside] = self.runtime.evaluate(
                classifier.member(fold), Selected(self.read, inside.to(self.runtime.device))
            )
        predicted = self.task.link(self.task.neutral(outputs))
        if fresh := not self.rounds or not self.first().informative:
            self._first = None
            self.honest.copy_(predicted)
        verdict = first = self.first()
        if not fresh:
            verdict = self.task.rejudge(
                first, self.survey.examples, self._views(predicted), self.runtime.seed_for("noise")
            )
        if self.rectify and verdict.informative:
            lesson = self._lesson(verdict, verdict.teaching if last or not self.task.patient else 0.0)
            self.targets.lerp_(lesson.to(self.runtime.device), 1.0 if fresh or self.task.patient else BLEND)
        self.rounds += 1
        return verdict

    def echo(self) -> float:
        """From 0, if the members are learning the given labels, to 1, if they learn so much of other rows' predictions
        that each hears of its own fold."""
        given = self.task.targets(self.survey.examples.given)
        moved, spread = (np.abs(given - other).sum() for other in (self.targets.cpu().numpy(), given.mean(0)))
        return min(1.0, float(moved / (ECHO * spread + 1e-9)))

    def _lesson(self, verdict: Verdict, teaching: float) -> Tensor:
        """The posterior, of which the task's `teaching` and the recipe's give way to the pooled prediction."""
        own = (1 - teaching * self.teachable) * (1 - self.recipe.teaching * self.teachable)
        return torch.from_numpy(verdict.prior).lerp(torch.from_numpy(verdict.posterior), own)

    def first(self) -> Verdict:
        """The verdict of the first round. It follows from `honest`, so a fit that resumes can find it again."""
        if self._first is None:
            self._first = self.task.judge(
                self.survey.examples, self._views(self.honest), self.runtime.seed_for("noise")
            )
        return self._first

    def _views(self, predicted: Tensor) -> dict[str, np.ndarray]:
        return self.survey.predictions | {NETWORK: predicted.numpy()}

    def outputs(self, classifier: nn.Module) -> Tensor:
        """What `classifier` makes of every row."""
        return self.runtime.evaluate(classifier, self.read)


class Review(nn.Module):
    """A callback for the last stage, in which C's view of the plain images sets the targets for the warped ones.

    The noise stays as the `verdict` found it out of sample, since C has now seen every label.
    """

    rounds: Tensor

    def __init__(self, centre: Centre, verdict: Verdict, due: Sequence[float]) -> None:
        super().__init__()
        self.centre, self.verdict, self.due = centre, verdict, due
        self.register_buffer("rounds", torch.zeros((), dtype=torch.long))

    def __call__(self, progress: Progress) -> None:
        if self.rounds < bisect(self.due, progress.done):
            self.rounds += 1
            self.centre.targets.copy_(torch.from_numpy(self.revised(progress.averaged["classifier"]).posterior))

    def revised(self, classifier: nn.Module) -> Verdict:
        """The verdict as `classifier` sees it."""
        if not self.due:
            return self.verdict
        centre, task = self.centre, self.centre.task
        predicted = task.link(task.neutral(centre.outputs(classifier))).numpy()
        return task.revise(self.verdict, centre.survey.examples, predicted)
