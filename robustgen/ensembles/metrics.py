"""Scores for a generated sample."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.utils import check_array

from robustgen.distances import in_column_order

KERNELS = 5000  # A density estimate keeps at most this many points, so its cost is linear in the rows scored.


class Likelihoods(NamedTuple):
    """Mean log-likelihoods; higher is better. In Adlam et al. (2019), `coverage` is L(S_r) and `quality` is L(S_θ)."""

    coverage: float
    quality: float


def likelihoods(real: ArrayLike, generated: ArrayLike) -> Likelihoods:
    """Score each sample under a Gaussian kernel density estimate of the other.

    `coverage`, of the real rows under the generated density, falls when modes are missing. `quality`, the reverse,
    falls when generated rows lie off the data. Each bandwidth is chosen on held-out rows of the sample it smooths.
    Such estimates mean little beyond a few dimensions.

    Examples
    --------
    >>> real, wide = np.random.default_rng(0).normal(size=(2, 1000, 1)) * [[[1]], [[3]]]
    >>> coverage, quality = likelihoods(real, wide)
    >>> coverage > quality
    True
    """
    a, b = map(torch.tensor, _pair(real, generated))
    rng = np.random.default_rng(0)
    return Likelihoods(_cross_validated(b, a, rng), _cross_validated(a, b, rng))


def _cross_validated(sample: torch.Tensor, points: torch.Tensor, rng: np.random.Generator) -> float:
    sample = sample[torch.from_numpy(rng.permutation(len(sample))[:KERNELS])]
    held, rest = sample.tensor_split([min(500, len(sample) // 2)])
    median = torch.cdist(held, rest).median().item() or 1.0
    bandwidth = max(median * 2 ** np.arange(-9, 1, 0.5), key=lambda h: log_density(rest, held, h))
    return log_density(sample, points, bandwidth)


def log_density(centres: torch.Tensor, points: torch.Tensor, bandwidth: float) -> float:
    """The mean log-density of `points` under equal Gaussians at `centres`."""
    kernels = [(torch.cdist(part, centres) / bandwidth).square_().div_(-2).logsumexp(1) for part in points.split(256)]
    scale = np.log(len(centres)) + centres.shape[1] * np.log(np.sqrt(2 * np.pi) * bandwidth)
    return float(torch.cat(kernels).mean() - scale)


def frechet_distance(real: ArrayLike, generated: ArrayLike) -> float:
    """The squared Fréchet distance between Gaussians fitted to two samples, usually of embeddings.

    It is ``‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2·(Σ₁Σ₂)^½)``.

    Examples
    --------
    >>> round(frechet_distance([[0], [2]], [[3], [5]]), 6)
    9.0
    """
    a, b = _pair(real, generated)
    # With Σ = RᵀR, the trace of the root is the nuclear norm of R₁R₂ᵀ, even if Σ is singular.
    first, second = (np.linalg.qr(x - x.mean(0), mode="r") / np.sqrt(len(x) - 1) for x in (a, b))
    spread = np.sum(first**2) + np.sum(second**2) - 2 * linalg.svdvals(first @ second.T).sum()
    return max(0.0, float(np.sum((a.mean(0) - b.mean(0)) ** 2) + spread))


def _pair(real: ArrayLike, generated: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    generated = in_column_order(real, generated)
    a, b = (
        check_array(np.reshape(x, (np.shape(x)[0], -1)), dtype=np.float64, ensure_min_samples=2)
        for x in (real, generated)
    )
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"The real rows have {a.shape[1]} values each, but the generated rows have {b.shape[1]}.")
    return a - a.mean(0), b - a.mean(0)  # Distances lose their digits far from the origin.
