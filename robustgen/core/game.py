"""What a game shows the engine."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from robustgen.core.random import Random


class Sample(NamedTuple):
    """Rows `x` of shape ``(n, ...)`` with, optionally, a distribution over the classes for each: ``(n, n_classes)``."""

    x: Tensor
    labels: Tensor | None = None


class Player(NamedTuple):
    """A module, the loss of a batch that it minimises, and what restores its constraints after a step.

    `unopposed` is a cheaper loss, in which the other players stand still.
    """

    module: nn.Module
    loss: Callable[[Any, Random], Tensor]
    constrain: Callable[[], None] | None = None
    unopposed: Callable[[Any, Random], Tensor] | None = None


class Game(nn.Module):
    """An objective. Its state is that of its submodules and buffers."""

    def players(self) -> dict[str, Player]:
        """The players by name, in the order in which they move."""
        raise NotImplementedError
