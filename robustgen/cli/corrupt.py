"""The ``corrupt`` section of a config."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from robustgen.cli.config import Section


class Corrupt(Section):
    """Noise to add to the training labels, to measure what is recovered."""

    kind: Literal["symmetric", "pair", "instance"] = "symmetric"
    rate: float = Field(ge=0, le=1)

    def apply(self, X: Any, y: np.ndarray, seed: int) -> np.ndarray:
        from robustgen.data import corruptions

        if self.kind == "instance":
            return corruptions.instance_noise(X, y, self.rate, seed)
        return getattr(corruptions, f"{self.kind}_noise")(y, self.rate, seed)
