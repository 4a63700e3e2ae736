"""Seeded ways to spoil good data, for measuring what a method recovers. None of them changes its input.

Label noise keeps the labels' type, index and missing cells. Classes are taken in sorted order.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special, stats
from sklearn.utils import check_consistent_length, check_scalar
from torch import Tensor
from torch.utils.data import Dataset

from robustgen.ball.attack import advance
from robustgen.ball.scored import Scored
from robustgen.core.model import Fitted, chunks
from robustgen.data.encoding import fit_encoder
from robustgen.data.subsets import take


def symmetric_noise(y: Any, rate: float, seed: int = 0) -> Any:
    """Change each label with probability `rate`, to any other class with equal chance.

    Examples
    --------
    >>> symmetric_noise(["cat", "dog", "cat"], rate=1.0).tolist()
    ['dog', 'cat', 'dog']
    """
    codes, k = _codes(y, rate)
    return _relabel(y, codes, rate, (codes + np.random.default_rng([seed, 1]).integers(1, k, len(codes))) % k, seed)


def pair_noise(y: Any, rate: float, seed: int = 0) -> Any:
    """Change each label with probability `rate` to the next class, and the last class to the first."""
    codes, k = _codes(y, rate)
    return _relabel(y, codes, rate, (codes + 1) % k, seed)


def matrix_noise(y: Any, matrix: Any, seed: int = 0) -> Any:
    """Redraw each label from ``matrix[true, given]``, whose rows sum to 1."""
    (codes, k), matrix = _codes(y), np.asarray(matrix, float)
    if matrix.shape != (k, k) or (matrix < 0).any() or not np.allclose(matrix.sum(1), 1):
        raise ValueError(f"matrix must be {k} x {k}, one row for each class, of probabilities that sum to 1.")
    rng, drawn = np.random.default_rng([seed, 1]), codes.copy()
    for true, chances in enumerate(matrix):
        drawn[codes == true] = rng.choice(k, np.sum(codes == true), p=chances / chances.sum())
    return _relabel(y, codes, 1.0, drawn, seed)


def instance_noise(X: Any, y: Any, rate: float, seed: int = 0) -> Any:
    """Change a share `rate` of the labels as a person might: on ambiguous rows, to classes that they resemble.

    Resemblance is nearness to a class's mean encoded row. The chance of a change rises from half of `rate`, for the
    clearest row of each class, to one and a half times `rate` for the most ambiguous.
    """
    codes, k = _codes(y, rate)
    rows = fit_encoder(X, backbone=None, seed=seed).transform(X)
    check_consistent_length(range(len(rows)), codes)
    members = torch.from_numpy(codes[:, None] == np.arange(k))
    sums = sum(m.T.float() @ x.flatten(1) for m, x in zip(chunks(members), chunks(rows), strict=True))
    means = sums / members.sum(0)[:, None]
    nearness = -torch.cat([torch.cdist(x.flatten(1), means) for x in chunks(rows)]).numpy()
    own, others = nearness[np.arange(len(codes)), codes], np.where(members.numpy(), -np.inf, nearness)
    ambiguity = pd.Series(others.max(1) - own).groupby(codes).transform(lambda v: (stats.rankdata(v) - 0.5) / len(v))
    scores = special.log_softmax(2 * others / (nearness.std(1).mean() or 1), axis=1)
    wrong = (scores + np.random.default_rng([seed, 1]).gumbel(size=scores.shape)).argmax(1)
    return _relabel(y, codes, rate + min(rate, 1 - rate) * (ambiguity.to_numpy() - 0.5), wrong, seed)


def noisy_features(X: Any, strength: float, seed: int = 0) -> Any:
    """Add Gaussian noise of `strength` standard deviations to each numeric column, or to the pixels of images."""
    rng = np.random.default_rng(seed)
    return _on_numbers(X, strength, lambda x, centre, spread: x + spread * rng.standard_normal(x.shape))


def shifted(X: Any, strength: float, seed: int = 0) -> Any:
    """Recalibrate each numeric column, or the brightness and contrast of images, in the same way for all rows.

    A column moves `strength` standard deviations up or down, and its spread changes by up to ``exp(±strength/2)``.
    """
    rng = np.random.default_rng(seed)

    def recalibrate(x: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        gain = np.exp(strength * rng.uniform(-0.5, 0.5, spread.shape))
        return centre + gain * (x - centre) + spread * rng.choice([-1, 1], spread.shape)

    return _on_numbers(X, strength, recalibrate)


def imbalanced(X: Any, y: Any, ratio: float = 100, seed: int = 0) -> tuple[Any, Any]:
    """Drop rows so that class sizes fall geometrically from the largest class to 1/`ratio` of it (at least 1 row)."""
    check_scalar(ratio, "ratio", (int, float), min_val=1)
    codes, k = _codes(y)
    counts = np.bincount(codes[codes >= 0])
    sizes = np.empty(k)
    sizes[np.argsort(-counts, kind="stable")] = counts.max() * np.geomspace(1, 1 / ratio, k)
    return _keep(X, y, (codes < 0) | (_turns(codes, seed) < np.maximum(1, sizes.round())[codes]))


def small_sample(X: Any, y: Any, n: int = 200, seed: int = 0) -> tuple[Any, Any]:
    """Keep `n` random rows, with the classes in their present shares and each of them there if `n` allows."""
    check_scalar(n, "n", (int, np.integer), min_val=1)
    codes, _ = _codes(y)
    progress = _turns(codes, seed) / np.bincount(codes + 1)[codes + 1]
    return _keep(X, y, stats.rankdata(progress, "ordinal") <= n)


def adversarial(model: Fitted, X: Any, y: Any, radius: float, steps: int = 20, seed: int = 0) -> Tensor:
    """Move each row at most `radius` (Euclidean, in the encoded space) to raise the loss of `model`.

    This is projected gradient ascent from a random start, which finds a bad case and not always the worst.
    The rows come back encoded and on the CPU: score them with ``model.network_``, not with ``model.predict``.
    """
    check_scalar(radius, "radius", (int, float), min_val=0)
    scored, generator, moved = Scored(model, X, y), torch.Generator().manual_seed(seed), []
    for x, codes in scored.batches():
        move = advance(torch.zeros_like(x), torch.randn(x.shape, generator=generator).to(x), 0.1 * radius)
        for _ in range(steps):
            _, _, slope = scored.gradient(_log_odds, x + move, codes)
            move = advance(move, slope, 2.5 * radius / steps).renorm(2, 0, radius)
        moved.append((x + move).float().cpu())
    return torch.cat(moved)


def _log_odds(logits: Tensor, codes: Tensor) -> Tensor:
    """The odds against each label. They order rows as the loss does, but their gradient survives a confident model."""
    own = codes[:, None]
    return logits.scatter(1, own, -torch.inf).logsumexp(1) - logits.gather(1, own)[:, 0]


def _codes(y: Any, rate: float = 0.0) -> tuple[np.ndarray, int]:
    """Each label's rank among the classes (-1 if it is missing), and the number of classes."""
    if not 0 <= rate <= 1:
        raise ValueError(f"rate must be between 0 and 1, got {rate}.")
    codes, classes = pd.factorize(_labels(y).astype(object), sort=True)
    if len(classes) < 2:
        raise ValueError(f"y needs at least two classes, got {len(classes)}.")
    return codes, len(classes)


def _labels(y: Any) -> Any:
    if isinstance(y, pd.Series | pd.Categorical):
        return y
    return pd.Series(y).to_numpy() if isinstance(y, list | tuple) else np.asarray(y)


def _relabel(y: Any, codes: np.ndarray, chance: Any, wrong: np.ndarray, seed: int) -> Any:
    # Each changed row copies its label from a row of the new class, which keeps any type of label as it is.
    values, firsts = np.unique(codes, return_index=True)
    changed = (np.random.default_rng([seed, 0]).random(len(codes)) < chance) & (codes >= 0)
    noisy = _labels(y).take(np.where(changed, firsts[values >= 0][wrong], np.arange(len(codes))))
    return noisy.set_axis(y.index) if isinstance(y, pd.Series) else noisy


def _turns(codes: np.ndarray, seed: int) -> np.ndarray:
    """A random rank, from 0, for each row within its class."""
    return pd.Series(np.random.default_rng(seed).random(len(codes))).groupby(codes).rank().to_numpy() - 1


def _keep(X: Any, y: Any, mask: np.ndarray) -> tuple[Any, Any]:
    check_consistent_length(X, mask)
    return take(X, np.flatnonzero(mask)), _labels(y).take(np.flatnonzero(mask))


def _on_numbers(X: Any, strength: float, change: Any) -> Any:
    """Apply ``change(x, centre, strength · spread)`` to a table's numbers, or to images as a whole."""
    check_scalar(strength, "strength", (int, float), min_val=0)
    if isinstance(X, pd.DataFrame):
        X, names = X.copy(), X.select_dtypes("number", exclude="timedelta").columns
        X[names] = _on_numbers(X[names].to_numpy(float, na_value=np.nan), strength, change)
        return X
    if sparse.issparse(X) or isinstance(X, Dataset) or (x := np.asarray(X)).dtype.kind not in "fiub":
        raise ValueError("Features can only be perturbed in a DataFrame or a dense array of numbers.")
    axis = 0 if x.ndim == 2 else None
    changed = change(x, np.nanmean(x, axis, float), strength * np.nanstd(x, axis, float))
    return changed.round().clip(0, 255).astype(np.uint8) if x.ndim > 2 and x.dtype == np.uint8 else changed
