"""What the first release wrote still opens, and answers as it did."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from robustgen import load
from robustgen.cli import main

HERE = Path(__file__).with_name("format1")
MAKE = runpy.run_path(HERE / "make.py")
EXPECTED = dict(np.load(HERE / "expected.npz"))
EXTRAS = {"text-backbone": "sentence_transformers", "photo-backbone": "timm"}


def assert_same(found, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=1e-4)
        return
    for got, wanted in zip(found.ravel(), expected.ravel(), strict=True):  # Numbers among a table's cells are rounded.
        assert got == wanted or float(got) == pytest.approx(float(wanted), abs=1e-4)


@pytest.mark.parametrize(("name", "form"), sorted({tuple(key.split("/")[:2]) for key in EXPECTED}))
def test_a_model_answers_as_it_did_and_survives_format_2(name, form, tmp_path):
    old = load(HERE / f"{name}.safetensors", classifier=MAKE["own_network"])
    old.save(tmp_path / "new.safetensors")
    new = load(tmp_path / "new.safetensors", classifier=MAKE["own_network"])
    if name in EXTRAS:
        pytest.importorskip(EXTRAS[name])
    for model in old, new:
        for key, found in MAKE["answers"](model, *MAKE["inputs"]()[form]).items():
            assert_same(found, EXPECTED[f"{name}/{form}/{key}"])


def test_a_run_folder_predicts_as_it_did(tmp_path):
    main(["predict", str(HERE / "run"), str(HERE / "wine.csv"), "--out", str(tmp_path / "new.csv")])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new.csv"), pd.read_csv(HERE / "predictions.csv"), atol=1e-5)


def test_its_config_runs_again_and_its_queue_takes_corrections(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE, tmp_path / "copy"))
    queue = pd.read_csv("run/label_issues.csv")
    queue.assign(corrected=queue["given"][:5]).to_csv("checked.csv", index=False)
    main(["run", "run/config.yaml", "--out", "again"])
    main(["fit", "wine.csv", "--label", "target", "--steps", "20", "--corrections", "checked.csv", "--out", "mended"])
    assert set(pd.read_csv("mended/label_issues.csv").dropna(subset="corrected")["row"]) == set(queue["row"][:5])
    assert load("again").classes_.tolist() == [0, 1, 2]
