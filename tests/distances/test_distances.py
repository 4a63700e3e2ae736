import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from robustgen import discrepancy
from robustgen.core.game import Game, Player, Sample
from robustgen.core.random import seeded
from robustgen.distances import DISTANCES, JensenShannon, Wasserstein
from robustgen.engine import Pace, Runtime, train
from robustgen.networks.dense import DenseCritic


def fitted(distance, real, fake, rate=0.02, steps=400):
    class Critic(Game):
        def players(self):
            return {
                "critic": Player(distance, lambda _, rng: distance.critic_loss(real, fake, rng), distance.constrain)
            }

    runtime = Runtime(device="cpu")
    runtime.bfloat16 = False
    train(Critic(), lambda rng, n: None, {"critic": Pace(rate, cooldown=0.5)}, steps, runtime)
    return distance


def slope(value):
    critic = nn.Linear(1, 1, bias=False)
    nn.init.constant_(critic.weight, value)
    return critic


def test_the_penalised_critic_overshoots_as_the_closed_form_says():
    real, fake = Sample(torch.full((4, 1), 2.0)), Sample(torch.zeros(4, 1))
    distance = fitted(Wasserstein(slope(0.5)), real, fake)
    assert distance.critic.weight.item() == pytest.approx(1.1, abs=1e-3)
    assert distance(real, fake).item() == pytest.approx(2.2, abs=2e-3)


def test_a_clipped_critic_ends_at_its_bound():
    real, fake = Sample(torch.full((4, 1), 2.0)), Sample(torch.zeros(4, 1))
    assert fitted(Wasserstein(slope(0.0), clip=0.01), real, fake, steps=20)(real, fake).item() == pytest.approx(0.02)


def test_a_trained_js_critic_reaches_the_optimum_of_theorem_4():
    real, fake = (Sample(torch.eye(2).repeat_interleave(torch.tensor(counts), 0)) for counts in ([5, 5], [9, 1]))
    with seeded(0):
        distance = fitted(JensenShannon(nn.Linear(2, 1)), real, fake)
    assert distance.critic(torch.eye(2)).sigmoid().flatten().tolist() == pytest.approx([5 / 14, 5 / 6], abs=2e-3)
    assert distance(real, fake).item() == pytest.approx(0.101749, abs=1e-5)
    assert 2 * distance(real, fake).item() - math.log(4) == pytest.approx(-1.182796, abs=1e-4)


@pytest.mark.parametrize("kind", DISTANCES.values())
def test_every_distance_grows_with_a_shift(kind):
    with seeded(0):
        x, other = torch.randn(2, 256, 2)
        found = [
            fitted(kind(DenseCritic((2,), 0, kind.width, (16,))), Sample(x), Sample(other + shift), 0.01, 80)(
                Sample(x), Sample(other + shift)
            ).item()
            for shift in (0, 0.7, 3)
        ]
    assert found[0] < found[1] < found[2]


def test_discrepancy_equals_a_search_over_pairs_of_hypotheses():
    A, B = np.array([[1.0, 0], [0, 1]]), np.array([[2.0, 0], [1, 1]])
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    w = np.c_[np.cos(angles), np.sin(angles)]
    gaps = (w[:, None] - w).reshape(-1, 2).T
    searched = np.abs(np.square(A @ gaps).mean(0) - np.square(B @ gaps).mean(0)).max()
    assert discrepancy(A, B) == discrepancy(B, A) == pytest.approx(4 + 2 * math.sqrt(5))
    assert discrepancy(A, B) == pytest.approx(searched, abs=2e-3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.floats(0.1, 10))
def test_discrepancy_is_a_pseudometric_that_scales_with_the_square(seed, scale):
    A, B, C = np.random.default_rng(seed).normal(size=(3, 7, 3))
    assert discrepancy(A, C) <= discrepancy(A, B) + discrepancy(B, C) + 1e-9
    assert discrepancy(A, -A) == pytest.approx(0)
    assert discrepancy(scale * A, scale * B) == pytest.approx(scale**2 * discrepancy(A, B))


def test_discrepancy_has_the_right_gradient():
    real, fake = torch.tensor(np.random.default_rng(0).normal(size=(2, 6, 3)))
    assert torch.autograd.gradcheck(lambda rows: discrepancy(real, rows), fake.requires_grad_())


@pytest.mark.parametrize("other", [np.ones((3, 3)), np.ones((0, 2)), [[np.nan, 1]]])
def test_discrepancy_refuses_bad_samples(other):
    with pytest.raises(ValueError, match="samples"):
        discrepancy(np.ones((3, 2)), other)
