"""From a config's data section to rows and labels."""

import fnmatch
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robustgen.cli.config import Data, Reading
from robustgen.cli.labelling import Labelling, of_array, with_gaps
from robustgen.cli.output import say
from robustgen.core.spelled import spelled
from robustgen.core.words import few
from robustgen.data.sources import load_source
from robustgen.data.subsets import take
from robustgen.io.cells import typed, votes
from robustgen.io.tables import Table, is_table, read_table

type Input = pd.DataFrame | np.ndarray | Sized  # The last is a torch Dataset.


@dataclass
class Loaded:
    """Rows to train on, with whatever else their source has."""

    X: Input
    y: Any  # An array, with None for a missing label.
    content: pd.DataFrame  # The cells as they were typed, indexed by `row` in the file or by `file` in the folder.
    X_test: Input | None = None
    y_test: np.ndarray | None = None
    y_true: np.ndarray | None = None  # The clean training labels, if they are known.
    extras: dict[str, Any] = field(default_factory=dict)  # Further arguments of `fit`, with an entry for each row.
    roles: dict[str, str] = field(default_factory=dict)  # The columns that are not learned from, and why.
    layout: dict[str, Any] = field(default_factory=dict)  # What a model must remember to read new files alike.
    notes: list[str] = field(default_factory=list)
    files: Sequence[Path] = ()  # The images, if the source is a folder.
    labelling: Labelling = field(default_factory=Labelling)

    @property
    def shown(self) -> pd.DataFrame:
        """The cells that a reviewer is shown: all but the label."""
        return self.content.drop(columns=[name for name, role in self.roles.items() if role == "label"])

    @property
    def usable(self) -> np.ndarray:
        """Which rows have both a label and a weight."""
        return pd.notna(self.y) & (self.extras.get("sample_weight", 1) > 0)

    def by_column(self, amounts: Mapping[str, float]) -> dict[Hashable, float]:
        """`amounts` under the names that the features have, which in an array are numbers."""
        if not isinstance(self.X, pd.DataFrame):
            return {int(name) if name.isdecimal() else name: amount for name, amount in amounts.items()}
        features = Table("The model's input", self.X)
        return {features.find(name): amount for name, amount in amounts.items()}

    def note(self, text: str) -> None:
        """Print a line, and keep it for the report."""
        self.notes.append(text)
        say(text)

    @contextmanager
    def noting_warnings(self) -> Iterator[None]:
        """Print the block's warnings, and keep them for the report."""
        with warnings.catch_warnings(record=True) as caught:
            yield
        for warning in caught:
            self.notes.append(str(warning.message))
            say(f"warning: {warning.message}", error=True)

    def at(self, positions: np.ndarray) -> Loaded:
        """The rows at `positions`."""
        rows = {name: getattr(self, name) for name in ("X", "y", "content", "y_true")}
        taken = {name: take(values, positions) for name, values in rows.items() if values is not None}
        extras = {name: take(values, positions) for name, values in self.extras.items()}
        return replace(self, **taken, extras=extras, files=())


def load_data(data: Data, seed: int) -> Loaded:
    """Read a table, a folder of images, an .npz file or a named data set, and print what was decided about it."""
    loaded = _load(data, seed)
    if loaded.y is not None:
        cast = loaded.extras.get("votes")  # A class may have votes and win no row.
        named = np.append(loaded.y, cast.to_numpy()) if isinstance(cast, pd.DataFrame) else loaded.y
        loaded.labelling = loaded.labelling.knowing(named)
    say(*loaded.notes)
    return loaded


def _load(data: Data, seed: int) -> Loaded:
    if data.path and is_table(data.path):
        return _from_table(data, data.path)
    columns = [*data.ignore, data.group, data.weight, data.subgroups, data.annotator, *data.label[1:]]
    if any(columns) or data.votes not in ((), True, False):
        raise ValueError("Options that name columns, such as ignore, group, weight and votes, need a table.")
    if data.path and data.path.is_dir():
        kind = data.kind or "classes"
        return from_folder(data.path, Labelling(kind, data.exact_labels, data.unlabelled, data.decimal))
    options = data.model_dump(include={"root", "download", "label_file", "test_size"})
    split = load_source(data.path or str(data.name), label=next(iter(data.label), None), seed=seed, **options)
    if data.votes and split.votes is None:
        raise ValueError(f"{data.path or data.name} has no votes.")
    loaded = Loaded(split.X_train, None, unnamed(split.X_train), split.X_test)
    loaded.labelling, loaded.y = of_array(np.asarray(split.y_train), split.X_train, data.kind)
    loaded.y_test, loaded.y_true = (
        None if y is None else of_array(np.asarray(y), None, loaded.labelling.kind)[1]
        for y in (split.y_test, split.y_true)
    )
    if data.unlabelled:
        loaded.y = with_gaps(loaded.y, np.isin([spelled(label) for label in loaded.y.tolist()], data.unlabelled))
    loaded.extras = {"votes": split.votes} if data.votes else {}
    loaded.notes = [f"Read {len(split.y_train):,} training rows."]
    return loaded


def unnamed(X: Sized) -> pd.DataFrame:
    """What to show of rows that have no names: the first columns of a matrix, or nothing."""
    cells = X[:, :20] if isinstance(X, np.ndarray) and X.ndim == 2 else None
    return pd.DataFrame(cells, pd.RangeIndex(len(X), name="row")).rename(columns="x{}".format)


def from_folder(path: Path, labelling: Labelling) -> Loaded:
    """Images, each labelled by the subfolder that it lies in."""
    from robustgen.data.datasets import ImageFolder

    images = ImageFolder(path)
    names = pd.Index([image.relative_to(path).as_posix() for image in images.paths], name="file")
    table = Table(path.name, pd.DataFrame({"folder": images.targets}, names), [f"Found {len(names):,} images."])
    y = labelling.read(table, ["folder"])
    return Loaded(images, y, pd.DataFrame(index=names), notes=table.notes, files=images.paths, labelling=labelling)


def named_columns(table: Table, names: Iterable[str]) -> list[str]:
    """The columns that `names` stand for. One name may be a list with commas, or a pattern with ``*``."""
    parts = [part.strip() for name in names for part in ([name] if name in table.cells else name.split(","))]
    matches = [("*" in part and fnmatch.filter(table.cells, part)) or [table.find(part)] for part in parts]
    return list(dict.fromkeys(column for match in matches for column in match))


def _from_table(data: Data, path: Path) -> Loaded:
    voters = [] if isinstance(data.votes, bool) else list(data.votes)
    single = {"group": data.group, "weight": data.weight, "annotator": data.annotator}
    expected = [*data.label, *filter(None, single.values()), *voters, *data.ignore]
    table = read_table(path, expected, data.encoding, data.separator, data.sheet)
    single = {role: name and table.find(name) for role, name in single.items()}
    label = named_columns(table, data.label)
    voters = [name for name in named_columns(table, voters) if name not in label]
    roles = dict.fromkeys(named_columns(table, data.ignore), "ignored, as asked") | dict.fromkeys(voters, "votes")
    roles |= {name: role for role, name in single.items() if name} | dict.fromkeys(label, "label")
    others = [name for name in table.cells if name not in roles]
    features, types = typed(table, others, spellings=[data.decimal, data.dates])
    if features.shape[1] == 0:
        raise ValueError(f"{table.name} has no column left to learn from. Is the separator right (--separator)?")
    loaded = Loaded(features, None, table.cells.rename_axis("row"), roles=roles, notes=table.notes)
    loaded.extras = read_roles(table, single, data)
    # Unless it is ignored, the column of subgroups stays a feature.
    for argument, name in {"subgroups": data.subgroups, "annotator": data.annotator}.items():
        if name:
            loaded.extras[argument] = table.text(name).replace("", "(empty)").to_numpy(object)
    labelling = Labelling(exact=data.exact_labels, missing=data.unlabelled, decimal=data.decimal)
    if voters:
        if len(label) > 1 or data.kind not in (None, "classes"):
            raise ValueError("Votes are for classes, not for numbers or tags.")
        opinions = votes(table, next(iter(label), None), voters, exact=data.exact_labels, missing=data.unlabelled)
        loaded.extras["votes"] = opinions[voters]
        loaded.y = _consensus(opinions[voters].to_numpy(), opinions[label[0]].to_numpy() if label else None)
    elif label:
        labelling = labelling.detect(table, label, features, data.kind)
        loaded.y = labelling.read(table, label)
    if loaded.y is not None:
        labelling.check(loaded.y, f"{table.name}: the label column {few(map(repr, label or ['votes']), 3)}")
    written = {"exact": labelling.exact, "missing": labelling.missing, "unit": labelling.unit, "mark": labelling.mark}
    loaded.labelling, loaded.layout = labelling, {"types": types, "label": label, **single, "labelling": written}
    table.notes.append(f"Read {len(features):,} rows of {table.name}.")
    return loaded


def read_roles(table: Table, columns: Mapping[str, str | None], reading: Reading) -> dict[str, Any]:
    """The arguments of `fit` that come from the `columns` which are named for a role, such as "group"."""
    extras = {}
    if group := columns.get("group"):
        names = table.text(group)  # A row that names no group is a group of its own.
        extras["groups"] = np.where(names == "", len(names) + np.arange(len(names)), pd.factorize(names)[0])
    if weight := columns.get("weight"):
        weights, _ = typed(table, [weight], {weight: ("number", None)}, [reading.decimal])
        if not (valid := weights[weight] >= 0).all():
            raise ValueError(f"{table.name}, row {valid.idxmin()}: the weight must be a number, 0 or more.")
        extras["sample_weight"] = weights[weight].to_numpy(float)
    return extras


def _consensus(votes: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """The `given` labels or, where there are none, what the fit would make of the votes."""
    from robustgen.noise.votes import consensus

    codes, classes = pd.factorize(votes.ravel(), sort=True)
    agreed = np.append(classes, [None])[consensus(codes.reshape(votes.shape), max(len(classes), 1))]
    return agreed if given is None else np.where(pd.isna(given), agreed, given)
