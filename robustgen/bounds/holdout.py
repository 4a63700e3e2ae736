"""Error bounds from rows that the model has never seen."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from robustgen.ball.duals import check_delta
from robustgen.ball.overlap import UNSEEN, HoldOut
from robustgen.bounds.assumptions import Evidence, Noise, SymmetricNoise
from robustgen.bounds.averaging import Averaging
from robustgen.bounds.outcomes import outcomes
from robustgen.core.certificate import Certificate


class _Wording(NamedTuple):
    """Which labels a bound is about, and which were scored."""

    labels: str
    law: str
    note: str


_GIVEN = _Wording(
    "the given labels", "given (noisy)", "Nothing is assumed about the noise, so this is not a bound on clean error."
)
_INFERRED = _Wording("clean labels", "clean", "The observed error is against the given labels.")
_CHECKED = _Wording("clean labels", "clean", "The observed error is against the checked labels.")


def certify(
    model: Any,
    X: Any,
    y: Any,
    delta: float = 0.05,
    noise: Noise | None = None,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    average: str = "rows",
    clip: float | None = None,
) -> Certificate:
    """Bound a model's error from held-out rows: on clean labels, given an assumption about the noise.

    The error is the error rate for classes, the clipped absolute error for numbers, and the share of wrong tags.

    Parameters
    ----------
    model : anything with ``predict``, or a torch module that returns logits
    X, y : held-out rows and their labels, which may be noisy
        Rows without a label are left out, and the model's training data is refused.
    delta : float, default=0.05
        The chance that the bound may fail. To choose among J models on these rows, divide it by J.
    noise : AnyNoise, SymmetricNoise, MarginNoise, KnownTransition or None
        What is known about the noise from outside the data. With None the bound is on the given labels.
    groups : array of shape (n_rows,), optional
        Rows that share a value, such as a patient's, count as one draw. Hold out whole groups.
    sample_weight : array of shape (n_rows,), optional
        The bound is then on the weighted error.
    average : {"rows", "groups"}
        Whether every row counts alike, or every group.
    clip : float, optional
        For a regressor, the most that one row's absolute error counts for. A `RobustRegressor` has its own.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> model = DummyClassifier(strategy="constant", constant=0).fit(np.zeros((10, 1)), range(10))
    >>> X, y = np.zeros((2000, 1)), np.r_[[0] * 1520, 1 + np.arange(480) % 9]
    >>> round(certify(model, X, y).value, 6), round(certify(model, X, y, noise=SymmetricNoise(at_least=0.2)).value, 6)
    (0.256235, 0.072303)
    """
    check_delta(delta)
    if not (noise is None or isinstance(noise, Noise)):
        raise TypeError(f"noise must be an assumption such as SymmetricNoise(at_least=0.2), got {noise!r}.")
    found = outcomes(model, X, y, clip)
    averaging = Averaging.of(len(found.losses), groups, sample_weight, average)
    return _bound(model, X, Evidence(found, averaging, delta), noise, _GIVEN if noise is None else _INFERRED)


def draw_audit(n_rows: int, size: int, random_state: Any = 0) -> np.ndarray:
    """The positions of `size` hold-out rows, drawn uniformly, whose true labels `certify_audit` needs."""
    return np.sort(check_random_state(random_state).choice(n_rows, size, replace=False))


def certify_audit(
    model: Any,
    X: Any,
    y: Any,
    delta: float = 0.05,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    average: str = "rows",
    clip: float | None = None,
) -> Certificate:
    """Bound the clean error from a few held-out rows `X` whose labels `y` were checked; no noise model is needed.

    Choose the rows with `draw_audit`. The review queue is the least typical part of the data, and will not do.
    The other arguments are those of `certify`.

    Examples
    --------
    >>> import torch
    >>> X = np.random.default_rng(0).normal(size=(5000, 1))
    >>> audited = X[draw_audit(len(X), 100)]
    >>> round(certify_audit(torch.nn.Identity(), audited, audited[:, 0] > 0).value, 6)
    0.029513
    """
    check_delta(delta)
    found = outcomes(model, X, y, clip)
    if not found.labelled.all():
        raise ValueError("Every audited row needs a checked label: leaving out the hard ones would bias the bound.")
    audit = "the audited rows were drawn at random, not from the review queue, and their labels are right"
    found = replace(found, assumptions=(*found.assumptions, audit))
    averaging = Averaging.of(len(found.losses), groups, sample_weight, average)
    return _bound(model, X, Evidence(found, averaging, delta), None, _CHECKED)


def _bound(model: Any, X: Any, offered: Evidence, noise: Noise | None, wording: _Wording) -> Certificate:
    found = offered.outcomes
    scored = found.labelled & (offered.averaging.weights > 0)
    if not scored.any():
        raise ValueError("No row has both a label and a weight above zero.")
    holdout = HoldOut(model, X, None if found.classified is None else found.classified.given, scored)
    estimate, notes = holdout.doubts()
    evidence = offered[scored]
    averaging = evidence.averaging

    # If rows repeat by chance, the bound on all of them holds. If they were copied, that on the originals does.
    readings, own = [evidence], averaging.groups[holdout.originals] == averaging.groups
    if not own.all():
        readings.append(evidence[own])
        notes.append(f"{(~own).sum()} rows are copies of others, so the bound also holds with each counted once.")
    noisy = max(reading.noisy_bound for reading in readings)
    value = noisy if noise is None else max(map(noise.clean_error, readings))
    notes += _label_notes(evidence, int((~found.labelled).sum()), noise)
    if value < 0:
        value = 1.0
        notes.append("The data contradict the assumption: the model is wrong less often than that noise allows.")

    drawn, *sizes = averaging.assumptions
    assumptions = [drawn, UNSEEN, *sizes, *found.assumptions]
    if noise is not None:
        assumptions.append(str(noise))
        if averaging.name:
            assumptions.append("what is assumed of the noise holds when the population is averaged in the same way")
        if _is_own_estimate(noise, holdout.teacher):
            estimate = True
            notes.append("The noise is the model's own estimate, not a known quantity, so nothing is guaranteed.")
    counts = {"n_rows": int(scored.sum()), "n_groups": averaging.n_groups}
    return Certificate(
        f"{found.quantity} on {wording.labels}{averaging.name}",
        found.scale * min(value, 1.0),
        f"the population of the hold-out rows, with its {wording.law} labels",
        observed=found.scale * averaging.mean(evidence.outcomes.losses),
        delta=evidence.delta,
        assumptions=tuple(assumptions),
        estimate=estimate,
        vacuous=value >= 1,
        note=" ".join([*notes, wording.note]),
        details={**counts, "noisy_bound": found.scale * noisy, **found.details},
    )


def _label_notes(evidence: Evidence, n_unlabelled: int, noise: Noise | None) -> Iterator[str]:
    if n_unlabelled:
        yield f"{n_unlabelled} rows have no label, so the bound is for rows that get one."
    if (classified := evidence.outcomes.classified) is None:
        return
    if unknown := (classified.given < 0).sum():
        yield f"{unknown} labels are not among the model's classes and count as errors."
    if isinstance(noise, SymmetricNoise) and (unused := classified.n_classes - noise.n_classes(evidence)):
        yield f"{unused} of the model's classes are too rare here for such noise, and are not counted in K."


def _is_own_estimate(noise: Noise, model: Any) -> bool:
    estimates = [getattr(model, name) for name in ("noise_rate_", "transition_matrix_") if hasattr(model, name)]
    return any(np.any(stated) and np.array_equal(stated, own) for stated in vars(noise).values() for own in estimates)
