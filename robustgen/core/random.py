"""Private random streams."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from robustgen.core.processes import world

_BORROWED = threading.RLock()


class Random:
    """A seeded stream whose draws have one row for each row of a batch.

    With `shared`, every process draws the whole batch and keeps its own part, so that several processes see
    exactly the numbers that one would.
    """

    def __init__(self, seed: int, device: torch.device | str = "cpu", shared: bool = False) -> None:
        self.device = torch.device(device)
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self._rank, self._size = world() if shared else (0, 1)

    def normal(self, n: int, *shape: int) -> Tensor:
        return self._own(torch.randn(n * self._size, *shape, generator=self.generator, device=self.device))

    def uniform(self, n: int, *shape: int) -> Tensor:
        return self._own(torch.rand(n * self._size, *shape, generator=self.generator, device=self.device))

    def integers(self, high: int, n: int, *shape: int) -> Tensor:
        return self._own(torch.randint(high, (n * self._size, *shape), generator=self.generator, device=self.device))

    def weighted(self, cumulative: Tensor, n: int) -> Tensor:
        """Draw indices, shaped ``(n, *lists)``, from running sums of weights in float64, shaped ``(*lists, size)``."""
        shape = n * self._size, *cumulative.shape[:-1]
        points = torch.rand(shape, generator=self.generator, device=self.device, dtype=cumulative.dtype)
        points = (self._own(points) * cumulative[..., -1]).movedim(0, -1).contiguous()
        return torch.searchsorted(cumulative, points, right=True).movedim(-1, 0)

    def _own(self, whole: Tensor) -> Tensor:
        return whole if self._size == 1 else whole.chunk(self._size)[self._rank]


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed what can only use torch's default stream (initial weights, dropout), and put that stream back after."""
    device = torch.device(device)
    gpus = [device.index or 0] if device.type == "cuda" else []
    with _BORROWED, torch.random.fork_rng(gpus), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield
