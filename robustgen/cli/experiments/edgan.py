"""The ``edgan`` task: Tables 4 and 5 and Figure 7 of Adlam et al. (2019)."""

import math
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from robustgen.cli.config import Data, Experiment, OneOrMore
from robustgen.cli.experiments.gan import SCORED_ROWS, Model, picture, reference, scores
from robustgen.cli.loading import load_data
from robustgen.cli.output import say, write_metrics

Features = Literal["fourier", "raw", "classifier"]


class Config(Experiment):
    writes = ("samples.png",)

    data: Data
    n_components: PositiveInt = 10
    features: Annotated[tuple[Features, ...], OneOrMore, Field(min_length=1)] = ("fourier",)
    model: Model = Model(distance="js", candidates=1)


def run(config: Config, folder: Path) -> None:
    """Boost GANs with AdaGAN and reweight them with EDGAN. The first of the features gives the saved mixture."""
    data = load_data(config.data, config.seed)

    from robustgen import GAN, AdaGAN, RobustClassifier, edgan

    embeddings: dict[str, object] = {"fourier": "fourier", "raw": None}
    if "classifier" in config.features:
        classifier = RobustClassifier(device=config.model.device, random_state=config.seed)
        embeddings["classifier"] = classifier.fit(data.X, data.y)
    boosted = AdaGAN(GAN(**config.model.model_dump()), config.n_components, random_state=config.seed)
    gans = boosted.fit(data.X).generators_
    real, encoder = reference(data, config.seed), gans[0].encoder_
    # EDGAN takes arrays and tables, so a Dataset's images are read through the encoder.
    known = data.X
    if not isinstance(known, np.ndarray | pd.DataFrame):
        known = encoder.inverse(encoder.read(known)[:: 1 + len(data.content) // 10_000])

    samples, records = {"GAN 1": gans[0].sample(SCORED_ROWS)}, []
    for size in sorted({math.ceil(len(gans) / 2), len(gans)}):
        for name in reversed(config.features):
            mixture = edgan(known, gans[:size], embeddings[name], random_state=config.seed)
            say(f"EDGAN {size} on {name} features: weights {mixture.weights.round(3)}, gap {mixture.gap:.1g}")
            found = {"weights": mixture.weights, "discrepancy": mixture.discrepancy, "gap": mixture.gap}
            records.append({"features": name, **found, "bound": mixture.bound.to_dict()})
        mixture.save(folder / "model.safetensors")
        samples[f"EDGAN {size}"] = mixture.sample(SCORED_ROWS)
        mixture.weights = np.full(size, 1 / size)  # AdaGAN's own mixture of its first components.
        samples[f"AdaGAN {size}"] = mixture.sample(SCORED_ROWS)

    samples = dict(sorted(samples.items(), key=lambda item: item[0].startswith("EDGAN")))
    for title, rows in samples.items():
        records.append({"mixture": title, **(figures := scores(encoder, real, rows))})
        say(f"  {title:10}" + "".join(f"  {name} {value:8.3f}" for name, value in figures.items()))
    panels = [*samples.items()]
    panels.insert(len(panels) // 2 + 1, ("Data", real))
    picture(folder / "samples.png", encoder, real, dict(panels))
    write_metrics(folder, records)
