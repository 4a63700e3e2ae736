from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, ndtr, softmax
from sklearn.linear_model import LogisticRegression

from robustgen.core.examples import Examples
from robustgen.data.corruptions import matrix_noise
from robustgen.noise.audit import audit
from robustgen.noise.disputes import Disputes
from robustgen.noise.evidence import Hearts, missed_share, plateau
from robustgen.noise.model import NoiseModel, even_matrix
from robustgen.noise.pool import DOUBT, SPAN, Pool
from robustgen.noise.votes import Ballots, consensus, weigh_votes
from robustgen.tasks.classes import Classes


def examples_of(given, rows=None, **known):
    return replace(Examples.of(given, given >= 0, rows), **known)


def planted(n, k, sharpness, seed=0):
    """Exact class probabilities, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    logits = sharpness * rng.normal(size=(n, k))
    return softmax(logits, axis=1).astype("f4"), (logits + rng.gumbel(size=(n, k))).argmax(1)


def blurred(chances, seed=0):
    """What a good model of these chances would predict."""
    return (chances + np.random.default_rng(seed).normal(0, 0.03, chances.shape)).astype("f4")


def p_wrong(found, given):
    return 1 - found.posterior[np.arange(len(given)), given]


def test_the_pool_of_right_labels_is_a_logistic_regression():
    chances, given = planted(4000, 2, 1.5)
    view = blurred(chances).clip(0, 1)
    pooled = Pool.fit([view], np.eye(2, dtype="f4")[given], np.ones(4000, "f4"))([view])
    clues = np.c_[np.diff(np.log(view + DOUBT / 2)), SPAN * np.diff(view)]
    np.testing.assert_allclose(pooled, LogisticRegression().fit(clues, given).predict_proba(clues), atol=0.02)


def test_the_posterior_is_bayes_rule_averaged_with_no_noise():
    matrix, prior = np.float32([[0.9, 0.1], [0.3, 0.7]]), np.float32([[0.2, 0.8]] * 3)
    bayes = np.array([0.18 / (0.18 + 0.24), 0.02 / (0.02 + 0.56), 0.2])
    for belief, expected in (1, bayes), (0.25, [0.75 + bayes[0] / 4, bayes[1] / 4, 0.2]):
        found = NoiseModel(matrix, belief).posterior(prior, examples_of(np.array([0, 1, -1])))
        np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)


def test_a_flat_rate_is_a_floor_and_a_sloping_one_is_not():
    def band(rate):
        return np.arange(4000) < 4000 * rate

    flat, sloping = plateau(band(0.1), band(0.1), 2, 0.45), plateau(band(0.05), band(0.2), 2, 0.45)
    assert flat.odds > 1 and flat.height == pytest.approx(0.1, abs=0.015) and sloping.odds < -1.5


@pytest.mark.parametrize(
    "matrix",
    [np.eye(3), 0.55 * np.eye(3) + 0.15, [[0.6, 0.4, 0], [0, 0.6, 0.4], [0.4, 0, 0.6]], [[0.95, 0.05], [0.3, 0.7]]],
)
def test_a_planted_matrix_is_recovered_with_calibrated_doubt(matrix):
    prior, truth = planted(10_000, len(matrix), 8)
    given = matrix_noise(truth, matrix)
    found, wrong = audit([blurred(prior @ matrix)], examples_of(given), 0), given != truth
    np.testing.assert_allclose(found.noise.expected, matrix, atol=0.035)
    doubt = p_wrong(found, given)
    assert np.abs(np.bincount((10 * doubt).astype(int), doubt - wrong)).sum() / len(given) < 0.035
    assert found.rate_range[0] <= wrong.mean() <= found.rate_range[1] and np.ptp(found.rate_range) < 0.12


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("base", "slope"), [(0, 1.0), (-1.2, 1.2), (-3.3, 1.0), (0, 3.0)])
def test_overlap_is_not_noise(base, slope, seed):
    rng = np.random.default_rng(seed)
    chance = expit(base + slope * rng.normal(size=4000))
    given = (rng.random(4000) < chance).astype(int)
    found = audit([np.c_[1 - chance, chance].astype("f4")], examples_of(given), 0)
    assert np.abs(found.prior[:, 1] - chance).mean() < 0.03 and np.mean(p_wrong(found, given) > 0.35) < 0.02
    assert found.rate_range[0] == 0


@pytest.mark.parametrize("seed", range(12))
def test_a_slightly_biased_coin_keeps_its_chances(seed):
    rng = np.random.default_rng(seed)
    chance = expit(0.55 * rng.normal(size=4000))
    found = audit([np.c_[1 - chance, chance].astype("f4")], examples_of((rng.random(4000) < chance).astype(int)), 0)
    assert np.abs(found.prior[:, 1] - chance).mean() < 0.05


def test_more_rows_of_the_same_one_way_overlap_are_no_more_evidence():
    everywhere = np.array([[1900, 140], [60, 1900]])
    mistakes = everywhere - np.diag(everywhere.diagonal())
    few, many = (Hearts(n * everywhere, n * mistakes // 2, n * everywhere.sum(1) * 0.6, 0, 0, 0) for n in (1, 10))
    assert many.one_way() == pytest.approx(few.one_way()) and many.one_way() < 0


def test_the_share_of_missed_positives_is_read_off_most_of_their_class():
    rng = np.random.default_rng(0)
    truth = np.arange(2000) < 600
    found = [missed_share(truth + rng.random(2000), truth & (rng.random(2000) < 0.3)).height for _ in range(30)]
    assert np.mean(found) == pytest.approx(0.7, abs=0.03) and min(found) > 0.5


def test_the_range_holds_noise_that_varies_with_the_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3)).astype("f4")
    chance, rate = expit(6 * x[:, 0]), 0.15 + 0.3 * ndtr(x[:, 1])
    truth, view = (rng.random(4000) < chance).astype(int), chance * (1 - rate) + (1 - chance) * rate
    given = np.where(rng.random(4000) < rate, 1 - truth, truth)
    disputes = Disputes.of(np.c_[1 - view, view], examples_of(given, torch.from_numpy(x)), 1.0, 0)
    assert disputes.most == pytest.approx(0.3, abs=0.02) and disputes.everywhere > 0.325


@pytest.mark.parametrize(("form", "rate", "odds"), [("text", 0, 0.5), ("table", 0, 0), ("vector", 0.1, 0.5)])
def test_disputed_judgements_are_at_even_odds(form, rate, odds):
    prior, truth = planted(10_000, 10, 3)
    given = matrix_noise(truth, matrix := even_matrix(rate, 10))
    found = audit([prior @ matrix], examples_of(given, form=form), 0)
    assert p_wrong(found, given)[found.prior.argmax(1) != given].mean() == pytest.approx(odds, abs=0.02)


def test_no_guesses_are_added_to_a_floor_that_explains_the_disputes():
    prior, truth = planted(6000, 3, 8)
    given = matrix_noise(truth, matrix := even_matrix(0.25, 3))
    text, table = (audit([blurred(prior @ matrix)], examples_of(given, form=form), 0) for form in ("text", "table"))
    np.testing.assert_allclose(text.posterior, table.posterior, atol=1e-6)


def test_a_known_rate_is_corrected_where_labels_alone_could_not_tell():
    prior, truth = planted(8000, 2, 0.7)
    matrix = even_matrix(0.25, 2)
    found = audit([prior @ matrix], examples_of(matrix_noise(truth, matrix)), 0, matrix)
    assert np.abs(found.prior - prior).mean() < 0.03


def test_a_revision_gains_from_a_better_model_and_ignores_its_bias():
    sharp, truth = planted(5000, 3, 8)
    task, examples = Classes(np.arange(3)), examples_of(matrix_noise(truth, 0.55 * np.eye(3) + 0.15))
    weak = softmax(np.log(sharp + 1e-3) + np.random.default_rng(1).normal(0, 3, sharp.shape), 1).astype("f4")
    verdict = Classes(task.classes, known=even_matrix(0.3, 3)).judge(examples, {"weak": weak}, 0)
    fair, biased = (task.revise(verdict, examples, sharp * np.float32(bias)).posterior for bias in (1, [0.1, 1, 1]))
    assert np.mean(fair.argmax(1) == truth) > np.mean(verdict.posterior.argmax(1) == truth) + 0.03
    np.testing.assert_allclose(biased.mean(0), fair.mean(0), atol=0.015)


def hidden_mistakes(seed):
    """A rule that mislabels a third of class 1, which a model of the labels learns and so cannot doubt."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 4)).astype("f4")
    truth, given = (x[:, 0] > 0).astype(int), ((x[:, 0] > 0) & (x[:, 1] < 0.43)).astype(int)
    return torch.from_numpy(x), truth, given, blurred(0.05 + 0.9 * np.eye(2)[given], seed), rng


@pytest.mark.parametrize("seed", range(3))
def test_checks_reveal_mistakes_that_follow_a_rule(seed):
    x, truth, given, view, rng = hidden_mistakes(seed)
    assert p_wrong(audit([view], examples_of(given, x), 0), given).mean() < 0.01
    found = audit([view], examples_of(given, x, checks=truth, checked=rng.random(3000) < 0.07), 0)
    assert np.mean(found.posterior.argmax(1) == truth) > 0.95 and np.mean(found.prior.argmax(1) == truth) > 0.93
    low, high = found.rate_range
    assert low - 0.01 < np.mean(given != truth) < high + 0.01 and high - low < 0.08


def test_checks_that_find_nothing_narrow_the_range_and_invent_nothing():
    chances, given = planted(3000, 2, 1.2)
    before = audit([chances], examples_of(given), 0)
    after = audit([chances], examples_of(given, checked=np.arange(3000) < 200), 0)
    assert before.rate_range[1] > 0.2 and after.rate_range[1] < 0.03 and p_wrong(after, given).mean() < 0.01
    assert np.abs(after.prior - chances).mean() < 0.03


def test_votes_are_weighed_by_each_annotators_accuracy():
    rng, quality = np.random.default_rng(0), np.array([0.95, 0.8, 0.45, 0.4, 0.35])
    prior, truth = planted(3000, 3, 1.5)
    wrong = (truth[:, None] + rng.integers(1, 3, (3000, 5))) % 3
    votes = np.where(rng.random((3000, 5)) < quality, truth[:, None], wrong)
    ballots = Ballots.of_table(votes := np.where(rng.random(votes.shape) < 0.2, -1, votes), 3)
    posterior, _ = weigh_votes(ballots, prior, np.ones(3000))
    np.testing.assert_allclose(ballots.accuracy(posterior), quality, atol=0.03)
    assert (posterior.argmax(1) == truth).mean() > (consensus(votes, 3) == truth).mean() + 0.1


def test_a_rules_quality_is_its_precision_and_its_silence_is_evidence():
    rng = np.random.default_rng(0)
    prior, truth = planted(4000, 2, 1.5)
    named = np.array([1, 1, 0, 0])
    fires = rng.random((4000, 4)) < np.where(truth[:, None] == named, [0.9, 0.5, 0.2, 0.2], [0.03, 0.1, 0.02, 0.02])
    ballots = Ballots.of_table(np.where(fires, named, -1), 2)
    posterior, _ = weigh_votes(ballots, prior, np.ones(4000))
    precision = (fires & (truth[:, None] == named)).sum(0) / fires.sum(0)
    np.testing.assert_allclose(ballots.accuracy(posterior), precision, atol=0.03)
    silent = ~fires.any(1)
    assert posterior[silent, 1].mean() == pytest.approx(truth[silent].mean(), abs=0.04)


def test_a_rule_that_fires_everywhere_yields_to_a_selective_one():
    votes = np.c_[np.zeros(20, int), np.where(np.arange(20) < 3, 1, -1)]
    assert consensus(votes, 2).tolist() == [1] * 3 + [0] * 17
