"""Wrote the files beside it, with the first release (commit 7ef4995) on the path. They must never be written again.

The widths of the networks and of the encoders are cut down, which keeps the files small and the format as it is.
"""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from torch import nn

HERE = Path(__file__).parent


def inputs():
    """Rows and labels of each form, the same on every call."""
    rng, n = np.random.RandomState(0), 120
    y = np.arange(n) % 3
    numbers = rng.normal(size=(n, 3)) + 2 * np.eye(3)[y]
    frame = pd.DataFrame(
        {
            "id": [f"row-{i}" for i in range(n)],
            "size": np.where(np.arange(n) % 9 == 0, np.nan, numbers[:, 0]),
            "count": rng.poisson(2 + y),
            "flag": numbers[:, 1] > 1,
            "colour": np.array(["red", "green", "blue", None])[np.where(np.arange(n) % 11, y, 3)],
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta((30 * numbers[:, 2]).round(), "D"),
            "typed": [f"{value:.2f}" if i else "none" for i, value in enumerate(numbers[:, 1])],
            "price": [f"${i % 4}.50" for i in range(n)],
            "same": 1,
        }
    )
    words = np.array([["cats", "purr", "softly"], ["dogs", "bark", "loudly"], ["birds", "sing", "early"]])
    texts = [" ".join([*rng.choice(words[k], 3), *rng.choice(words.ravel(), 6)]) for k in y]
    columns = np.c_[rng.randint(30, 5000, (n, 6)), rng.randint(0, 10, (n, 4)) + 10 * y[:, None]]
    digits = load_digits(n_class=3)
    names = np.array(["ant", "bee", "cat"])[np.where(np.arange(n) % 10, y, (y + 1) % 3)]
    return {
        "array": (numbers, y),
        "frame": (frame, names),
        "texts": (texts, names),
        "mixed": (frame[["size", "colour"]].assign(text=texts), names),
        "sparse": (sparse.csr_array((np.ones(columns.size), (np.arange(n).repeat(10), columns.ravel())), (n, 5000)), y),
        "wide": (np.c_[numbers, rng.normal(size=(n, 60))], y),
        "images": (digits.images[:n], digits.target[:n]),
        "photos": ((rng.rand(24, 70, 70, 3) * 80 + 80 * y[:24, None, None, None]).astype("uint8"), y[:24]),
    }


def own_network(shape, n_classes):
    return nn.Sequential(nn.Linear(*shape, 4), nn.ReLU(), nn.Linear(4, n_classes))


def answers(model, X, y):
    """Everything that a stored model can be asked, as arrays."""
    if not hasattr(model, "predict"):
        rows = model.sample(12)
        return {"sample": pd.DataFrame(rows).astype(str).to_numpy("U") if isinstance(rows, pd.DataFrame) else rows}
    found = {"probabilities": model.predict_proba(X), "predictions": model.predict(X).astype("U")}
    if hasattr(model, "find_label_issues"):
        found["p_wrong"] = model.find_label_issues(X, y)["p_wrong"].to_numpy()
    return found


def main():
    from sklearn.ensemble import HistGradientBoostingClassifier

    import robustgen
    from robustgen import GAN, AdaGAN, ADDAClassifier, RobustClassifier, RobustLogisticRegression, bounds, edgan
    from robustgen.data import tables, wide
    from robustgen.estimators import recipe

    stacked, convolutional = recipe.StackedMLP, recipe.ConvNet
    recipe.StackedMLP = lambda ramps, hidden, *rest: stacked(ramps, (8, 8), *rest)
    recipe.ConvNet = lambda shape, n_classes, width, depth: convolutional(shape, n_classes, 2, depth)
    tables.MAX_WIDTH, wide.BAG_WIDTH = 48, 24
    data = inputs()

    def robust(form, **settings):
        return form, RobustClassifier(**{"steps": 60, "backbone": None} | settings).fit(*data[form])

    X, y = data["array"]
    votes = pd.DataFrame({"ann": y, "bo": np.where(np.arange(len(y)) % 4, y, 0)})
    gan = GAN("js", steps=20, candidates=1)
    models = {form: robust(form) for form in ("array", "frame", "texts", "mixed", "sparse", "wide", "images")}
    models |= {
        "votes": ("array", RobustClassifier(steps=60, class_weight={0: 2}).fit(X, votes=votes)),
        "flips": robust("array", radius=0.2, label_cost=1.0),
        "no-game": robust("array", radius=0),
        "conditional": robust("array", generator="conditional", rectify=False),
        "boosted": robust("array", classifier=HistGradientBoostingClassifier(max_iter=2)),
        "lipschitz": robust("array", classifier=bounds.LipschitzClassifier((3,), 3, hidden=(4,))),
        "own-network": robust("array", classifier=own_network),
        "linear": ("array", RobustLogisticRegression().fit(X, y)),
        "adda": ("array", ADDAClassifier(steps=60, self_training=False).fit(X, y, X_target=3 * X + 10)),
        "gan": ("frame", GAN(steps=20).fit(*data["frame"])),
        "adagan": ("array", AdaGAN(gan, n_components=2).fit(X)),
        "edgan": ("array", edgan(X, [X[:40] + 1, X[40:80] - 1, gan.fit(X)], n_samples=200)),
    }
    narrow = sys.modules["robustgen.estimators.gan"].NETWORKS
    narrow["auto"] = 2, ((2, 2), (2, 2), (2, 2))
    models["image-gan"] = "images", GAN(steps=5).fit(data["images"][0])
    tables.MAX_WIDTH = 2048
    models["text-backbone"] = robust("texts", backbone="auto", radius=0)
    models["photo-backbone"] = robust("photos", backbone="resnet18.a1_in1k", radius=0)
    expected = {}
    for name, (form, model) in models.items():
        model.save(path := HERE / f"{name}.safetensors")
        loaded = robustgen.load(path, classifier=own_network)
        expected |= {f"{name}/{form}/{key}": value for key, value in answers(loaded, *data[form]).items()}
    np.savez_compressed(HERE / "expected.npz", **expected)

    wine = load_wine(as_frame=True).frame.iloc[::2, [0, 6, 9, 13]]
    wine = wine.assign(bottled=[f"{1 + i % 28}/{1 + i % 12}/2020" for i in range(len(wine))])
    wine.assign(cask=np.array(["oak", "steel"])[wine.index % 4 // 2]).to_csv(HERE / "wine.csv", sep=";", decimal=",")
    for line in (
        "fit wine.csv --label target --holdout 0.2 --steps 40 --out run",
        "predict run wine.csv --out predictions.csv",
    ):
        subprocess.run([sys.executable, "-m", "robustgen", *line.split()], cwd=HERE, check=True)
    config = HERE / "run/config.yaml"  # Its paths were absolute.
    config.write_text(config.read_text().replace(f"{HERE}/", ""))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
