import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import linalg
from sklearn.mixture import GaussianMixture

from robustgen import GAN, AdaGAN, discrepancy, edgan, load
from robustgen.data.sources import RING_CENTRES, ring
from robustgen.ensembles import boosting_weights, frechet_distance, likelihoods, smallest_norm
from robustgen.ensembles.metrics import log_density


def differences(p, d, seed):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(p + 1, 200, d)) * rng.uniform(0.6, 1.4, (p + 1, 1, d))
    moments = samples.mT @ samples / 200
    return moments[1:] - moments[0]


@pytest.mark.parametrize(("p", "d"), [(1, 4), (3, 1), (4, 6), (10, 20), (25, 14)])
def test_the_weights_agree_with_cvxpy(p, d):
    matrices, weights = differences(p, d, p), cp.Variable(p, nonneg=True)
    mixed = sum(weights[k] * matrix for k, matrix in enumerate(matrices))
    objective = cp.Minimize(cp.maximum(cp.lambda_max(mixed), cp.lambda_max(-mixed)))
    optimum = cp.Problem(objective, [cp.sum(weights) == 1]).solve(solver=cp.SCS, eps=1e-8)
    found = smallest_norm(matrices)
    assert found.upper == pytest.approx(optimum, abs=1e-6) and found.lower == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("case", ["plain", "huge", "tiny", "twins", "exact mixture", "perfect"])
@pytest.mark.parametrize("width", [60, 310])
def test_the_gap_is_small_and_no_weights_beat_the_lower_bound(case, width):
    matrices = differences(5, width, 0) * (1e-30 if case == "tiny" else 1)
    firsts = {"huge": 1e8 * matrices[0], "twins": matrices[1], "exact mixture": -matrices[1:].mean(0), "perfect": 0}
    matrices[0] = firsts.get(case, matrices[0])
    weights, upper, lower = smallest_norm(matrices)
    scale = np.linalg.norm(matrices[1], 2)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1) and 0 <= upper - lower <= 1e-6 * scale
    assert np.linalg.norm(np.tensordot(weights, matrices, 1), 2) == pytest.approx(upper, abs=1e-12 * scale)
    for other in np.random.default_rng(0).dirichlet(np.ones(5), 5):
        assert np.linalg.norm(np.tensordot(0.99 * weights + 0.01 * other, matrices, 1), 2) >= lower - 1e-12 * scale


def test_raw_columns_cannot_see_six_missing_modes_but_features_can():
    def near(x):
        return np.exp(-np.square(x[:, None] - RING_CENTRES).sum(2) / 0.08)

    assert edgan(RING_CENTRES, [RING_CENTRES[::3]], None).discrepancy == pytest.approx(0, abs=1e-12)
    assert edgan(RING_CENTRES, [RING_CENTRES[::3]], near).discrepancy == pytest.approx(0.88888, abs=1e-4)
    X, modes = ring(6000, 1)
    mixture = edgan(ring(3000)[0], [X[modes % 3 == 0], X[modes % 3 > 0], 2 * X], "fourier")
    np.testing.assert_allclose(mixture.weights, [1 / 3, 2 / 3, 0], atol=0.05)
    assert mixture.bound.status == "certificate" and mixture.bound.observed == pytest.approx(mixture.discrepancy)


def people(n, age, seed):
    rng = np.random.default_rng(seed)
    return np.c_[rng.normal(age, 5, n), rng.lognormal(10.5, 0.5, n)]


def test_units_do_not_decide_the_default_weights():
    real = np.vstack([people(1400, 30, 0), people(600, 60, 1)])
    samples = [people(2000, 30, 2), people(2000, 60, 3), np.c_[people(2000, 90, 4)[:, 0], real[:, 1]]]
    assert edgan(real, samples, None).weights[2] > 0.9  # Raw moments see only the incomes.
    weights = edgan(real, samples).weights
    np.testing.assert_allclose(weights, [0.7, 0.3, 0], atol=0.03)
    converted = [rows * [12, 1e-6] + [-500, 3] for rows in (real, *samples)]
    np.testing.assert_allclose(edgan(converted[0], converted[1:]).weights, weights, atol=1e-4)


@pytest.mark.parametrize("shape", [(300,), (300, 2, 3), (15, 1)])
def test_the_default_features_take_any_shape_and_see_means(shape):
    real, same = np.random.default_rng(0).normal(size=(2, *shape))
    mixture = edgan(real + 3, [same - 3, same + 3])
    assert mixture.weights[1] > 0.8 and mixture.bound.estimate == (len(real) < 20)


def test_the_bound_is_a_certificate_only_with_a_norm_chosen_beforehand():
    real, other = np.random.default_rng(0).normal(size=(2, 5000, 3)) * [[[1]], [[2]]]
    assert edgan(real, [other], None).discrepancy == pytest.approx(discrepancy(real, other))
    assert edgan(real, [other], None).bound.status == "estimate"
    clipped = edgan(real, [other], max_norm=2.0)
    assert clipped.bound.status == "certificate" and clipped.bound.observed == pytest.approx(clipped.discrepancy)


def test_any_generator_can_be_mixed_sampled_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    real = np.vstack([rng.normal([5, 0], 0.1, (250, 2)), rng.normal([0, 5], 0.1, (750, 2))])
    fitted = GaussianMixture(random_state=0).fit(real[250:])
    mixture = edgan(torch.tensor(real), [real[:250] + 0.01, fitted], n_samples=500)
    assert (mixture.sample(4000)[:, 0] > 2).mean() == pytest.approx(0.25, abs=0.03)
    mixture.save(tmp_path / "mixture")
    restored = load(tmp_path / "mixture")
    np.testing.assert_array_equal(restored.sample(50), mixture.sample(50))
    assert restored.bound == mixture.bound
    with pytest.raises(ValueError, match="holds no code"):
        edgan(real, [lambda n: rng.normal(size=(n, 2))]).save(tmp_path / "function")


def test_tables_are_matched_by_column_name(tmp_path):
    real = pd.DataFrame({"size": np.random.default_rng(0).normal(size=600), "pet": ["cat", "dog", "dog"] * 200})
    parts = [real[real.pet == pet][["pet", "size"]] for pet in ("cat", "dog")]
    edgan(real, parts, "fourier").save(tmp_path / "mixture")
    drawn = load(tmp_path / "mixture").sample(1000)
    assert list(drawn) == ["size", "pet"] and (drawn.pet == "cat").mean() == pytest.approx(1 / 3, abs=0.07)
    with pytest.raises(ValueError, match="pass features='fourier'"):
        edgan(real, parts, None)


@pytest.mark.parametrize("score", [discrepancy, frechet_distance, likelihoods])
def test_scores_match_columns_by_name(score):
    real, other = (pd.DataFrame(ring(100, seed)[0] * [1, 10], columns=["a", "b"]) for seed in range(2))
    assert score(real, other[["b", "a"]]) == score(real, other)
    with pytest.raises(ValueError, match="lacks the columns"):
        score(real, other.rename(columns={"a": "c"}))


@pytest.mark.parametrize(
    ("generators", "features", "message"),
    [
        ([], None, "one or more"),
        (np.ones((30, 2)), None, "one or more"),
        (GAN(), None, "one or more"),
        ([np.ones((30, 3))], None, "shape"),
        ([np.full((30, 2), np.nan)], None, "finite"),
        ([np.ones((30, 2))], "rbf", "fourier"),
        ([np.ones((30, 2))], lambda x: np.ones((len(x), 30_000)), "limit"),
    ],
)
def test_bad_input_is_refused(generators, features, message):
    with pytest.raises(ValueError, match=message):
        edgan(np.ones((30, 2)), generators, features)


@pytest.mark.parametrize("seed", range(5))
def test_boosting_weights_have_one_water_level(seed):
    ratios, share = np.random.default_rng(seed).lognormal(0, 2, 50), 1 / (2 + seed)
    weights = boosting_weights(ratios, share)
    level = 50 * share * weights + (1 - share) * ratios
    assert weights.sum() == pytest.approx(1) and weights.min() == 0
    np.testing.assert_allclose(level[weights > 0], level.min())


class Stubborn(GAN):
    """Learns only the side of the data that has most of the weight."""

    def fit(self, X, y=None, sample_weight=None):
        right = np.average(X[:, 0] > 0, weights=sample_weight) > 0.5
        self.rows_ = X[(X[:, 0] > 0) == right]
        super().fit(X)
        self.history_ = [{"step": 400}]
        return self

    def sample(self, n, random_state=None):
        return np.random.default_rng(random_state).choice(self.rows_, n)


def test_adagan_turns_to_the_rows_that_were_missed():
    X = np.random.default_rng(0).normal(size=(500, 1)) + np.repeat([[5], [-5]], [300, 200], 0)
    first, second = AdaGAN(Stubborn(steps=1), 2).fit(X).generators_
    assert first.rows_.min() > 0 > second.rows_.max()


def test_adagan_can_be_saved(tmp_path):
    model = AdaGAN(GAN(steps=3), 2).fit(ring(100)[0])
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").sample(20), model.sample(20))


def test_likelihoods_match_closed_forms_and_tell_coverage_from_quality():
    assert log_density(torch.tensor([[-1.0], [1.0]]), torch.zeros(1, 1), 1.0) == pytest.approx(-1.418939)
    real, (X, modes) = ring(1000)[0], ring(1000, 1)
    entropy = math.log(9) + math.log(2 * math.pi * math.e * 0.05**2)
    assert likelihoods(real, X) == pytest.approx((-entropy, -entropy), abs=0.12)
    coverage, quality = likelihoods(real, X[modes < 3])
    assert coverage < -50 and quality > 0.7


def test_the_frechet_distance_matches_the_matrix_root():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 300, 4)) @ rng.normal(size=(2, 4, 4)) + rng.normal(size=(2, 1, 4))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert frechet_distance(a, b) == pytest.approx(expected)
