"""Whole fits of every estimator on the make-believe GPUs of conftest.py."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import robustgen
from robustgen import GAN, AdaGAN, ADDAClassifier, RobustClassifier, RobustRegressor, bounds, edgan, load
from robustgen.core.game import Game, Player
from robustgen.engine import Pace, Runtime, runtime, train
from robustgen.networks.classifiers import Ramps, StackedMLP

rng = np.random.default_rng(0)
y = np.arange(90) % 3
X = rng.normal(size=(90, 4)) + 4 * np.eye(3, 4)[y]
IMAGES = X.reshape(-1, 2, 2).repeat(2, 1).repeat(2, 2)
FRAME = pd.DataFrame(X).add_prefix("x").mask(rng.random(X.shape) < 0.05).assign(town=rng.choice([*"abc"], 90))
SECOND = {"device": "cuda:1", "steps": 3}  # Not the current device.


def own(shape, k):
    return nn.Sequential(nn.Linear(*shape, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, k))


FITS = {
    "table": lambda: RobustClassifier(**SECOND).fit(FRAME, y, sample_weight=np.arange(90) % 7),
    "keen adversary": lambda: RobustClassifier(0.5, 2.0, "discrepancy", class_weight="balanced", **SECOND).fit(X, y),
    "conditional": lambda: RobustClassifier(distance="js", generator="conditional", **SECOND).fit(X, y),
    "images": lambda: RobustClassifier(**SECOND).fit(IMAGES, y),
    "own network": lambda: RobustClassifier(classifier=own, **SECOND).fit(X, y),
    "scikit-learn": lambda: RobustClassifier(classifier=LogisticRegression(), **SECOND).fit(X, y),
    "numbers": lambda: RobustRegressor(**SECOND).fit(X, X[:, 0] + y),
    "tags": lambda: RobustClassifier(**SECOND).fit(X, (X[:, :3] > 1).astype(int)),
    "subgroups": lambda: RobustClassifier(tolerances={0: 0.2}, **SECOND).fit(X, y, subgroups=np.arange(90) % 2),
    "gan": lambda: GAN(**SECOND).fit(FRAME, y),
    "image gan": lambda: GAN(distance="discrepancy", **SECOND).fit(IMAGES),
    "adagan": lambda: AdaGAN(GAN(distance="js", **SECOND), 2).fit(X),
    "adda": lambda: ADDAClassifier(rescale=False, **SECOND).fit(X, y, X_target=X + 1),
}
INPUTS = {"table": FRAME, "images": IMAGES}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_on_a_gpu_leaves_a_model_that_needs_none(gpus, name, tmp_path):
    gpus.bfloat16 = "image" not in name  # Convolutions in it are slow on most processors.
    model = FITS[name]()
    assert gpus.replays or name == "own network"
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model", classifier=own):
        modules = [value for value in vars(each).values() if isinstance(value, nn.Module)]
        assert all(value.is_cpu for module in modules for value in module.state_dict().values())
        made = each.sample(90) if "gan" in name else each.predict(INPUTS.get(name, X))
        assert len(made[0] if isinstance(made, tuple) else made) == 90


def test_rows_too_large_for_the_gpu_are_sent_in_batches_and_a_fit_resumes(gpus, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (100, 100))
    steps = {"cuda:1": [], "cuda:0": [], "cpu": []}
    for device, seen in steps.items():
        model = RobustClassifier(steps=12, device=device, checkpoint=tmp_path).fit(X, y, callbacks=[seen.append])
        assert model.score(X, y) > 0.9
    assert [*map(len, steps.values()), gpus.replays] == [12, 0, 12, 0]


def test_inputs_may_be_on_a_gpu(gpus):
    rows, labels, ones = (torch.tensor(each, device="cuda") for each in (X, y, np.ones(90)))
    given = {"sample_weight": ones, "groups": torch.arange(90, device="cuda") // 2, "verified": rows[:, 3] > 1}
    model = RobustClassifier(steps=12, device="cpu").fit(rows, labels, subgroups=labels % 2, **given)
    np.testing.assert_array_equal(model.predict(rows), model.predict(X))
    assert model.find_label_issues(rows, labels).equals(model.find_label_issues(X, y))
    probabilities = torch.tensor(model.predict_proba(X), device="cuda")
    assert robustgen.find_label_issues(labels, pred_probs=probabilities)["flagged"].mean() < 0.1
    checked = torch.where(rows[:, 3] > 1, labels, torch.nan)
    assert model.fit(rows, labels, corrections=checked, annotator=given["groups"] % 3).score(X, y) > 0.9
    assert RobustRegressor(steps=2, device="cpu").fit(rows, rows[:, 0], sample_weight=ones).predict(rows).shape == (90,)
    assert robustgen.check_data(rows, labels, rows[:5]).test_rows["leaked"].all()
    assert robustgen.discrepancy(rows, X + 1).item() == pytest.approx(robustgen.discrepancy(X, X + 1))
    assert edgan(rows, [rows + 9, rows]).weights.argmax() == 1


@pytest.mark.parametrize("device", ["cuda:1", "mps"])
def test_a_network_is_certified_where_it_is(gpus, device):
    network = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    ball = robustgen.WassersteinBall(0.1)
    ways = bounds.certify, bounds.robustness_gap, ball.worst_case_loss, ball.worst_case_error
    expected = [way(network, X, y).value for way in ways]
    assert [way(network.to(device), X, y).value for way in ways] == pytest.approx(expected, rel=1e-3)
    assert next(network.parameters()).device.type == device[:4]


def test_the_default_network_runs_without_float64(gpus):
    network, x = StackedMLP(Ramps(4, 0), (8,), 3, 4), torch.tensor(X, dtype=torch.float32)
    expected = network(x)
    torch.testing.assert_close(network.to("mps")(x.to("mps")).cpu(), expected)


@pytest.mark.parametrize(("processes", "gpu", "backend"), [(2, 1, "cpu:gloo,cuda:nccl"), (3, 0, "gloo")])
def test_processes_take_turns_at_too_few_gpus(gpus, monkeypatch, processes, gpu, backend):
    asked = []
    monkeypatch.setattr(runtime.dist, "init_process_group", lambda name, device_id: asked.append(name))
    launch = {"LOCAL_RANK": processes - 1, "WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes, "MASTER_ADDR": ""}
    for name, value in launch.items():
        monkeypatch.setenv(name, str(value))
    assert (Runtime().device, asked) == (torch.device("cuda", gpu), [backend])
    with pytest.raises(ValueError, match="finds 2 GPU"):
        Runtime(device="cuda:2")


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: x + torch.ones(3, device="cuda:0"), "same device"),
        (lambda x: torch.ones(9, 3)[x[:, 0].long() * 0], "same device"),
        (lambda x: x * np.asarray(x).sum(), "to numpy"),
        (lambda x: x + torch.rand(3, generator=torch.Generator(), device=x.device), "cuda generator"),
        (lambda x: x if x.sum() > 0 else -x, "waits for the device"),
        (lambda x: x[x[:, 0] > -9], "waits for the device"),
        (lambda x: x * rng.random(), "A replay would repeat"),
    ],
)
def test_the_make_believe_catches_mistakes(gpus, slip, message):
    game = Game()
    game.layer = nn.Linear(3, 1)
    game.players = lambda: {"layer": Player(game.layer, lambda x, stream: game.layer(slip(x)).mean())}
    with pytest.raises((RuntimeError, TypeError), match=message):
        train(game, lambda stream, n: stream.normal(n, 3), {"layer": Pace()}, 5, Runtime(device="cuda:1"), static=True)
