"""A GAN's settings, with one preset for each form of data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from robustgen.data.rows import Encoder
from robustgen.engine import Pace
from robustgen.generation.table import TableCode

LEAST_STEPS = 300  # However few the rows, the networks need this long to leave their initial weights.


@dataclass(frozen=True)
class Recipe:
    """Every setting of one fit. Those not listed are the parameters of `GAN`, with "auto" resolved.

    Attributes
    ----------
    enough_rows : the number of rows from which a preset takes all its steps; fewer show less detail to learn
    penalties : the default penalty for each distance
    momentum : Adam's first beta, for generator and critic
    moments : whether the generator also matches moments, and the judge's choice is tilted to keep the means
    judge, judge_share : how the judge learns, and its steps as a share of the GAN's
    """

    steps: int
    enough_rows: int
    batch_size: int
    rates: tuple[float, float]
    candidates: int
    penalties: Mapping[str, float]
    judge: Pace
    judge_share: float = 0.25
    momentum: float = 0.0
    moments: bool = False
    convolutional: bool = False
    distance: str = "discrepancy"
    maxent: float = 0.0
    penalty: float = 0.0
    clip: float | None = None
    networks: str = "auto"

    @staticmethod
    def of(encoder: Encoder, n_rows: int, parameters: Mapping[str, Any]) -> Recipe:
        """The preset for these rows, changed by those of a `GAN`'s `parameters` that are not "auto"."""
        if parameters["networks"] != "auto" and encoder.kind != "image":
            raise ValueError(f"networks={parameters['networks']!r} is convolutional, so X must hold images.")
        preset = PRESETS["mixed" if isinstance(encoder, TableCode) and encoder.sizes else encoder.kind]
        if parameters["maxent"]:  # Both would undo the spread that it asks for.
            preset = replace(preset, candidates=1, moments=False)
        steps = max(LEAST_STEPS, round(preset.steps * math.sqrt(min(1, n_rows / preset.enough_rows))))
        penalty = 0.0 if parameters["clip"] else preset.penalties[parameters["distance"]]
        given = {name: value for name, value in parameters.items() if name in vars(preset) and value != "auto"}
        return replace(replace(preset, steps=steps, penalty=penalty), **given)


_TABLE = Recipe(
    steps=3000,
    enough_rows=5000,
    batch_size=256,
    rates=(1e-3, 1e-3),
    candidates=8,
    penalties={"discrepancy": 0.1, "js": 0.05, "wasserstein": 1.0},
    judge=Pace(5e-3, 256, cooldown=0.5),
)
PRESETS = {
    "table": _TABLE,
    # Moments soon bring the generator near. The ties among three columns or more are mostly left to the judge.
    "mixed": replace(
        _TABLE,
        enough_rows=10_000,
        rates=(2e-3, 2e-3),
        momentum=0.5,
        moments=True,
        candidates=32,
        judge=Pace(5e-3, 256, weight_decay=0.3, cooldown=0.5, average=0.2),
        judge_share=0.75,
    ),
    "image": Recipe(
        steps=8000,
        enough_rows=5000,
        batch_size=64,
        rates=(1e-3, 2e-3),
        candidates=1,
        penalties={"discrepancy": 0.3, "js": 0.5, "wasserstein": 10.0},
        judge=Pace(5e-3, 64, cooldown=0.5),
        convolutional=True,
    ),
}
