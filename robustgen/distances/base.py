"""The interface of a distance that a critic learns."""

import torch
from torch import Tensor, nn

from robustgen.core.game import Sample
from robustgen.core.random import Random


class Distance(nn.Module):
    """A distance between a real and a generated sample, as measured by a trained critic.

    Calling it estimates the distance. The estimate bounds the true distance from neither side.

    Parameters
    ----------
    critic : torch module
        Maps ``x``, or ``(x, labels)`` if the samples have labels, to shape ``(n, width)``.
    clip : float, optional
        Keep every weight of the critic within ``[-clip, clip]``.
    """

    width = 1  # How many outputs the critic should have.

    def __init__(self, critic: nn.Module, clip: float | None = None) -> None:
        super().__init__()
        self.critic = critic
        self.clip = clip

    def forward(self, real: Sample, fake: Sample) -> Tensor:
        raise NotImplementedError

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
