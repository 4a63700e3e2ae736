"""The one training loop, for every game, device and number of processes."""

from robustgen.engine.loop import Callback, Progress, train
from robustgen.engine.runtime import Runtime
from robustgen.engine.turns import Pace

__all__ = ["Callback", "Pace", "Progress", "Runtime", "train"]
