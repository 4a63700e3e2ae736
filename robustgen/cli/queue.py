"""Writing the review queue, ``label_issues.csv``, with enough of each row to find it again in changed data."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from robustgen.cli.loading import Loaded
from robustgen.core.spelled import spelled

MAX_COPIED = 50  # The most columns of the data that the queue repeats.
_BLOCK = 20_000  # Rows joined at a time, which bounds the memory that fingerprints take.


def fingerprints(data: Loaded) -> np.ndarray:
    """A name for each row that depends on its content alone: not on its place, its label or the order of columns.

    It starts with a letter, so that no spreadsheet takes it for a number.
    """
    return np.array([f"h{hashlib.blake2b(row, digest_size=8).hexdigest()}" for row in _as_bytes(data)], object)


def _as_bytes(data: Loaded) -> Iterable[bytes]:
    if data.files:
        yield from (path.read_bytes() for path in data.files)
    elif isinstance(data.X, np.ndarray):
        yield from (row.tobytes() for row in data.X)
    elif not isinstance(data.X, pd.DataFrame):  # A named data set, whose order is fixed.
        yield from (b"%d" % position for position in range(len(data.content)))
    else:
        names = sorted(name for name in data.shown if data.roles.get(name) != "votes")
        for start in range(0, len(data.content), _BLOCK):
            block = data.content.iloc[start : start + _BLOCK]
            cells = [pa.array(block[name]).cast(pa.string()) for name in names]
            joined = compute.binary_join_element_wise(*cells, "\x1f", null_handling="replace")
            yield from joined.cast(pa.binary()).to_pylist()


def sheet(data: Loaded, corrected: np.ndarray, prints: np.ndarray) -> pd.DataFrame:
    """Every row as a line of a corrections file: its name, its labels, its fingerprint and its first cells."""
    own = {"given": data.y, "corrected": corrected, "fingerprint": prints}
    if data.labelling.kind != "classes":
        own |= {name: [spelled(label) or None for label in own[name]] for name in ("given", "corrected")}
    lines = pd.DataFrame(own, data.content.index, dtype=object).reset_index()
    cells = data.shown.iloc[:, :MAX_COPIED].reset_index(drop=True)
    return pd.concat([lines, cells.rename(columns=lambda name: heading(name, str(lines.columns[0])))], axis=1)


def heading(column: str, key: str) -> str:
    """What the queue calls a column of the data, which may not pass for one of its own."""
    own = (key, "given", "suggested", "corrected", "p_wrong", "flagged", "unfamiliar", "alternative", "check_next")
    return f"data: {column}" if column.casefold() in (*own, "fingerprint", "doubtful") else column


def review_queue(issues: pd.DataFrame, teaching: np.ndarray, train: np.ndarray, lines: pd.DataFrame) -> pd.DataFrame:
    """The `issues` of the rows at `train`, most doubtful first, among their `lines` of the `sheet`.

    ``check_next`` numbers the `teaching` rows. Rows that were checked before come last, held out or not, so that
    corrections add up.
    """
    checked = lines["corrected"].notna()
    tags = [name for name in ("suggested", "doubtful") if "doubtful" in issues]
    issues = issues.assign(**{name: issues[name].map(spelled) for name in tags}).replace({"doubtful": {"[]": ""}})
    issues = issues.drop(columns="given").set_axis(train).round({"p_wrong": 4})
    issues = issues.astype({name: object for name in ("suggested", "alternative") if name in issues})
    issues["flagged"] &= ~checked[train]  # A flag asks for a look.
    issues["check_next"] = pd.Series(np.arange(len(teaching)) + 1, train[teaching], "Int64")
    issues = issues.reindex(np.union1d(train, np.flatnonzero(checked)))
    rank = issues[["flagged", "p_wrong"]].assign(open=~checked)
    queue = pd.concat([lines, issues], axis=1).loc[
        rank.sort_values(["open", "flagged", "p_wrong"], ascending=False).index
    ]
    key, given, corrected, *rest = lines.columns
    return queue[[key, given, "suggested", corrected, *issues.columns.drop("suggested"), *rest]]
