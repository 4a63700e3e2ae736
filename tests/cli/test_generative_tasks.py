import json

import numpy as np
import pandas as pd
import pytest
import yaml

from robustgen import load
from robustgen.cli import main
from robustgen.cli.config import read_config, run_experiment


def run(folder, **settings):
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    run_experiment(read_config(folder / "config.yaml", folder / "out"))
    assert len([*(folder / "out").glob("*.png")]) == 1
    return load(folder / "out"), [
        json.loads(line) for line in (folder / "out" / "metrics.jsonl").read_text().splitlines()
    ]


@pytest.fixture
def images(tmp_path):
    np.savez(tmp_path / "images.npz", X=np.random.default_rng(0).random((120, 8, 8)), y=np.arange(120) % 2)
    return {"path": str(tmp_path / "images.npz")}


def test_the_gan_task_draws_images_by_class(tmp_path, images, capsys):
    model, metrics = run(tmp_path, task="gan", data=images, conditional=True, model={"steps": 2})
    assert model.classes_.tolist() == [0, 1]
    assert model.sample(3, 1).shape == (3, 8, 8)
    # The Fréchet distance between two Gaussians, from its formula.
    samples = np.load(images["path"])["X"], model.sample(2000)
    real, drawn = (model.encoder_.transform(rows).flatten(1).double().numpy() for rows in samples)
    first, second = np.cov(real.T), np.cov(drawn.T)
    roots = np.sqrt(np.linalg.eigvals(first @ second).real.clip(0)).sum()
    expected = np.square(real.mean(0) - drawn.mean(0)).sum() + np.trace(first + second) - 2 * roots
    assert metrics[-1]["frechet"] == pytest.approx(expected, rel=0.02)

    with pytest.raises(SystemExit):  # It has classes, but predicts none.
        main(["predict", str(tmp_path / "out"), images["path"], "--out", str(tmp_path / "predictions.csv")])
    assert "holds a GAN, which is not a classifier" in capsys.readouterr().err


def test_the_edgan_task_scores_every_mixture(tmp_path):
    settings = {"n_components": 2, "features": ["raw", "fourier"], "model": {"steps": 2, "candidates": 1}}
    model, metrics = run(tmp_path, task="edgan", data={"name": "iris"}, **settings)
    assert model.weights.tolist() == [row["weights"] for row in metrics if row.get("features") == "raw"][-1]
    assert {row["mixture"] for row in metrics if "coverage" in row} >= {"GAN 1", "AdaGAN 2", "EDGAN 2"}


def test_the_adda_task_shows_the_source_only_score(tmp_path):
    with pytest.warns(UserWarning, match="other units"):
        model, metrics = run(tmp_path, task="adda", source={"name": "wine"}, shift=3, model={"steps": 60})
    assert model.rescaled_ and metrics[-1]["accuracy"] > 0.85 > metrics[-1]["source_only_accuracy"]


def test_an_adapted_model_predicts_for_a_file(tmp_path):
    y = np.arange(90) % 2
    table = pd.DataFrame(np.random.default_rng(0).normal(8 * y[:, None], 1, (90, 2)), columns=["a", "b"])
    table.assign(y=y).to_csv(path := str(tmp_path / "t.csv"), index=False)
    data = {"path": path, "label": "y"}
    run(tmp_path, task="adda", source=data, target=data, model={"steps": 30})
    main(["predict", str(tmp_path / "out"), path, "--out", str(tmp_path / "p.csv")])
    assert list(pd.read_csv(tmp_path / "p.csv")["prediction"]) == list(y)
