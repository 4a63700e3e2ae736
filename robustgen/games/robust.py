"""Algorithm 1 of Guo et al. (2019): a generator G seeks the worst distribution near the data, a critic D measures
how far it strays, and a classifier C learns from it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from robustgen.ball import WassersteinBall
from robustgen.core.game import Game, Player, Sample
from robustgen.core.processes import batch_mean
from robustgen.core.random import Random
from robustgen.distances import Distance
from robustgen.networks.classifiers import Members
from robustgen.networks.movers import Mover


class Batch(NamedTuple):
    """A `Sample` of the centre, with the number of each of its rows."""

    x: Tensor
    labels: Tensor
    rows: Tensor


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss. With classes on the first axis, a softmax over few classes is vectorised across the rows."""
    return -(logits.T.contiguous().log_softmax(0) * labels.T).sum(0)


def generate(generator: nn.Module | None, ball: WassersteinBall, centre: Sample, rng: Random) -> Sample:
    """G's answer to a batch of the centre: those rows moved within the ball, or new rows with their labels."""
    if generator is None:
        return centre
    x, labels = centre
    if isinstance(generator, Mover) and labels is not None:
        x_moved, labels_moved = generator(x, labels, rng)
        return Sample(*ball.project(x, labels, x_moved, labels_moved, batch_mean))
    return Sample(generator(rng.normal(len(x), generator.noise_size), labels), labels)  # type: ignore[arg-type]


class RobustGame(Game):
    """``L_C = E_Q ℓ``, ``L_G = multiplier · d(Q, centre) − L_C``, and ``L_D`` is the critic's loss for d.

    Parameters
    ----------
    classifier : Members
    generator : a `Mover`, a conditional generator, or None for ordinary training
    distance : Distance, or None for the mean cost of the moves, which needs no critic
    ball : WassersteinBall
    multiplier : float
    mixup : float
        The largest share of another row that C's rows are mixed with.
    class_weights : Tensor, optional
    loss : callable
        Each row's loss, from C's outputs and the labels.
    """

    class_weights: Tensor | None

    def __init__(
        self,
        classifier: Members,
        generator: nn.Module | None,
        distance: Distance | None,
        ball: WassersteinBall,
        multiplier: float,
        mixup: float = 0.0,
        class_weights: Tensor | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,
    ) -> None:
        super().__init__()
        self.classifier, self.generator, self.distance = classifier, generator, distance
        self.ball, self.multiplier, self.mixup, self.loss = ball, multiplier, mixup, loss
        self.register_buffer("class_weights", class_weights)

    def players(self) -> dict[str, Player]:
        players = {}
        if self.distance is not None:
            players["critic"] = Player(self.distance, self.critic_loss, self.distance.constrain)
        if self.generator is not None:
            players["generator"] = Player(self.generator, self.generator_loss)
        return players | {"classifier": Player(self.classifier, self.classifier_loss)}

    def critic_loss(self, batch: Sample | Batch, rng: Random) -> Tensor:
        centre = Sample(batch.x, batch.labels)
        assert self.distance is not None
        with torch.no_grad():
            worst = generate(self.generator, self.ball, centre, rng)
        return self.distance.critic_loss(centre, worst, rng)

    def generator_loss(self, batch: Sample | Batch, rng: Random) -> Tensor:
        centre = Sample(batch.x, batch.labels)
        worst = generate(self.generator, self.ball, centre, rng)
        if self.distance is None:
            strayed = self.ball.cost(*centre, *worst).mean()  # type: ignore[arg-type]
        else:
            strayed = self.distance.generator_loss(centre, worst)
            if isinstance(self.generator, Mover):  # No distance is negative: G gets no credit for fooling the critic.
                strayed = strayed * (batch_mean(strayed.detach()[None]) > 0)
        return self.multiplier * strayed - self.risk(self.classifier.embed(worst.x), worst.labels)

    def classifier_loss(self, batch: Sample | Batch, rng: Random) -> Tensor:
        centre = Sample(batch.x, batch.labels)
        with torch.no_grad():
            x, labels = generate(self.generator, self.ball, centre, rng)
            x = self.classifier.embed(x)
            if self.mixup and labels is not None:
                share = self.mixup * rng.uniform(len(x) // (2 * self.classifier.size), 1, self.classifier.size, 1)
                share = torch.cat([share, -share], 1)
                x, labels = _mix(x, share), _mix(labels, share)
        return self.risk(x, labels)

    def risk(self, embedded: Tensor, labels: Tensor | None) -> Tensor:
        assert labels is not None
        weighted = labels if self.class_weights is None else labels * self.class_weights
        return self.loss(self.classifier.dealt(embedded).to(labels.dtype), weighted).mean()


def _mix(rows: Tensor, share: Tensor) -> Tensor:
    """Mix neighbouring rows of the same member, which keeps each member blind to its fold."""
    pairs = rows.reshape(len(share), 2, share.shape[2], -1)
    return torch.addcmul(pairs, pairs[:, 1:] - pairs[:, :1], share.to(rows.dtype)).view(rows.shape)
