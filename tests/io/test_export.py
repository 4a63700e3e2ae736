"""An exported model predicts what the model does."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from torch import nn

from robustgen import RobustClassifier, load
from robustgen.estimators.regressor import RobustRegressor

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:The features predict")

SERVER = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "robustgen", "sklearn", "pandas", "onnx"]))
import numpy as np, onnxruntime
session, columns = onnxruntime.InferenceSession(sys.argv[1]), json.load(sys.stdin)
feed = {i.name: np.array(columns[i.name], object if "string" in i.type else float) for i in session.get_inputs()}
print(json.dumps([*(out.tolist() for out in session.run(None, feed)), session.get_modelmeta().custom_metadata_map]))
"""


def shops(n=600):
    rng = np.random.default_rng(0)
    shop, till, size = rng.integers(150, size=n), rng.integers(100, size=n), rng.normal(size=n)
    table = pd.DataFrame({"id": np.arange(n), "size": size, "weight": 3 * size + rng.normal(size=n)})
    table["age"], table["prediction"] = rng.normal(size=n), rng.choice(["red", "grün", None], n)
    table["shop"], table["till"], table["grade"] = [f"m{k}" for k in shop], 7 * till, pd.Categorical(till % 3)
    table["day"] = pd.Timestamp("1969-06-01 06:00") + pd.to_timedelta(12 * rng.integers(900, size=n), "h")
    table.loc[::9, ["age", "day"]] = None
    return table, 2 * rng.integers(2, size=150)[shop] + rng.integers(2, size=100)[till], size


def cells(X):
    return X.assign(**{name: (X[name] - pd.Timestamp(0)).dt.total_seconds() for name in X.select_dtypes("datetime")})


def serve(model, X, folder):
    model.export(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    columns = cells(X) if isinstance(X, pd.DataFrame) else {"X": pd.DataFrame(X)}
    feed = {i.name: columns[i.name].to_numpy(object if "string" in i.type else float) for i in session.get_inputs()}
    return session.run(None, feed)


def test_a_process_without_torch_serves_categories_and_gaps(tmp_path):
    X, codes, _ = shops()
    model = RobustClassifier(steps=60, random_state=0).fit(X, np.array(["a", "b", "ç", "d"])[codes])
    assert [len(scorer.used) for scorer in model.scorers_] == [2]
    new = X[:200].drop(columns="id")
    new.loc[::5, ["size", "till", "shop", "grade"]] = None
    new.loc[1::7, ["prediction", "shop", "till", "weight"]] = ["blue", "unheard of", 3.5, 1e300]
    model.export(tmp_path / "model.onnx")
    sent = json.dumps(cells(new).astype(object).to_dict("list"))
    served = subprocess.check_output([sys.executable, "-c", SERVER, tmp_path / "model.onnx"], input=sent, text=True)
    prediction, probabilities, metadata = json.loads(served)
    assert_allclose(probabilities, model.predict_proba(new), atol=1e-5)
    assert prediction == model.predict(new).tolist() and json.loads(metadata["classes"]) == model.classes_.tolist()
    assert_allclose(serve(model, X[1:2], tmp_path)[1], model.predict_proba(X[1:2]), atol=1e-5)


def test_an_array_and_a_network_of_ones_own(tmp_path):
    def network(shape, k):
        layers = [nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(), nn.LayerNorm(8), nn.SiLU(), nn.LeakyReLU(), nn.Tanh()]
        return nn.Sequential(nn.Flatten(), nn.Linear(shape[0], 8), *layers, nn.Linear(8, k, bias=False))

    X = np.random.default_rng(0).normal(size=(200, 4)) * [1, 0, 1e9, 1]
    model = RobustClassifier(classifier=network, steps=10, random_state=0).fit(X, X[:, 0] > 0)
    prediction, probabilities = serve(model, X, tmp_path)
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)
    assert prediction.dtype == bool and np.array_equal(prediction, model.predict(X))


def test_columns_that_are_read_by_rank(tmp_path):
    X = np.random.default_rng(0).lognormal(0, [5, 0.1, 8], (400, 3))
    model = RobustClassifier(steps=20, random_state=0).fit(X[:200], X[:200, 0] > 0.1)
    assert [j for j, _, _ in model.encoder_.scaler.ranks] == [0, 2]
    X[-4:, 0] = np.nan, -1e30, 1e300, 0
    model.save(tmp_path / "model.safetensors")
    assert_allclose(serve(load(tmp_path / "model.safetensors"), X, tmp_path)[1], model.predict_proba(X), atol=1e-5)


def test_levels_of_fractions(tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.integers(60, size=600)
    X = np.c_[rng.normal(size=60)[shop], rng.normal(size=600)]
    model = RobustClassifier(steps=20, random_state=0).fit(X, shop % 2)
    model.save(tmp_path / "model.safetensors")
    assert model.scorers_[0].used == [0]
    assert_allclose(serve(load(tmp_path / "model.safetensors"), X, tmp_path)[1], model.predict_proba(X), atol=1e-5)


def test_idle_columns(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 12))
    model = RobustClassifier(steps=20, random_state=0).fit(X, X[:, 3] + X[:, 7] > 0)
    X[:9, [0, 3]] = np.nan
    assert model.encode(X).shape[1] < 5
    assert_allclose(serve(model, X, tmp_path)[1], model.predict_proba(X), atol=1e-5)


def test_tags(tmp_path):
    X = np.random.default_rng(0).normal(size=(120, 3))
    model = RobustClassifier(steps=10, random_state=0).fit(X, (X > 0).astype(int))
    prediction, probabilities = serve(model, X, tmp_path)
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)
    assert np.array_equal(prediction, model.predict(X))


def test_a_regressor(tmp_path):
    X, _, size = shops(200)
    model = RobustRegressor(steps=20, random_state=0).fit(X, 1000 + size)
    assert_allclose(serve(model, X, tmp_path)[0], model.predict(X), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "cause"), [("texts", "free text"), ("images", "a table"), ("boosted", "a network")])
def test_what_cannot_be_exported_is_named(name, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(Path(__file__).with_name("format1") / f"{name}.safetensors").export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
