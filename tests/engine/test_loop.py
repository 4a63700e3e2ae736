import copy
import time

import pytest
import torch
from torch import nn

from robustgen.core.game import Game, Player
from robustgen.core.random import Random, seeded
from robustgen.engine import Pace, Runtime, train


class Regression(Game):
    def __init__(self, scale=1.0):
        super().__init__()
        with seeded(0):
            self.model, self.scale = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.1), nn.Linear(8, 1)), scale

    def players(self):
        return {"model": Player(self.model, self.loss)}

    def loss(self, x, rng):
        return self.scale * (self.model(x)[:, 0] - x.sum(1)).square().mean()


def draw(rng, n):
    return rng.normal(n, 3)


def exact(**options):
    runtime = Runtime(device="cpu", **options)
    runtime.bfloat16 = False
    return runtime


def weights(game):
    return torch.cat([weight.flatten() for weight in game.parameters()])


def test_steps_equal_those_of_torchs_adamw():
    game = Regression()
    game.model[1].p = 0
    twin, x = copy.deepcopy(game), Random(1).normal(16, 3)
    train(game, lambda rng, n: x, {"model": Pace(0.01, betas=(0.8, 0.9), weight_decay=0.1)}, 30, exact())
    optimiser = torch.optim.AdamW(twin.parameters(), 0.01, (0.8, 0.9), weight_decay=0.1)
    for _ in range(30):
        optimiser.zero_grad()
        twin.loss(x, None).backward()
        optimiser.step()
    torch.testing.assert_close(weights(game), weights(twin))


def test_full_averaging_leaves_the_mean_of_the_iterates():
    game, seen = Regression(), []
    train(game, draw, {"model": Pace(0.05, average=1.0)}, 20, exact(), callbacks=[lambda _: seen.append(weights(game))])
    torch.testing.assert_close(weights(game), torch.stack(seen).mean(0))


def test_players_move_in_order_at_their_own_pace():
    moves = []

    class Pair(Regression):
        def players(self):
            return {name: Player(self.model, self.loss, lambda name=name: moves.append(name)) for name in "abc"}

    history = train(Pair(), draw, {"a": Pace(repeats=2), "b": Pace(every=2)}, 3, exact())
    assert "".join(moves) == "aabaaaab"
    assert history[-1].keys() == {"stage", "step", "seconds", "a", "b"}


def test_a_seed_fixes_the_result_and_global_state_is_left_alone():
    state, results = torch.get_rng_state(), []
    for seed in (1, 1, 2):
        with torch.no_grad():
            train(game := Regression(), draw, {"model": Pace()}, 10, Runtime(seed, "cpu"))
            assert not torch.is_grad_enabled()
        results.append(weights(game))
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])
    assert torch.equal(state, torch.get_rng_state())


def test_a_loss_that_turns_nan_is_an_error():
    with pytest.raises(FloatingPointError, match="model's loss"):
        train(Regression(float("nan")), draw, {"model": Pace()}, 100, exact())


def test_max_time_compresses_the_schedule(monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    shares = []
    train(
        Regression(), draw, {"model": Pace()}, 10**9, exact(max_time=200), callbacks=[lambda p: shares.append(p.done)]
    )
    assert len(shares) < 200 and shares[-1] == 1


@pytest.mark.parametrize("verbose", [True, False])
def test_a_callback_can_stop_and_the_bar_goes_to_stderr(capsys, monkeypatch, verbose):
    def stop(progress):
        progress.stop = progress.step == 7

    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm"}.items():  # rich draws only on a terminal.
        monkeypatch.setenv(name, value)
    history = train(Regression(), draw, {"model": Pace()}, 10, exact(verbose=verbose), stage="warm", callbacks=[stop])
    printed = capsys.readouterr()
    assert history[-1]["step"] == 7 and printed.out == ""
    assert ("warm" in printed.err and "70%" in printed.err) if verbose else printed.err == ""


def test_a_callers_autocast_does_not_lower_the_precision():
    game, seen = Regression(), []
    game.model.register_forward_hook(lambda module, x, output: seen.append(output.dtype))
    with torch.autocast("cpu"):
        train(game, draw, {"model": Pace()}, 1, exact())
    assert seen == [torch.float32]


class Bend(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("change", "resumes"),
    [
        (lambda model: None, True),
        (lambda model: model.insert(1, nn.Identity()), False),
        (lambda model: setattr(model[1], "p", 0.3), False),
        (lambda model: setattr(model[2], "function", torch.sin), False),
        (lambda model: model[0].bias.data.add_(1e-6), False),
    ],
    ids=["nothing", "a layer", "a setting", "code", "first weights"],
)
def test_a_checkpoint_resumes_only_the_same_network(tmp_path, change, resumes):
    for edit in (lambda model: None), change:
        game, steps = Regression(), []
        game.model.insert(2, Bend(torch.tanh))
        nn.init.zeros_(game.model[-1].weight)  # The first loss is then the same, whatever the layers below do.
        edit(game.model)
        train(game, draw, {"model": Pace()}, 5, exact(checkpoint=tmp_path), callbacks=[steps.append])
    assert len(steps) == (0 if resumes else 5)


def test_weighted_draws_follow_the_weights():
    cumulative = torch.tensor([[0.0, 1, 3], [1, 0, 0]], dtype=torch.float64).cumsum(1)
    drawn = Random(0).weighted(cumulative, 4000)
    assert (drawn[:, 0].bincount() / 4000).tolist() == pytest.approx([0, 0.25, 0.75], abs=0.02)
    assert not drawn[:, 1].any()


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"max_time": 0}])
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Runtime(**options)
