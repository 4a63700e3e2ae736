"""The ``adda`` task."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
import pandas as pd
from pydantic import Field

from robustgen.cli.config import Data, Experiment, Training
from robustgen.cli.corrupt import Corrupt
from robustgen.cli.loading import Input, load_data
from robustgen.cli.output import say, write_metrics
from robustgen.data.subsets import take

if TYPE_CHECKING:
    from robustgen.estimators.adda import ADDAClassifier
    from robustgen.networks.classifiers import Committee, StackedMLP


class Model(Training):
    """The arguments of `ADDAClassifier`."""

    distance: Literal["js", "wasserstein", "discrepancy"] = "js"
    self_training: bool = True
    rescale: bool = True


class Config(Experiment):
    writes = ("features.png",)

    source: Data
    target: Data | None = None  # By default, the source's test rows. Its labels serve only for the final scores.
    shift: float = Field(default=0.0, ge=0)  # Rescale and offset the target's columns by this much.
    corrupt: Corrupt | None = None
    model: Model = Model()


def run(config: Config, folder: Path) -> None:
    """Fit an `ADDAClassifier`, and write it with its scores and a picture of both domains' features."""
    source = load_data(config.source, config.seed)
    target = load_data(config.target, config.seed) if config.target else None
    X, truth = (target.X, target.y) if target else (source.X_test, source.y_test)
    if X is None or source.y is None:
        raise ValueError("Adaptation needs a target section, and a source whose column of labels is named as label.")

    from robustgen.data.corruptions import shifted
    from robustgen.estimators.adda import ADDAClassifier

    X = shifted(X, config.shift, config.seed) if config.shift else X
    y = config.corrupt.apply(source.X, source.y, config.seed) if config.corrupt else source.y
    model = ADDAClassifier(**config.model.model_dump(), random_state=config.seed).fit(source.X, y, X_target=X)
    model.file_layout_ = source.layout
    model.save(folder / "model.safetensors")

    rng = np.random.default_rng(config.seed)
    some, others = (np.sort(rng.permutation(rows)[:2000]) for rows in (np.flatnonzero(pd.notna(y)), len(X)))
    known, unknown = take(source.X, some), take(X, others)
    terms = model.diagnose(known, y[some], unknown).details
    summary = {"adapted": model.adapted_, "rescaled": model.rescaled_, **terms}
    if truth is not None:
        for name, fitted in (("source_only_accuracy", model.source_model_), ("accuracy", model)):
            summary[name] = np.mean((fitted.predict(X) == truth)[pd.notna(truth)])
    say(*(f"  {name}: {value if isinstance(value, bool) else format(value, '.4g')}" for name, value in summary.items()))
    write_metrics(folder, [*model.history_, summary])
    _picture(folder / "features.png", model, known, unknown)


def _picture(path: Path, model: ADDAClassifier, source: Input, target: Input) -> None:
    """Both domains on the two leading axes of the source's features, before and after adaptation."""
    import torch
    from matplotlib.figure import Figure
    from sklearn.decomposition import PCA

    figure, first = Figure((7, 3.5), layout="constrained"), model.source_model_
    for ax, title, fitted in zip(figure.subplots(1, 2), ("Source only", "Adapted"), (first, model), strict=True):
        with torch.no_grad():
            networks = cast(
                "list[StackedMLP | Committee]", [(fitted if model.self_training else first).network_, fitted.network_]
            )
            known = networks[0].features(first.encode(source)[:]).numpy()
            unknown = networks[1].features(fitted.encode(target)[:]).numpy()
        axes = PCA(2, random_state=0).fit(known)
        for name, rows, colour in (("source", known, "tab:red"), ("target", unknown, "tab:blue")):
            ax.scatter(*axes.transform(rows).T, s=4, color=colour, alpha=0.5, lw=0, label=name)
        ax.set(title=title, xticks=[], yticks=[])
    ax.legend(markerscale=3)
    figure.savefig(path, dpi=100)
