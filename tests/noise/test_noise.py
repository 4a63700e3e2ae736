from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, ndtr, softmax
from sklearn.linear_model import LogisticRegression

from robustgen.core.examples import Examples
from robustgen.data.corruptions import matrix_noise
from robustgen.noise.audit import audit
from robustgen.noise.disputes import Disputes, with_guesses
from robustgen.noise.evidence import explained, stubborn
from robustgen.noise.floors import LEAST, even_matrix, even_rate, floor, missed_share, regions, uneven_matrix
from robustgen.noise.model import NoiseModel, candidates, redirected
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
    pooled = Pool.fit([view], examples_of(given), even_matrix(0, 2))([view])
    clues = np.c_[np.diff(np.log(view + DOUBT / 2)), SPAN * np.diff(view)]
    np.testing.assert_allclose(pooled, LogisticRegression().fit(clues, given).predict_proba(clues), atol=0.02)


def test_the_posterior_is_bayes_rule_averaged_with_no_noise():
    matrix, prior = np.float32([[0.9, 0.1], [0.3, 0.7]]), np.float32([[0.2, 0.8]] * 3)
    bayes = np.array([0.18 / (0.18 + 0.24), 0.02 / (0.02 + 0.56), 0.2])
    for belief, expected in (1, bayes), (0.25, [0.75 + bayes[0] / 4, bayes[1] / 4, 0.2]):
        found = NoiseModel(matrix, belief).posterior(prior, examples_of(np.array([0, 1, -1])))
        np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)


def test_a_flat_rate_is_a_floor_and_a_sloping_one_is_not():
    def bands(*rates):
        return np.concatenate([np.arange(4000) < 4000 * rate for rate in rates])

    assert floor(bands(0.1, 0.1), 4000, 1) == pytest.approx(0.1 - np.sqrt(0.1 * 0.9 / 4000), abs=2e-4)
    assert floor(bands(0.05, 0.2), 4000, 1) == 0


@pytest.mark.parametrize("k", [2, 3, 10])
@pytest.mark.parametrize("rate", [0, 0.1, 0.4])
def test_an_even_rate_is_counted_and_errs_low(k, rate):
    prior, truth = planted(20_000, k, 8)
    matrix = even_matrix(rate, k)
    assert rate - 0.03 < even_rate(blurred(prior @ matrix).T, matrix_noise(truth, matrix)) < rate + 0.015


def test_a_matrix_is_counted_where_the_likeliest_label_is_nearly_a_coin_toss():
    prior, truth = planted(10_000, 4, 8)
    matrix = (0.53 * np.eye(4) + 0.47 * np.roll(np.eye(4), 1, 1)).astype("f4")
    found = uneven_matrix(blurred(prior @ matrix).T, matrix_noise(truth, matrix), even_matrix(0.01, 4))
    np.testing.assert_allclose(found, matrix, atol=0.04)


def test_the_explained_share_is_the_r_squared_of_exact_chances():
    chances, given = planted(50_000, 3, 1.5)
    labels = np.eye(3)[given]
    assert explained(chances.T) == pytest.approx(1 - (labels - chances).var(0).sum() / labels.var(0).sum(), abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_disputes_from_noise_are_stubborn_and_those_from_overlap_are_not(seed):
    prior, truth = planted(6000, 2, 4, seed)
    one_way = np.float32([[1, 0], [0.25, 0.75]])
    for matrix in one_way, even_matrix(0.15, 2):
        assert stubborn((prior @ matrix).T, matrix_noise(truth, matrix)) > -1
    assert stubborn(prior.T, truth) < -3


def test_rows_of_which_nothing_is_known_are_not_one_way_noise():
    chance = np.repeat([0.01, 0.47, 0.99], [1200, 1600, 1200])
    given = (np.random.default_rng(0).random(4000) < np.where(chance == 0.47, chance, chance.round())).astype(int)
    found = audit([np.c_[1 - chance, chance].astype("f4")], examples_of(given), 0)
    assert p_wrong(found, given).mean() < 0.01 and found.rate_range[0] == 0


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
    assert np.abs(found.prior[:, 1] - chance).mean() < 0.035 and np.mean(p_wrong(found, given) > 0.35) < 0.02
    assert found.rate_range[0] == 0


@pytest.mark.parametrize("seed", range(12))
def test_a_slightly_biased_coin_keeps_its_chances(seed):
    rng = np.random.default_rng(seed)
    chance = expit(0.55 * rng.normal(size=4000))
    found = audit([np.c_[1 - chance, chance].astype("f4")], examples_of((rng.random(4000) < chance).astype(int)), 0)
    assert np.abs(found.prior[:, 1] - chance).mean() < 0.05


@pytest.mark.parametrize("n", [2000, 20_000])
def test_an_event_that_is_never_certain_is_not_one_way_noise(n):
    rng = np.random.default_rng(0)
    chance = 0.55 * expit(3 * rng.normal(size=n) - 2)
    given = (rng.random(n) < chance).astype(int)
    found = audit([blurred(np.c_[1 - chance, chance])], examples_of(given), 0)
    assert np.abs(found.prior[:, 1] - chance).mean() < 0.03 and np.mean(p_wrong(found, given) > 0.35) < 0.02


def test_the_share_of_missed_positives_is_read_off_most_of_their_class():
    rng = np.random.default_rng(0)
    truth = np.arange(2000) < 600
    found = [missed_share(truth + rng.random(2000), truth & (rng.random(2000) < 0.3)) for _ in range(30)]
    assert np.mean(found) == pytest.approx(0.7, abs=0.03) and min(found) > 0.55


def test_more_of_a_distinct_class_is_inside_it():
    chances = np.r_[np.linspace(0.5, 1, 1000), np.linspace(0.5, 0, 100), np.zeros(900)]
    region, _, inner = regions(np.array([chances, 1 - chances]))
    assert [inner[region == k].mean() for k in (0, 1)] == pytest.approx([2 / 3, 0.9 + 0.1 / 3], abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_em_finds_where_mistakes_go_and_keeps_as_many_as_were_counted(seed):
    prior, truth = planted(6000, 5, 8, seed)
    matrix = (0.7 * np.eye(5) + 0.3 * np.roll(np.eye(5), 1, 1)).astype("f4")
    views, examples = [blurred(prior @ matrix)], examples_of(matrix_noise(truth, matrix, 1))
    for rate in 0.3, 0.4:
        found = redirected(Pool.fit(views, examples, even_matrix(rate, 5)), views, examples, 8).matrix
        assert 1 - found.diagonal().mean() > rate - 0.015 and np.abs(found - matrix).mean() < 0.05
        assert found.min() >= 0 and found.sum(1) == pytest.approx(1, abs=1e-5)


def test_an_audit_redirects_uneven_noise_and_so_explains_the_labels_better():
    prior, truth = planted(6000, 5, 4)
    matrix = (0.7 * np.eye(5) + 0.3 * np.roll(np.eye(5), 1, 1)).astype("f4")
    views, examples = [blurred(prior @ matrix)], examples_of(matrix_noise(truth, matrix, 1))
    counted = candidates(views, examples, Pool.fit(views, examples, even_matrix(LEAST, 5)))["uneven"][0]
    found = audit(views, examples, 0).accounts[0].pool
    assert found.fitness.sum() > counted.fitness.sum() + 10
    assert np.abs(found.matrix - matrix).mean() < np.abs(counted.matrix - matrix).mean()


def test_the_range_holds_noise_that_varies_with_the_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3)).astype("f4")
    chance, rate = expit(6 * x[:, 0]), 0.15 + 0.3 * ndtr(x[:, 1])
    truth, view = (rng.random(4000) < chance).astype(int), chance * (1 - rate) + (1 - chance) * rate
    given = np.where(rng.random(4000) < rate, 1 - truth, truth)
    disputes = Disputes.of(np.c_[1 - view, view], examples_of(given, torch.from_numpy(x)), 0)
    assert disputes.most == pytest.approx(0.3, abs=0.02) and disputes.everywhere > 0.325


@pytest.mark.parametrize(("form", "rate", "odds"), [("text", 0, 0.5), ("table", 0, 0), ("vector", 0.1, 0.5)])
def test_disputed_judgements_are_at_even_odds(form, rate, odds):
    prior, truth = planted(10_000, 10, 3)
    given = matrix_noise(truth, matrix := even_matrix(rate, 10), 1)
    found = audit([blurred(prior @ matrix)], examples_of(given, form=form), 0)
    assert p_wrong(found, given)[found.prior.argmax(1) != given].mean() == pytest.approx(odds, abs=0.02)


def test_no_guesses_are_added_to_a_floor_that_explains_the_disputes():
    prior, truth = planted(6000, 3, 8)
    given = matrix_noise(truth, matrix := even_matrix(0.25, 3))
    text, table = (audit([blurred(prior @ matrix)], examples_of(given, form=form), 0) for form in ("text", "table"))
    assert p_wrong(text, given).mean() == pytest.approx(p_wrong(table, given).mean(), abs=0.01)


@pytest.mark.parametrize(("k", "rate"), [(4, 0.2), (10, 0.1), (10, 0.3)])
def test_a_floor_that_all_classes_share_is_believed_though_the_view_fits_it_exactly(k, rate):
    prior, truth = planted(10_000, k, 3)
    given = matrix_noise(truth, matrix := even_matrix(rate, k), 1)
    found = audit([prior @ matrix], examples_of(given), 0)
    assert found.noise.belief > 0.7 and found.rate_range[0] - 0.01 < rate < found.rate_range[1]


def test_guesses_in_a_table_add_no_more_doubt_than_its_floor_shows():
    prior, truth = planted(6000, 2, 4)
    examples, noise = examples_of(truth), NoiseModel(even_matrix(0.002, 2), 1.0)
    posterior = noise.posterior(prior, examples)
    rate, disputed = 1 - posterior[np.arange(6000), truth].mean(), prior.argmax(1) != truth
    added = (posterior - with_guesses(prior, posterior, examples, noise, rate)[1])[np.arange(6000), truth]
    assert disputed.mean() > 20 * rate and (added * disputed).mean() == pytest.approx(rate, rel=0.01)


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
