"""Directions in which the rows hardly vary and yet the labels do, as when columns share a level that means nothing.

A network is slow to find these, since it needs large weights that nearly cancel.
"""

import torch
from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.fitting.whitening import whitening
from robustgen.tasks.base import Task

SAMPLE, MAX_WIDTH = 4000, 1024  # The search takes time with the cube of the width.
SLIGHT = 0.1  # The most variance that such a direction has, as a share of the mean over all.
ROUNDING = 1e-7  # With less, it may be an artefact of float32.
SIGNIFICANT = 25.0  # A direction must explain this many times what chance does of one output: five standard errors.
SHARE = 0.5  # Unless slight directions hold this much of all that is explained, the others give a network enough.
MAX_CONTRASTS = 24


def contrasts(examples: Examples, task: Task, seed: int) -> Tensor:
    """Those directions as columns, along each of which the rows have variance 1. Most tables have none."""
    if examples.form not in ("table", "vector") or examples.rows.shape[1] > MAX_WIDTH:
        return torch.empty(examples.rows.shape[1], 0)
    rows = examples.some(SAMPLE, seed)
    x, signal = examples.rows[torch.from_numpy(rows)], torch.from_numpy(task.signal(examples.given[rows]))
    x, signal = ((each - each.mean(0)).double() for each in (x, signal))
    axes, variances = whitening(x, ROUNDING / x.shape[1])
    slight = variances < SLIGHT * x.square().mean()
    explained = (axes.T @ (x.T @ signal)).square().sum(1) / (signal.square().sum() + 1e-12) - 1
    explained *= explained > SIGNIFICANT / signal.shape[1] ** 0.5
    found = (explained * slight).argsort(descending=True)[: min(MAX_CONTRASTS, int((explained[slight] > 0).sum()))]
    return axes[:, found if explained[slight].sum() > SHARE * explained.sum() else []].float()
