"""The ``gan`` task."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from robustgen.cli.config import Data, Experiment, Training
from robustgen.cli.loading import Input, Loaded, load_data
from robustgen.cli.output import say, write_metrics
from robustgen.data.subsets import take

if TYPE_CHECKING:
    from robustgen.data.rows import Encoder

SCORED_ROWS = 2000


class Model(Training):
    """The arguments of `GAN`."""

    distance: Literal["discrepancy", "wasserstein", "js"] = "discrepancy"
    maxent: float = Field(default=0.0, ge=0)
    penalty: float | Literal["auto"] = "auto"
    clip: PositiveFloat | None = None
    networks: Literal["auto", "paper", "paper-deep"] = "auto"
    candidates: PositiveInt | Literal["auto"] = "auto"
    batch_size: PositiveInt | Literal["auto"] = "auto"
    rates: tuple[PositiveFloat, PositiveFloat] | Literal["auto"] = "auto"


class Config(Experiment):
    writes = ("samples.png",)

    data: Data
    conditional: bool = False
    model: Model = Model()


def run(config: Config, folder: Path) -> None:
    """Fit a `GAN`, and write it with a picture of its samples and their scores."""
    data = load_data(config.data, config.seed)
    if config.conditional and data.y is None:
        raise ValueError("A conditional GAN needs labels: name their column as data.label.")

    from robustgen.estimators.gan import GAN

    model = GAN(**config.model.model_dump(), random_state=config.seed)
    model.fit(data.X, data.y if config.conditional else None)
    model.save(folder / "model.safetensors")
    classes = None if model.classes_ is None else np.resize(model.classes_[:10], SCORED_ROWS)
    real, shown = reference(data, config.seed), model.sample(SCORED_ROWS, classes)
    picture(folder / "samples.png", model.encoder_, real, {config.model.distance: shown})
    figures = scores(model.encoder_, real, model.sample(SCORED_ROWS))
    say(*(f"  {value:9.3f}  {name}" for name, value in figures.items()))
    write_metrics(folder, [*model.history_, figures])


def reference(data: Loaded, seed: int) -> Input:
    """Real rows to compare with: test rows if there are any."""
    rows = data.X if data.X_test is None else data.X_test
    return take(rows, np.sort(np.random.default_rng(seed).permutation(len(rows))[:SCORED_ROWS]))


def scores(encoder: Encoder, real: Input, generated: Input) -> dict[str, float]:
    """The Fréchet distance between encoded rows and, for a few numeric columns, the two likelihoods."""
    from robustgen.ensembles import frechet_distance, likelihoods

    figures = {"frechet": frechet_distance(*(encoder.read(rows)[:].numpy() for rows in (real, generated)))}
    if _is_plain(encoder, real) and len(encoder.schema) <= 10:
        figures |= likelihoods(np.asarray(real, float), np.asarray(generated, float))._asdict()
    return figures


def picture(path: Path, encoder: Encoder, real: Input, samples: Mapping[str, Input]) -> None:
    """One panel for each sample: a grid of its images, or its first two columns in blue over the real ones in red."""
    from matplotlib.figure import Figure
    from torchvision.utils import make_grid

    across = min(3, len(samples))
    down = math.ceil(len(samples) / across)
    figure = Figure((3.2 * across, 3.3 * down), layout="constrained")
    for number, (title, rows) in enumerate(samples.items(), 1):
        ax = figure.add_subplot(down, across, number, title=title)
        if encoder.kind == "image":
            ax.imshow(make_grid(encoder.read(rows)[:100], 10, padding=1, normalize=True).permute(1, 2, 0).numpy())
            ax.set_axis_off()
            continue
        for part, colour in ((real, "tab:red"), (rows, "tab:blue")):
            points = np.asarray(part, float) if _is_plain(encoder, real) else encoder.read(part)[:].numpy()
            ax.scatter(points[:, 0], points[:, min(1, points.shape[1] - 1)], s=2, color=colour, alpha=0.4, lw=0)
    figure.savefig(path, dpi=100)


def _is_plain(encoder: Encoder, rows: Input) -> bool:
    """Whether `rows` are a complete table of numbers."""
    return {column.role for column in encoder.schema.values()} == {"number"} and not np.any(pd.isna(rows))
