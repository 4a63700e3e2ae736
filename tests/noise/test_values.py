"""The noise in numbers, judged with the true mean as the only view."""

import numpy as np
import pytest
from scipy import stats

from robustgen.noise.scores import NormalScores
from robustgen.noise.values import last_place
from robustgen.tasks.numbers import VALUE, Numbers

N = 2000
LAWS = {
    "even": lambda x, rng: 50 + 10 * x + 3 * rng.normal(size=N),
    "price": lambda x, rng: np.exp(5 + x + 0.4 * rng.normal(size=N)),
    "fan": lambda x, rng: 50 + 10 * x + np.exp(0.7 * x) * rng.normal(size=N),
    "weak": lambda x, rng: np.exp(0.2 * x + 1.5 * rng.normal(size=N)),
    "heavy": lambda x, rng: np.exp(0.5 * x + 2.5 * rng.normal(size=N)),
    "counts": lambda x, rng: rng.poisson(np.exp(1 + x)).astype(float),
    "ratings": lambda x, rng: np.rint(3.5 + 0.6 * x + rng.normal(size=N)).clip(1, 5),
    "claims": lambda x, rng: (0.5 * x + rng.normal(size=N) > 1.5) * rng.lognormal(7, 1, N),
    "some zeros": lambda x, rng: (0.2 * x + rng.normal(size=N) > -0.8) * rng.lognormal(0.2 * x, 1),
    "windfalls": lambda x, rng: 50 + 10 * x + rng.normal(size=N) + (x < 0) * (rng.random(N) < 0.1) * 15,
}
SPOILS = {
    "swapped": lambda y, rng: rng.permutation(y),
    "slipped": lambda y, rng: y * rng.choice([10, 0.1], N),
    "grams": lambda y, rng: y * 1000,
    "zero": lambda y, rng: 0 * y,
    "nines": lambda y, rng: 0 * y - 999,
    "wild": lambda y, rng: y + y.std() * rng.choice([-1, 1], N) * rng.uniform(8, 30, N),
}


def judged(x, y, **per_row):
    task, examples = Numbers.read(y, None, **per_row)
    return task, examples, task.judge(examples, {"oracle": x[:, None]}, 0)


def planted(law, spoil=None, rate=0.12):
    rng = np.random.default_rng(1)
    truth = LAWS[law](x := rng.normal(size=N), rng)
    wrong = (rng.random(N) < rate) & (spoil is not None)
    return x, np.where(wrong, SPOILS[spoil](truth, rng), truth) if spoil else truth, truth, wrong


@pytest.mark.parametrize("law", LAWS)
def test_right_values_of_any_shape_are_left_alone(law):
    x, y, _, _ = planted(law)
    task, _, verdict = judged(x, y)
    assert np.mean(verdict.p_wrong > 0.35) < 0.01 and verdict.rate_range[0] < 0.005
    assert task.value(verdict.posterior[:, VALUE].mean()) == pytest.approx(y.mean(), rel=0.05)


@pytest.mark.parametrize(
    ("law", "spoil"),
    [*(("even", spoil) for spoil in SPOILS), ("price", "swapped"), ("fan", "slipped"), ("ratings", "nines")],
)
def test_planted_errors_are_counted_and_intervals_hold_the_truth(law, spoil):
    x, y, truth, wrong = planted(law, spoil)
    task, _, verdict = judged(x, y)
    assert verdict.rate == pytest.approx(wrong.mean(), abs=0.04 if spoil == "swapped" else 0.01)
    assert verdict.rate_range[0] <= wrong.mean() <= verdict.rate_range[1]
    assert spoil == "swapped" or np.mean((verdict.p_wrong > 0.5) == wrong) > 0.99
    low, high = verdict.noise.interval(task.guess(verdict.prior), 0.9).T
    assert law == "ratings" or np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("error", [0.001, 0.3])
@pytest.mark.parametrize("size", [12, 100])
def test_far_values_that_the_features_foresee_are_right(size, error):
    rng = np.random.default_rng(0)
    x = np.r_[np.full(size, 40.0), rng.normal(size=N - size)]
    y = 100 + x + error * rng.normal(size=N)
    task, examples = Numbers.read(y, None)
    verdict = task.judge(examples, {"oracle": task.signal(100 + x)}, 0)
    assert verdict.p_wrong[:size].mean() < 0.2 and verdict.noise.limits[1] > 139


@pytest.mark.parametrize("step", [1, 0.25])
def test_the_interval_of_a_sure_count_holds_that_count(step):
    rng = np.random.default_rng(0)
    y = step * rng.integers(10, 40, N)
    task, examples = Numbers.read(y, None)
    verdict = task.judge(examples, {"oracle": task.signal(y) + 0.003 * rng.normal(size=(N, 1))}, 0)
    low, high = verdict.noise.interval(task.guess(verdict.prior), 0.9).T
    assert np.mean((low <= y) & (y <= high)) > 0.9 and np.median(high - low) < 1.5 * step


def test_weak_features_leave_swaps_to_the_range():
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    y = np.where(rng.random(N) < 0.5, 0.8 * x + 0.6 * rng.normal(size=N), rng.normal(size=N))
    _, _, verdict = judged(x, y)
    assert np.mean(verdict.p_wrong > 0.35) < 0.01 and verdict.rate_range[0] < 0.01 and verdict.rate_range[1] > 0.5


def test_the_suggestion_for_a_slip_is_the_value_before_it():
    x, y, truth, wrong = planted("even", "slipped")
    task, examples, verdict = judged(x, y)
    suggested = task.describe(examples, verdict.posterior, verdict.p_wrong > 0.5)["suggested"]
    assert np.median(np.abs(suggested - truth)[wrong]) < 0.01


def test_checks_of_the_strangest_rows_settle_whether_one_sided_strays_are_wrong():
    x, y, _, _ = planted("windfalls")
    usual = 50 + 10 * x
    strays = y - usual > 8
    checked = strays & (np.cumsum(strays) <= 25)
    for truth, share in ((y, 0), (usual, 1)):
        _, _, verdict = judged(x, y, corrections=np.where(checked, truth, np.nan))
        assert verdict.p_wrong[checked] == pytest.approx(share, abs=1e-6)
        assert np.mean(verdict.p_wrong[strays & ~checked] > 0.35) == pytest.approx(share, abs=0.1)


def test_units_change_nothing():
    x, y, _, _ = planted("price", "swapped")
    np.testing.assert_allclose(judged(x, y * 1e-9)[2].p_wrong, judged(x, y * 1e12)[2].p_wrong, atol=0.05)


def test_normal_scores_match_the_closed_form_and_invert():
    values = stats.lognorm(1).ppf((np.arange(N) + 0.5) / N)
    scale = NormalScores.of(values, np.ones(N))
    np.testing.assert_allclose(scale(values[20:-20]), np.log(values[20:-20]), atol=0.03)
    np.testing.assert_allclose(scale.inverse(scale(values)), values, rtol=1e-6)


def test_the_last_digit_survives_a_slip():
    assert (last_place(np.array([120, 123, 123 * 0.1, 0.07, -4500, 1.1 * 10])) - 20).tolist() == [1, 0, -1, -2, 2, 0]
    assert last_place(np.array([np.pi])) == 0
