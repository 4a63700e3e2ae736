import numpy as np
import pandas as pd
import pytest

from robustgen.data import rows
from robustgen.data.encoding import fit_encoder

SPELLINGS = {
    "text": lambda codes: [f"m{code}" for code in codes],
    "names": lambda codes: [f"The corner shop {code}" for code in codes],
    "integers": lambda codes: 10_000 + 7 * codes,
    "category": pd.Categorical,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_levels_that_repeat_are_numbered_though_the_sample_sees_them_once(spelling, monkeypatch):
    monkeypatch.setattr(rows, "SAMPLE_ROWS", 200)
    rng, spell = np.random.default_rng(0), SPELLINGS[spelling]
    codes = rng.permutation(np.r_[np.repeat(np.arange(2000), 2), 2000:2100])
    table = pd.DataFrame({"shop": spell(codes), "amount": rng.normal(size=len(codes))})
    encoder = fit_encoder(table, backbone=None)
    found = encoder.levels(table[["amount", "shop"]])[:, 0]
    assert encoder.level_counts == [2000] and found.dtype == np.int32
    assert np.array_equal(found == -1, codes >= 2000) and len(set(zip(found, codes, strict=True))) == 2100
    assert np.array_equal(encoder.levels(table[:3])[:, 0], found[:3])
    new = pd.DataFrame({"shop": [spell(np.array([5000]))[0], None], "amount": 0.0})
    assert encoder.levels(new).tolist() == [[-1], [-1]]


def test_fractions_that_repeat_are_levels_in_either_precision():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=90)[np.arange(900) % 90], rng.normal(size=900).round(3)]
    encoder = fit_encoder(X)
    assert encoder.level_counts == [90] and encoder.levels(X).min() == 0
    assert np.array_equal(encoder.levels(X.astype(np.float32)), encoder.levels(X))
    assert encoder.levels(np.array([[1e300, 0.0]])).tolist() == [[-1]]


def test_measurements_small_categories_and_identifiers_have_no_levels():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=900), "n": rng.integers(5, size=900), "serial": np.arange(900)})
    table = table.assign(state=[f"s{i % 50}" for i in range(900)], key=[f"k{i}" for i in range(900)])
    assert fit_encoder(table).levels(table).shape == (900, 0)
    assert fit_encoder(rng.integers(256, size=(900, 100))).level_counts == []
    assert fit_encoder(np.arange(900)[:, None] % 300).level_counts == [300]
