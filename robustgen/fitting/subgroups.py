"""The adversary's shift of mass between pairs of subgroup and true class.

It is played on out-of-sample predictions and against the label posterior. On training losses and given labels, the
worst pair would be whichever has the most wrong labels.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from robustgen.core.examples import Examples
from robustgen.tasks.arguments import numbered
from robustgen.tasks.base import Task, Verdict

KEPT = 0.5  # The share of the mass that stays where it is, so that pairs with room to spare serve the mean error.
SOFTNESS = 0.04  # Pairs whose errors differ by less than this count as about equally bad.
FEW = 20  # Rows. The error of a smaller pair is mostly chance, so its claim fades.
MAX_TILT = 40.0
BLUR = 0.2  # In logits. C's decisions are blurred so that errors change smoothly with the tilts.
ROUNDS, STEP = 150, 0.1
MAX_CELLS = 200_000  # Of rows times classes, on which the errors are measured.


def with_subgroups(examples: Examples, task: Task, subgroups: Any) -> tuple[Examples, pd.Index]:
    """The examples with the user's `subgroups`, and the names of those."""
    if task.kind != "classes":
        raise ValueError("subgroups need one class for each row.")
    if task.class_weights is not None:
        raise ValueError("subgroups set the weight of every class in every subgroup, so class_weight must be None.")
    codes, names = numbered(subgroups, len(examples), "subgroups")
    if len(names) > max(FEW, len(examples) / FEW):
        raise ValueError(
            f"subgroups has {len(names)} values in {len(examples)} rows, too many to measure an error in each. "
            "Merge them into fewer; to keep related rows from checking each other, pass groups instead."
        )
    return replace(examples, subgroups=codes), names


def tilts_for(examples: Examples, verdict: Verdict) -> np.ndarray:
    """The factor on the mass of each pair, shaped ``(subgroups, classes)``, under which the worst error is least."""
    assert examples.subgroups is not None
    rows = _even_sample(examples.subgroups, MAX_CELLS // verdict.prior.shape[1])
    groups, logits = examples.subgroups[rows], np.log(verdict.prior[rows] + 1e-6)
    truth = verdict.posterior * examples.weights[:, None]
    sizes = by_subgroup(examples.subgroups, truth) + 1e-6
    shares, seen = sizes / sizes.sum(), by_subgroup(groups, truth[rows]) + 1e-6
    log_tilts, credible = np.zeros(sizes.shape), sizes**2 / (sizes**2 + FEW**2)
    for done in range(ROUNDS):
        decisions = softmax((logits + log_tilts[groups]) / BLUR, 1)
        errors = 1 - by_subgroup(groups, truth[rows] * decisions) / seen
        mass = KEPT * shares + (1 - KEPT) * softmax(errors * credible / SOFTNESS + np.log(credible))
        log_tilts += STEP * (1 - done / ROUNDS) * (np.log((mass / shares).clip(max=MAX_TILT)) - log_tilts)
    return (np.exp(log_tilts) / (np.exp(log_tilts) * shares).sum()).astype(np.float32)


def decisions(examples: Examples, task: Task, verdict: Verdict) -> np.ndarray:
    """Each row's class out of sample, leaning as the served model does: by the class weights, or by the tilts."""
    lean = 1 if task.class_weights is None else task.class_weights.numpy()
    if examples.subgroups is not None:
        lean = tilts_for(examples, verdict)[examples.subgroups]
    return (verdict.prior * lean).argmax(1)


def by_subgroup(subgroups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The sums of the rows of `values` in each subgroup."""
    n = len(subgroups)
    return sparse.csc_array((np.ones(n), subgroups, np.arange(n + 1)), (subgroups.max() + 1, n)) @ values


def _even_sample(subgroups: np.ndarray, size: int) -> np.ndarray:
    """The positions of about `size` rows, of which small subgroups lose none."""
    counts = np.bincount(subgroups)
    chance = max(size / len(counts), FEW) / counts[subgroups] if len(subgroups) > size else 1.0
    return np.flatnonzero(np.random.default_rng(0).random(len(subgroups)) < chance)
