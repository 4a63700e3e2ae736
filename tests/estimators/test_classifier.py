import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import ndtr
from sklearn.datasets import load_digits, make_blobs
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.transforms import v2

from robustgen import RobustClassifier
from robustgen.data import rows
from robustgen.data.corruptions import pair_noise, symmetric_noise
from robustgen.fitting.centre import Centre

MINIBATCHES = "Weights change how batches are drawn, so they equal repeated rows only on average."


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [RobustClassifier(steps=30)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": MINIBATCHES for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search(blobs):
    X, y, truth = blobs
    pipeline = make_pipeline(StandardScaler(), RobustClassifier(steps=30))
    assert GridSearchCV(pipeline, {"robustclassifier__radius": [0, "auto"]}, cv=2).fit(X, y).score(X, truth) > 0.97


@pytest.mark.parametrize(("noise", "rate"), [(symmetric_noise, 0.4), (pair_noise, 0.43)])
def test_it_undoes_most_of_the_harm_of_noise(digits, noise, rate):
    X, X_test, truth, y_test = digits
    y = noise(truth, rate)
    model, plain = RobustClassifier().fit(X, y), RobustClassifier(radius=0, rectify=False, mixup=False).fit(X, y)
    accuracy, wrong, issues = model.score(X_test, y_test), y != truth, model.label_issues_
    assert accuracy > 0.94 and 1 - accuracy < (1 - plain.score(X_test, y_test)) / 2
    assert model.noise_rate_ == pytest.approx(wrong.mean(), abs=0.03)
    assert model.noise_rate_range_[0] < wrong.mean() < model.noise_rate_range_[1]
    assert (issues.flagged == wrong).mean() > 0.95 and (issues.suggested == truth).mean() > 0.95
    assert model.predict_proba(X_test).max(1).mean() == pytest.approx(accuracy, abs=0.09)
    assert model.accuracy_range_[0] < accuracy < model.accuracy_range_[1] < model.accuracy_range_[0] + 0.12
    assert {"classifier", "generator", "critic"} <= model.history_[-1].keys()
    y_new = noise(y_test, rate, 1)
    assert (model.find_label_issues(X_test, y_new).flagged == (y_new != y_test)).mean() > 0.94


@pytest.mark.parametrize(("n_classes", "every"), [(2, 3), (2, 6), (3, 3)])
def test_noise_in_one_class_is_found_and_runs_from_true_to_given(n_classes, every):
    X, truth = make_blobs(400 * n_classes, centers=5 * np.eye(n_classes, 4), random_state=0)
    y = np.where((truth == 0) & (np.arange(len(X)) % every == 0), 1, truth)
    expected = pd.crosstab(truth, y, normalize="index")
    model = RobustClassifier().fit(X, y)
    np.testing.assert_allclose(model.transition_matrix_, expected, atol=0.05)
    assert (model.label_issues_.flagged == (y != truth)).mean() > 0.98


def test_pred_probs_know_nothing_of_a_rows_own_label():
    """Under symmetric noise, a blind prediction is as often right on mislabelled rows as on the others."""
    gaps = []
    for seed in range(3):
        truth = np.arange(500) % 2
        X = np.random.default_rng(seed).normal(size=(500, 400)) + 0.17 * truth[:, None]
        y = symmetric_noise(truth, 0.25, seed)
        right = RobustClassifier().fit(X, y).pred_probs_.argmax(1) == truth
        gaps.append(right[y == truth].mean() - right[y != truth].mean())
    assert abs(np.mean(gaps)) < 0.1


@pytest.mark.parametrize(("rate", "late"), [(0, True), (0.3, False)])
def test_pred_probs_come_from_the_last_round_only_if_no_label_has_moved(digits, rate, late, monkeypatch):
    rounds, update = [], Centre.update
    monkeypatch.setattr(Centre, "update", lambda *args, **kwargs: rounds.append(update(*args, **kwargs)) or rounds[-1])
    found = RobustClassifier(steps=100).fit(digits[0], symmetric_noise(digits[2], rate)).pred_probs_
    first, last = (np.abs(found - each.prior).sum() for each in (rounds[0], rounds[-1]))
    assert last < first / 2 if late else first < last / 1000


@pytest.mark.parametrize(("rate", "noise"), [(0, "auto"), (0.2, 0.2), (0.2, "auto")])
def test_the_accuracy_is_bayes_if_the_noise_is_known_and_within_its_range_if_not(rate, noise):
    rng = np.random.default_rng(0)
    truth = np.arange(16_000) % 2  # Under this noise, the sampling error is then a third of the tolerance.
    X = rng.normal(size=(16_000, 3)) + np.outer(truth, [1.6, 0, 0])
    model = RobustClassifier(noise=noise, steps=60).fit(X, symmetric_noise(truth, rate))
    (low, high), bayes = model.accuracy_range_, ndtr(0.8)
    assert low < bayes < high and low < model.accuracy_ < high
    if noise == rate or not rate:
        assert model.accuracy_ == pytest.approx(bayes, abs=0.02)
    if noise == rate:
        assert high - low < 0.08


def test_verified_rows_are_never_overruled(blobs):
    X, y, truth = blobs
    verified = (y != truth) & (np.arange(600) < 100)
    issues = RobustClassifier(steps=40).fit(X, y, verified=verified).label_issues_
    assert (issues.p_wrong[verified] == 0).all() and (issues.suggested[verified] == y[verified]).all()
    assert issues.flagged[(y != truth) & ~verified].mean() > 0.9


def test_votes_with_gaps_give_consensus_and_quality(blobs):
    X, _, truth = blobs
    names = np.array(["ant", "bee", "cat"], object)
    votes = pd.DataFrame(
        {
            who: names[symmetric_noise(truth, rate, i)]
            for i, (who, rate) in enumerate({"a": 0.05, "b": 0.3, "c": 0.6}.items())
        }
    )
    model = RobustClassifier(steps=40).fit(X, votes=votes.mask(np.random.default_rng(0).random(votes.shape) < 0.3))
    assert model.annotator_quality_.to_dict() == pytest.approx({"a": 0.95, "b": 0.7, "c": 0.4}, abs=0.06)
    assert (model.label_issues_.suggested == names[truth]).mean() > 0.97


def test_the_same_seed_gives_the_same_model_and_leaves_global_state(blobs):
    X, y, _ = blobs
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    with torch.inference_mode():
        first = RobustClassifier(steps=20).fit(X, y)
    same, other = (RobustClassifier(steps=20, random_state=seed).fit(X, y) for seed in (0, 1))
    np.testing.assert_array_equal(copy.deepcopy(first).predict_proba(X), same.predict_proba(X))
    assert not np.array_equal(same.predict_proba(X), other.predict_proba(X))
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()
    assert before[2] == torch.get_num_threads()


def test_the_members_as_plain_chains_equal_the_network(blobs):
    model = RobustClassifier(steps=20).fit(*blobs[:2])
    x, network = model.encode(blobs[0]), model.network_
    torch.testing.assert_close(
        torch.stack([member(x) for member in network.unstack()]).mean(0), network(x), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(network.head(network.features(x)), network(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "estimator", [HistGradientBoostingClassifier(max_iter=20), KNeighborsClassifier(1), LinearSVC()]
)
def test_a_scikit_learn_classifier_learns_the_rectified_labels(blobs, estimator):
    X, y, truth = blobs
    model = RobustClassifier(classifier=estimator, steps=40).fit(X, y)
    assert model.score(X, truth) > 0.98
    assert not hasattr(estimator, "classes_") and not hasattr(model, "network_")


def test_a_users_module_sees_every_column_and_is_left_unmodified(digits):
    X, X_test, y, y_test = digits  # Three of the 64 columns are constant.
    module = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 10))
    before = copy.deepcopy(module.state_dict())
    assert RobustClassifier(classifier=module, steps=300).fit(X, symmetric_noise(y, 0.3)).score(X_test, y_test) > 0.9
    torch.testing.assert_close(module.state_dict(), before)
    with pytest.raises(ValueError, match="one logit for each of the 10"):
        RobustClassifier(classifier=nn.Linear(64, 3)).fit(X, y)


@pytest.mark.parametrize("augment", ["auto", v2.GaussianNoise(clip=False)])
def test_images_are_learned_by_a_convolutional_game(augment):
    data = load_digits(n_class=4)
    y = symmetric_noise(data.target, 0.3)
    model = RobustClassifier(steps=80, augment=augment).fit(TensorDataset(torch.tensor(data.images), torch.tensor(y)))
    assert model.score(data.images, data.target) > 0.93
    assert 0.22 < model.noise_rate_ < 0.33 and model.noise_rate_range_[1] > 0.3
    assert model.sample(5, data.images, y)[0].shape == (5, 8, 8)


def test_what_is_known_of_images_survives_their_revision():
    images, truth = load_digits(n_class=4, return_X_y=True)
    images, row = images.reshape(-1, 8, 8), np.arange(len(truth))
    y = np.where(row % 5 == 0, None, symmetric_noise(truth, 0.25))
    verified, weights = (row < 40) & (row % 5 > 0), row % 50 != 49
    model = RobustClassifier(steps=150, class_weight={0: 5}).fit(images, y, weights, verified=verified)
    issues = model.label_issues_
    assert (y != truth)[verified].any() and not issues.p_wrong[verified].any()
    assert np.mean(issues.suggested[~verified] == truth[~verified]) > 0.95
    assert abs(model.noise_rate_ - np.mean((y != truth)[row % 5 > 0])) < 0.04


def test_rows_read_in_batches_give_the_model_of_rows_in_memory(blobs, tmp_path, monkeypatch):
    X, y, _ = blobs
    expected = RobustClassifier(steps=20).fit(X, y).predict_proba(X)
    np.save(tmp_path / "X.npy", X)
    monkeypatch.setattr(rows, "EAGER_BYTES", 0)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_allclose(RobustClassifier(steps=20).fit(mapped, y).predict_proba(mapped), expected, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"radius": -1},
        {"radius": "big"},
        {"label_cost": 0},
        {"distance": "kl"},
        {"steps": 0.5},
        {"classifier": "mlp"},
        {"augment": 3},
    ],
)
def test_a_bad_setting_is_named(blobs, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        RobustClassifier(**settings).fit(*blobs[:2])


def test_long_training_does_not_learn_the_wrong_labels_first():
    truth = np.arange(1300) % 3
    X = np.random.default_rng(0).normal(size=(1300, 30)) + 0.8 * np.eye(3).repeat(10, 1)[truth]
    y = symmetric_noise(truth[:300], 0.35)
    usual, long = (RobustClassifier(steps=steps).fit(X[:300], y) for steps in ("auto", 1500))
    assert abs(long.noise_rate_ - np.mean(y != truth[:300])) < 0.08
    assert long.score(X[300:], truth[300:]) > usual.score(X[300:], truth[300:]) - 0.05
