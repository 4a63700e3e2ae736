import math

import pytest
import torch
from torch import nn

from robustgen.core.game import Sample
from robustgen.core.random import Random, seeded
from robustgen.distances import Discrepancy, JensenShannon, discrepancy
from robustgen.engine import Pace, Runtime, train
from robustgen.games.gan import GANGame
from robustgen.networks import generative


class LeftHalf(generative.Generator):
    """Uniform on the left half of its box."""

    def forward(self, noise, labels=None):
        return -torch.special.ndtr(noise)


@pytest.mark.parametrize("seed", range(5))
def test_the_learned_discrepancy_is_the_closed_form_on_its_bounded_embedding(seed):
    real, fake = (Random(2 * seed + k).normal(40, 5).double() * (1 + k * seed) for k in range(2))
    fake.requires_grad_()
    bounded = [nn.functional.pad(x / (1 + x.abs()), (0, 1), value=1.0) for x in (real, fake)]
    ours, exact = Discrepancy(nn.Identity())(Sample(real), Sample(fake)), discrepancy(*bounded) / 6
    torch.testing.assert_close(ours, exact)
    torch.testing.assert_close(*(torch.autograd.grad(value, fake)[0] for value in (ours, exact)))
    assert Discrepancy(nn.Identity())(Sample(real), Sample(real)) == 0


def test_the_witness_finds_the_divergence_from_uniform():
    with seeded(0):
        critic, witness = generative.WaveCritic((1,)), generative.WaveCritic((1,))
    game = GANGame(LeftHalf((1,), 1), JensenShannon(critic), maxent=1.0, witness=witness)
    train(game, lambda rng, n: Sample(torch.zeros(n, 1)), {"witness": Pace(1e-2, cooldown=1.0)}, 200, Runtime(0, "cpu"))
    assert -game.witness_loss(Sample(torch.zeros(20_000, 1)), Random(1)).item() == pytest.approx(math.log(2), abs=0.03)


def test_smoothing_charges_the_squared_slope():
    critic = nn.Linear(2, 1)
    critic.weight.data = torch.tensor([[3.0, 4.0]])
    batch = Sample(torch.zeros(40_000, 2))
    games = [GANGame(LeftHalf((2,), 2), JensenShannon(critic), smoothing) for smoothing in (0.0, 0.1)]
    plain, smoothed = (game.critic_loss(batch, Random(0)).item() for game in games)
    assert smoothed - plain == pytest.approx(0.1 * games[1].caution.item() * 25, rel=0.05)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 5, 9), (1, 1, 3)])
def test_convolutional_networks_take_any_size_and_stay_in_their_box(shape):
    labels = torch.eye(3)
    images = generative.ConvGenerator(shape, 3).within(torch.tensor(2.0), torch.tensor(3.0))(
        100 * torch.ones(3, 128), labels
    )
    assert images.shape == (3, *shape) and images.min() >= 2 and images.max() <= 3
    critic = generative.ConvCritic(shape, 3, 4)
    assert not torch.allclose(critic(images, labels), critic(images, labels.roll(1, 0)))


def test_the_papers_networks_have_the_layers_of_table_6():
    def described(network):
        kinds = nn.Conv2d | nn.ConvTranspose2d
        return [(m.kernel_size[0], m.stride[0], m.out_channels) for m in network.modules() if isinstance(m, kinds)]

    with torch.device("meta"):
        width, layers = generative.NETWORKS["paper"]
        generator = generative.ConvGenerator((3, 32, 32), width=width)
        critic = generative.ConvCritic((3, 32, 32), layers=layers, batch_norm=True)
    assert generator.dense.weight.shape == (4 * 4 * 512, 128)
    assert described(generator) == [(4, 2, 256), (4, 2, 128), (4, 2, 64), (3, 1, 3)]
    assert described(critic) == [(3, 1, 64), (4, 2, 64), (3, 1, 128), (4, 2, 128), (3, 1, 512)]


def test_batch_normalisation_for_several_processes_matches_torchs(monkeypatch):
    x, ours, theirs = Random(0).normal(64, 3, 8, 8) * 2 + 1, generative.WholeBatchNorm(3), nn.BatchNorm2d(3)
    monkeypatch.setattr(generative, "world", lambda: (0, 2))  # As if another process held the same rows.
    torch.testing.assert_close(ours(x), theirs(torch.cat([x, x]))[:64])
    torch.testing.assert_close(ours.running_var, theirs.running_var)
