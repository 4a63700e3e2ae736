"""Theorems 1 and 7 of Adlam et al. (2019): carrying a squared loss from one sample to another."""

import math
from typing import Any

import numpy as np
from scipy import optimize

from robustgen.ball.scored import Scored
from robustgen.bounds.heads import last_layer
from robustgen.core.arrays import as_array
from robustgen.core.certificate import Certificate
from robustgen.distances import discrepancy


def transfer_bound(
    model: Any, X_generated: Any, y_generated: Any, X_real: Any, norm: float | None = None
) -> Certificate:
    """Bound the squared loss on unlabelled real rows by the loss on generated ones plus the discrepancy (Theorem 1).

    Parameters
    ----------
    model : fitted estimator or torch module that ends in a linear layer
        The hypotheses are all last layers of Frobenius norm at most `norm`, on the model's own hidden features.
    X_generated, y_generated : labelled rows
        Targets are real numbers shaped like the model's output, or class labels, which count as one-hot (±1 for
        a single output).
    X_real : rows
    norm : float, optional
        By default the norm of the model's own last layer, which is the least allowed.

    Examples
    --------
    >>> import torch
    >>> model = torch.nn.Linear(1, 1, bias=False)
    >>> _ = torch.nn.init.constant_(model.weight, -1.0)
    >>> transfer_bound(model, [[0.0]], [0.0], [[1.0]]).value
    4.0
    """
    generated, head, targets = _read(model, X_generated, y_generated)
    norm = _norm(head, norm)
    loss, distance = _risk(generated @ head, targets), norm**2 * discrepancy(generated, _read(model, X_real)[0])
    # A labelling function among the hypotheses would fit the labelled rows exactly.
    misfit = _risk(generated @ _best_head(generated, targets, norm), targets)
    refuted = misfit > 1e-8 * np.mean(targets**2)
    return Certificate(
        "squared loss",
        loss + distance,
        "the real rows, with their unseen targets",
        observed=loss,
        assumptions=(f"one last layer of norm at most {norm:.4g} gives the exact targets of both samples",),
        estimate=bool(refuted),
        note="No such last layer fits the labelled rows, so the assumption is false." if refuted else "",
        details={"discrepancy": distance, "misfit": misfit},
    )


def adaptation_bound(
    model: Any,
    X_source: Any,
    y_source: Any,
    X_target: Any,
    y_target: Any = None,
    norm: float | None = None,
    source_model: Any = None,
) -> Certificate:
    """Split the squared loss on a target domain into its causes: ``(√(T₁ + disc) + √T₃ + √T₄)²`` (Theorem 7).

    T₁ compares the model with the best source hypothesis, T₃ compares that with the best target hypothesis, and T₄ is
    the latter's own loss. The last two need `y_target`; without it they count as 0, and the result is an estimate.

    `source_model` supplies the source rows' features if they have an encoder of their own. The other arguments are
    those of `transfer_bound`.

    Examples
    --------
    >>> import torch
    >>> model = torch.nn.Linear(1, 1, bias=False)
    >>> _ = torch.nn.init.constant_(model.weight, -1.0)
    >>> round(adaptation_bound(model, [[1.0], [1.0]], [1.0, -1.0], [[1.0]], [2.0]).value, 6)
    9.0
    """
    source, _, source_targets = _read(model if source_model is None else source_model, X_source, y_source)
    target, head, targets = _read(model, X_target, y_target)
    norm = _norm(head, norm)
    best_source = _best_head(source, source_targets, norm)
    terms = {"T1": _risk(source @ head, source @ best_source), "discrepancy": norm**2 * discrepancy(source, target)}
    root = math.sqrt(sum(terms.values()))
    observed, note = None, "Two terms need target labels and were left out; aligned features can still swap classes."
    if y_target is not None:
        observed, note = _risk(target @ head, targets), ""
        best = target @ _best_head(target, targets, norm)
        terms |= {"T3": _risk(target @ best_source, best), "T4": _risk(best, targets)}
        root += math.sqrt(terms["T3"]) + math.sqrt(terms["T4"])
    return Certificate(
        "squared loss", root**2, "the target rows", observed=observed, estimate=bool(note), note=note, details=terms
    )


def _read(model: Any, X: Any, y: Any = None) -> tuple[np.ndarray, np.ndarray, Any]:
    """Features, last layer and real-valued targets."""
    scored = Scored(model, X, y)
    features, head = last_layer(scored)
    if y is None:
        return features, head, None
    n_outputs = head.shape[1]
    are_classes = scored.classes is not None or (np.ndim(y) == 1 and n_outputs > 1)
    if not are_classes:
        return features, head, as_array(y).astype(float).reshape(len(features), n_outputs)
    targets = np.eye(n_outputs) if n_outputs > 1 else np.array([[-1.0], [1.0]])
    return features, head, targets[scored.codes]


def _norm(head: np.ndarray, norm: float | None) -> float:
    own = float(np.linalg.norm(head))
    if norm is not None and not norm >= own * (1 - 1e-9):
        raise ValueError(f"norm must be at least {own:.6g}, the norm of the model's last layer; got {norm}.")
    return own if norm is None else norm


def _risk(outputs: np.ndarray, targets: np.ndarray) -> float:
    return float(np.square(outputs - targets).sum(1).mean())


def _best_head(features: np.ndarray, targets: np.ndarray, norm: float) -> np.ndarray:
    """Least squares within the ball of radius `norm`: a ridge fit, with the least penalty that keeps it inside."""
    left, values, right = np.linalg.svd(features, full_matrices=False)
    kept = values > 1e-12 * values[0]
    values, projected = values[kept, None], left[:, kept].T @ targets

    def ridge(penalty: float) -> np.ndarray:
        return values * projected / (values**2 + penalty)

    if norm == 0:
        return np.zeros((features.shape[1], targets.shape[1]))
    if np.linalg.norm(ridge(0)) <= norm:
        return right[kept].T @ ridge(0)
    enough = 2 * np.linalg.norm(values * projected) / norm
    return right[kept].T @ ridge(optimize.brentq(lambda p: np.linalg.norm(ridge(p)) - norm, 0, enough, xtol=1e-300))
