"""Check and time every GPU path.

python tools/check_gpu.py [--cpu] [--only WORD] [--fashion FOLDER] [--cifar IMAGES.npz LABELS.npz]

--cpu runs the checks on a machine without a GPU, which tries this script and says nothing of a GPU.
--fashion adds Fashion-MNIST as a table with 40% noise, from a folder of its idx files. --cifar adds CIFAR-10N Worst
from scratch: IMAGES has X_train, X_test; LABELS has y_true, y_worst, y_test.
"""

import argparse
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from robustgen import GAN, ADDAClassifier, RobustClassifier, RobustRegressor, load
from robustgen.core.game import Game, Player
from robustgen.data.augment import augment
from robustgen.data.corruptions import symmetric_noise
from robustgen.data.sources import load_source
from robustgen.engine import Pace, Runtime, train, turns
from robustgen.networks.classifiers import ConvNet

X, X_test, truth, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
y = symmetric_noise(truth, 0.3)


@contextmanager
def patched(owner, name, value):
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def at_least(value, floor, what="accuracy"):
    assert value >= floor, f"{what} {value:.3f} is below {floor}"
    return f"{what} {value:.3f}"


def classifier(floor=0.92, shape=(64,), **settings):
    model = RobustClassifier(**settings).fit(X.reshape(-1, *shape), y)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.safetensors"))
        loaded = load(path, classifier=settings.get("classifier"))
    assert not any(weight.is_cuda for weight in loaded.network_.parameters())
    return at_least(loaded.score(X_test.reshape(-1, *shape), y_test), floor)


def regressor():
    def ink(rows):
        return rows[:, :32].sum(1) - rows[:, 32:].sum(1)

    given = np.where(y == truth, ink(X), ink(X)[::-1])
    return at_least(RobustRegressor().fit(X, given).score(X_test, ink(X_test)), 0.8, "R²")


def graphs():
    """Capturing a CUDA graph fails on any host synchronisation, so a replayed step has none."""
    replays, replay = [], torch.cuda.CUDAGraph.replay
    with patched(torch.cuda.CUDAGraph, "replay", lambda graph: (replays.append(1), replay(graph))):
        recorded = RobustClassifier(steps=1000).fit(X, y).history_[-1]["seconds"]
    with patched(turns, "WARM_MOVES", np.inf):
        eager = RobustClassifier(steps=1000).fit(X, y).history_[-1]["seconds"]
    return f"{at_least(len(replays), 1000, 'replays')}; {recorded:.2f} s with graphs, {eager:.2f} s without"


def resume():
    def interrupt(progress):
        if progress.step == 30:
            raise KeyboardInterrupt

    with tempfile.TemporaryDirectory() as folder, patched(Runtime, "checkpoint_seconds", 0):
        model = RobustClassifier(steps=100, checkpoint=folder)
        try:
            model.fit(X, y, callbacks=[interrupt])
        except KeyboardInterrupt:
            model.fit(X, y)
    agreement = np.mean(model.predict(X_test) == RobustClassifier(steps=100).fit(X, y).predict(X_test))
    return at_least(agreement, 0.98, "agreement")


def gan(shape, distance):
    made = GAN(distance=distance, steps=600).fit(X.reshape(-1, *shape)).sample(1000)
    return at_least(np.corrcoef(made.reshape(1000, -1).mean(0), X.mean(0))[0, 1], 0.8, "correlation of means")


def adda(shape):
    target = np.roll(X_test.reshape(-1, 8, 8), 1, 2).reshape(-1, *shape)
    model = ADDAClassifier(steps=400, rescale=False).fit(X.reshape(-1, *shape), truth, X_target=target)
    return at_least(model.score(target, y_test) - model.source_model_.score(target, y_test), -0.03, "gain")


def large(folder):
    data = load_source("fashion_mnist", root=folder)
    X, X_test = (part.reshape(-1, 784).astype("f4") for part in (data.X_train, data.X_test))
    y, started = symmetric_noise(data.y_train, 0.4), time.perf_counter()
    model = RobustClassifier().fit(X, y)
    seconds = time.perf_counter() - started
    return f"fit {seconds:.1f} s, accuracy {model.score(X_test, data.y_test):.4f}"


class Plain(Game):
    """Ordinary training on the given labels."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def players(self):
        return {"classifier": Player(self.network, self.loss)}

    def loss(self, batch, rng):
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])


def cifar(images, labels):
    """The robust fit, and the same network trained plainly and stopped at its best test accuracy."""
    images, labels, runtime = np.load(images), np.load(labels), Runtime()
    X, started = images["X_train"], time.perf_counter()
    model = RobustClassifier().fit(X, labels["y_worst"])
    seconds, test = time.perf_counter() - started, runtime.place(model.encode(images["X_test"]))

    def accuracy(network):
        return float(np.mean(runtime.evaluate(network, test).argmax(1).numpy() == labels["y_test"]))

    def plain(y):
        targets, seen = torch.eye(10)[y].to(runtime.device), []

        def draw(rng, n):
            index = rng.integers(len(rows), n)
            return augment(rows[index], rng, 1.5, 0.6, mirror=True), targets[index]

        def watch(progress):
            if progress.step % 400 == 0:
                seen.append(accuracy(progress.averaged["classifier"]))

        game = Plain(ConvNet((3, 32, 32), 10, 64, 2))
        pace = Pace(3e-3, 256, weight_decay=0.05, warmup=0.04, cooldown=0.55, average=0.1)
        train(game, draw, {"classifier": pace}, model.history_[-1]["step"], runtime, callbacks=[watch], static=True)
        return max(seen)

    robust = f"fit {seconds:.0f} s, accuracy {accuracy(model.network_.to(runtime.device)):.4f}"
    print(f"{robust}, noise rate {model.noise_rate_:.3f}", flush=True)
    rows = runtime.place(model.encode(X))
    return f"{robust}; plain {plain(labels['y_worst']):.4f}; plain on clean labels {plain(labels['y_true']):.4f}"


CHECKS = {
    "table": classifier,
    "table, js": lambda: classifier(distance="js"),
    "table, discrepancy": lambda: classifier(distance="discrepancy"),
    "table, label flips, no critic": lambda: classifier(label_cost=5.0, distance="transport"),
    "table, class weights": lambda: classifier(class_weight="balanced"),
    "conditional generator": lambda: classifier(0.85, generator="conditional"),
    "own module": lambda: classifier(0.9, classifier=nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))),
    "images": lambda: classifier(shape=(8, 8)),
    "numbers": regressor,
    "CUDA graphs": graphs,
    "resume": resume,
    "GAN, table, discrepancy": lambda: gan((64,), "discrepancy"),
    "GAN, table, js": lambda: gan((64,), "js"),
    "GAN, images, wasserstein": lambda: gan((8, 8), "wasserstein"),
    "ADDA, table": lambda: adda((64,)),
    "ADDA, images": lambda: adda((8, 8)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--only", default="", help="run the checks whose name has this word")
    parser.add_argument("--fashion", type=Path)
    parser.add_argument("--cifar", type=Path, nargs=2)
    arguments, failed = parser.parse_args(), 0
    if arguments.cpu:
        torch.cuda.is_available = lambda: False
        del CHECKS["CUDA graphs"]
    elif not torch.cuda.is_available():
        sys.exit("torch finds no GPU. --cpu runs the checks without one.")
    if arguments.fashion:
        CHECKS["Fashion-MNIST as a table"] = lambda: large(arguments.fashion)
    if arguments.cifar:
        CHECKS["CIFAR-10N Worst"] = lambda: cifar(*arguments.cifar)
    print("No GPU" if arguments.cpu else torch.cuda.get_device_name(), "with torch", torch.__version__)
    for name, check in ((name, check) for name, check in CHECKS.items() if arguments.only in name):
        started = time.perf_counter()
        try:
            outcome = check()
        except Exception:
            outcome, failed = "FAILED\n" + traceback.format_exc(-4), failed + 1
        print(f"{name:32}{time.perf_counter() - started:6.1f} s  {outcome}", flush=True)
    sys.exit(failed)
