"""A ridge regression on the columns and their ramps."""

import numpy as np
import torch
from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.core.model import Mapped, chunks
from robustgen.networks.classifiers import Ramps
from robustgen.tasks.base import Task
from robustgen.views.base import Scores, View

N_FOLDS = 5
MAX_ROWS, SAMPLE = 20_000, 4000
STRENGTHS = 10.0 ** np.arange(4.5, -0.1, -0.75)  # In rows' worth of a typical column's variance.


class Ridge(View):
    # Text has ridge views of its own. Their scores lie in the span of its columns, so another linear fit would tell
    # the folds' models apart, and recover held-out labels.
    forms = ("table", "vector")

    def cross_fit(self, examples: Examples, task: Task, seed: int) -> Scores:
        folds, known = torch.from_numpy(examples.folds(N_FOLDS, seed)), examples.some(MAX_ROWS, seed)
        sample = examples.rows[torch.from_numpy(known[:SAMPLE])]
        emphasis = 1.0 if examples.relevance is None else torch.from_numpy(examples.relevance + 1e-6).sqrt()
        ramps = Ramps.where_useful(sample, sample * emphasis, examples.form == "table")
        centre = ramps(sample).mean(0)
        features = Mapped(examples.rows, lambda x: ramps(x) - centre, ramps.width)
        mean = torch.from_numpy(np.average(task.signal(examples.given[known]), 0, examples.weights[known]))

        def moments(chosen: np.ndarray) -> tuple[Tensor, Tensor]:
            root = torch.from_numpy(examples.weights[chosen, None]).sqrt()
            x = features[torch.from_numpy(chosen)] * root
            return x.T @ x, x.T @ ((torch.from_numpy(task.signal(examples.given[chosen])) - mean) * root)

        parts = (moments(known[folds.numpy()[known] == fold]) for fold in range(N_FOLDS))
        grams, crosses = map(torch.stack, zip(*parts, strict=True))
        slopes, scores = _best_slopes(grams, crosses, len(known)), torch.empty(len(features), len(mean))
        for block, fold, out in zip(chunks(features), folds.split(4096), scores.split(4096), strict=True):
            for f in range(N_FOLDS):
                out[fold == f] = block[fold == f] @ slopes[f]
        return Scores({"ridge": (scores + mean).numpy()})


def _best_slopes(grams: Tensor, crosses: Tensor, n: int) -> Tensor:
    """For each fold, the slopes fitted on the others, at the strength that predicts the held-out folds best."""
    gram, cross = grams.sum(0), crosses.sum(0)
    unit, best = gram.diagonal().mean() / n + 1e-6, (torch.inf, torch.zeros_like(crosses))
    for strength in STRENGTHS:
        system = gram - grams
        system.diagonal(0, 1, 2).add_(unit * strength)
        factor, failed = torch.linalg.cholesky_ex(system)
        slopes = torch.cholesky_solve(cross - crosses, factor)
        error = float((slopes * (grams @ slopes - 2 * crosses)).sum())  # Up to a constant.
        if failed.any() or not error < best[0]:
            break
        best = error, slopes
    return best[1]
