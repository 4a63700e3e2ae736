"""The centre of the ball: the training rows with their rectified targets, kept up to date while C learns."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from robustgen.core.model import Selected
from robustgen.engine import Progress, Runtime
from robustgen.fitting.recipe import Recipe
from robustgen.fitting.survey import Survey
from robustgen.networks.classifiers import Members
from robustgen.tasks.base import NETWORK, Task, Verdict

BLEND = 0.5  # A full step to each new posterior lets the network feed on its own mistakes.
UNLABELLED = 0.5  # The weight of a row whose target is only a prediction.


class Centre(nn.Module):
    """The rows with their targets which, as a callback of the first stage, it rectifies.

    Attributes
    ----------
    targets : what the classifier learns, shaped ``(n, n_outputs)``: the given labels, unless the recipe rectifies
    held_out : the pooled predictions of the first round. Later ones are a little better, but the members have by then
        learned from targets that echo their own fold's labels
    """

    targets: Tensor
    held_out: Tensor
    rounds: Tensor

    def __init__(self, survey: Survey, task: Task, recipe: Recipe, runtime: Runtime) -> None:
        super().__init__()
        self.survey, self.task, self.recipe, self.runtime, examples = survey, task, recipe, runtime, survey.examples
        self.due, self.rectify = recipe.rounds, recipe.settings.rectify
        self.folds = torch.from_numpy(examples.folds(recipe.members, runtime.seed_for("folds")))
        known = examples.labelled | examples.checked
        self.weights = torch.from_numpy(examples.weights * np.where(known, 1.0, UNLABELLED * self.rectify))
        self.read = runtime.place(examples.rows)
        start = task.start(examples, survey.verdict) if self.rectify else task.targets(examples.given)
        self.register_buffer("targets", torch.tensor(start, device=runtime.device))
        self.register_buffer("held_out", torch.zeros(self.targets.shape))
        self.register_buffer("rounds", torch.zeros((), dtype=torch.long))

    def blind_weights(self) -> Tensor:
        """Each row's weight for each member, shaped ``(members, n)``: nothing in the member's own fold."""
        blind = (self.folds != torch.arange(self.recipe.members)[:, None]) * self.weights
        blind[blind.sum(1) == 0] = self.weights  # With so few groups, a member would have nothing to learn from.
        return blind

    def __call__(self, progress: Progress) -> None:
        if self.rounds < bisect(self.due, progress.done):
            self.update(progress.averaged["classifier"])  # type: ignore[arg-type]

    def update(self, classifier: Members) -> Verdict:
        """Pool the members' out-of-sample predictions with the views', and move the targets toward the lesson."""
        outputs = torch.empty(self.targets.shape)
        for fold in self.folds.unique().tolist():
            inside = torch.nonzero(self.folds == fold)[:, 0]
            outputs[inside] = self.runtime.evaluate(
                classifier.member(fold), Selected(self.read, inside.to(self.runtime.device))
            )
        views = self.survey.predictions | {NETWORK: self.task.link(self.task.neutral(outputs)).numpy()}
        verdict = self.task.judge(self.survey.examples, views, self.runtime.seed_for("noise"))
        first = (self.held_out == self.held_out[:1]).all()  # A round that told no rows apart does not count.
        if first:
            self.held_out.copy_(torch.from_numpy(verdict.prior))
        if self.rectify:
            self.targets.lerp_(torch.from_numpy(verdict.lesson).to(self.runtime.device), 1.0 if first else BLEND)
            verdict.findings["held"] = views[NETWORK]
        self.rounds += 1
        return replace(verdict, prior=self.held_out.numpy())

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
            self.centre.targets.copy_(torch.from_numpy(self.revised(progress.averaged["classifier"]).lesson))

    def revised(self, classifier: nn.Module) -> Verdict:
        """The verdict as `classifier` sees it."""
        centre, task = self.centre, self.centre.task
        predicted = task.link(task.neutral(centre.outputs(classifier))).numpy()
        return task.revise(self.verdict, centre.survey.examples, predicted) if self.due else self.verdict
