import numpy as np
import pytest

from robustgen.data.filling import Filler, guesses


def test_one_gaussian_gives_the_conditional_mean_of_the_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 6)) @ rng.normal(size=(6, 6)) / 4
    filler, missing = Filler.of(x), np.array([True, False, True, False, False, True])
    covariance, mean = np.linalg.inv(filler.precisions[0]), x.mean(0)
    slopes = np.linalg.solve(covariance[~missing][:, ~missing], covariance[~missing][:, missing])
    block = np.where(missing, np.nan, x)
    spread = filler.fill(block)
    np.testing.assert_allclose(block[:, missing], mean[missing] + (x - mean)[:, ~missing] @ slopes, atol=1e-3)
    assert (block[:, ~missing] == x[:, ~missing]).all() and ((spread > 0) == missing).all()


def test_a_curve_is_followed_and_an_unrelated_column_stays_unsure():
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, 3000)
    x = np.c_[t, t**2 - 1, rng.normal(size=3000).clip(-4, 4)]
    block = np.where([False, True, True], np.nan, x[:500])
    spread = Filler.of(x).fill(block)
    assert np.abs(block[:, 1] - x[:500, 1]).mean() < 0.15  # A straight line is off by 1.
    assert spread[:, 1].mean() < 0.5 and spread[:, 2].mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("x", [np.zeros((1, 3)), np.ones((500, 3)), np.eye(3), np.eye(3).repeat(400, 0)])
def test_degenerate_samples_and_empty_rows_are_filled_with_finite_numbers(x):
    block = np.array([[np.nan] * 3, [4, np.nan, -4]], np.float32)
    assert np.isfinite(Filler.of(x).fill(block)).all() and np.isfinite(block).all()


def test_a_few_rows_leave_no_trace():
    assert not Filler.of(np.arange(12.0).reshape(4, 3)).means.any()


def test_the_guesses_are_centred_and_a_wider_table_only_adds_columns():
    assert np.abs(guesses(5).mean(0)).max() < 1e-6 and (guesses(9)[:, :5] == guesses(5)).all()
