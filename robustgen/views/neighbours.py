"""The labels of each row's nearest rows."""

from typing import Self

import numpy as np
import torch

from robustgen.core.examples import Examples
from robustgen.core.model import chunks
from robustgen.tasks.base import Task
from robustgen.views.base import Scores, Source, View

NEIGHBOURS = "neighbours"
MAX_ROWS = 10_000  # The search takes time with the square of the rows, and on more a network does as well.
MAX_OUTPUTS = 100  # With more, a row's neighbours hold too few of each.
N_NEAREST, EVENNESS = 32, 4  # The r-th nearest has a say of 1 / (r + EVENNESS).
BLOCK = 512


class Neighbours(View):
    forms = ("table",)

    @classmethod
    def of(cls, source: Source, task: Task) -> Self | None:
        small = len(source.positions) <= MAX_ROWS and task.n_outputs <= MAX_OUTPUTS
        return super().of(source, task) if task.kind == "classes" and small else None

    def cross_fit(self, examples: Examples, task: Task, seed: int) -> Scores:
        known, groups = np.flatnonzero(examples.labelled), torch.from_numpy(examples.groups)
        emphasis = 1.0 if examples.relevance is None else torch.from_numpy(examples.relevance).float().sqrt()
        x, weights = examples.rows[torch.from_numpy(known)] * emphasis, torch.from_numpy(examples.weights[known])
        theirs = torch.from_numpy(examples.groups[known])
        signal, half = torch.from_numpy(task.signal(examples.given[known])), x.square().sum(1) / 2
        mean, k, scores = weights @ signal / weights.sum(), min(N_NEAREST, len(known)), []
        for block, own in zip(chunks(examples.rows, BLOCK), groups.split(BLOCK), strict=True):
            closeness = torch.addmm(-half, block * emphasis, x.T).masked_fill_(own[:, None] == theirs, -torch.inf)
            closeness, index = closeness.topk(k)
            say = weights[index] * closeness.isfinite() / (torch.arange(k) + EVENNESS)
            scores.append(((say[:, None] @ signal[index])[:, 0] + 1e-3 * mean) / (say.sum(1, keepdim=True) + 1e-3))
        return Scores({NEIGHBOURS: torch.cat(scores).numpy()})
