"""What can be learned about a target domain without its labels: its units, its class shares, and a collapse."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.linalg import norm
from scipy.optimize import nnls
from sklearn.metrics import cohen_kappa_score

from robustgen.core.model import chunks
from robustgen.data.images import ImageEncoder
from robustgen.data.rows import Encoder, sample_rows
from robustgen.data.tables import TableEncoder
from robustgen.ensembles import FourierFeatures

MAX_ROWS = 4000
SIGNIFICANT = 3.0
SHARE_DRIFT = 0.4  # By how much the logarithm of a class's share is taken to vary from one domain to the next.


class Shift(NamedTuple):
    """An explanation of the target: the source's classes, in these `shares`, read through this `encoder`."""

    encoder: Encoder
    shares: np.ndarray
    misfit: float  # The squared distance between kernel means that is left, over what chance alone would give.
    moved: bool  # Whether the change of shares stands out from chance and from the misfit.


def measure_shift(model: Any, X: Any, codes: np.ndarray, X_target: Any, rescale: bool, seed: int) -> Shift:
    """Explain the target as the classes of `model`'s source, in other shares and perhaps in other units."""
    rng, own = np.random.default_rng(seed), model.encoder_
    chosen, others = _some(own.read(X), rng), _some(own.read(X_target), rng)

    def flat(encoder: Encoder, rows: Any, index: torch.Tensor) -> np.ndarray:
        return model.geometry_.stretch(encoder.read(rows)[index]).flatten(1).numpy()

    known, codes = flat(own, X, chosen), codes[chosen]
    waves = FourierFeatures(known[:300], 512, rng)
    features, members = waves(known), np.eye(len(model.classes_))[codes]
    counts, shares = members.sum(0), members.mean(0)
    averages = members.T / counts.clip(1)[:, None]
    means = averages @ features
    # Sampling noise, in all directions and in those along which the class shares move the mean.
    between, smallness = np.linalg.qr((means[1:] - means[0]).T).Q, 1 / len(chosen) + 1 / len(others)
    noise, share_noise = (part.var(0).sum() * smallness + 1e-12 for part in (features, features @ between))

    def explain(encoder: Encoder) -> Shift:
        mean = waves(flat(encoder, X_target, others)).mean(0)
        fitted = nnls(np.vstack([means.T, 10 * np.sign(counts)]), np.append(mean, 10))[0]  # The last row: Σ = 1.
        left, unchanged = (np.sum((mix @ means - mean) ** 2) for mix in (fitted, shares))
        misfit = left / max(noise - share_noise, noise / 10)
        return Shift(encoder, fitted / fitted.sum(), misfit, unchanged - left > 2.5 * share_noise * max(1, misfit))

    best = explain(own)
    if rescale and isinstance(own, ImageEncoder | TableEncoder) and best.misfit > SIGNIFICANT:
        guess, to_beat = shares, best.misfit / 2
        if _off_scale(known, flat(own, X_target, others)):
            to_beat = np.inf
        elif isinstance(own, TableEncoder):  # With two numbers for each column, some of any shift can be fitted.
            to_beat = min(to_beat, max(SIGNIFICANT, best.misfit / 5))
        # Class shares move a column's mean as an offset does, so the two are estimated in turn.
        for turn in range(8):
            tried = explain(_rescaled(own, X, chosen[_resample(guess[codes] / counts[codes])], X_target, others))
            if tried.misfit < to_beat:
                best = tried._replace(moved=tried.moved or (turn > 0 and tried.misfit < SIGNIFICANT))
                to_beat = 0.9 * tried.misfit
            if turn == 0 and not tried.moved and tried.misfit < SIGNIFICANT / 2:
                break
            guess = tried.shares
    # Other shifts can pass for a change of shares, so the network must see it too, and a conversion must be complete.
    if best.moved and (best.encoder is own or best.misfit < SIGNIFICANT):
        converted = model.geometry_.stretch(best.encoder.read(X_target)[others])
        with torch.no_grad():
            predicted = torch.cat([model.network_(x).softmax(1) for x in chunks(converted, 256)]).mean(0).numpy()
        confusion = averages @ model.pred_probs_[chosen]
        if norm(best.shares @ confusion - predicted) < norm(shares @ confusion - predicted):
            return best
    return best._replace(shares=_flattened(shares), moved=False)


def _off_scale(known: np.ndarray, unknown: np.ndarray) -> bool:
    """A kernel cannot tell far from very far, so a target on a wholly different scale is converted in any case."""
    distant = np.abs(unknown - known.mean(0)).mean() > 3 * np.abs(known - known.mean(0)).mean()
    return distant or 5 * unknown.std(0).sum() < known.std(0).sum()


def _resample(weights: np.ndarray) -> np.ndarray:
    """Positions that repeat in proportion to `weights`, without chance."""
    cumulative = weights.cumsum()
    return cumulative.searchsorted((np.arange(len(weights)) + 0.5) * cumulative[-1] / len(weights))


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


def _summary(encoder: TableEncoder, X: Any, index: torch.Tensor) -> pd.DataFrame:
    table = pd.DataFrame(encoder.raw_numbers(X, index.numpy()), dtype=float)
    low, high = table.quantile(0.002, interpolation="higher"), table.quantile(0.998, interpolation="lower")
    table = table.clip(low, high, axis=1)
    mean, median = table.mean(), table.median()
    peaked = (table == median).sum() > 0.6 * table.count()
    return pd.DataFrame({"mean": mean, "median": median, "spread": (table - mean).abs().mean(), "peaked": peaked})


def collapse(after: np.ndarray, before: np.ndarray, expected: np.ndarray) -> str:
    """Why the predicted classes `after` adaptation cannot be trusted, or nothing if they can."""
    now, then = (np.bincount(codes, minlength=len(expected)) / len(codes) for codes in (after, before))
    if (lost := (now < np.minimum(then, expected) / 4).sum()) >= len(expected) / 4:
        return f"it lost {lost} of the {len(expected)} classes"
    if now.max() > 0.98 and expected.max() < 0.9:
        return "it gives nearly every row one class"
    if then.max() < (1 + expected.max()) / 2 and cohen_kappa_score(after, before) < 0.2:
        return "its classes are unrelated to those of the source model"
    return ""
