"""One class for each row."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor

from robustgen.core.examples import Examples
from robustgen.core.stored import storable
from robustgen.games.robust import cross_entropy
from robustgen.noise.labels import Labels
from robustgen.noise.model import OVERLAP
from robustgen.noise.posterior import SPAN, Audit, Auditor, audit
from robustgen.noise.votes import consensus
from robustgen.tasks.arguments import examples_of, weights_of
from robustgen.tasks.base import NETWORK, Task, Verdict
from robustgen.tasks.labels import as_labels, classes_of, codes_of, without_gaps

MIN_CLASS_SIZE = 5  # Too few to hold some out and still learn the class.
SHARPEN = 1.5  # C is trained on blends and warps, which leaves it too unsure of plain images.


@storable("classes", "classes class_weights")
@dataclass(eq=False)
class Classes(Task):
    """Labels are coded as positions in `classes`, or -1, and targets are the classes' probabilities."""

    kind: ClassVar[Literal["classes"]] = "classes"

    classes: np.ndarray
    class_weights: Tensor | None = None

    @classmethod
    def read(cls, y: Any, sample_weight: Any, votes: Any, class_weight: Any, **per_row: Any) -> tuple[Self, Examples]:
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

    def shares(self, examples: Examples) -> np.ndarray:
        """How often each label is given."""
        totals = np.bincount(examples.given + 1, examples.weights, self.n_outputs + 1)[1:] + 1e-3
        return (totals / totals.sum()).astype(np.float32)

    def judge(self, examples: Examples, views: Mapping[str, np.ndarray], seed: int) -> Verdict:
        given, votes = examples.given, examples.votes
        if votes is not None:  # Learning starts from the votes, whatever y made of them.
            given = np.where(examples.trusted | (votes < 0).all(1), given, consensus(votes, self.n_outputs))
        labels = Labels(given, self.n_outputs, examples.weights, examples.trusted, examples.groups, votes)
        quick = [SPAN * scores.T for name, scores in views.items() if name != NETWORK]
        logs = np.log(views[NETWORK].T + np.float32(1e-30)) if NETWORK in views else None
        overlap = {"table": OVERLAP, "vector": 0.0, "image": 1.0}[examples.form]
        rows = examples.rows if examples.rows.shape[1] else None
        return self._verdict(audit(quick, logs, labels, rows, seed, overlap), examples)

    def _verdict(self, found: Audit, examples: Examples) -> Verdict:
        flows = found.flows(examples.given) + 1e-12 * np.eye(self.n_outputs)
        rate, posterior = max(0.0, float(1 - flows.trace())), found.posterior.T
        findings = {"transition_matrix_": flows / flows.sum(1, keepdims=True), "annotator_quality_": found.annotators}
        p_wrong = _p_wrong(posterior, examples)
        findings["audit"] = found
        return Verdict(
            found.prior.T, posterior, posterior, p_wrong, rate, (rate, rate), found.auditor, found.informative, findings
        )

    def judge_new(self, noise: Auditor, examples: Examples, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        posterior = noise.posterior(prior.T, examples.given, examples.rows).T
        posterior[examples.trusted] = self.targets(examples.given[examples.trusted])
        return posterior, _p_wrong(posterior, examples)

    def revise(self, verdict: Verdict, examples: Examples, predicted: np.ndarray) -> Verdict:
        sharp = predicted**SHARPEN
        return self._verdict(verdict.findings["audit"].revised((sharp / sharp.sum(1, keepdims=True)).T), examples)

    def calibrate(self, outputs: Tensor, verdict: Verdict, examples: Examples) -> tuple[float, Tensor | float]:
        if not verdict.informative and not examples.trusted.any():
            shares = torch.from_numpy(self.shares(examples)).log()
            return 0.01 / _margin(outputs), shares - self.neutral(0 * shares)  # Enough to break ties.
        if "held" not in verdict.findings:
            return 1.0, 0.0
        logits = torch.from_numpy(verdict.findings["held"]).clamp_min(1e-30).log()[:: 1 + outputs.numel() // 200_000]
        posterior = torch.from_numpy(verdict.posterior[:: 1 + outputs.numel() // 200_000])

        def loss(power: float) -> float:
            return power**2 + float(cross_entropy(logits * np.exp(power), posterior).sum())

        sharpness = np.exp(minimize_scalar(loss, bounds=(-1.5, 1.5), options={"xatol": 0.01}).x)
        return sharpness * _margin(logits) / _margin(outputs), 0.0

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
        totals = self.shares(examples)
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


def _margin(logits: Tensor) -> float:
    """How far the likeliest class's logit lies above the next, on average."""
    best, second = logits.topk(2).values.T
    return float((best - second).mean()) + 1e-6
