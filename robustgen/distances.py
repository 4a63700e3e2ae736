"""Distances between two samples, behind one interface."""

import math
from typing import overload

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.functional import pad, softplus, softsign

from robustgen.core.game import Sample
from robustgen.core.processes import average
from robustgen.core.random import Random


class Distance(nn.Module):
    """A distance between a real and a generated sample, as measured by a trained critic.

    Calling it gives an estimate, which bounds the true distance from neither side. `critic` maps ``x``, or
    ``(x, labels)`` if the samples have labels, to shape ``(n, width)``. `clip` limits the size of its weights.
    """

    width = 1  # How many outputs the critic should have.

    def __init__(self, critic: nn.Module, clip: float | None = None) -> None:
        super().__init__()
        self.critic, self.clip = critic, clip

    def critic_loss(self, real: Sample, fake: Sample, rng: Random) -> Tensor:
        """What the critic minimises."""
        return -self(real, fake)

    def generator_loss(self, real: Sample, fake: Sample) -> Tensor:
        """What the maker of `fake` minimises to bring it closer to `real`."""
        return self(real, fake)

    @torch.no_grad()
    def constrain(self) -> None:
        """Call after each step of the critic."""
        if self.clip is not None:
            for weight in self.critic.parameters():
                weight.clamp_(-self.clip, self.clip)

    def score(self, sample: Sample) -> Tensor:
        scores = self.critic(sample.x) if sample.labels is None else self.critic(*sample)
        return scores.to(torch.promote_types(scores.dtype, torch.float32))

    def scores(self, real: Sample, fake: Sample) -> tuple[Tensor, ...]:
        """Score both samples in one pass, so that batch normalisation cannot hide their difference."""
        labels = None if real.labels is None or fake.labels is None else torch.cat([real.labels, fake.labels])
        return self.score(Sample(torch.cat([real.x, fake.x]), labels)).split([len(real.x), len(fake.x)])


class Wasserstein(Distance):
    """``W₁ = sup E_real f − E_fake f`` over 1-Lipschitz critics f.

    The critic pays ``penalty · E(‖∇f‖ − 1)²`` between real and generated rows, unless `clip` bounds its weights.
    """

    def __init__(self, critic: nn.Module, clip: float | None = None, penalty: float = 10.0) -> None:
        super().__init__(critic, clip)
        self.penalty = penalty if clip is None else 0.0

    def forward(self, real: Sample, fake: Sample) -> Tensor:
        of_real, of_fake = self.scores(real, fake)
        return of_real.mean() - of_fake.mean()

    def critic_loss(self, real: Sample, fake: Sample, rng: Random) -> Tensor:
        if not self.penalty:
            return -self(real, fake)
        share = rng.uniform(len(real.x), 1).to(real.x.dtype)
        x = fake.x.to(share.dtype).lerp(real.x, share.view(-1, *[1] * (real.x.ndim - 1))).detach().requires_grad_()
        labels = None if real.labels is None or fake.labels is None else fake.labels.lerp(real.labels, share)
        (slope,) = torch.autograd.grad(self.score(Sample(x, labels)).sum(), x, create_graph=True)
        return self.penalty * (slope.flatten(1).norm(dim=1) - 1).square().mean() - self(real, fake)


class JensenShannon(Distance):
    """``JS = ln 2 + ½ sup E_real ln D + E_fake ln(1 − D)``, where the critic returns the logit of D."""

    def forward(self, real: Sample, fake: Sample) -> Tensor:
        of_real, of_fake = self.scores(real, fake)
        return math.log(2) - (softplus(-of_real).mean() + softplus(of_fake).mean()) / 2

    def generator_loss(self, real: Sample, fake: Sample) -> Tensor:
        # The non-saturating form: its gradient survives a critic that is winning.
        return softplus(-self.scores(real, fake)[1]).mean()


class Discrepancy(Distance):
    """The discrepancy between two samples as the critic embeds them, over the number of features.

    It grows with the square of the embedding, so `softsign` bounds that. A constant feature lets it see means.
    """

    width = 16  # The batch estimate is biased upward unless this is well below the batch size.

    def forward(self, real: Sample, fake: Sample) -> Tensor:
        return _extremes(*self.scores(real, fake)).max()

    def critic_loss(self, real: Sample, fake: Sample, rng: Random) -> Tensor:
        # The critic raises only the end of the spectrum at which generated rows have the larger squares. Given the
        # choice it often takes the other, maps them to 0, where a square is flat, and teaches the generator nothing.
        # It also gains by pushing features to their bounds, from which the first term lets them return.
        of_real, of_fake = self.scores(real, fake)
        return 1e-4 * of_real.square().mean() - _extremes(of_real, of_fake)[0]


def _extremes(of_real: Tensor, of_fake: Tensor) -> Tensor:
    """The largest eigenvalues of ``Σ_fake − Σ_real`` and of its negative, scaled as `Discrepancy` is."""
    a, b = (pad(softsign(scores), (0, 1), value=1.0) for scores in (of_real, of_fake))
    difference = average(_second_moment(b) - _second_moment(a)).double()
    both = torch.stack([difference, -difference])
    # A high power projects onto the leading eigenvector, and unlike an eigensolver it never stalls a GPU.
    power = both.detach() + (difference.detach().norm() + 1e-30) * torch.eye(a.shape[1], device=a.device)
    for _ in range(3):
        power = _unit_trace(power).matrix_power(32)
    return (4 * (_unit_trace(power) * both).sum((1, 2)) / a.shape[1]).to(a.dtype)


def _unit_trace(matrices: Tensor) -> Tensor:
    return matrices / matrices.diagonal(0, 1, 2).sum(1)[:, None, None]


DISTANCES: dict[str, type[Distance]] = {"wasserstein": Wasserstein, "js": JensenShannon, "discrepancy": Discrepancy}


@overload
def discrepancy(A: np.ndarray, B: np.ndarray) -> float: ...
@overload
def discrepancy(A: ArrayLike | Tensor, B: ArrayLike | Tensor) -> float | Tensor: ...
def discrepancy(A: ArrayLike | Tensor, B: ArrayLike | Tensor) -> float | Tensor:
    """The discrepancy ``4·‖AᵀA/m − BᵀB/n‖₂`` between two samples.

    It is the most by which the squared gap between two linear functions of unit norm can differ between the
    samples. It sees second moments only: append a constant column to make it see means too.

    `A` and `B` are shaped ``(m, ...)`` and ``(n, ...)``. If either is a tensor, so is the result, with its gradient.

    Examples
    --------
    >>> round(discrepancy([[1, 0], [0, 1]], [[2, 0], [1, 1]]), 6)
    8.472136
    """
    B = in_column_order(A, B)
    like = next((sample for sample in (A, B) if isinstance(sample, Tensor)), None)
    a, b = (s if isinstance(s, Tensor) else torch.tensor(np.array(s, dtype=float)) for s in (A, B))
    if not (a.ndim and b.ndim and a.numel() and b.numel()) or a[0].numel() != b[0].numel():
        raise ValueError(f"Need two non-empty samples of one width, got shapes {tuple(a.shape)} and {tuple(b.shape)}.")
    a, b = (s.reshape(len(s), -1).to("cpu" if like is None else like.device, torch.float64) for s in (a, b))
    difference = _second_moment(a) - _second_moment(b)
    if not difference.isfinite().all():
        raise ValueError("The samples contain NaN or infinity.")
    # The difference of two unit hypotheses fills the ball of radius 2, hence 4 where the paper has 2.
    value = 4 * torch.linalg.eigvalsh(difference).abs().max()
    return value.item() if like is None else value.to(torch.promote_types(like.dtype, torch.float32))


def in_column_order[T](first: object, second: T) -> T:
    """`second`, with its columns matched by name to those of `first` if both are DataFrames."""
    if not (isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame)):
        return second
    if missing := first.columns.difference(second.columns).tolist():
        raise ValueError(f"One of the samples lacks the columns {missing[:10]}.")
    return second if first.columns.equals(second.columns) else second[first.columns]


def _second_moment(rows: Tensor) -> Tensor:
    with torch.autocast(rows.device.type, enabled=False):
        return rows.T @ rows / len(rows)
