import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

from robustgen import GAN, load
from robustgen.data.sources import RING_CENTRES, ring
from robustgen.generation.recipe import Recipe
from robustgen.generation.table import fit_code


def test_the_judge_sharpens_a_ring_and_loses_no_mode():
    model = GAN(steps=950).fit(ring(3000)[0])
    judged = cdist(model.sample(3000), RING_CENTRES) < 0.15
    model.judge_, model.candidates_ = None, 1
    raw = cdist(model.sample(3000), RING_CENTRES) < 0.15
    assert judged.mean(0).min() > 0.03 and judged.any(1).mean() > 0.9
    assert 0.6 < raw.any(1).mean() < judged.any(1).mean() - 0.1


@pytest.mark.parametrize(
    "settings",
    [{"distance": "js"}, {"distance": "wasserstein"}, {"distance": "wasserstein", "clip": 0.1}, {}],
    ids=str,
)
def test_each_distance_learns_where_each_class_lies(settings):
    y = np.array(["left", "right", "right"] * 200)
    X = np.random.default_rng(0).normal(size=(600, 2)) + np.where(y == "left", 100, 110)[:, None]
    model = GAN(steps=300, batch_size=64, candidates=1, **settings).fit(X, y)
    assert model.sample(500, "left").mean() == pytest.approx(100, abs=1.5)
    assert model.sample(500, "right").mean() == pytest.approx(110, abs=1.5)
    assert (model.sample(1000).mean(1) > 105).mean() == pytest.approx(2 / 3, abs=0.06)


def test_maxent_spreads_the_samples():
    X = np.random.default_rng(0).laplace(size=(2000, 1))
    settings = {"steps": 250, "batch_size": 64, "candidates": 1}
    plain, spread = (GAN(maxent=weight, **settings).fit(X).sample(2000) for weight in (0.0, 1.0))
    assert np.abs(spread).mean() > 1.5 * np.abs(plain).mean()


def test_images_are_learned_by_class_and_come_back_as_they_were_given(tmp_path):
    y = np.arange(64) % 2
    X = np.zeros((64, 8, 8, 3), np.uint8)
    X[y == 0, :4], X[y == 1, 4:] = 255, 255
    model = GAN(steps=150, batch_size=16).fit(X, y)
    images = model.sample(20, y[:20])
    assert images.shape == (20, 8, 8, 3) and images.dtype == np.uint8
    assert np.abs(images - X[:20].astype(float)).mean() < 60
    model.save(tmp_path / "gan")
    np.testing.assert_array_equal(load(tmp_path / "gan").sample(20, y[:20]), images)


def test_a_table_keeps_its_columns_and_rows_of_zero_weight_are_absent():
    table = pd.DataFrame({"age": [30, 41, 35, 25, 9999] * 20, "pet": ["cat", "dog", "cat", "dog", "eel"] * 20})
    drawn = GAN(steps=5).fit(table, sample_weight=table.age < 100).sample(500)
    assert list(drawn) == ["age", "pet"] and drawn.age.between(25, 41).all() and set(drawn.pet) <= {"cat", "dog"}


def test_a_seed_fixes_the_result_and_global_state_is_untouched(tmp_path):
    X, state = ring(200)[0], torch.get_rng_state()
    model = GAN(steps=8).fit(X)
    model.save(tmp_path / "gan")
    with torch.inference_mode():
        refitted = clone(model).fit(X)
    for twin in (refitted, pickle.loads(pickle.dumps(model)), load(tmp_path / "gan")):
        np.testing.assert_array_equal(twin.sample(30), model.sample(30))
    assert not np.array_equal(model.sample(30, random_state=1), model.sample(30))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("settings", "fit", "message"),
    [
        ({"distance": "kl"}, {}, "distance must be"),
        ({"maxent": -1}, {}, "maxent"),
        ({"clip": 0.1, "penalty": 1}, {}, "not both"),
        ({"distance": "wasserstein", "penalty": 0}, {}, "needs a penalty"),
        ({"rates": 0.1}, {}, "two positive"),
        ({"networks": "paper"}, {}, "must hold images"),
        ({}, {"y": [0, 1]}, "a label for each"),
        ({}, {"y": ["a", "b", np.nan, ""] * 5}, "but it has 10"),
        ({}, {"y": np.linspace(0, 1, 20)}, "continuous"),
        ({}, {"sample_weight": -np.ones(20)}, "not negative"),
    ],
)
def test_bad_input_is_refused(settings, fit, message):
    with pytest.raises(ValueError, match=message):
        GAN(**settings).fit(ring(20)[0], **fit)


def test_only_trained_classes_can_be_sampled():
    X, y = ring(50)
    with pytest.raises(ValueError, match="without labels"):
        GAN(steps=1).fit(X).sample(3, 0)
    with pytest.raises(ValueError, match="not trained on"):
        GAN(steps=1).fit(X, y).sample(3, 77)


def customers(n):
    rng = np.random.default_rng(0)
    town = rng.integers(400, size=n)
    north = town < 200
    return pd.DataFrame(
        {
            "id": [f"customer-{i}" for i in range(n)],
            "town": [f"town {k}" for k in town[:-1]] + ["a secret"],
            "north": north.astype(float),
            "gain": np.where(rng.random(n) < np.where(north, 0.2, 0.0), 5 * rng.integers(100, 9000, n), 0),
            "price": np.where(rng.random(n) < 0.3, np.nan, rng.lognormal(3, 1, n).round(2)),
            "plan": rng.choice(["basic", "plus", "rare", None], n, p=[0.7, 0.195, 0.005, 0.1]),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "D"),
            "same": 7,
        }
    )


def test_samples_of_a_mixed_table_look_like_it(tmp_path):
    real = customers(3000)
    GAN(steps=100, batch_size=128).fit(real).save(tmp_path / "gan")
    assert b"secret" not in (tmp_path / "gan").read_bytes() and b"customer-" not in (tmp_path / "gan").read_bytes()
    drawn = load(tmp_path / "gan").sample(3000)
    assert list(drawn) == list(real) and drawn.id.isna().all() and (drawn.same == 7).all()
    assert drawn.town.notna().all() and drawn.town.nunique() > 380 and set(drawn.north) == {0.0, 1.0}
    assert (
        drawn.gain.dtype == int and not (drawn.gain % 5).any() and (drawn.joined == drawn.joined.dt.normalize()).all()
    )
    assert drawn.price.equals(drawn.price.round(2)) and drawn.price.min() >= real.price.min()
    shares = [
        [(t.gain == 0).mean(), t.price.isna().mean(), t.plan.isna().mean(), t.north.mean()] for t in (drawn, real)
    ]
    np.testing.assert_allclose(*shares, atol=0.025)
    assert 0 < (drawn.plan == "rare").mean() < 0.015
    assert ((drawn.town.str[5:].astype(int) < 200) == drawn.north).mean() > 0.7
    assert (drawn.gain[drawn.north == 1] > 0).mean() > 3 * (drawn.gain[drawn.north == 0] > 0).mean()


def test_the_code_of_a_table_gives_its_cells_back():
    real = customers(300).drop(columns=["id", "town"]).assign(flag=lambda t: t.north > 0, tiny=lambda t: t.price * 1e-9)
    real["plan"] = real.plan.replace("rare", "plus").astype("category")
    code = fit_code(real, None)
    back = code.inverse(code.transform(real.iloc[:, ::-1]))
    pd.testing.assert_frame_equal(back, real, check_dtype=False, check_categorical=False, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "X",
    [np.ones((20, 2)), np.eye(20)[:, :3], sparse.csr_array(np.eye(20)), np.array([["a", 1], ["b", 2]] * 10, object)],
)
def test_arrays_of_flags_and_constants_keep_their_values(X):
    cells = X.toarray() if sparse.issparse(X) else X
    drawn = GAN(steps=2, candidates=2).fit(X, np.arange(20) % 2).sample(50)
    assert drawn.shape == (50, X.shape[1]) and set(drawn.ravel()) <= set(cells.ravel())


def test_the_default_steps_follow_the_number_of_rows():
    code = fit_code(ring(50)[0], None)
    few, more, many, most = (Recipe.of(code, n, GAN().get_params()).steps for n in (200, 800, 10**4, 10**7))
    assert more == 2 * few and many == most == 3000
