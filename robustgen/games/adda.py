"""Adversarial discriminative domain adaptation (Tzeng et al., 2017), on any distance."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from robustgen.core.game import Game, Player, Sample
from robustgen.core.processes import batch_mean
from robustgen.core.random import Random
from robustgen.distances import Distance

ALIGNMENT = 0.03  # The weight of the distance beside the cross-entropy.


class Split(nn.Module):
    """The type of a network that is an encoder followed by a head. Such networks need not inherit from it."""

    features: Callable[[Tensor], Tensor]
    head: Callable[[Tensor], Tensor]


class ADDAGame(Game):
    """``min_Mt  d(Ms(source), Mt(target))``, played on batches that are a source and a target `Sample`.

    `source` and `target` start as copies of `network`, and only `target` learns.

    Samples with labels select our extension: `target` then encodes both domains and learns to predict both sets of
    labels, and the critic compares class with class. The target's labels are guesses, or zero while there are none.
    """

    def __init__(self, network: Split, distance: Distance) -> None:
        super().__init__()
        self.source = copy.deepcopy(network).requires_grad_(False)
        self.target = copy.deepcopy(network).requires_grad_()
        self.distance = distance

    def train(self, mode: bool = True) -> Self:
        # Batch statistics stay those of the source, so that a row's features never depend on its batch.
        return super().train(False)

    def players(self) -> dict[str, Player]:
        return {
            "critic": Player(self.distance, self.critic_loss, self.distance.constrain),
            "encoder": Player(self.target, self.encoder_loss),
        }

    def critic_loss(self, batch: tuple[Sample, Sample], rng: Random) -> Tensor:
        with torch.no_grad():
            real, fake = self._features(*batch)
        return self.distance.critic_loss(real, fake, rng)

    def encoder_loss(self, batch: tuple[Sample, Sample], rng: Random) -> Tensor:
        real, fake = self._features(*batch)
        distance = self.distance.generator_loss(Sample(real.x.detach(), real.labels), fake)
        if real.labels is None or fake.labels is None:
            return distance
        logits = self.target.head(torch.cat([real.x, fake.x])).float()
        guessed = batch_mean(fake.labels.sum(1))
        risk = cross_entropy(logits, torch.cat([real.labels, fake.labels]))
        return risk + ALIGNMENT * guessed * distance

    def _features(self, source: Sample, target: Sample) -> tuple[Sample, Sample]:
        if source.labels is None:
            real, fake = self.source.features(source.x), self.target.features(target.x)
        else:
            real, fake = self.target.features(torch.cat([source.x, target.x])).split([len(source.x), len(target.x)])
        return Sample(real.float(), source.labels), Sample(fake.float(), target.labels)
