import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

from robustgen import RobustClassifier, load
from robustgen.io import models
from robustgen.io.header import read_header


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="module")
def model(blobs):
    return RobustClassifier(steps=20).fit(*blobs[:2])


def header_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["robustgen"])


def rewrite(path, header):
    safetensors.torch.save_file(safetensors.torch.load(path.read_bytes()), path, {"robustgen": json.dumps(header)})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"generator": "conditional", "class_weight": {"c0": 2}},
        {"label_cost": 1.0, "radius": 0.1},
        {"classifier": HistGradientBoostingClassifier(max_iter=5)},
        {"classifier": RandomForestClassifier(3)},
    ],
)
def test_a_loaded_model_does_all_that_the_saved_one_did(blobs, path, settings):
    X = pd.DataFrame(blobs[0], columns=list("abcd")).assign(e=np.array(["x", "y", None])[blobs[2]])
    y = np.char.add("c", blobs[1].astype(str))
    model = RobustClassifier(steps=20, **settings).fit(X, y)
    model.save(path)
    loaded = load(path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    pd.testing.assert_frame_equal(loaded.find_label_issues(X, y), model.find_label_issues(X, y))
    pd.testing.assert_frame_equal(loaded.sample(9, X, y)[0], model.sample(9, X, y)[0])
    assert (loaded.ball_, loaded.history_, repr(loaded)) == (model.ball_, model.history_, repr(model))


def test_an_image_model_survives(path):
    data = load_digits(n_class=3)
    model = RobustClassifier(steps=10).fit(data.images, data.target)
    model.save(path)
    np.testing.assert_allclose(load(path).predict_proba(data.images), model.predict_proba(data.images), atol=1e-6)


@pytest.mark.parametrize("own", [nn.Linear(4, 3), lambda shape, k: nn.Linear(*shape, k)])
def test_a_users_network_must_be_supplied_again(blobs, path, own):
    model = RobustClassifier(classifier=own, steps=20).fit(*blobs[:2])
    model.save(path)
    np.testing.assert_array_equal(load(path, classifier=own).predict_proba(blobs[0]), model.predict_proba(blobs[0]))
    with pytest.raises(ValueError, match="classifier="):
        load(path)


def test_the_file_holds_no_training_row(blobs, model, path):
    model.save(path)
    content = path.read_bytes()
    for rows in blobs[0], blobs[0].astype("f4"), model.encode(blobs[0]).numpy():
        assert not any(row.tobytes() in content for row in rows)
    assert not hasattr(load(path), "label_issues_")


def test_truncated_foreign_and_newer_files_are_refused(model, path):
    model.save(path)
    header, whole = header_of(path), path.read_bytes()
    rewrite(path, header | {"format": 3})
    with pytest.raises(ValueError, match="newer"):
        load(path)
    rewrite(path, header | {"model": {"object": ["Popen", {"dict": []}]}})
    with pytest.raises(ValueError, match="damaged"):
        load(path)
    for write in (
        lambda: path.write_bytes(whole[:-9]),
        lambda: torch.save({}, path),
        lambda: safetensors.torch.save_file({}, path),
    ):
        write()
        with pytest.raises(ValueError, match="not a robustgen model"):
            load(path)


def test_a_change_to_any_part_of_a_file_is_noticed(model, path):
    model.save(path)
    header, whole = header_of(path), path.read_bytes()
    rewrite(path, json.loads(json.dumps(header).replace('["mixup", true]', '["mixup", false]')))
    with pytest.raises(ValueError, match="checksum"):
        load(path)
    for position in np.random.default_rng(0).integers(len(whole) // 2, len(whole), 10):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(ValueError, match="checksum"):
            load(path)


def test_a_missing_attribute_does_not_load_silently(model, path):
    model.save(path)
    header = json.loads(json.dumps(header_of(path)).replace('"fence"', '"hedge"'))
    rewrite(path, header | {"checksum": models._checksum(header["model"], safetensors.torch.load_file(path))})
    with pytest.raises(ValueError, match=r"lacks .'fence'"):
        load(path)


def test_a_function_named_in_the_file_is_refused(blobs, path):
    pipeline = make_pipeline(FunctionTransformer(np.copy), RandomForestClassifier(3))
    model = RobustClassifier(classifier=pipeline, steps=10).fit(*blobs[:2])
    model.save(path)
    for other in None, pipeline[1:]:
        with pytest.raises(ValueError, match=r"numpy\.copy"):
            load(path, classifier=other)
    np.testing.assert_array_equal(load(path, pipeline).predict_proba(blobs[0]), model.predict_proba(blobs[0]))


@pytest.mark.parametrize(
    ("package", "name", "settings"),
    [
        ("lightgbm", "LGBMClassifier", {"verbose": -1}),
        ("catboost", "CatBoostClassifier", {"verbose": 0, "allow_writing_files": False}),
        ("xgboost", "XGBClassifier", {}),
    ],
)
def test_a_booster_loads_without_being_supplied(blobs, path, package, name, settings):
    booster = getattr(pytest.importorskip(package), name)(n_estimators=5, **settings)
    model = RobustClassifier(classifier=booster, steps=10).fit(*blobs[:2])
    model.save(path)
    for loaded in load(path), load(path, classifier=booster):
        np.testing.assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))
        assert type(loaded.classifier) is type(booster) and loaded.classifier.get_params()["n_estimators"] == 5


def test_the_header_is_read_without_torch(blobs, path):
    RobustClassifier(steps=2, class_weight={0: 2}).fit(pd.DataFrame(blobs[0], columns=[*"abcd"]), blobs[1]).save(path)
    script = (
        "import sys; from robustgen.io.header import read_header; header = read_header(sys.argv[1]); "
        "print(header.kind, *map(header.get, ['feature_names_in_', 'class_weight', 'absent']), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path.parent], text=True)
    assert printed.strip() == "robust-classifier ['a', 'b', 'c', 'd'] {0: 2} None False"
    assert read_header(Path(__file__).with_name("format1") / "run").kind == "robust-classifier"


def test_a_failed_save_leaves_the_earlier_file(model, path, monkeypatch):
    model.save(path)
    before = path.read_bytes()

    def full_disk(self, content):
        self.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_loads_without_one(blobs, path):
    X, y, truth = blobs
    RobustClassifier(device="cuda").fit(X, y).save(path)
    script = f"import robustgen; print(*robustgen.load({str(path)!r}).predict({X[:100].tolist()}))"
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert np.mean(np.array(printed.split(), int) == truth[:100]) > 0.95
