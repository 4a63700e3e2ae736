"""One class for each row."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.games.robust import cross_entropy
from robustgen.noise import annotators
from robustgen.noise.audit import Audit, audit
from robustgen.noise.disputes import ROWS, margin
from robustgen.noise.floors import LEAST, even_matrix
from robustgen.noise.model import NoiseModel
from robustgen.noise.votes import consensus
from robustgen.tasks.arguments import examples_of, weights_of
from robustgen.tasks.base import Task, Verdict
from robustgen.tasks.labels import as_labels, classes_of, codes_of, without_gaps

MIN_CLASS_SIZE = 5  # Too few to hold some out and still learn the class.
CALIBRATION_CELLS, CALIBRATION_STEPS, SCALES = 40_000, 40, (0.3, 3.0)
TEACHING = 0.7  # The largest share of the pooled prediction in what C learns.
RARE_ROWS, RARE_SHARE = 100, 0.3  # A class is rare with fewer rows than this, and than this share of the mean class.
SHARPEN = 1.5  # C is trained on blends and warps, which leaves it too unsure of plain images.


@storable("classes", "classes class_weights")
@dataclass(eq=False)
class Classes(Task):
    """Labels are coded as positions in `classes`, or -1, and targets are the classes' probabilities."""

    kind: ClassVar[Literal["classes"]] = "classes"

    classes: np.ndarray
    class_weights: Tensor | None = None
    known: np.ndarray | None = None  # The noise, if the user knows it.

    @classmethod
    def read(
        cls, y: Any, sample_weight: Any, votes: Any, class_weight: Any, noise: Any = "auto", **per_row: Any
    ) -> tuple[Self, Examples]:
        """Find the classes, and check the arguments of `fit`. `per_row` is for `examples_of`."""
        values = np.full(len(votes), None) if y is None else as_labels(y)
        weights = weights_of(sample_weight, len(values))
        named = values[weights > 0]
        if votes is not None:
            votes = without_gaps(votes, len(values), named)
            named = np.concatenate([named.astype(object), votes[weights > 0].ravel()])
        task = cls(classes_of(named))
        values = np.where(codes_of(values, task.classes, strict=False) < 0, np.array(None), values)
        examples = examples_of(task, values, weights, **per_row)
        if votes is not None:
            votes = codes_of(votes, task.classes, strict=False)
            given = np.where(examples.labelled, examples.given, consensus(votes, task.n_outputs))
            examples = replace(examples, given=given, labelled=given >= 0, votes=votes)
        task.class_weights = None if class_weight is None else task._class_weights(class_weight, examples)
        task.known = _known(noise, task.classes)
        return task, task._trusting_rare(examples)

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def code(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        given = codes_of(as_labels(y), self.classes)
        return given, given >= 0

    def targets(self, given: np.ndarray) -> np.ndarray:
        return (given[:, None] == np.arange(self.n_outputs)).astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(outputs, targets)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def neutral(self, outputs: Tensor) -> Tensor:
        return outputs if self.class_weights is None else outputs - self.class_weights.log()

    def accuracy(self, examples: Examples, verdict: Verdict, decided: np.ndarray) -> tuple[float, tuple[float, float]]:
        """The chance that the class `decided` out of sample for a labelled row is its true one, and its 90% range.

        Wrong labels are taken to be among the disputed ones, so each one more is a prediction that was right after all.
        """
        known = examples.labelled | examples.checked
        right = np.take_along_axis(verdict.posterior, decided[:, None], 1)[:, 0]
        accuracy = float(np.average(right, weights=examples.weights * known).clip(0, 1))
        # Labels show the accuracy only as far as they were not drawn at random, so its sampling error grows.
        signal = max(LEAST, 1 - verdict.rate / (1 - 1 / self.n_outputs))
        by_chance = margin(signal * accuracy + (1 - signal) / self.n_outputs, min(ROWS, known.sum())) / signal
        low, high = (accuracy + end - verdict.rate for end in verdict.rate_range)
        return accuracy, (max(0.0, low - by_chance), min(1.0, high + by_chance))

    def teachable(self, examples: Examples) -> np.ndarray:
        """The pool hardly ever predicts a rare class, so it would teach C to forget that class."""
        counts = np.bincount(examples.given + 1, minlength=self.n_outputs + 1)[1:]
        known = np.append(counts / min(RARE_ROWS, RARE_SHARE * counts.mean()), 1).clip(max=1) ** 2
        return super().teachable(examples) * known[examples.given].astype(np.float32)

    def judge(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        return self._verdict(audit(list(views.values()), examples, seed, self.known), examples)

    def glance(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        """The members start from the labels as they are, so the noise can wait for them."""
        bare = replace(Examples.of(examples.given, examples.labelled), weights=examples.weights)
        return self._verdict(audit(list(views.values()), bare, seed, even_matrix(0, self.n_outputs)), bare)

    def rejudge(self, earlier: Verdict, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        found = audit(list(views.values()), examples, seed, self.known, earlier.findings["audit"])
        return self._verdict(found, examples)

    def judge_new(self, noise: NoiseModel, examples: Examples, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        posterior = examples.settle(noise.posterior(prior, examples))
        return posterior, _p_wrong(posterior, examples)

    def revise(self, verdict: Verdict, examples: Examples, predicted: np.ndarray) -> Verdict:
        """`predicted` is held to the verdict's class shares. Otherwise a model that learns from its own posterior
        would hand a hard class over to its neighbours, round by round."""
        shares, predicted = examples.weights @ verdict.posterior + 1e-3, predicted**SHARPEN + np.float32(1e-9)
        for _ in range(5):
            predicted *= shares / (examples.weights @ predicted)
            predicted /= predicted.sum(1, keepdims=True)
        posterior = examples.settle(verdict.noise.posterior(predicted, examples))
        return self._verdict(replace(verdict.findings["audit"], posterior=posterior), examples)

    def calibrate(self, outputs: Tensor, verdict: Verdict, examples: Examples) -> tuple[float, Tensor | float]:
        """C becomes as sure as the pool, whose sureness was measured out of sample, and gets its class shares.

        The views may know what C does not, so it gets no surer than the very rows that it has learned from bear out.
        """
        every = 1 + outputs.numel() // CALIBRATION_CELLS
        logits, prior = self.neutral(outputs[::every]).T.contiguous(), torch.from_numpy(verdict.prior[::every].T)
        weights = torch.from_numpy(examples.weights[::every] / examples.weights[::every].sum())
        shares, sureness, lean = prior @ weights + 1e-9, prior.square().sum(0) @ weights, -self.neutral(0 * outputs[0])
        if not verdict.informative and not examples.checked.any():
            return 0.01 / float(logits.std() + 1e-6), shares.log() + lean  # Enough to break ties.
        truth = torch.from_numpy(verdict.posterior[::every].T)
        seen, unseen = (truth.gather(0, each.argmax(0, keepdim=True))[0] @ weights for each in (logits, prior))
        # C is surer of the rows that it has seen than it will be of new ones, by about its lead over the pool on them.
        # That lead is chance to the extent that the features leave the labels open.
        least = shares.square().sum()
        lead = (sureness - least) / (1 - least + 1e-9) * (seen - unseen).clamp_min(0)
        sureness = (sureness + sureness * lead).clamp_max(1 - 1 / len(examples))
        centre = logits @ weights
        logits, scale, shift = logits - centre[:, None], 1.0, centre.clone()
        wanted, earned = (sureness - least).clamp_min(1e-9), (truth * logits).sum(0) @ weights
        for _ in range(CALIBRATION_STEPS):
            chances = (scale * logits + shift[:, None]).softmax(0)
            mean = chances @ weights + 1e-9
            spread = (chances.square().sum(0) @ weights - mean.square().sum()).clamp_min(1e-9)
            shift += (shares / mean).log()
            step = float(wanted / spread) ** 0.5
            borne_out = float(earned / ((chances * logits).sum(0) @ weights + 1e-9))
            scale = float(np.clip(scale * np.clip(min(step, borne_out), 0.9, 1.1), *SCALES))
        return scale, shift - scale * centre + (1 - scale) * lean

    def _verdict(self, found: Audit, examples: Examples) -> Verdict:
        posterior, k, noise = found.posterior, self.n_outputs, found.noise
        rows, p_wrong = np.flatnonzero(examples.labelled), _p_wrong(posterior, examples)
        by_label = sparse.coo_array((examples.weights[rows], (examples.given[rows], rows)), (k, len(examples)))
        flows = (by_label @ posterior).T + 1e-12 * np.eye(k)
        matrix, rate = (
            flows / flows.sum(1, keepdims=True),
            float(np.average(p_wrong[rows], weights=examples.weights[rows])),
        )
        quality = annotators.quality(examples, posterior)
        if examples.checked.any() or quality is not None:  # These say more of the noise than the labels did.
            noise = NoiseModel(matrix.astype(np.float32) + 1e-9, 1.0)
        # The less the features explain, the more of a label is chance, and the more C should learn the pool instead.
        left = (1 - np.square(found.prior).sum(1).mean()) / max(1e-6, 1 - np.square(found.prior.mean(0)).sum())
        teaching = TEACHING * min(1, float(left)) ** 2
        rate_range = float(min(found.rate_range[0], rate)), float(max(found.rate_range[1], rate))
        findings = {"transition_matrix_": matrix, "annotator_quality_": quality, "audit": found}
        return Verdict(found.prior, posterior, teaching, p_wrong, rate, rate_range, noise, found.informative, findings)

    def describe(self, examples: Examples, posterior: np.ndarray, flagged: np.ndarray) -> dict[str, Any]:
        given = examples.given
        other = np.where(given[:, None] == np.arange(self.n_outputs), -1, posterior).argmax(1)
        values = self.classes[given]
        return {
            "given": values if examples.labelled.all() else np.where(examples.labelled, values, np.array(None)),
            "suggested": self.classes[np.where(flagged | ~examples.labelled, other, given)],
            "alternative": self.classes[other],
        }

    def _class_weights(self, class_weight: Any, examples: Examples) -> Tensor:
        totals = examples.shares(self.n_outputs)
        weights = 1 / totals
        if class_weight != "balanced":
            weights = compute_class_weight(class_weight, classes=self.classes, y=self.classes)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"class_weight must be finite, non-negative and not all zero, got {class_weight}.")
        return torch.tensor(weights / (weights @ totals), dtype=torch.float32).clamp_min(1e-12)

    def _trusting_rare(self, examples: Examples) -> Examples:
        """The labels of a class too small to cross-check are trusted, with a warning."""
        sizes = np.bincount(examples.given[examples.weights > 0] + 1, minlength=self.n_outputs + 1)[1:]
        if len(rare := np.flatnonzero((sizes > 0) & (sizes < MIN_CLASS_SIZE))):
            warnings.warn(
                f"{len(rare)} of the classes, such as {self.classes[rare].tolist()[:5]}, have fewer than "
                f"{MIN_CLASS_SIZE} rows. Their labels cannot be checked and are taken as given.",
                stacklevel=5,
            )
        return replace(examples, trusted=(examples.trusted | np.isin(examples.given, rare)) & ~examples.checked)


def _p_wrong(posterior: np.ndarray, examples: Examples) -> np.ndarray:
    right = posterior[np.arange(len(examples)), examples.given].astype(float)
    return np.where(examples.labelled, 1 - right, 0).clip(0, 1)


def _known(noise: Any, classes: np.ndarray) -> np.ndarray | None:
    """The `noise` that a user states, as a matrix; None for "auto"."""
    k = len(classes)
    if isinstance(noise, str) and noise in ("auto", "none"):
        return None if noise == "auto" else even_matrix(0, k)
    if isinstance(noise, Real) and not isinstance(noise, bool) and 0 <= float(noise) < 1 - 1 / k:
        return even_matrix(float(noise), k)
    if isinstance(noise, pd.DataFrame) and {*noise.index} == {*noise.columns} == {*classes.tolist()}:
        noise = noise.loc[classes, classes]
    matrix = np.array(noise, np.float32) if np.ndim(noise) == 2 else np.empty(0)
    if matrix.shape != (k, k) or not (matrix >= 0).all() or not np.allclose(matrix.sum(1), 1, atol=0.01):
        raise ValueError(
            f"noise must be 'auto', 'none', a rate from 0 to below {1 - 1 / k:.3g}, or a {k} x {k} matrix "
            f"[true, given] whose rows sum to 1; got {noise!r}."
        )
    return matrix / matrix.sum(1, keepdims=True) + np.float32(1e-9)
