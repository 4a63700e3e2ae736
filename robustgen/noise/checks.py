"""Learning from checked labels how mistakes depend on the given label, the predictions and the features.

Rows that are picked by their features and given labels alone leave ``P(true | x, given)`` unbiased, so the checks may
come from the top of a queue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax

from robustgen.core.examples import Examples
from robustgen.core.model import chunks
from robustgen.noise.floors import even_matrix

FLOOR = 0.02  # Added to a prediction, over all classes, before its logarithm is taken.
# Prior standard deviations, in logits: of the weight of a clue, of the trust in any label, and of the lean of all
# rows, or of those with one label, toward a class.
CLUE, TRUST, CLASS, PAIR = 0.35, 2.0, 1.0, 1.0
FEATURES = (0.0, 1.0, 2.5, 6.0, 15.0)  # The same for the features' effect on a typical row, chosen by cross-validation.
N_FOLDS, MAX_CHECKS = 4, 3000
MARGIN = 1.6  # Widens the range for what the model gets wrong in many rows alike.
PRIOR_CHECKS = 20  # Before any check, it is as if this many had shown no surprise.


@dataclass(frozen=True)
class Lessons:
    """The `prior` and `posterior` of every row after the checks, and the 90% range of the share of wrong labels."""

    prior: np.ndarray
    posterior: np.ndarray
    rate_range: tuple[float, float]


def learn(
    examples: Examples,
    views: Sequence[np.ndarray],
    prior: np.ndarray,
    posterior: np.ndarray,
    matrix: np.ndarray,
    seed: int,
) -> Lessons:
    """Correct the `prior` and `posterior` that the labels alone gave, under the noise `matrix`."""
    (n, k), rng = prior.shape, np.random.default_rng(seed)
    chosen = rng.permutation(np.flatnonzero(examples.checked))[:MAX_CHECKS]
    given, truth, labelled = examples.given[chosen], examples.checks[chosen], examples.labelled[chosen]
    surprises = np.sum(((given != truth) - 1 + posterior[chosen, given])[labelled])
    matrix = matrix @ even_matrix(float(np.clip(surprises / (len(chosen) + PRIOR_CHECKS), 0.002, 0.4)), k)
    by_label = np.vstack([np.log(matrix.T), np.zeros(k)])  # The last line, which -1 selects, is for no label.

    logs = [np.log(each.clip(0) + np.float32(FLOOR / k)) for each in (prior, *views)]
    told = None
    if examples.votes is not None or examples.annotators is not None:  # Their posterior knows more than the label.
        told = np.log(posterior + np.float32(FLOOR / k)) - logs[0]
    sample = examples.rows[torch.from_numpy(rng.permutation(n)[:1000])].flatten(1)
    centre, scale = sample.mean(0), (sample - sample.mean(0)).square().mean(0).sum().sqrt() + 1e-9
    x = ((examples.rows[torch.from_numpy(chosen)].flatten(1) - centre) / scale).numpy()
    clues = np.array([each[chosen] for each in (logs if told is None else [*logs, told])])
    clues[1 : len(logs)] -= clues[0]
    problem = _Problem(clues, x, given, truth, by_label)

    folds = np.arange(len(chosen)) % N_FOLDS
    scored: list[tuple[float, float, np.ndarray]] = []
    for spread in FEATURES:
        held = np.empty((len(chosen), k))
        for fold in range(N_FOLDS):
            held[folds == fold] = problem.logits(problem.fit(folds != fold, spread))[folds == fold]
        held = log_softmax(held, 1)
        if scored and held[np.arange(len(held)), truth].sum() < scored[-1][0]:
            break
        scored.append((held[np.arange(len(held)), truth].sum(), spread, held))
    _, spread, held = scored[-1]
    fit = problem.fit(np.ones(len(chosen), bool), spread)

    base = np.concatenate([((x.flatten(1) - centre) / scale).numpy() @ fit.slopes for x in chunks(examples.rows)])
    base += logs[0] * (1 + fit.weights[0]) + sum(
        w * (v - logs[0]) for w, v in zip(fit.weights[1:], logs[1:], strict=False)
    )
    posterior = softmax(base + fit.by_label[examples.given] + (0 if told is None else fit.weights[-1] * told), 1)
    # The prior is the mean of the posteriors under each label that the row might have been given.
    base, factors = softmax(base, 1), softmax(fit.by_label[:-1], 1)
    prior = base * ((prior @ matrix / (base @ factors.T + 1e-30)) @ factors)
    open_ = examples.labelled & ~examples.checked & ~examples.trusted
    expected = (1 - np.exp(held[np.arange(len(held)), given]))[labelled]
    wrong = _plausible_counts(expected, (given != truth)[labelled], 1 - posterior[open_, examples.given[open_]], rng)
    found = np.sum((examples.checks != examples.given) & examples.checked & examples.labelled)
    middle = np.median(wrong)
    ends = (middle + MARGIN * (np.quantile(wrong, [0.05, 0.95]) - middle)).clip(0, open_.sum())
    low, high = (found + ends) / max(1, examples.labelled.sum())
    return Lessons((prior / prior.sum(1, keepdims=True)).astype(np.float32), posterior.astype(np.float32), (low, high))


@dataclass(frozen=True)
class _Fit:
    weights: np.ndarray
    by_label: np.ndarray
    slopes: np.ndarray


@dataclass(frozen=True)
class _Problem:
    """A softmax for the true class, whose parameters at zero give the posterior from the labels alone."""

    clues: np.ndarray
    x: np.ndarray
    given: np.ndarray
    truth: np.ndarray
    by_label: np.ndarray

    def logits(self, fit: _Fit) -> np.ndarray:
        return self.clues[0] + np.tensordot(fit.weights, self.clues, 1) + fit.by_label[self.given] + self.x @ fit.slopes

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.clues[:, rows], self.x[rows], self.given[rows], self.truth[rows], self.by_label)

    def fit(self, rows: np.ndarray, spread: float) -> _Fit:
        part, (n_clues, _, k) = self.take(rows), self.clues.shape
        labels, own = np.unique(part.given), np.eye(k + 1, k)
        # The slopes lie in the span of the rows, which for wide rows has far fewer directions.
        basis = np.linalg.qr(part.x.T).Q if spread else np.empty((part.x.shape[1], 0), np.float32)
        x, cuts = part.x @ basis, np.cumsum([n_clues, 1, k, len(labels) * k])
        members = (labels[:, None] == part.given).astype(float)

        def unpack(point: np.ndarray) -> _Fit:
            weights, trust, leans, pairs, slopes = np.split(point, cuts)
            by_label = self.by_label + TRUST * trust * own + CLASS * leans
            by_label[labels] += PAIR * pairs.reshape(-1, k)
            return _Fit(CLUE * weights, by_label, spread * slopes.reshape(-1, k))

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            logs, at = log_softmax(reduced.logits(unpack(point)), 1), (np.arange(len(x)), part.truth)
            errors = np.exp(logs)
            errors[at] -= 1
            by_pair = members @ errors
            slopes = [CLUE * np.tensordot(part.clues, errors, 2), TRUST * np.sum(by_pair * own[labels])]
            slopes += [CLASS * errors.sum(0), PAIR * by_pair.ravel(), spread * (x.T @ errors).ravel()]
            return point @ point / 2 - logs[at].sum(), point + np.hstack(slopes)

        reduced = type(self)(part.clues, x, part.given, part.truth, self.by_label)
        start = np.zeros(cuts[-1] + x.shape[1] * k)
        found = unpack(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-5}).x)
        return _Fit(found.weights, found.by_label, (basis @ found.slopes).astype(np.float32))


def _plausible_counts(
    expected: np.ndarray, wrong: np.ndarray, others: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws of how many unchecked labels are wrong, whose chances are `others`.

    Each draw shifts and stretches their log-odds, as far as the checks allow: those were `expected` to be wrong with
    some chance, out of sample, and turned out `wrong` or not. Checks that cover few kinds of row allow a lot.
    """
    seen, unseen = (logit(np.clip(chances, 1e-4, 1 - 1e-4)) for chances in (expected, others))
    unseen = np.quantile(unseen, np.arange(0.5, 200) / 200) if len(unseen) else np.zeros(1)
    shift, stretch = (each.reshape(-1, 1) for each in np.meshgrid(np.linspace(-5, 5, 101), np.linspace(0, 2, 21)))
    signed = (shift + stretch * seen) * np.where(wrong, 1, -1)
    fitness = -np.logaddexp(0, -signed).sum(1) - (shift[:, 0] / TRUST) ** 2 / 2 - (stretch[:, 0] - 1) ** 2 / CLUE**2 / 2
    drawn = rng.choice(len(fitness), 1000, p=softmax(fitness))
    jitter = rng.uniform(-0.05, 0.05, (1000, 1))
    return rng.binomial(len(others), expit(shift[drawn] + jitter + stretch[drawn] * unseen).mean(1))
