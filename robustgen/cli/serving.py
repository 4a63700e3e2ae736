"""A saved model, and the new rows that it is given."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robustgen.cli.config import Reading
from robustgen.cli.folder import MODEL
from robustgen.cli.labelling import Labelling, of_array
from robustgen.cli.loading import Loaded, from_folder, named_columns, read_roles, unnamed
from robustgen.data.sources import pick
from robustgen.io.cells import known_types, needed_columns, typed
from robustgen.io.header import read_header
from robustgen.io.tables import Table, is_table, read_chunks, read_table

if TYPE_CHECKING:
    from robustgen.estimators.adda import ADDAClassifier
    from robustgen.estimators.classifier import RobustClassifier
    from robustgen.estimators.linear import RobustLogisticRegression
    from robustgen.estimators.regressor import RobustRegressor

type Predictor = RobustClassifier | RobustRegressor | ADDAClassifier | RobustLogisticRegression


@dataclass
class Served:
    """The model in a run folder or a file. It is loaded, and torch with it, only once the new rows have passed."""

    run: Path

    @cached_property
    def file(self) -> Path:
        (path := self.run / MODEL if self.run.is_dir() else self.run).stat()
        return path

    @cached_property
    def layout(self) -> dict[str, Any]:
        """What the training file's columns were for. A model that was fitted from Python has none."""
        return read_header(self.file).get("file_layout_") or {}

    @cached_property
    def model(self) -> Predictor:
        from sklearn.base import is_classifier, is_regressor

        from robustgen.io.models import load

        if not (is_classifier(model := load(self.file)) or is_regressor(model)):
            raise ValueError(f"{self.run} holds a {type(model).__name__}, which is not a classifier: it draws samples.")
        return model

    @cached_property
    def labelling(self) -> Labelling:
        """The model's kind of label, written as in the training file."""
        from robustgen.estimators.robust import RobustEstimator

        kind = self.model.task_.kind if isinstance(self.model, RobustEstimator) else "classes"
        names = () if kind == "numbers" else tuple(self.model.classes_.tolist())
        written = self.layout.get("labelling", {"exact": self.layout.get("exact_labels", False)})
        return Labelling(kind, names=names, **written)

    def export(self, out: Path, overwrite: bool) -> None:
        """Write the model as ONNX."""
        if out.suffix.lower() != ".onnx":
            raise ValueError(f"Give the file a name that ends in .onnx, not {out}.")
        if out.exists() and not overwrite:
            raise FileExistsError(f"{out} exists. Pass --overwrite to replace it.")
        model = self.model

        from robustgen.estimators.linear import RobustLogisticRegression

        if isinstance(model, RobustLogisticRegression):
            raise ValueError(f"{self.run} holds a {type(model).__name__}, which cannot be exported.")
        model.export(out)

    def chunks(self, path: Path, reading: Reading, keep: Iterable[str] = ()) -> Iterator[Loaded]:
        """The rows of `path`, a run at a time. Their `content` is the columns to `keep`, or the images' names."""
        needed = needed_columns(self.file)
        if not is_table(path):
            data = self._untabled(path)
            yield replace(data, content=_kept(path, data.content, ["file"] if path.is_dir() else keep))
            return
        for table in read_chunks(path, needed, reading.encoding, reading.separator, reading.sheet):
            kept = _kept(path, table.cells.rename_axis("row"), keep)
            yield Loaded(self._features(table, needed, reading), None, kept, notes=table.notes)

    def labelled(self, path: Path, reading: Reading, label: tuple[str, ...]) -> Loaded:
        """All rows of `path`, with their labels, and the groups and weights that training had."""
        needed = needed_columns(self.file)
        if not is_table(path):
            return self._untabled(path, *label[:1])
        named = label or self.layout.get("label") or ()
        if not (label := (named,) if isinstance(named, str) else named):
            raise ValueError("Name the column of labels with --label.")
        table = read_table(path, [*needed, *label], reading.encoding, reading.separator, reading.sheet)
        columns, roles = named_columns(table, label), {}
        for role in ("group", "weight"):
            try:
                roles[role] = self.layout.get(role) and table.find(self.layout[role])
            except ValueError:
                table.notes.append(f"{path.name} has no column {self.layout[role]!r}, so the rows have no {role}.")
        X = self._features(table, needed, reading)
        missing = (*self.labelling.missing, *reading.unlabelled)
        y = replace(self.labelling, decimal=reading.decimal, missing=missing).read(table, columns)
        extras = read_roles(table, roles, reading)
        return Loaded(X, y, table.cells.rename_axis("row"), extras=extras, notes=table.notes, labelling=self.labelling)

    def _features(self, table: Table, needed: Iterable[str], reading: Reading) -> pd.DataFrame:
        for name in needed:
            table.find(name)
        if not hasattr(self.model, "feature_names_in_"):  # scikit-learn's way to say so.
            raise ValueError("This model was not fitted on named columns. Give it a folder of images or an .npz file.")
        known = known_types(self.model)
        return typed(table, known, known, [reading.decimal, reading.dates])[0]

    def _untabled(self, path: Path, label: str | None = None) -> Loaded:
        if path.is_dir():
            if hasattr(self.model, "n_features_in_"):
                raise ValueError(f"{path} is a folder of no parquet files, but this model was fitted on a table.")
            return from_folder(path, self.labelling)
        with np.load(path) as arrays:
            X, y = pick(arrays, path.name, "X", "X_test"), arrays.get(label or ("y" if "X" in arrays else "y_test"))
        y = None if y is None else of_array(y, X, self.labelling.kind)[1]
        return Loaded(X, y, unnamed(X), labelling=self.labelling)


def _kept(path: Path, content: pd.DataFrame, keep: Iterable[str]) -> pd.DataFrame:
    """The columns to `keep`, among which the rows' own names may be."""
    cells = content if content.index.name in content else content.reset_index()
    return cells[named_columns(Table(path.name, cells), keep)].set_axis(content.index)
