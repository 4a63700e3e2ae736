"""What can be learned about a target domain without its labels: its units, its class shares, and a collapse."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.optimize import nnls
from sklearn.metrics import cohen_kappa_score

from robustgen.data.encoding import Encoder
from robustgen.data.images import ImageEncoder
from robustgen.data.rows import sample_rows
from robustgen.data.tables import TableEncoder
from robustgen.ensembles import FourierFeatures

MAX_ROWS = 4000
SIGNIFICANT = 3.0
SHARE_DRIFT = 0.4  # By how much the logarithm of a class's share is taken to vary from one domain to the next.


class Shift(NamedTuple):
    """An encoder for the target's units, the class shares to expect there, and whether those explain all of it."""

    encoder: Encoder
    shares: np.ndarray
    explained: bool


def measure_shift(model: Any, X: Any, codes: np.ndarray, X_target: Any, rescale: bool, seed: int) -> Shift:
    """Explain the target as the source's classes, in other shares and perhaps in other units.

    The misfit of an explanation is the squared distance between kernel means, over what chance alone would give.
    """
    rng, n_classes, own = np.random.default_rng(seed), len(model.classes_), model.encoder_
    chosen, others = (_some(own.read(rows), rng) for rows in (X, X_target))

    def flat(encoder: Encoder, rows: Any, index: torch.Tensor) -> np.ndarray:
        return model.geometry_.stretch(encoder.read(rows)[index]).flatten(1).numpy()

    known, codes = flat(own, X, chosen), codes[chosen]
    waves = FourierFeatures(known[:300], 512, rng)
    features, counts = waves(known), np.bincount(codes, minlength=n_classes)
    means, shares = (np.arange(n_classes)[:, None] == codes) @ features / counts.clip(1)[:, None], counts / len(codes)
    # Sampling noise, in all directions and in those along which the class shares move the mean.
    between = np.linalg.qr((means[1:] - means[0]).T).Q
    noise, mixed = (
        f.var(0).sum() * (1 / len(chosen) + 1 / len(others)) + 1e-12 for f in (features, features @ between)
    )

    def explain(encoder: Encoder) -> tuple[float, np.ndarray, bool]:
        """The misfit, the shares that reach it, and whether they stand out from noise and from that misfit."""
        mean = waves(flat(encoder, X_target, others)).mean(0)
        fitted = nnls(np.vstack([means.T, 10.0 * (counts > 0)]), np.append(mean, 10.0))[0]  # The last row: Σ = 1.
        left, unchanged = (np.sum((mix @ means - mean) ** 2) for mix in (fitted, shares))
        misfit = left / max(noise - mixed, noise / 10)
        return misfit, fitted / fitted.sum(), unchanged - left > 2.5 * mixed * max(1, misfit)

    best, (misfit, expected, moved) = own, explain(own)
    # A kernel cannot tell far from very far, so a target on a wholly different scale is converted in any case.
    unknown, centre = flat(own, X_target, others), known.mean(0)
    gross = (
        np.abs(unknown - centre).mean() > 3 * np.abs(known - centre).mean()
        or 5 * unknown.std(0).sum() < known.std(0).sum()
    )
    guess, to_beat = shares, np.inf if gross else misfit / 2
    has_units = isinstance(own, ImageEncoder | TableEncoder)
    # Class shares move a column's mean as an offset does, so the two are estimated in turn.
    for turn in range(8 if rescale and has_units and misfit > SIGNIFICANT else 0):
        odds = np.cumsum(guess[codes] / counts[codes])
        like = chosen[odds.searchsorted((np.arange(len(codes)) + 0.5) * odds[-1] / len(codes))]
        remaining, guess, differs = explain(encoder := _rescaled(own, X, like, X_target, others))
        if remaining < to_beat:
            best, misfit, expected, to_beat = encoder, remaining, guess, 0.9 * remaining
            moved = differs or (turn > 0 and remaining < SIGNIFICANT)
        if not turn and not differs and remaining < 1.5:
            break
    return Shift(best, expected if moved else _flattened(shares), misfit < SIGNIFICANT)


def _some(rows: Any, rng: np.random.Generator) -> torch.Tensor:
    return torch.tensor(rng.permutation(sample_rows(np.arange(len(rows)), math.prod(rows.shape[1:]), 0))[:MAX_ROWS])


def _flattened(shares: np.ndarray) -> np.ndarray:
    """Shrink away the part of the source's imbalance that is no larger than the drift between domains."""
    kept = shares ** max(1e-6, 1 - SHARE_DRIFT**2 / max(np.log(shares[shares > 0]).var(), 1e-12))
    return kept / kept.sum()


def _rescaled(own: Encoder, X: Any, chosen: torch.Tensor, X_target: Any, others: torch.Tensor) -> Encoder:
    """A copy of `own` under which the target's columns, or its pixels, have the source's location and spread."""
    new = copy.copy(own)
    if isinstance(new, ImageEncoder):
        ends = (np.quantile(own.read(x)[index], [0.005, 0.995]) for x, index in ((X, chosen), (X_target, others)))
        (low, high), (target_low, target_high) = ends
        gain = float((target_high - target_low) / (high - low)) if high > low and target_high > target_low else 1.0
        new.centre, new.scale = new.centre + float(target_low - gain * low) * new.scale, new.scale * gain
    elif isinstance(new, TableEncoder) and len(new.numeric):
        source, target = _summary(new, X, chosen), _summary(new, X_target, others)
        gain = (target.spread / source.spread).replace([0, np.inf], np.nan).fillna(1.0).to_numpy()
        # Where most rows share one value, such as zero, that value must stay exactly in place.
        anchors = [frame["median"].where(source.peaked & target.peaked, frame["mean"]) for frame in (source, target)]
        new.scaler = scaler = copy.copy(new.scaler)
        scaler.centre = (anchors[1] + gain * (scaler.centre - anchors[0])).fillna(pd.Series(scaler.centre)).to_numpy()
        scaler.scale = scaler.scale * gain
    return new


class _Recorder:
    """Stands in for a table's scaler, to see its numeric columns as the encoder reads them."""

    def transform(self, block: np.ndarray) -> np.ndarray:
        self.numbers = pd.DataFrame(block, dtype=float)
        return np.zeros(block.shape, np.float32)


def _summary(encoder: TableEncoder, X: Any, index: torch.Tensor) -> pd.DataFrame:
    probe: Any = copy.copy(encoder)
    probe.scaler = _Recorder()
    probe.read(X)[index]
    table = probe.scaler.numbers
    table = table.clip(
        table.quantile(0.002, interpolation="higher"), table.quantile(0.998, interpolation="lower"), axis=1
    )
    mean, median = table.mean(), table.median()
    peaked = (table == median).sum() > 0.6 * table.count()
    return pd.DataFrame({"mean": mean, "median": median, "spread": (table - mean).abs().mean(), "peaked": peaked})


def collapse(after: np.ndarray, before: np.ndarray, expected: np.ndarray) -> str:
    """Why the predicted classes `after` adaptation cannot be trusted, or nothing if they can.

    Examples
    --------
    >>> collapse(np.array([0, 0, 0, 0]), np.array([0, 0, 1, 1]), np.array([0.5, 0.5]))
    'it lost 1 of the 2 classes'
    """
    now, then = (np.bincount(codes, minlength=len(expected)) / len(codes) for codes in (after, before))
    if (lost := (now < np.minimum(then, expected) / 4).sum()) >= len(expected) / 4:
        return f"it lost {lost} of the {len(expected)} classes"
    if now.max() > 0.98 and expected.max() < 0.9:
        return "it gives nearly every row one class"
    if then.max() < (1 + expected.max()) / 2 and cohen_kappa_score(after, before) < 0.2:
        return "its classes are unrelated to those of the source model"
    return ""
