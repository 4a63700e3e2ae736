import types

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import confusion_matrix

from robustgen.data import corruptions

Y = np.arange(12_000) % 3
X = np.random.default_rng(0).normal(size=(len(Y), 3)) + 2 * np.eye(3)[Y]
MATRIX = [[0.9, 0.1, 0], [0, 1, 0], [0.2, 0.3, 0.5]]
NOISES = {
    "symmetric": (lambda y, seed: corruptions.symmetric_noise(y, 0.3, seed), 0.15 + 0.55 * np.eye(3)),
    "pair": (lambda y, seed: corruptions.pair_noise(y, 0.3, seed), 0.7 * np.eye(3) + 0.3 * np.eye(3)[[1, 2, 0]]),
    "matrix": (lambda y, seed: corruptions.matrix_noise(y, MATRIX, seed), MATRIX),
    "instance": (lambda y, seed: corruptions.instance_noise(X[: len(y)], y, 0.3, seed), 0.15 + 0.55 * np.eye(3)),
}


@pytest.mark.parametrize(("noise", "expected"), NOISES.values(), ids=NOISES)
def test_label_noise_is_seeded_follows_its_matrix_and_keeps_the_type(noise, expected):
    np.testing.assert_allclose(confusion_matrix(Y, noise(Y, 0), normalize="true"), expected, atol=0.025)
    assert (noise(Y, 1) == noise(Y, 1)).all() and (noise(Y, 1) != noise(Y, 2)).any()
    y = pd.Series(["b", None, "a", "c"] * 20, range(80, 0, -1), "category", "label")
    noisy = noise(y, 0)
    assert noisy.dtype == y.dtype and noisy.isna().equals(y.isna()) and not noisy.equals(y)


def test_instance_noise_prefers_ambiguous_rows_and_the_classes_they_resemble():
    noisy = corruptions.instance_noise(X, Y, 0.3)
    wrong, own = noisy != Y, X[np.arange(len(Y)), Y]
    assert wrong[own < 2].mean() > wrong[own > 2].mean() + 0.07
    assert (noisy == np.where(np.eye(3)[Y], -np.inf, X).argmax(1))[wrong].mean() > 0.7


def test_feature_noise_and_shift_have_the_stated_size():
    scaled = X * [1, 1e3, 1e-3]
    np.testing.assert_allclose((corruptions.noisy_features(scaled, 0.5) - scaled).std(0) / scaled.std(0), 0.5, 0.03)
    np.testing.assert_allclose(abs((corruptions.shifted(scaled, 0.5) - scaled).mean(0)) / scaled.std(0), 0.5)
    table = pd.DataFrame({"x": [1, 2, None], "word": ["a", "b", "c"]})
    noisy = corruptions.noisy_features(table, 1)
    assert noisy["word"].equals(table["word"]) and noisy["x"].isna()[2] and noisy["x"][0] != table["x"][0] == 1
    images = np.arange(128, dtype=np.uint8).reshape(2, 8, 8)
    assert corruptions.shifted(images, 1).dtype == np.uint8


def test_subsets_have_the_stated_class_sizes_and_stay_aligned():
    rows, y = corruptions.imbalanced(pd.DataFrame({"y": Y}), Y, 100)
    assert np.bincount(y).tolist() == [4000, 400, 40] and (rows["y"] == y).all()
    rows, y = corruptions.small_sample(rows, y, 20)
    assert np.bincount(y).tolist() == [17, 2, 1] and (rows["y"] == y).all()


def test_the_attack_on_a_linear_model_is_the_closed_form():
    network = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
    network.weight.copy_(torch.tensor([[0, 0], [300, 400]]))
    model = types.SimpleNamespace(classes_=np.array(["no", "yes"]), network_=network, encode=torch.tensor)
    moved = corruptions.adversarial(model, [[1.0, 1.0], [-1.0, 0.0]], ["yes", "no"], radius=0.5)
    torch.testing.assert_close(moved, torch.tensor([[0.7, 0.6], [-0.7, 0.4]]), atol=0.01, rtol=0)


def test_bad_settings_are_refused():
    for call, message in [
        (lambda: corruptions.symmetric_noise(Y, 30), "between 0 and 1"),
        (lambda: corruptions.pair_noise([1, 1], 0.1), "two classes"),
        (lambda: corruptions.matrix_noise(Y, np.ones((3, 3))), "sum to 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
