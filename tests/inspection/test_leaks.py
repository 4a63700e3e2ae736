import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from robustgen.data.corruptions import symmetric_noise
from robustgen.inspection.leaks import leaking_columns

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(3000, 4)), columns=[*"abcd"])
y = symmetric_noise(np.digitize(X["a"] + X["b"], [-1, 1]), 0.2)


@pytest.mark.parametrize(
    "column",
    [
        y,
        np.array(["low", "mid", "high"])[y],
        np.where(rng.random(len(y)) < 0.02, rng.permutation(y), y),
        7 - 2.5 * y + 0.05 * rng.normal(size=len(y)),
        y + rng.random(len(y)),
        np.char.add(y.astype(str), rng.choice([*"uvw"], len(y))),
        pd.Series(y).where(y > 0).astype("Int64"),
    ],
    ids=["copy", "renamed", "damaged copy", "jittered", "score that was cut", "finer classes", "gap for a class"],
)
def test_each_form_of_a_copied_label_is_named(column):
    assert leaking_columns(X.assign(leak=column), y) == ["leak"]


def test_other_targets_and_containers():
    amount, rare = np.exp(X["a"] + X["b"]), np.arange(3000) % 100 == 0
    assert leaking_columns(X.assign(tax=(0.2 * amount).round(3)), amount) == ["tax"]
    assert leaking_columns(X.assign(refund=np.where(rare, amount, np.nan)), rare) == ["refund"]
    assert leaking_columns(np.c_[X, y == 2], np.c_[y == 1, y == 2]) == [4]
    assert leaking_columns(X.assign(leak=y), np.where(X["c"] > 0, y, None)) == ["leak"]
    assert leaking_columns(X, amount) == leaking_columns(["a text", "another"], [0, 1]) == []


def test_honestly_strong_features_are_left_alone():
    iris, species = datasets.load_iris(return_X_y=True)
    merchant, product = rng.integers(300, size=3000), rng.integers(12, size=3000)
    cases = {
        "iris": (iris, species),
        "setosa": (iris, species == 0),
        "wine": datasets.load_wine(return_X_y=True),
        "blobs": datasets.make_blobs(900, 6, random_state=0),
        "threshold": (X, symmetric_noise((X["a"] > 0).to_numpy(int), 0.03)),
        "sorted, with a name for each row": (X.assign(name=[f"n{i}" for i in range(3000)]), np.sort(y)),
        "merchants": (X.assign(merchant=merchant.astype(str)), rng.integers(2, size=300)[merchant]),
        "a dozen distinct rows": (X.iloc[product], product % 2),
        "no labels": (X, [None] * 3000),
    }
    assert {name: found for name, case in cases.items() if (found := leaking_columns(*case))} == {}
