"""Measures the figures in docs/gans.md. Usage: python tools/benchmark_gans.py PART [--mnist FILE] [--table CSV]

FILE is an .npz with X_train, y_train, X_test and y_test. Times are process CPU seconds, so run it on one thread.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neural_network import MLPClassifier
from torchvision.utils import save_image

from robustgen import GAN, AdaGAN, edgan
from robustgen.data.sources import RING_CENTRES, RING_SIGMA, ring
from robustgen.distances import DISTANCES
from robustgen.ensembles import frechet_distance, likelihoods

CONFIGS = Path(__file__).parents[1] / "configs"


def timed(function, *args, **settings):
    start = time.process_time()
    return function(*args, **settings), time.process_time() - start


def over_seeds(function, options):
    return np.array(Parallel(options.jobs)(delayed(function)(seed) for seed in range(options.seeds)))


def modes(options):
    """A mode is covered if 2% of the samples lie within three standard deviations of it."""

    def one(seed):
        model, seconds = timed(GAN(options.distance, device=options.device, random_state=seed).fit, ring(5000, seed)[0])
        chosen = model.sample(5000)
        model.judge_, model.candidates_ = None, 1  # The same generator that candidates=1 trains.
        near = [cdist(rows, RING_CENTRES) < 3 * RING_SIGMA for rows in (chosen, model.sample(5000))]
        return [[(hits.mean(0) >= 0.02).sum(), hits.any(1).mean(), seconds] for hits in near]

    for name, (covered, close, seconds) in zip(
        ("default", "candidates=1"), over_seeds(one, options).transpose(1, 2, 0), strict=True
    ):
        print(
            f"{options.distance}, {name}: nine modes on {(covered == 9).sum()} of {options.seeds} seeds; "
            f"{close.mean():.1%} within 3 sigma (least {close.min():.1%}); {seconds.mean():.1f} s a run"
        )


def table4(options):
    settings = yaml.safe_load((CONFIGS / "edgan_ring.yaml").read_text())["model"] | yaml.safe_load(options.model)
    names = [f"{method} {size}" for size in (5, 10) for method in ("EDGAN raw", "EDGAN fourier", "AdaGAN")]

    def one(seed):
        X, fresh = ring(5000, seed)[0], ring(2000, 100 + seed)[0]
        gans = AdaGAN(GAN(device=options.device, **settings), random_state=seed).fit(X).generators_
        samples = [gans[0].sample(2000)]
        for size in (5, 10):
            for features in (None, "fourier"):
                mixture = edgan(X, gans[:size], features, n_samples=3000, random_state=seed)
                samples.append(mixture.sample(2000))
            mixture.weights = np.full(size, 1 / size)
            samples.append(mixture.sample(2000))
        return [likelihoods(fresh, rows) for rows in samples]

    print(settings)
    for name, (coverage, quality) in zip(["GAN 1", *names], over_seeds(one, options).transpose(1, 2, 0), strict=True):
        print(
            f"{name:17} L(S_r) {coverage.mean():7.2f} ± {coverage.std():6.2f}   "
            f"L(S_θ) {quality.mean():7.2f} ± {quality.std():5.2f}"
        )


def solver(options):
    import cvxpy as cp

    rng = np.random.default_rng(0)

    def problem(width, n):
        return rng.normal(size=(n, width)), [
            rng.normal(size=(n, width)) * rng.uniform(0.7, 1.3, width) for _ in range(10)
        ]

    real, samples = problem(256, 2000)
    mixture, ours = timed(edgan, real, samples)
    weights = cp.Variable(10, nonneg=True)
    matrix = sum(weights[k] * (x.T @ x / len(x) - real.T @ real / len(real)) for k, x in enumerate(samples))
    program = cp.Problem(
        cp.Minimize(4 * cp.maximum(cp.lambda_max(matrix), cp.lambda_max(-matrix))), [cp.sum(weights) == 1]
    )
    value, theirs = timed(program.solve, solver=cp.SCS)
    print(f"256 features: {ours:.2f} s, gap {mixture.gap:.1g}; SCS {theirs:.1f} s ({theirs / ours:.0f} times)")
    print(f"  discrepancy {mixture.discrepancy:.8f}; SCS at its default tolerance {value:.8f}", flush=True)
    mixture, ours = timed(edgan, *problem(2048, 3000))
    print(f"2,048 features: {ours:.1f} s, gap {mixture.gap:.1g}")


def digit_judge(options):
    """The training images, and a perceptron fitted on the test images with its 64-unit last hidden layer."""
    data = np.load(options.mnist)
    judge = MLPClassifier((256, 64), early_stopping=True, max_iter=100, random_state=0)
    judge.fit(data["X_test"].reshape(-1, 784) / np.float32(255), data["y_test"])

    def embed(images):
        hidden = images.reshape(-1, 784) / 255
        for weight, bias in zip(judge.coefs_[:-1], judge.intercepts_[:-1], strict=True):
            hidden = np.maximum(hidden @ weight + bias, 0)
        return hidden

    return data, judge, embed


def mnist(options):
    """Each distance for --seconds of wall-clock time, or the defaults for --distance if that is 0."""
    data, judge, embed = digit_judge(options)
    real = embed(data["X_train"])
    print(f"Real test images: Fréchet {frechet_distance(real, embed(data['X_test'][::2])):.2f}")
    limit = {"max_time": options.seconds, "steps": 10**7} if options.seconds else {}
    for distance in DISTANCES if options.seconds else [options.distance]:
        model = GAN(distance, device=options.device, **limit | yaml.safe_load(options.model))
        images = (timing := timed(model.fit, data["X_train"]))[0].sample(5000)
        shares = np.bincount(judge.predict(images.reshape(-1, 784) / 255), minlength=10) / len(images)
        print(
            f"{distance}: Fréchet {frechet_distance(real, embed(images)):.2f}; class shares {shares.min():.1%} to "
            f"{shares.max():.1%}; {model.history_[-1]['step']:,} steps in {timing[1]:.0f} s",
            flush=True,
        )
        save_image(torch.tensor(images[:100, None] / 255), options.out / f"mnist_{distance}.png", nrow=20, padding=0)


def table5(options):
    data, _, embed = digit_judge(options)
    X = data["X_train"]
    gans = [
        GAN(distance, steps=steps, device=options.device).fit(X)
        for distance, steps in [
            ("js", 300),
            ("js", 1500),
            ("wasserstein", 300),
            ("wasserstein", 1500),
            ("discrepancy", 1500),
        ]
    ]
    for name, features in (("classifier", embed), ("fourier", "fourier")):
        mixture = edgan(X, gans, features, n_samples=5000)
        alone = min(edgan(X, [gan], features, n_samples=5000).discrepancy for gan in gans)
        print(
            f"{name}: weights {mixture.weights.round(2)}; discrepancy {mixture.discrepancy:.3g}, best GAN {alone:.3g}"
        )


def table(options):
    """Samples of the first --rows of a shuffled CSV file, scored by what boosting learns from them for its column y."""
    frame = pd.read_csv(options.table).sample(frac=1, random_state=options.seed)
    words = frame.select_dtypes(exclude="number").columns.tolist()
    train, test, types = frame[: options.rows], frame[options.rows :][-10_000:], frame[words].astype("category").dtypes

    def report(name, rows, seconds):
        known, unseen = (part.astype(dict.fromkeys(words, object)).astype(types) for part in (rows, test))
        boosted = HistGradientBoostingClassifier(random_state=0).fit(known.drop(columns="y"), known.y)
        gaps = [
            known[c].value_counts(True, dropna=False).sub(train[c].value_counts(True, dropna=False), fill_value=0)
            for c in words
        ]
        numbers = [ks_2samp(rows[c], train[c], nan_policy="omit").statistic for c in frame.columns.difference(words)]
        print(
            f"{name:10} {seconds:5.0f} s; accuracy {boosted.score(unseen.drop(columns='y'), unseen.y):.1%}; "
            f"total variation {np.mean([gap.abs().sum() / 2 for gap in gaps]):.3f}; KS {np.mean(numbers):.3f}; "
            f"{rows[words].nunique().sum()} levels; zeros",
            {c: f"{(rows[c] == 0).mean():.1%}" for c in frame if c != "y" and (train[c] == 0).any()},
            flush=True,
        )

    report("real rows", train, 0)
    ours = GAN(options.distance, device=options.device, random_state=options.seed, **yaml.safe_load(options.model))
    report("robustgen", *timed(lambda: ours.fit(train).sample(len(train))))
    if options.ctgan:
        from ctgan import CTGAN

        def theirs():
            peer = CTGAN(epochs=options.ctgan, enable_gpu=False)
            peer.set_random_state(options.seed)
            peer.fit(train.astype(dict.fromkeys(words, object)), [*words, "y"])
            return peer.sample(len(train))

        report("ctgan", *timed(theirs))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (modes, table4, solver, mnist, table5, table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--ctgan", type=int, metavar="EPOCHS", help="also run that package, whose default is 300")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for pictures")
    parser.add_argument("--distance", default="discrepancy")
    parser.add_argument("--model", default="{}", help="further arguments of GAN, as YAML")
    parser.add_argument("--seconds", type=float, default=0)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    parts[options.part](options)
