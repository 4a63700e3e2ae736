"""The second stage of ADDA, from a fitted source model to a network for the target."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from robustgen.adaptation.shift import MAX_ROWS, collapse, measure_shift
from robustgen.adaptation.source import SourceModel
from robustgen.adaptation.teacher import Teacher
from robustgen.core.game import Sample
from robustgen.core.model import Rows
from robustgen.core.random import Random, seeded
from robustgen.data.augment import Augmentation, augment
from robustgen.data.rows import Encoder
from robustgen.distances import DISTANCES
from robustgen.engine import Pace, Runtime, train
from robustgen.games.adda import ADDAGame, Split
from robustgen.generation.population import Population
from robustgen.networks.dense import DenseCritic
from robustgen.tasks.labels import codes_of

MAX_TARGET_ROWS = 20_000  # More are subsampled, since finding neighbours takes quadratic time.
MAX_TARGET_CELLS = 250_000_000  # 1 GB.

WARP = 2.0  # Twice the first stage's, since a new domain may differ in pose as well.

CRITIC = Pace(1e-3, 64, (0.5, 0.99))
PLAIN, PLAIN_STEPS = Pace(1e-4, 64, (0.5, 0.99), warmup=0.05, cooldown=0.5, average=0.05), 500
GENTLE = 2e-5  # Distances other than JS keep pulling after the domains overlap, which tears a convolutional encoder.
TAUGHT = Pace(2e-3, 64, weight_decay=0.05, warmup=0.05, cooldown=0.5, average=0.05)


class Method(NamedTuple):
    """The parameters of `ADDAClassifier` that concern this stage; `steps` is None for the default."""

    distance: str
    self_training: bool
    rescale: bool
    steps: int | None


class Adapted(NamedTuple):
    """What predicts the target, the source model's own where nothing was changed, and what to tell the user."""

    encoder: Encoder
    network: nn.Module
    history: list[dict[str, Any]]
    warnings: list[str]


def adapt(model: SourceModel, X: Any, X_target: Any, method: Method, runtime: Runtime) -> Adapted:
    """Convert the target's units and train a copy of the network on it, each only if there is reason to."""
    codes = codes_of(model.label_issues_["suggested"].to_numpy(), model.classes_)
    shift = measure_shift(model, X, codes, X_target, method.rescale, runtime.seed_for("shift"))
    kept = Adapted(shift.encoder, model.network_, [], [])
    if shift.encoder is not model.encoder_:
        kept.warnings.append(
            "X_target seems to be in other units than X, so it is converted. rescale=False prevents that."
        )
    images = model.encoder_.kind == "image"
    # Images in a new style gain from warps and neighbours even while the network is still sure of them.
    if method.self_training and not (shift.unsettled or (images and shift.outside)):
        return kept

    rng = np.random.default_rng(runtime.seed_for("rows"))
    everything = model.encode(X_target, shift.encoder)
    capacity = min(MAX_TARGET_ROWS, MAX_TARGET_CELLS // math.prod(everything.shape[1:]))
    index = torch.tensor(rng.permutation(len(everything))[:capacity])
    target, n_classes = everything[index], len(model.classes_)
    game = _game(cast(Split, model.network_), target[:1], n_classes, method, runtime)
    before = runtime.evaluate(game.source, target).softmax(1).numpy()
    teacher = Teacher(target, shift, runtime) if method.self_training else None
    if teacher is not None and not images:
        given = codes_of(model.label_issues_["given"].to_numpy(), model.classes_)
        some = rng.permutation(np.flatnonzero(given >= 0))[:MAX_ROWS]
        known, unknown = model.encoder_.read(X)[torch.tensor(some)], shift.encoder.read(X_target)[index]
        teacher.from_table(unknown, before, known, model.pred_probs_[some], given[some])

    # Source rows count in the target's class shares; otherwise alignment would have to mix classes.
    # Plain ADDA has only alignment to undo a distortion of the predicted shares, so it must not copy them.
    shares = shift.usual if teacher is None and shift.outside else shift.shares(before)
    weights = shares[codes] / np.bincount(codes)[codes]
    source = Population(model.encode(X), weights, codes if method.self_training else None, n_classes)
    changes = Augmentation.of(source.rows, codes, runtime.seed_for("warps")) if images else None
    try:
        kept.history.extend(_play(game, source, target, teacher, changes, method, runtime))
        problem = collapse(runtime.evaluate(game.target, target).argmax(1).numpy(), before.argmax(1), shares)
    except FloatingPointError:
        problem = "its loss diverged"
    if not problem:
        return kept._replace(network=game.target.cpu())
    also = collapse(before.argmax(1), before.argmax(1), shares)
    ending = f", although {also}." if also else "."
    kept.warnings.append(f"Adaptation failed: {problem}. The source's network is used instead{ending}")
    return kept


def _game(network: Split, example: Tensor, n_classes: int, method: Method, runtime: Runtime) -> ADDAGame:
    measure, shape = DISTANCES[method.distance], network.features(example).shape[1:]
    with seeded(runtime.seed_for("networks")):
        critic = DenseCritic(shape, n_classes if method.self_training else 0, measure.width)
    return ADDAGame(network, measure(critic)).to(runtime.device)


def _play(
    game: ADDAGame,
    source: Population,
    target: Rows,
    teacher: Teacher | None,
    changes: Augmentation | None,
    method: Method,
    runtime: Runtime,
) -> list[dict[str, Any]]:
    """Train `game`. `changes` says what the classes of images bear, and is None for a table."""
    draw_source, placed, images = source.drawn_on(runtime), runtime.place(target), changes is not None

    def draw(rng: Random, n: int) -> list[Sample]:
        known, index = draw_source(rng, n), rng.integers(len(placed), n)
        pair = [known, Sample(placed[index], None if teacher is None else teacher.labels[index])]
        if teacher is not None and changes is not None and changes.strength:
            return [Sample(_retoned(augment(x, rng, WARP, mirror=changes.mirror), rng), labels) for x, labels in pair]
        return pair

    if teacher is None:
        pace = replace(PLAIN, rate=GENTLE) if images and method.distance != "js" else PLAIN
        paces, steps = {"critic": CRITIC, "encoder": pace}, PLAIN_STEPS
    else:
        paces = {"critic": replace(CRITIC, every=4), "encoder": replace(TAUGHT, rate=5e-3) if images else TAUGHT}
        steps = round((2000 if images else 400) * math.sqrt(max(len(target), 500) / 2000))
    hooks = [teacher] if teacher is not None and images else []
    steps, static = method.steps or steps, runtime.holds(source.rows) and runtime.holds(target)
    return train(game, draw, paces, steps, runtime, stage="adapt", callbacks=hooks, time_share=0.95, static=static)


def _retoned(images: Tensor, rng: Random) -> Tensor:
    """Each image under a random gamma curve. Domains often differ in exposure, or in the weight of strokes."""
    low, high = images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)
    gamma = (1.4 * rng.uniform(len(images), 1, 1, 1) - 0.7).exp()
    return low.lerp(high, ((images - low) / (high - low + 1e-6)) ** gamma)
