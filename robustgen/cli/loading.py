"""From a config's data section, or a file given to a fitted model, to rows and labels."""

import fnmatch
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robustgen.cli.config import Data, Reading
from robustgen.cli.output import say
from robustgen.core.words import few, fold
from robustgen.data.sources import load_source
from robustgen.data.subsets import take
from robustgen.io.cells import labels, typed
from robustgen.io.tables import Table, read_table


@dataclass
class Loaded:
    """Rows to train on, with whatever else their source has."""

    X: Any  # A DataFrame, an array or a Dataset.
    y: Any  # An array, with None for a missing label.
    content: pd.DataFrame  # The cells as they were typed, indexed by `row` in the file or by `file` in the folder.
    X_test: Any = None
    y_test: Any = None
    y_true: Any = None  # The clean training labels, if they are known.
    extras: dict[str, Any] = field(default_factory=dict)  # Further arguments of `fit`, with an entry for each row.
    roles: dict[str, str] = field(default_factory=dict)  # The columns that are not learned from, and why.
    layout: dict[str, Any] = field(default_factory=dict)  # What a model must remember to read new files alike.
    notes: list[str] = field(default_factory=list)
    files: Sequence[Path] = ()  # The images, if the source is a folder.

    @property
    def shown(self) -> pd.DataFrame:
        """The cells that a reviewer is shown: all but the label."""
        return self.content.drop(columns=[name for name, role in self.roles.items() if role == "label"])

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

    def at(self, positions: np.ndarray) -> "Loaded":
        """The rows at `positions`."""
        rows = {name: getattr(self, name) for name in ("X", "y", "content", "y_true")}
        taken = {name: take(values, positions) for name, values in rows.items() if values is not None}
        extras = {name: take(values, positions) for name, values in self.extras.items()}
        return replace(self, **taken, extras=extras, files=())


def load_data(data: Data, seed: int) -> Loaded:
    """Read a table, a folder of images, an .npz file or a named data set, and print what was decided about it."""
    loaded = _load(data, seed)
    say(*loaded.notes)
    return loaded


def _load(data: Data, seed: int) -> Loaded:
    if data.path and data.path.suffix != ".npz" and not data.path.is_dir():
        return _from_table(data, data.path)
    if data.ignore or data.group or data.weight or data.votes not in ((), True, False):
        raise ValueError("The ignore, group, weight and votes options name columns, so they need a table.")
    if data.path and data.path.is_dir():
        return from_folder(data.path, data)
    options = data.model_dump(include={"root", "download", "label", "label_file", "test_size"})
    split = load_source(data.path or str(data.name), seed=seed, **options)
    if data.votes and split.votes is None:
        raise ValueError(f"{data.path or data.name} has no votes.")
    loaded = Loaded(split.X_train, split.y_train, unnamed(split.X_train), split.X_test, split.y_test, split.y_true)
    loaded.extras = {"votes": split.votes} if data.votes else {}
    loaded.notes = [f"Read {len(split.y_train):,} training rows."]
    return loaded


def read_file(path: Path, reading: Reading, expect: Iterable[str | None]) -> Table:
    return read_table(path, filter(None, expect), reading.encoding, reading.separator, reading.sheet)


def unnamed(X: Any) -> pd.DataFrame:
    cells = X[:, :20] if getattr(X, "ndim", 0) == 2 else None
    return pd.DataFrame(cells, pd.RangeIndex(len(X), name="row")).rename(columns="x{}".format)


def from_folder(path: Path, reading: Reading, classes: Iterable[object] = ()) -> Loaded:
    from robustgen.data.datasets import ImageFolder

    images = ImageFolder(path)
    names = pd.Index([image.relative_to(path).as_posix() for image in images.paths], name="file")
    table = Table(path.name, pd.DataFrame({"folder": images.targets}, names), [f"Found {len(names):,} images."])
    y = labels(table, ["folder"], classes, exact=reading.exact_labels)["folder"].to_numpy()
    return Loaded(images, y, pd.DataFrame(index=names), notes=table.notes, files=images.paths)


def named_columns(table: Table, names: Iterable[str]) -> list[str]:
    """The columns that `names` stand for. One name may be a list with commas, or a pattern with ``*``."""
    parts = [part.strip() for name in names for part in ([name] if name in table.cells else name.split(","))]
    matches = [("*" in part and fnmatch.filter(table.cells, part)) or [table.find(part)] for part in parts]
    return list(dict.fromkeys(column for match in matches for column in match))


def _from_table(data: Data, path: Path) -> Loaded:
    voters = () if isinstance(data.votes, bool) else data.votes
    table = read_file(path, data, [data.label, data.group, data.weight, *voters, *data.ignore])
    label, group, weight = (name and table.find(name) for name in (data.label, data.group, data.weight))
    votes = [name for name in named_columns(table, voters) if name != label]
    roles = dict.fromkeys(named_columns(table, data.ignore), "ignored, as asked") | dict.fromkeys(votes, "votes")
    roles |= {name: role for name, role in [(group, "group"), (weight, "weight"), (label, "label")] if name}
    others = [name for name in table.cells if name not in roles]
    features, types = typed(table, others, spellings=[data.decimal, data.dates])
    if features.shape[1] == 0:
        raise ValueError(f"{table.name} has no column left to learn from. Is the separator right (--separator)?")
    loaded = Loaded(features, None, table.cells.rename_axis("row"), roles=roles, notes=table.notes)
    loaded.layout = {"types": types, "label": label, "group": group, "exact_labels": data.exact_labels}
    if label or votes:
        opinions = labels(table, filter(None, [label, *votes]), exact=data.exact_labels)
        opinions[votes] = _without_gaps(table, opinions[votes], opinions[label] if label else [])
        loaded.y = np.array(opinions[label] if label else [_plurality(row) for row in opinions.to_numpy()], object)
        _check_classes(table.name, label or "votes", pd.Series(loaded.y).dropna(), data.exact_labels)
    if votes:
        loaded.extras["votes"] = opinions[votes]
    if group:
        loaded.extras["groups"] = group_codes(table.text(group))
    if weight:
        weights, _ = typed(table, [weight], {weight: ("number", None)}, [data.decimal])
        if not (valid := weights[weight] >= 0).all():
            raise ValueError(f"{table.name}, row {valid.idxmin()}: the weight must be a number, 0 or more.")
        loaded.extras["sample_weight"] = weights[weight].to_numpy(float)
    table.notes.append(f"Read {len(features):,} rows of {table.name}.")
    return loaded


def group_codes(names: pd.Series) -> np.ndarray:
    """A number for each group. A row that names no group is a group of its own."""
    return np.where(names == "", len(names) + np.arange(len(names)), pd.factorize(names)[0])


def _without_gaps(table: Table, votes: pd.DataFrame, given: Iterable[object]) -> pd.DataFrame:
    """Take -1 as no vote, unless it is a label, one of only two values, or gaps are left empty elsewhere."""
    marks = votes.isin([-1, "-1"])
    if not marks.any(axis=None) or votes.isna().any(axis=None) or {-1, "-1"} & {*given} or votes.stack().nunique() < 3:
        return votes
    table.notes.append("Took -1 as no vote. If it is a class, give it another name.")
    return votes.where(~marks, None)


def _plurality(votes: np.ndarray) -> object:
    cast = [vote for vote in votes if vote is not None]
    return max(cast, key=cast.count, default=None)


def _check_classes(file: str, column: str, given: pd.Series, exact: bool) -> None:
    """Refuse, before torch is even imported, a column that does not hold one class for each row."""
    classes = [str(label) for label in given.unique()]
    decimals = [label for label in classes if re.fullmatch(r"-?\d*[.,]\d+([eE][-+]?\d+)?", label)]
    fractions = len(decimals) > len(classes) / 2
    names = {fold(label) for label in classes}
    lists = [label for label in classes if len(parts := re.split("[,;|]", label)) > 1 and {*map(fold, parts)} <= names]
    if len(classes) < 2:
        problem = f"has only one class, {classes[0]!r}" if classes else "is empty"
    elif len(classes) > len(given) / 2 and (len(classes) > 20 or fractions):
        problem = f"has {len(classes):,} values in {len(given):,} rows, so it is continuous or an identifier"
    elif fractions and len(classes) > 20 and not exact:
        problem = f"holds continuous numbers ({few(classes, 3)}). If they are classes, pass --exact-labels"
    elif lists and not exact:
        problem = f"is multi-label ({lists[0]!r}), and a row takes one class. If that is one class, pass --exact-labels"
    else:
        return
    raise ValueError(f"{file}: the label column {column!r} {problem}.")
