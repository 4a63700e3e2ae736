"""Error bounds from rows that the model has never seen."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from torch import nn

from robustgen.ball.duals import check_delta
from robustgen.ball.scored import INDEPENDENT, UNSEEN, Scored, as_array, check_holdout, class_codes, unwrap
from robustgen.bounds.assumptions import AnyNoise, Evidence, Noise, SymmetricNoise
from robustgen.core.certificate import Certificate


def certify(model: Any, X: Any, y: Any, delta: float = 0.05, noise: Noise | None = None) -> Certificate:
    """Bound a model's error rate from held-out rows: on clean labels, given an assumption about the noise.

    Parameters
    ----------
    model : anything with ``predict``, or a torch module that returns logits
    X, y : held-out rows and their labels, which may be noisy
        Pass one row of each group. Rows without a label are left out, and the model's training data is refused.
    delta : float, default=0.05
        The chance that the bound may fail. To choose among J models on these rows, divide it by J.
    noise : AnyNoise, SymmetricNoise, MarginNoise, KnownTransition or None
        What is known about the noise from outside the data. With None the bound is on the given labels.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> model = DummyClassifier(strategy="constant", constant=0).fit(np.zeros((10, 1)), range(10))
    >>> X, y = np.zeros((2000, 1)), [0] * 1520 + [1] * 480
    >>> round(certify(model, X, y).value, 6), round(certify(model, X, y, noise=SymmetricNoise(at_least=0.2)).value, 6)
    (0.256235, 0.072303)
    """
    check_delta(delta)
    if not (noise is None or isinstance(noise, Noise)):
        raise TypeError(f"noise must be an assumption such as SymmetricNoise(at_least=0.2), got {noise!r}.")
    evidence = _evidence(model, X, y, delta)
    n, unknown = len(evidence.given), int((evidence.given < 0).sum())
    estimate, overlap = check_holdout(model, X, y)
    notes = [overlap]
    if unknown:
        notes.append(f"{unknown} labels are not among the model's classes and count as errors.")
    if n < len(y):
        notes.append(f"{len(y) - n} rows have no label, so the bound is for rows that get one.")
    value = evidence.noisy_bound
    if noise is None:
        notes.append("Nothing is assumed about the noise, so this is not a bound on clean error.")
    else:
        value = noise.clean_error(evidence)
        notes.append("The observed error is against the given labels.")
        if value < 0:
            value = 1.0
            notes.append("The data contradict the assumption: the model is wrong less often than that noise allows.")
        # Too many classes make a symmetric bound too small, and under such noise each class soon turns up.
        unused = evidence.n_classes - len(set(evidence.given) - {-1})
        if unused > 0 and isinstance(noise, SymmetricNoise):
            notes.append(f"{unused} of the model's classes never occur here; the bound is false if they cannot.")
        if _is_own_estimate(noise, unwrap(model)[0]):
            estimate = True
            notes.append("The noise is the model's own estimate, not a known quantity, so nothing is guaranteed.")
    return Certificate(
        "error rate on the given labels" if noise is None else "error rate on clean labels",
        min(value, 1.0),
        f"the population of the hold-out rows, with its {'given (noisy)' if noise is None else 'clean'} labels",
        observed=evidence.errors / n,
        delta=delta,
        assumptions=(INDEPENDENT, UNSEEN) if noise is None else (INDEPENDENT, UNSEEN, str(noise)),
        estimate=estimate,
        vacuous=value >= 1,
        note=" ".join(filter(None, notes)),
        details={"n_rows": n, "noisy_bound": evidence.noisy_bound},
    )


def draw_audit(n_rows: int, size: int, random_state: Any = 0) -> np.ndarray:
    """The positions of `size` hold-out rows, drawn uniformly, whose true labels `certify_audit` needs."""
    return np.sort(check_random_state(random_state).choice(n_rows, size, replace=False))


def certify_audit(model: Any, X: Any, y: Any, delta: float = 0.05) -> Certificate:
    """Bound the clean error from a few held-out rows `X` whose labels `y` were checked; no noise model is needed.

    Choose the rows with `draw_audit`. The review queue is the least typical part of the data, and will not do.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(5000, 1))
    >>> audited = X[draw_audit(len(X), 100)]
    >>> round(certify_audit(nn.Identity(), audited, audited[:, 0] > 0).value, 6)
    0.029513
    """
    if pd.isna(as_array(y)).any():
        raise ValueError("Every audited row needs a checked label: leaving out the hard ones would bias the bound.")
    audit = "the audited rows were drawn at random, not from the review queue, and their labels are right"
    return replace(certify(model, X, y, delta, AnyNoise(at_most=0.0)), assumptions=(INDEPENDENT, UNSEEN, audit))


def _evidence(model: Any, X: Any, y: Any, delta: float) -> Evidence:
    y, classes = as_array(y), getattr(model, "classes_", None)
    if isinstance(model, nn.Module) and not hasattr(model, "predict"):
        logits = Scored(model, X).logits
        classes, predicted = np.arange(logits.shape[1]), logits.argmax(1)
    else:
        predicted = as_array(model.predict(X))
    if y.shape != predicted.shape or y.ndim != 1:
        raise ValueError(f"Expected one label for each prediction, got shapes {y.shape} and {predicted.shape}.")
    labelled = ~pd.isna(y)
    y, predicted = y[labelled], predicted[labelled]
    classes = np.unique(y) if classes is None else classes
    given, predicted = class_codes(classes, y), class_codes(classes, predicted)
    if not ((given >= 0).any() and (predicted >= 0).any()):
        raise ValueError("The hold-out labels and the model's classes have no value in common; check their types.")
    return Evidence(given, predicted, max(len(classes), 2), delta)


def _is_own_estimate(noise: Noise, model: Any) -> bool:
    estimates = [getattr(model, name) for name in ("noise_rate_", "transition_matrix_") if hasattr(model, name)]
    return any(np.any(stated) and np.array_equal(stated, own) for stated in vars(noise).values() for own in estimates)
