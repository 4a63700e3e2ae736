"""Saving a stage of training, and resuming it only for the same game."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from robustgen.core.processes import average
from robustgen.core.random import Random
from robustgen.engine.runtime import Runtime
from robustgen.engine.turns import Turn

ROUNDING = 1e-4  # Another thread count or processor changes a float32 loss by far less than this share.


class Checkpoint:
    """Everything that the next step depends on.

    Settings cannot tell two factories or two transforms apart, so a game is known by what it is and does: its file is
    named after its layers and first weights, and is resumed only if the first losses and gradients are also the same.
    """

    def __init__(
        self,
        runtime: Runtime,
        stage: str,
        game: nn.Module,
        watchers: Sequence[nn.Module],
        turns: Sequence[Turn],
        rng: Random,
    ) -> None:
        self.runtime, self.turns, self.modules = runtime, turns, nn.ModuleList([game, *watchers])
        self.tensors = [tensor for turn in turns for tensor in turn.state()]
        self.streams = [rng.generator, torch.default_generator]
        if runtime.device.type == "cuda":
            self.streams.append(torch.cuda.default_generators[runtime.device.index])
        self.name, self.behaviour = f"{stage}-{_digest(game)}", self._try_out(game)
        self.saved = time.perf_counter()

    @property
    def due(self) -> bool:
        return time.perf_counter() - self.saved >= self.runtime.checkpoint_seconds

    def save(self, progress: dict[str, Any]) -> None:
        state = {
            "behaviour": self.behaviour,
            "modules": self.modules.state_dict(),
            "progress": progress,
            "moves": [turn.moves for turn in self.turns],
            "tensors": self.tensors,
            "streams": [stream.get_state() for stream in self.streams],
        }
        self.runtime.store(self.name, state)
        self.saved = time.perf_counter()

    def resume(self) -> dict[str, Any]:
        """Load the stored state, and return the progress that was saved with it; nothing if there is none."""
        state = self.runtime.restore(self.name)
        if state is None or not torch.allclose(state["behaviour"], self.behaviour, ROUNDING, ROUNDING**1.5):
            return {}
        self.modules.load_state_dict(state["modules"])
        for turn, moves in zip(self.turns, state["moves"], strict=True):
            turn.moves = moves
        self._put_back(self.tensors, state["tensors"], state["streams"])
        return state["progress"]

    def _try_out(self, game: nn.Module) -> Tensor:
        """Each player's loss and the length of its gradient, on a batch that leaves no trace."""
        buffers = list(game.buffers())
        before = [buffer.clone() for buffer in buffers], [stream.get_state() for stream in self.streams]
        found = []
        for turn in self.turns:
            loss, slopes = turn.slopes(reduced_precision=False)
            found += [average(loss), nn.utils.get_total_norm(slopes)]
        self._put_back(buffers, *before)
        return torch.stack(found).cpu()

    def _put_back(self, tensors: list[Tensor], values: list[Tensor], states: list[Tensor]) -> None:
        for tensor, value in zip(tensors, values, strict=True):
            tensor.copy_(value)
        for stream, state in zip(self.streams, states, strict=True):
            stream.set_state(state)


def _digest(game: nn.Module) -> str:
    digest = hashlib.sha256(repr([type(module).__name__ for module in game.modules()]).encode())
    for weight in game.parameters():
        digest.update(repr((weight.shape, weight.requires_grad)).encode())
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:12]
