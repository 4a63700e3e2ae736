import numpy as np
import pytest
import torch
from scipy import sparse

from robustgen.core.fingerprint import Fingerprint


@pytest.mark.parametrize("shape", [(1,), (20,), (3, 8, 8)])
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e12])
def test_recognises_subsets_despite_rounding(shape, scale):
    rng = np.random.default_rng(0)
    X = torch.tensor(scale * rng.normal(size=(3000, *shape)), dtype=torch.float32)
    fingerprint = Fingerprint.of(X[:2000], np.zeros(2000, int))
    jittered = X * (1 + 2e-7 * torch.tensor(rng.normal(size=X.shape), dtype=torch.float32))
    for size in (30, 500, 2000):
        assert fingerprint.copied(jittered[rng.permutation(2000)[:size]]) > 0.9
    assert fingerprint.copied(X[2000:]) == 0
    assert fingerprint.copied(X[1700:2700]) == pytest.approx(0.3, abs=0.08)


def test_natural_duplicates_are_never_called_copies():
    rng = np.random.default_rng(0)
    for _ in range(300):
        n, m, width = rng.choice([5, 50, 1000]), rng.choice([5, 50, 2000]), rng.integers(1, 14)
        X, y = rng.random((n + m, width)) < rng.uniform(0.05, 0.5), rng.integers(0, 50, n + m)
        assert Fingerprint.of(X[:n], y[:n]).copied(X[n:], y[n:]) == 0


def test_oversampled_training_rows_count_as_often_as_they_occur():
    X = np.random.default_rng(0).normal(size=(800, 4))
    mixed = np.vstack([X[:200].repeat(6, 0), X[400:]])
    assert Fingerprint.of(X[:400]).copied(mixed) == pytest.approx(0.75, abs=0.05)


def test_the_whole_set_is_recognised_even_if_every_row_repeats():
    rng = np.random.default_rng(0)
    X, y, order = rng.integers(0, 2, (500, 3)), rng.integers(0, 2, 500), rng.permutation(500)
    assert Fingerprint.of(X, y).copied(X[order], y[order]) == 1


def test_sparse_and_dense_rows_agree():
    X = sparse.random(200, 5000, density=0.002, format="csr", random_state=0)
    assert Fingerprint.of(X).copied(X[:50].toarray()) == 1


def test_it_is_small_and_cannot_single_out_a_row():
    fingerprint = Fingerprint.of(np.random.default_rng(0).normal(size=(80_000, 4)))
    assert fingerprint.table.nbytes <= 30_000
    assert np.unpackbits(fingerprint.table).mean() > 0.25


@pytest.mark.parametrize(("width", "digits"), [(2, 3), (6, 2), (40, 1)])
def test_rounded_rows_are_recognised(width, digits):
    X = np.random.default_rng(0).normal(size=(3000, width))
    fingerprint = Fingerprint.of(X[:1000])
    assert fingerprint.copied(X[300:500].round(digits)) > 0.5 and fingerprint.copied(X[1000:].round(digits)) == 0


def test_fresh_rows_of_one_compact_class_raise_no_alarm():
    rng = np.random.default_rng(0)
    for spread in np.geomspace(0.02, 1, 12):
        X = np.vstack([rng.normal(size=(1500, 5)), spread * rng.normal(size=(2500, 5))])
        assert Fingerprint.of(X[:2000]).copied(X[2000:]) == 0


def test_a_table_that_was_copied_and_then_split_is_recognised():
    rng = np.random.default_rng(0)
    X = rng.permutation(rng.normal(size=(250, 8)).repeat(4, 0))
    assert Fingerprint.of(X[:800]).copied(X[800:]) > 0.9
    grid = np.indices((5, 5, 4)).reshape(3, -1).T  # A designed experiment repeats each setting equally often too.
    assert Fingerprint.of(grid.repeat(4, 0)).copied(grid[rng.integers(100, size=300)]) == 0


def test_only_an_irregular_order_of_labels_is_remembered():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.integers(0, 2, 300)
    assert Fingerprint.of(X, y).has_labels(y) and not Fingerprint.of(X, y).has_labels(y[::-1])
    for regular in (np.sort(y), np.arange(300) % 2, np.arange(300) % 100, np.arange(300) == 7):
        assert not Fingerprint.of(X, regular).has_labels(regular)
