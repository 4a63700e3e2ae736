import numpy as np
import pytest
import torch
from scipy.special import softmax

from robustgen.data.corruptions import matrix_noise
from robustgen.noise.labels import Labels
from robustgen.noise.model import NoiseModel, NoisyLikelihood
from robustgen.noise.posterior import Auditor, audit
from robustgen.noise.votes import consensus, weigh_votes


def labels_of(given, groups=None):
    n = len(given)
    return Labels(
        given, given.max() + 1, np.ones(n, "f4"), np.zeros(n, bool), np.arange(n) if groups is None else groups
    )


def planted(n, k, sharpness, seed=0):
    """Exact class probabilities, shaped (k, n), and labels drawn from them."""
    rng = np.random.default_rng(seed)
    logits = sharpness * rng.normal(size=(k, n))
    return softmax(logits, axis=0).astype("f4"), (logits + rng.gumbel(size=(k, n))).argmax(0)


def test_the_likelihoods_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    views, z, weights = (
        each.astype("f4") for each in (rng.normal(size=(2, 3, 40)), rng.normal(size=(40, 2)), rng.random(40))
    )
    problem = NoisyLikelihood(views, rng.integers(0, 3, 40), weights, z, 0.1)
    point = problem.start + 0.2 * rng.normal(size=len(problem.start))
    numeric = [
        (problem(point + step, 0.7)[0] - problem(point - step, 0.7)[0]) / 0.01 for step in 0.005 * np.eye(len(point))
    ]
    np.testing.assert_allclose(problem(point, 0.7)[1], numeric, atol=2e-4)


def test_the_posterior_is_bayes_rule():
    noise = NoiseModel(np.log([0.2 / 0.8, 0.6 / 0.4]), np.zeros(0), 1 - np.eye(2))  # Rates of 0.1 and 0.3.
    auditor = Auditor(noise, np.ones(2))
    posterior = auditor.posterior(np.array([[0.2] * 3, [0.8] * 3]), np.array([0, 1, -1]), None)
    np.testing.assert_allclose(posterior[0], [0.18 / (0.18 + 0.24), 0.02 / (0.02 + 0.56), 0.2], atol=1e-5)


@pytest.mark.parametrize(
    "matrix",
    [np.eye(3), 0.55 * np.eye(3) + 0.15, [[0.6, 0.4, 0], [0, 0.6, 0.4], [0.4, 0, 0.6]], [[0.9, 0.1], [0.3, 0.7]]],
)
def test_a_planted_matrix_is_recovered_with_calibrated_doubt(matrix):
    prior, truth = planted(10_000, len(matrix), 5)
    given = matrix_noise(truth, matrix)
    found = audit([], np.log(prior + 1e-9), labels_of(given), None, 0)
    flows = found.flows(given)
    np.testing.assert_allclose(flows / flows.sum(1, keepdims=True), matrix, atol=0.03)
    p_wrong = 1 - found.posterior[given, np.arange(len(given))]
    assert np.abs(np.bincount((10 * p_wrong).astype(int), p_wrong - (given != truth))).sum() / len(given) < 0.02


def test_a_revision_gains_from_a_better_model_and_ignores_its_bias():
    sharp, truth = planted(5000, 3, 8)
    given = matrix_noise(truth, 0.55 * np.eye(3) + 0.15)
    blurred = np.log(sharp + 1e-3) + np.random.default_rng(1).normal(0, 3, sharp.shape).astype("f4")
    found = audit([], blurred - np.log(np.exp(blurred).sum(0)), labels_of(given), None, 0)
    fair, biased = (found.revised(sharp * np.float32(bias)).posterior for bias in (1, [[0.1], [1], [1]]))
    assert np.mean(fair.argmax(0) == truth) > np.mean(found.posterior.argmax(0) == truth) + 0.03
    np.testing.assert_allclose(biased.mean(1), fair.mean(1), atol=0.015)


def test_a_rate_that_depends_on_a_feature_is_found():
    prior, truth = planted(6000, 2, 6)
    x = torch.tensor(np.random.default_rng(1).normal(size=(6000, 3)), dtype=torch.float32)
    flipped = np.random.default_rng(2).random(6000) < np.where(x[:, 0] > 0, 0.4, 0.05)
    slopes = audit([], np.log(prior + 1e-9), labels_of(truth ^ flipped), x, 0).auditor.noise.slopes
    assert slopes[0] > 5 * np.abs(slopes[1:]).max()


def test_votes_are_weighed_by_each_annotators_accuracy():
    rng, quality = np.random.default_rng(0), np.array([0.95, 0.8, 0.45, 0.4, 0.35])
    prior, truth = planted(3000, 3, 1.5)
    votes = np.where(
        rng.random((3000, 5)) < quality, truth[:, None], (truth[:, None] + rng.integers(1, 3, (3000, 5))) % 3
    )
    votes = np.c_[np.where(rng.random(votes.shape) < 0.2, -1, votes), np.full(3000, -1)]
    posterior, estimated = weigh_votes(votes, prior, np.ones(3000))
    np.testing.assert_allclose(estimated, [*quality, np.nan], atol=0.03)
    assert (posterior.argmax(0) == truth).mean() > (consensus(votes, 3) == truth).mean() + 0.1


def test_a_rule_that_fires_everywhere_yields_to_a_selective_one():
    votes = np.c_[np.zeros(20, int), np.where(np.arange(20) < 3, 1, -1)]
    assert consensus(votes, 2).tolist() == [1] * 3 + [0] * 17
