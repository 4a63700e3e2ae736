"""What can be learned about a target domain without its labels: its units, its class shares, and a collapse.

A selection of the source's population, and a change of its class shares, leave every target row among source rows,
where the source model is as good as ever. So a difference between the domains is no reason to change the model. Only
rows that lie outside the source, or on which the model has lost its confidence, are.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import ks_2samp
from sklearn.metrics import cohen_kappa_score
from torch import Tensor

from robustgen.adaptation.source import SourceModel, probabilities
from robustgen.adaptation.units import has_units, rescaled
from robustgen.data.rows import Encoder, sample_rows

MAX_ROWS = 4000
PROBES = 1000  # The rows of each domain whose neighbours are looked up.
NEAREST = 3
SIGNIFICANT = 3.0  # Standard errors.
LEAST_STRAY = 0.08  # Rows at the rim of the source, where a selection may lie, stray up to this much.
# The share of the rows in new doubt from which guessed labels have more to gain than a second fit has to lose. Inside
# the source it is higher, since a model that is surer of its training rows than of others shows some doubt anyway.
DOUBTS_OUTSIDE, DOUBTS_INSIDE = 0.25, 0.5
EXPLAINED = 0.6  # Two numbers for each column fit up to half of the distance to rows that are simply elsewhere.
FAR = 3  # At this `distance` from the source, what a network predicts means nothing, however usual it looks.
NARROW = 5  # A target this many times narrower and denser than the source is no selection of it.
SHARE_DRIFT = 0.4  # By how much the logarithm of a class's share is taken to vary from one domain to the next,
MASS_DRIFT = 0.25  # and the share of the rows that this moves between classes.
# A network errs up to this many times as often as it thinks: on a table, and on images, which it learns with warps.
TABLE_SLIPS, IMAGE_SLIPS = 6, 3
TURNS, PROGRESS = 8, 0.01  # Units and class shares are estimated in turn while the distance falls by this much.


class Shift(NamedTuple):
    """An explanation of the target, whose rows are to be read through `encoder`.

    Attributes
    ----------
    outside : whether the rows then lie outside the source
    unsettled : whether the model is less sure of them than of the source rows that they resemble
    usual : the class shares to expect if the model cannot be believed
    distrust : the weight, from 0 to 1, of those against the shares that it predicts
    """

    encoder: Encoder
    outside: bool
    unsettled: bool
    usual: np.ndarray
    distrust: float

    def shares(self, probs: np.ndarray) -> np.ndarray:
        """The best guess at the class shares of the target rows to which a network gives these `probs`."""
        predicted, mistakes = probs.mean(0), 1 - probs.max(1).mean()
        if _moved(predicted, self.usual) > (IMAGE_SLIPS if self.encoder.kind == "image" else TABLE_SLIPS) * mistakes:
            return predicted  # Its mistakes cannot account for so large a change, which is therefore real.
        return (1 - self.distrust) * predicted + self.distrust * self.usual


class _Reading(NamedTuple):
    """How target rows compare with the source, under one encoder."""

    distance: float  # To the nearest source rows, less that of other source rows, as a share of the latter.
    outside: bool
    strays: float  # The least share of the rows that have strayed farther than source rows do.
    unsettled: bool
    doubts: float  # The least share of the rows of which the model is less sure than of their neighbours.
    narrow: bool
    probs: np.ndarray


class _Conversion(NamedTuple):
    encoder: Encoder
    reading: _Reading


class _Neighbourhood:
    """Source rows among which others are placed. Some are kept out, to show where fresh source rows would fall."""

    def __init__(self, model: SourceModel, rows: Tensor, held: np.ndarray) -> None:
        self.model, n_probes = model, min(PROBES, math.ceil(len(rows) / 4))
        known = rows[n_probes:] if len(rows) > 1 else rows
        self.known, self.probes = known.flatten(1), rows[:n_probes].flatten(1)
        # The network is too sure of its own rows, and the out-of-sample estimates come from other models.
        self.confidences = [self._probabilities(known).max(1), held[-len(known) :].max(1)]
        self.spacing = _spacing(self.known)
        self.floor = 0.1 * float(self.spacing.mean()) or 1.0  # Copies of a row are no distance apart.
        self.usual_distances, self.usual_strays, _ = self._place(self.probes)

    def read(self, rows: Tensor) -> _Reading:
        flat, probs = rows.flatten(1), self._probabilities(rows)
        distances, strays, nearest = self._place(flat)
        error = math.sqrt(sum(part.var() / len(part) for part in (strays, self.usual_strays)))
        doubts = min(_excess(confidence[nearest], probs.max(1)) for confidence in self.confidences)
        outside = strays.mean() - self.usual_strays.mean() > max(LEAST_STRAY, SIGNIFICANT * error)
        n = min(len(flat), len(self.probes))
        slim = NARROW * flat.std(0).sum() < self.known.std(0).sum()
        return _Reading(
            distance=(distances.mean() - self.usual_distances.mean()) / (self.usual_distances.mean() + self.floor),
            outside=bool(outside),
            strays=_excess(strays, self.usual_strays),
            unsettled=doubts
            > max(DOUBTS_OUTSIDE if outside else DOUBTS_INSIDE, SIGNIFICANT * math.sqrt(0.5 / len(flat))),
            doubts=doubts,
            narrow=bool(slim and NARROW * _spacing(flat[:n]).mean() < _spacing(self.probes[:n]).mean()),
            probs=probs,
        )

    def _place(self, flat: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's distance to its neighbours, its log ratio to the spacing there, and the nearest neighbour."""
        distances, index = torch.cdist(flat, self.known).topk(min(NEAREST, len(self.known)), largest=False)
        strays = ((distances.mean(1) + self.floor) / (self.spacing[index[:, 0]] + self.floor)).log()
        return distances.mean(1).numpy(), strays.numpy(), index[:, 0].numpy()

    def _probabilities(self, rows: Tensor) -> np.ndarray:
        return probabilities(self.model.network_, rows, self.model.encoder_.kind)


def measure_shift(model: SourceModel, X: Any, codes: np.ndarray, X_target: Any, rescale: bool, seed: int) -> Shift:
    """Compare `X_target` with the rows `X`, of the classes `codes`, to which `model` was fitted."""
    rng, encoder, source = np.random.default_rng(seed), model.encoder_, model.encode(X)
    target = model.encode(X_target)
    chosen, others = (_some(len(rows), math.prod(rows.shape[1:]), rng) for rows in (source, target))
    around = _Neighbourhood(model, source[chosen], model.pred_probs_[chosen])
    found, codes = around.read(target[others[:PROBES]]), codes[chosen]
    counts = np.bincount(codes, minlength=len(model.classes_))
    shares = counts / len(codes)

    if rescale and has_units(encoder) and (found.outside or found.narrow):

        def convert(guess: np.ndarray) -> _Conversion:
            converter = rescaled(model.encoder_, X, chosen[_resample(guess[codes] / counts[codes])], X_target, others)
            return _Conversion(converter, around.read(model.encode(X_target, converter)[others[:PROBES]]))

        converter, converted = _best_conversion(convert, shares)
        # A conversion that leaves some difference may be a false one, so the model must also be in need of it.
        disturbed = found.unsettled or found.distance > FAR or _moved(found.probs.mean(0), shares) > MASS_DRIFT
        nearer = converted.distance < (1 - EXPLAINED) * found.distance
        if found.narrow or (nearer and (disturbed or not converted.outside)):
            found, encoder = converted, converter

    # The predicted shares differ from the usual by a true drift and by the model's errors, each in its proportion.
    # A conversion that leaves rows outside has bent the columns' means, and with them the shares, without any doubt.
    errors = found.strays if found.outside and encoder is not model.encoder_ else min(found.strays, found.doubts)
    distrust = errors**2 / (errors**2 + MASS_DRIFT**2)
    return Shift(encoder, found.outside, found.unsettled, _flattened(shares), distrust)


def _best_conversion(convert: Callable[[np.ndarray], _Conversion], shares: np.ndarray) -> _Conversion:
    """Class shares move a column's mean as an offset does, so the two are estimated in turn.

    Crowding any rows into the densest class brings them nearer, so new shares count only if no difference is left.
    """
    first = best = convert(shares)
    for _ in range(TURNS - 1):
        tried = convert(_likeliest_shares(best.reading.probs, shares))
        if tried.reading.distance > best.reading.distance - PROGRESS:
            break
        best = tried
    return first if best.reading.outside else best


def _moved(shares: np.ndarray, others: np.ndarray) -> float:
    """The share of the rows that would have to change class."""
    return float(np.abs(shares - others).sum() / 2)


def _spacing(flat: Tensor) -> Tensor:
    """Each row's mean distance to its nearest others."""
    k = min(NEAREST + 1, len(flat))
    return torch.cdist(flat, flat).topk(k, largest=False).values.sum(1) / max(1, k - 1)


def _excess(larger: np.ndarray, smaller: np.ndarray) -> float:
    """The most by which the share above some level is greater in the first sample: a one-sided KS statistic."""
    return float(ks_2samp(smaller, larger, alternative="greater", method="asymp").statistic)


def _likeliest_shares(probs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The class shares under which predictions made for `shares` are likeliest (Saerens et al., 2002)."""
    ratios, guess = probs / shares.clip(1e-9) + 1e-12, shares
    for _ in range(5):  # Stopped early, since a converted row's probabilities are only roughly calibrated.
        guess = guess * (ratios.T @ (1 / (ratios @ guess))) / len(probs)
    return guess


def _resample(weights: np.ndarray) -> np.ndarray:
    """Positions that repeat in proportion to `weights`, without chance."""
    cumulative = weights.cumsum()
    return cumulative.searchsorted((np.arange(len(weights)) + 0.5) * cumulative[-1] / len(weights))


def _some(n: int, width: int, rng: np.random.Generator) -> Tensor:
    return torch.tensor(rng.permutation(sample_rows(np.arange(n), width, 0))[:MAX_ROWS])


def _flattened(shares: np.ndarray) -> np.ndarray:
    """Shrink away the part of the source's imbalance that is no larger than the drift between domains."""
    if np.count_nonzero(shares) <= 3:  # As with the James-Stein estimator, shrinking so few gains nothing.
        return shares
    kept = shares ** max(1e-6, 1 - SHARE_DRIFT**2 / max(np.log(shares[shares > 0]).var(), 1e-12))
    return kept / kept.sum()


def collapse(after: np.ndarray, before: np.ndarray, expected: np.ndarray) -> str:
    """Why the predicted classes `after` adaptation cannot be trusted, or nothing if they can."""
    now, then = (np.bincount(codes, minlength=len(expected)) / len(codes) for codes in (after, before))
    if (lost := (now < np.minimum(then, expected) / 4).sum()) >= len(expected) / 4:
        return f"it lost {lost} of the {len(expected)} classes"
    if now.max() > 0.98 and expected.max() < 0.9:
        return "it gives nearly every row one class"
    # If the source model had the shares wrong, most of its classes had to change.
    if _moved(then, expected) < MASS_DRIFT and cohen_kappa_score(after, before) < 0.2:
        return "its classes are unrelated to those of the source model"
    return ""
