"""The Wasserstein and Jensen-Shannon distances, through their dual forms."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from robustgen.core.game import Sample
from robustgen.core.random import Random
from robustgen.distances.base import Distance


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
