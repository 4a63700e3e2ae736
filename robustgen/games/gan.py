"""A generator against any distance, with the Maxent regulariser of Adlam et al. (2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from robustgen.core.game import Game, Player, Sample
from robustgen.core.processes import average, batch_mean
from robustgen.core.random import Random
from robustgen.distances import Distance
from robustgen.engine import Progress
from robustgen.networks.dense import beside
from robustgen.networks.generative import Generator

CAUTION = 20.0  # How many times `smoothing` the critic pays at the start.
WITNESS_BOUND = 8.0
MOMENT_WIDTH = 256  # Wider rows are projected to this width, since the cost of their moments is its square.
LEAST_VARIANCE = 0.01  # A rarer slot would be stretched until its chance appearances drowned all else.


class Moments(nn.Module):
    """The squared gap between the first two moments of a batch and those of `data`, whose rows have these `shares`.

    Over one-hot slots, these are the frequencies of all pairs of levels, which a critic is slow to learn.
    """

    centre: Tensor
    axes: Tensor
    wanted: Tensor

    def __init__(self, data: Sample, shares: Tensor) -> None:
        super().__init__()
        rows, width = beside(*data), beside(*data).shape[1]
        axes = torch.eye(width) if width <= MOMENT_WIDTH else torch.randn(width, MOMENT_WIDTH) / width**0.5
        self.register_buffer("centre", shares @ rows)
        spread = (shares @ (rows - self.centre).square()).clamp_min(LEAST_VARIANCE).sqrt()
        self.register_buffer("axes", axes / spread[:, None])
        z = self._standardised(data)
        self.register_buffer("wanted", z.T @ (shares[:, None] * z))

    def forward(self, fake: Sample) -> Tensor:
        with torch.autocast(fake.x.device.type, enabled=False):
            z = self._standardised(fake)
            # The product of two independent gaps is unbiased. The square of one would reward rows for being alike.
            first, second = (average(half.T @ half / len(half)) - self.wanted for half in (z[::2], z[1::2]))
        return (first * second).sum() / z.shape[1]

    def _standardised(self, sample: Sample) -> Tensor:
        return pad((beside(*sample) - self.centre) @ self.axes, (0, 1), value=1.0)


class GANGame(Game):
    """``min_G  d(data, G) + maxent · KL(G ‖ uniform on G's box)``, played on batches of type `Sample`.

    The KL term takes the form of Donsker and Varadhan, ``max_f E_G f − ln E_uniform exp f``, where f is the
    `witness`. It is the paper's equation 13 with ``maxent = 1/α`` and its signs corrected.

    `smoothing` is our extension: the critic pays that much for the mean squared gradient of its outputs between real
    and generated rows. A bounded critic otherwise turns into a step, whose flat sides guide nothing. So is `moments`,
    a gap that the generator pays besides the distance.
    """

    caution: Tensor

    def __init__(
        self,
        generator: Generator,
        distance: Distance,
        smoothing: float = 0.0,
        maxent: float = 0.0,
        witness: nn.Module | None = None,
        moments: Moments | None = None,
    ) -> None:
        super().__init__()
        self.generator, self.distance, self.witness, self.moments = generator, distance, witness, moments
        self.smoothing, self.maxent = smoothing, maxent
        self.register_buffer("caution", torch.tensor(CAUTION))

    def relax(self, progress: Progress) -> None:
        """A callback. A very smooth critic first spreads rows over all modes, and a less smooth one sharpens them."""
        self.caution.fill_(CAUTION ** max(0.0, 1 - 2 * progress.done))

    def players(self) -> dict[str, Player]:
        players = {"critic": Player(self.distance, self.critic_loss, self.distance.constrain)}
        if self.witness is not None:
            players["witness"] = Player(self.witness, self.witness_loss)
        return players | {"generator": Player(self.generator, self.generator_loss)}

    def critic_loss(self, real: Sample, rng: Random) -> Tensor:
        with torch.no_grad():
            fake = self.imitate(real, rng)
        loss = self.distance.critic_loss(real, fake, rng)
        return loss + self.smoothing * self.caution * self._steepness(real, fake, rng) if self.smoothing else loss

    def witness_loss(self, real: Sample, rng: Random) -> Tensor:
        with torch.no_grad():
            fake = self.imitate(real, rng)
        uniform = self.generator.low.lerp(self.generator.high, rng.uniform(*real.x.shape))
        return batch_mean(self._testify(uniform, real.labels).exp()).log() - self._testify(*fake).mean()

    def generator_loss(self, real: Sample, rng: Random) -> Tensor:
        fake = self.imitate(real, rng)
        loss = self.distance.generator_loss(real, fake)
        loss = loss if self.moments is None else loss + self.moments(fake)
        return loss if self.witness is None else loss + self.maxent * self._testify(*fake).mean()

    def imitate(self, real: Sample, rng: Random) -> Sample:
        """Generated rows, as many as `real` has and with its labels."""
        return Sample(self.generator(rng.normal(len(real.x), self.generator.noise_size), real.labels), real.labels)

    def _steepness(self, real: Sample, fake: Sample, rng: Random) -> Tensor:
        # Every fourth row, and one random blend of the outputs, estimate it well at a fraction of the cost.
        start, end, labels = fake.x[::4], real.x[::4], None if real.labels is None else real.labels[::4]
        x = start.lerp(end, rng.uniform(len(end), *[1] * (end.ndim - 1))).requires_grad_()
        scores = self.distance.score(Sample(x, labels))
        (slope,) = torch.autograd.grad(scores, x, rng.normal(*scores.shape), create_graph=True)
        return slope.square().sum() / scores.numel()

    def _testify(self, x: Tensor, labels: Tensor | None) -> Tensor:
        assert self.witness is not None
        return WITNESS_BOUND * (self.witness(x, labels).float()[:, 0] / WITNESS_BOUND).tanh()


class Comparison(Game):
    """A critic alone, learning to tell the two samples of each batch apart."""

    def __init__(self, distance: Distance) -> None:
        super().__init__()
        self.distance = distance

    def players(self) -> dict[str, Player]:
        return {"critic": Player(self.distance, lambda pair, rng: self.distance.critic_loss(pair[0], pair[1], rng))}
