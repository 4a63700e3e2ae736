"""A saved model, and the new rows that it is given."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from robustgen.cli.config import Reading
from robustgen.cli.folder import MODEL
from robustgen.cli.loading import Loaded, from_folder, read_file, unnamed
from robustgen.data.sources import pick
from robustgen.io.cells import labels, typed

if TYPE_CHECKING:
    from robustgen.estimators.adda import ADDAClassifier
    from robustgen.estimators.classifier import RobustClassifier
    from robustgen.estimators.linear import RobustLogisticRegression

Predictor: TypeAlias = "RobustClassifier | ADDAClassifier | RobustLogisticRegression"


def model_file(run: Path) -> Path:
    """The model of a run folder, or `run` itself. A mistyped path is reported here, before torch is imported."""
    (path := run / MODEL if run.is_dir() else run).stat()
    return path


def load_predictor(path: Path) -> Predictor:
    """Read a model that predicts, and refuse one that does not, such as a GAN."""
    from sklearn.base import is_classifier, is_regressor

    from robustgen.io.models import load

    if not (is_classifier(model := load(path)) or is_regressor(model)):
        raise ValueError(f"{path} holds a {type(model).__name__}, which is not a classifier: it draws samples.")
    return model


def load_new(model: Predictor, path: Path, reading: Reading, label: str | None = None) -> Loaded:
    """Read rows for a fitted model, typing each column as it was typed in training. `label` asks for labels too."""
    layout = getattr(model, "file_layout_", {})
    if path.is_dir():
        if hasattr(model, "n_features_in_"):
            raise ValueError(f"{path} is a folder, but this model was fitted on a table.")
        return from_folder(path, reading, model.classes_)
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            X = pick(arrays, path.name, "X", "X_test")
            return Loaded(X, arrays.get(label or ("y" if "X" in arrays else "y_test")), unnamed(X))
    if not hasattr(model, "feature_names_in_"):
        raise ValueError("This model was not fitted on named columns. Give it a folder of images or an .npz file.")
    roles = dict.fromkeys(model.feature_names_in_, "number")
    if hasattr(model, "encoder_"):
        roles = model.encoder_.describe()
    needed = [name for name, role in roles.items() if not role.endswith("ignored")]
    # A model fitted from Python has no layout, but its encoder knows each column's kind.
    kinds = {name: next((k for k in ("number", "date") if roles[name].startswith(k)), "text") for name in needed}
    known = layout.get("types") or {name: (kind, None) for name, kind in kinds.items()}
    table = read_file(path, reading, [*needed, label])
    X, _ = typed(table, needed, known, [reading.decimal, reading.dates])
    exact = layout.get("exact_labels", False)
    y = labels(table, [label], model.classes_, exact=exact)[label].to_numpy() if label else None
    return Loaded(X, y, table.cells.rename_axis("row"), notes=table.notes)
