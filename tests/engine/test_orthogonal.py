import pytest
import torch

from robustgen.core.game import Game, Player
from robustgen.core.random import Random
from robustgen.engine import Pace, train
from robustgen.engine.orthogonal import SIZE, evened


@pytest.mark.parametrize("shape", [(40, 60), (3, 60, 40), (2, 32, 32)])
def test_a_step_keeps_the_singular_vectors_and_evens_the_values(shape):
    U, _, Vh = torch.linalg.svd(Random(0).normal(*shape), full_matrices=False)
    step = evened(1e-5 * U * torch.logspace(0, -1, U.shape[-1]) @ Vh)
    values = (U.mT @ step @ Vh.mT).diagonal(0, -2, -1)
    torch.testing.assert_close(U * values[..., None, :] @ Vh, step, atol=1e-4, rtol=0)
    assert values.max() / values.min() < 2 and step.square().mean().sqrt() == pytest.approx(SIZE, rel=1e-3)
    assert not evened(torch.zeros(shape)).any()


class LeastSquares(Game):
    """Its inputs are far wider in some directions than in others, none of which is an axis."""

    def __init__(self):
        super().__init__()
        rng, self.line, self.opposed = Random(0), torch.nn.Linear(32, 32, bias=False), 0
        self.mix = torch.logspace(0, -1, 32)[:, None] * torch.linalg.qr(rng.normal(32, 32)).Q
        self.answer = rng.normal(32, 32) / 6
        torch.nn.init.zeros_(self.line.weight)

    def error(self, x, rng):
        return (self.line(x @ self.mix).float() - x @ self.mix @ self.answer.T).square().mean()

    def counted(self, x, rng):
        self.opposed += 1
        return self.error(x, rng)

    def players(self):
        return {"line": Player(self.line, self.counted, unopposed=self.error)}

    def trained(self, **pace):
        train(self, lambda rng, n: rng.normal(n, 32), {"line": Pace(0.03, cooldown=1.0, **pace)}, 48)
        return (self.line.weight - self.answer).norm().item()


def test_orthogonal_steps_learn_the_narrow_directions_sooner():
    assert LeastSquares().trained(orthogonal=2.0) < LeastSquares().trained() / 2


def test_a_player_is_opposed_on_every_nth_move():
    game = LeastSquares()
    game.trained(opposed=8)
    assert game.opposed == 6
