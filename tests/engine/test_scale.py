"""Checkpoints and several processes, for all three games."""

import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from robustgen import GAN, ADDAClassifier, RobustClassifier
from robustgen.engine import Runtime, runtime, turns

rng = np.random.default_rng(0)
y = np.arange(300) % 3
X = rng.normal(size=(300, 4)) + 2 * np.eye(3, 4)[y]
y[:50] = rng.integers(0, 3, 50)

FITS = {
    "robust": lambda **o: RobustClassifier(steps=24, **o).fit(X, y).predict_proba(X),
    "robust-discrepancy": lambda **o: (
        RobustClassifier(0.5, distance="discrepancy", steps=24, **o).fit(X, y).predict_proba(X)
    ),
    "gan": lambda **o: GAN(distance="discrepancy", steps=12, **o).fit(X).sample(50),
    "adda": lambda **o: (
        ADDAClassifier(distance="discrepancy", self_training=False, rescale=False, steps=12, **o)
        .fit(X, y, X_target=X + 0.3)
        .predict_proba(X)
    ),
}


def images(**options):
    pictures = X.reshape(-1, 2, 2).repeat(2, 1).repeat(2, 2)
    return RobustClassifier(steps=24, **options).fit(pictures, y).predict_proba(pictures)


@pytest.mark.parametrize("moves", [7, 21])
@pytest.mark.parametrize("fit", [FITS["robust"], images, FITS["gan"], FITS["adda"]])
def test_an_interrupted_fit_resumes_to_the_same_result(fit, moves, tmp_path, monkeypatch):
    left, move = [10**6], turns.Turn._move

    def counted(turn):
        left[0] -= 1
        if left[0] < 0:
            raise KeyboardInterrupt
        move(turn)

    monkeypatch.setattr(turns.Turn, "_move", counted)
    monkeypatch.setattr(Runtime, "checkpoint_seconds", 0)
    expected = fit(device="cpu")
    needed, left[0] = 10**6 - left[0], moves
    with pytest.raises(KeyboardInterrupt):
        fit(device="cpu", checkpoint=tmp_path)
    left[0] = needed - 1  # Too few to start again.
    np.testing.assert_array_equal(fit(device="cpu", checkpoint=tmp_path), expected)


def test_a_fit_killed_while_it_writes_a_checkpoint_resumes_to_the_same_result(tmp_path):
    assert subprocess.run([sys.executable, __file__, "die", tmp_path], timeout=240).returncode == -signal.SIGKILL
    steps = []
    resumed = RobustClassifier(steps=24, checkpoint=tmp_path, device="cpu").fit(X, y, callbacks=[steps.append])
    assert len(steps) == 24 - 17
    np.testing.assert_array_equal(resumed.predict_proba(X), FITS["robust"](device="cpu"))


def test_a_checkpoint_is_not_used_for_other_labels(tmp_path):
    RobustClassifier(steps=10, checkpoint=tmp_path).fit(X, y)
    resumed = RobustClassifier(steps=10, checkpoint=tmp_path).fit(X, (y + 1) % 3)
    np.testing.assert_allclose(
        resumed.predict_proba(X), RobustClassifier(steps=10).fit(X, (y + 1) % 3).predict_proba(X)
    )


def test_a_checkpoint_knows_a_factory_by_what_it_builds(tmp_path):
    def steps_taken(bend):
        def factory(shape, k):
            return nn.Sequential(nn.Linear(*shape, 8), bend(), nn.Linear(8, k))

        steps = []
        model = RobustClassifier(classifier=partial(factory), steps=6, checkpoint=tmp_path)
        model.fit(X, y, callbacks=[steps.append])
        return len(steps)

    assert [steps_taken(bend) for bend in (nn.ReLU, nn.Tanh, nn.ReLU)] == [6, 6, 0]


def test_two_processes_give_the_result_of_one(tmp_path, monkeypatch):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run([*launch, __file__, "share", tmp_path], check=True, timeout=240)
    monkeypatch.setattr(runtime, "has_bfloat16", lambda device: False)
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    for name, fit in FITS.items():
        np.testing.assert_array_equal(first[name], second[name], name)
        np.testing.assert_allclose(first[name], fit(device="cpu"), atol=5e-3, err_msg=name)


def die(folder):
    """Fit until the 18th checkpoint is half written."""
    saved, save = [], torch.save

    def save_or_die(state, path):
        save(state, path)
        saved.append(path)
        if len(saved) == 18:
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    torch.save, Runtime.checkpoint_seconds = save_or_die, 0
    FITS["robust"](device="cpu", checkpoint=folder)


def share(folder):
    runtime.has_bfloat16 = lambda device: False  # Its rounding would hide a real difference.
    results = {name: fit(device="cpu") for name, fit in FITS.items()}
    np.savez(f"{folder}/{torch.distributed.get_rank()}.npz", **results)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    {"die": die, "share": share}[sys.argv[1]](sys.argv[2])
