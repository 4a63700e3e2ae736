"""Where and under what limits a fit runs: device, precision, processes, time and checkpoints."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from robustgen.core.files import atomic
from robustgen.core.model import Mapped, Rows, Selected, chunks
from robustgen.core.processes import world


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Resolve ``"auto"`` to a GPU if there is one; under torchrun, to this process's own, or its turn of them."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError, TypeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {name!r}.")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={name!r} was asked for, but torch finds no GPU.")
    if device.type == "cuda" and device.index is None:
        rank = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
        return torch.device("cuda", rank % torch.cuda.device_count())
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise ValueError(f"device={name!r} was asked for, but torch finds {torch.cuda.device_count()} GPU(s).")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor multiplies bfloat16 natively; emulating it is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name, False) for name in ("avx512_bf16", "amx_bf16"))


@runtime_checkable
class Movable(Protocol):
    """Rows that go to a device whole: a tensor, or images that stay bytes until a batch is read."""

    def to(self, device: torch.device) -> Rows: ...


class Runtime:
    """The surroundings of one fit, which may call `train` several times.

    Parameters
    ----------
    seed : int
    device : str
    max_time : float, optional
        Seconds from now by which training ends.
    checkpoint : path, optional
        A folder in which every stage keeps its state, and from which it resumes.
    key : str
        Identifies the data and settings. Checkpoints are filed under it, and all processes must agree on it.
    verbose : bool or "auto"
        Show a progress bar; "auto" does so on a terminal.
    """

    checkpoint_seconds = 30.0

    def __init__(
        self,
        seed: int = 0,
        device: str | torch.device = "auto",
        max_time: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        key: str = "",
        verbose: bool | str = "auto",
    ) -> None:
        if max_time is not None and not max_time > 0:
            raise ValueError(f"max_time must be a positive number of seconds, got {max_time!r}.")
        self.started = time.perf_counter()
        self.deadline = self.started + (math.inf if max_time is None else max_time)
        self.seed, self.device = seed, pick_device(device)
        self.bfloat16 = has_bfloat16(self.device)
        self._join(key)
        # A GPU has other random streams than a CPU, so neither can go on with the other's work.
        name = f"robustgen-{key[:16]}-{self.seed}-{self.device.type}"
        self.folder = None if checkpoint is None else Path(checkpoint) / name
        self.verbose = world()[0] == 0 and (sys.stderr.isatty() if verbose == "auto" else bool(verbose))

    def _join(self, key: str) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ and not dist.is_initialized():
            # NCCL refuses two processes on one GPU. gloo takes their tensors through the host.
            neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            gpu = self.device.type == "cuda" and neighbours <= torch.cuda.device_count()
            dist.init_process_group("cpu:gloo,cuda:nccl" if gpu else "gloo", device_id=self.device if gpu else None)
        if world()[1] > 1:
            views: list[Any] = [None] * world()[1]
            dist.all_gather_object(views, (key, self.seed, self.bfloat16))
            if len({view[0] for view in views}) > 1:
                raise ValueError("Every process must call fit with the same data and settings.")
            self.seed, self.bfloat16 = views[0][1], all(view[2] for view in views)

    def seed_for(self, stage: str) -> int:
        """A seed of its own for each named part of the fit."""
        return int(np.random.SeedSequence([self.seed, *stage.encode()]).generate_state(1)[0])

    def autocast(self, enabled: bool = True) -> AbstractContextManager[Any]:
        """Products in bfloat16 if the device has it, and otherwise in float32, whatever the caller has set."""
        enabled = self.bfloat16 and enabled
        if not (enabled or torch.is_autocast_enabled(self.device.type)):
            return nullcontext()  # This is entered on every move.
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def place(self, rows: Rows) -> Rows:
        """`rows`, to be read as tensors on the device. They move there if `holds` says that they fit."""
        if not self.holds(rows):
            return Mapped(Selected(rows, torch.arange(len(rows))), lambda x: x.to(self.device))
        if isinstance(rows, Movable):
            return rows.to(self.device)
        return torch.cat([x.to(self.device) for x in chunks(rows)])

    def holds(self, rows: Rows) -> bool:
        """Whether `rows` can stay on the device for the whole fit."""
        if self.device.type == "cpu":
            return isinstance(rows, Tensor)
        return 4 * math.prod(rows.shape) < torch.cuda.mem_get_info(self.device)[1] / 8

    def evaluate(self, module: nn.Module, rows: Rows) -> Tensor:
        """The outputs of `module` on all `rows`, in float32 on the CPU."""
        size = max(64, min(4096, 2 ** (18 if self.device.type == "cpu" else 22) // math.prod(rows.shape[1:])))
        with evaluating(module), self.autocast():
            return torch.cat([module(chunk.to(self.device)).float().cpu() for chunk in chunks(rows, size)])

    def store(self, stage: str, state: dict[str, Any]) -> None:
        if self.folder is not None and world()[0] == 0:
            with atomic(self.folder / f"{stage}.pt") as scratch:
                torch.save(state, scratch)

    def restore(self, stage: str) -> dict[str, Any] | None:
        states: list[Any] = [None]
        if self.folder is not None and world()[0] == 0 and (path := self.folder / f"{stage}.pt").exists():
            states = [torch.load(path, map_location="cpu", weights_only=True)]
        if self.folder is not None and world()[1] > 1:
            dist.broadcast_object_list(states)
        return states[0]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode, without gradients, for the length of the block."""
    was_training = module.training
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        module.train(was_training)
