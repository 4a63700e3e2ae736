"""The centre of the ball: the training rows with their label posterior, kept up to date while C learns."""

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
from robustgen.noise.model import OVERLAP
from robustgen.noise.posterior import Audit, audit

BLEND = 0.5  # A full step to each new posterior lets the network feed on its own mistakes.
SHARPEN = 1.5  # C is trained on blends and warps, which leaves it too unsure of plain images.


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
        self.due, class_weights = recipe.rounds if rectify else (), recipe.game.class_weights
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
        if self.rounds < bisect(self.due, progress.done):
            self.update(progress.averaged["classifier"], max(OVERLAP, self.survey.overlap))  # type: ignore[arg-type]

    def update(self, classifier: Members, overlap: float) -> Audit:
        """Pool the members' out-of-sample logits with the other views, and move the targets toward the posterior."""
        survey = self.survey
        for fold in self.folds.unique().tolist():
            inside = torch.nonzero(self.folds == fold)[:, 0]
            logits = self.runtime.evaluate(classifier.member(fold), Selected(self.read, inside.to(self.runtime.device)))
            self.scores[:, inside] = (logits - self.offset).log_softmax(1).T
        seed, sceptical = self.runtime.seed_for("noise"), survey.audit is not None and not survey.audit.informative
        found = audit(survey.views, self.scores.numpy(), survey.labels, survey.rows, seed, overlap, sceptical)
        first = (self.held_out == self.held_out[:, :1]).all()  # A round that told no rows apart does not count.
        if first:
            self.held_out.copy_(torch.from_numpy(found.prior))
        if self.rectify:
            posterior = torch.from_numpy(found.posterior).T.to(self.runtime.device)
            self.targets.lerp_(posterior, 1.0 if first else BLEND)
        self.rounds += 1
        return replace(found, prior=self.held_out.numpy())


class Review(nn.Module):
    """A callback for the last stage, in which C's view of the plain images sets the targets for the warped ones.

    The noise stays as it was `found` out of sample, since C has now seen every label.
    """

    rounds: Tensor

    def __init__(self, centre: Centre, found: Audit, due: Sequence[float]) -> None:
        super().__init__()
        self.centre, self.found, self.due = centre, found, due
        self.register_buffer("rounds", torch.zeros((), dtype=torch.long))

    def __call__(self, progress: Progress) -> None:
        if self.rounds < bisect(self.due, progress.done):
            self.rounds += 1
            posterior = self.audit(progress.averaged["classifier"]).posterior
            self.centre.targets.copy_(torch.from_numpy(posterior).T)

    def audit(self, classifier: nn.Module) -> Audit:
        """The label posterior as `classifier` sees it."""
        logits = self.centre.runtime.evaluate(classifier, self.centre.read) - self.centre.offset
        return self.found.revised((SHARPEN * logits).softmax(1).T.numpy())
