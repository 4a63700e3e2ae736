"""The ``corrupt`` section of a config."""

from typing import Literal

import numpy as np
from pydantic import Field

from robustgen.cli.config import Section
from robustgen.cli.loading import Input


class Corrupt(Section):
    """Noise to add to the training labels, to measure what is recovered."""

    kind: Literal["symmetric", "pair", "instance"] = "symmetric"
    rate: float = Field(ge=0, le=1)

    def apply(self, X: Input, y: np.ndarray, seed: int) -> np.ndarray:
        from robustgen.data import corruptions

        if self.kind == "instance":
            return corruptions.instance_noise(X, y, self.rate, seed)
        return (corruptions.pair_noise if self.kind == "pair" else corruptions.symmetric_noise)(y, self.rate, seed)
