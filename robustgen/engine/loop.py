"""The loop in which the players take turns."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from robustgen.core.game import Game
from robustgen.core.processes import average, world
from robustgen.core.random import Random, seeded
from robustgen.engine.checkpoints import Checkpoint
from robustgen.engine.runtime import Runtime
from robustgen.engine.turns import Draw, Pace, Turn

RECORDS = 50  # Entries in a stage's history. Only these read a loss back from the device.


@dataclass
class Progress:
    """What a callback sees after each step. It may set `stop`."""

    averaged: dict[str, nn.Module]
    step: int = 0
    done: float = 0.0  # The share of the steps or of the time that is spent, whichever is larger.
    stop: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)


Callback = Callable[[Progress], None]


def train(
    game: Game,
    draw: Draw,
    paces: Mapping[str, Pace],
    steps: int,
    runtime: Runtime | None = None,
    *,
    stage: str = "train",
    callbacks: Sequence[Callback] = (),
    time_share: float = 1.0,
    static: bool = False,
) -> list[dict[str, Any]]:
    """Let the players of `game` take turns, and leave it in evaluation mode with its averaged weights.

    Parameters
    ----------
    game : Game
    draw : callable
        ``draw(rng, n)`` returns a batch of `n` rows on the runtime's device, using only `rng` for chance.
    paces : mapping
        How each player learns. A player without one stays as it is.
    steps : int
    runtime : Runtime, optional
    stage : str
        Names this call in seeds, checkpoints, the history and the progress bar.
    callbacks : sequence of callables
        Called with a `Progress` after each step. One that is a torch module has its state checkpointed.
    time_share : float
        The share of the runtime's remaining time that this stage may use.
    static : bool
        A promise that `draw` and the losses keep their shapes, never read from the device, and see changes only
        through tensors updated in place. A GPU then replays each move as a CUDA graph.

    Returns
    -------
    list of dicts
        The history: ``stage``, ``step``, ``seconds`` and each player's loss.
    """
    runtime = runtime or Runtime()
    gpu, seed = runtime.device.type == "cuda", runtime.seed_for(stage)
    rng = Random(seed, runtime.device, shared=True)
    with seeded(seed + 1, runtime.device), torch.cuda.device(runtime.device) if gpu else nullcontext():
        game.to(runtime.device).train()
        record = static and gpu and world()[1] == 1
        turns = {
            name: Turn(player, paces[name], draw, rng, runtime, record)
            for name, player in game.players().items()
            if name in paces
        }
        progress = Progress({name: turn.averaged for name, turn in turns.items()})
        checkpoint = None
        if runtime.folder is not None:
            watchers = [callback for callback in callbacks if isinstance(callback, nn.Module)]
            checkpoint = Checkpoint(runtime, stage, game, watchers, list(turns.values()), rng)
            vars(progress).update(checkpoint.resume())
        started = time.perf_counter()
        budget = max(1e-9, time_share * (runtime.deadline - started))
        with _bar(stage, runtime.verbose) as show:
            while progress.done < 1 and not progress.stop:
                for turn in turns.values():
                    if progress.step % turn.pace.every == 0:
                        turn(progress.done)
                progress.step += 1
                progress.done = min(1.0, max(progress.step / steps, _spent(started, budget, runtime)))
                for callback in callbacks:
                    callback(progress)
                if progress.done * RECORDS >= len(progress.history) + 1 or progress.stop:
                    progress.history.append(_record(stage, progress.step, turns, runtime))
                if checkpoint and (checkpoint.due or progress.done == 1 or progress.stop):
                    checkpoint.save({name: value for name, value in vars(progress).items() if name != "averaged"})
                show(progress.done)
        for turn in turns.values():
            for mean, value in zip(*turn.pairs, strict=True):
                value.copy_(mean)
        for buffer in game.buffers() if world()[1] > 1 else ():
            if buffer.is_floating_point():  # Each process has normalised its own part of the batches.
                buffer.copy_(average(buffer))
    game.eval()
    return progress.history


def _spent(started: float, budget: float, runtime: Runtime) -> float:
    spent = (time.perf_counter() - started) / budget
    if math.isinf(budget) or world()[1] == 1:
        return spent
    return average(torch.tensor(spent, device=runtime.device)).item()  # All processes must stop on the same step.


def _record(stage: str, step: int, turns: dict[str, Turn], runtime: Runtime) -> dict[str, Any]:
    losses = dict(zip(turns, average(torch.stack([turn.loss for turn in turns.values()])).tolist(), strict=True))
    for name, loss in losses.items():
        if not math.isfinite(loss):
            raise FloatingPointError(f"The {name}'s loss became {loss} by step {step}, so training was abandoned.")
    return {"stage": stage, "step": step, "seconds": time.perf_counter() - runtime.started, **losses}


@contextmanager
def _bar(stage: str, shown: bool) -> Iterator[Callable[[float], None]]:
    if not shown:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(stage, total=1)
        yield lambda done: bar.update(task, completed=done)
