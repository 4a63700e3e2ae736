"""What every task promises."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from robustgen.tasks.classes import Classes
from robustgen.tasks.numbers import Numbers
from robustgen.tasks.tags import Tags

N = 1500
WRONG = np.arange(N) % 8 == 0


def classes(rng):
    truth = rng.integers(3, size=N)
    task, examples = Classes.read(np.where(WRONG, (truth + rng.integers(1, 3, N)) % 3, truth), None, None, None)
    return task, examples, truth


def numbers(rng):
    truth = rng.lognormal(3, 0.3, N)
    task, examples = Numbers.read(np.where(WRONG, truth * rng.choice([10, 0.1, 0], N), truth), None)
    return task, examples, truth


def tags(rng):
    truth = rng.random((N, 4)) < 0.4
    task, examples = Tags.read(truth ^ (WRONG[:, None] & (rng.integers(4, size=(N, 1)) == np.arange(4))), None)
    return task, examples, truth


# Each gives a task, its examples with the labels at WRONG spoiled, and the true values.
pytestmark = pytest.mark.parametrize("planted", [classes, numbers, tags])


def test_the_loss_is_least_where_the_link_gives_the_mean_target(planted):
    task, examples, _ = planted(np.random.default_rng(0))
    targets, outputs = torch.from_numpy(task.targets(examples.given)), torch.zeros(1, task.n_outputs).requires_grad_()
    assert targets.shape == (N, task.n_outputs) and task.loss(outputs.expand(N, -1), targets).shape == (N,)
    optimiser = torch.optim.LBFGS([outputs], max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (value := task.loss(outputs.expand(N, -1), targets).mean()).backward()
        return value

    optimiser.step(loss)
    torch.testing.assert_close(task.link(outputs)[0], targets.mean(0), atol=0.01, rtol=0)


def test_a_good_view_finds_the_wrong_labels_in_old_rows_and_new(planted):
    rng = np.random.default_rng(0)
    task, examples, truth = planted(rng)
    signal = task.signal(task.code(truth)[0])
    view = (0.85 * signal + 0.15 * signal.mean(0) + 0.02 * rng.normal(size=signal.shape)).astype("f4")
    trusted = WRONG & (np.arange(N) < 40)
    verdict = task.judge(replace(examples, trusted=trusted), {"view": view}, 0)
    assert verdict.informative and verdict.prior.shape == verdict.posterior.shape == (N, task.n_outputs)
    assert not verdict.p_wrong[trusted].any() and np.mean((verdict.p_wrong > 0.5) == WRONG) > 0.95
    assert verdict.rate_range[0] <= verdict.rate <= verdict.rate_range[1]
    assert verdict.rate == pytest.approx(WRONG.mean(), abs=0.04)
    posterior, p_wrong = task.judge_new(verdict.noise, examples, verdict.prior)
    assert np.mean((p_wrong > 0.5) == WRONG) > 0.95
    assert {"given", "suggested"} <= task.describe(examples, posterior, p_wrong > 0.5).keys()
