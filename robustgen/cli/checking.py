"""``robustgen check``: faults of the data itself."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from robustgen.cli.config import Data
from robustgen.cli.loading import Loaded, load_data
from robustgen.cli.output import check_target, say
from robustgen.core.words import few
from robustgen.io.cells import typed
from robustgen.io.tables import is_table, read_table, write_table

if TYPE_CHECKING:
    from robustgen.inspection.check import DataCheck

NAMED = 5  # Rows that a line gives as examples.


def check_file(source: Data, test: Path | None, backbone: str, out: Path | None, overwrite: bool) -> None:
    """Print what `check_data` finds, and write each row's findings to `out`."""
    if out:
        check_target(out, [source.path, test], overwrite, "checked set,")
    data = load_data(source, 0)
    other = _test_rows(test, source, data) if test else None

    from robustgen.inspection.check import check_data

    found = check_data(
        data.X, data.y, other.X if other else data.X_test, backbone=None if backbone == "none" else backbone
    )
    say("", *(faults(found, data, other) or [str(found)]))
    if out:
        parts = [found.rows.set_axis(data.content.index).round(3).reset_index()]
        if found.test_rows is not None:
            copied = np.where(found.test_rows["leaked"], data.content.index[found.test_rows["copy_of"]], None)
            names = other.content.index if other else pd.RangeIndex(len(copied), name="row")
            parts.append(found.test_rows.assign(copy_of=copied).set_axis(names).reset_index())
        sets = dict(zip(("data", "test"), (part.astype(object) for part in parts), strict=False))
        write_table(pd.concat(sets, names=["checked set", None]).reset_index(0), out)
        say(f"Wrote the findings on each row to {out}")
    elif found.findings:
        say("--out data_issues.csv lists the findings on each row.")


def faults(found: DataCheck, data: Loaded, test: Loaded | None = None) -> list[str]:
    """The findings as sentences, then the worst rows of each kind under their names in the user's files."""
    rows, key = found.rows.set_axis(data.content.index), f"{data.content.index.name}s"
    groups = rows[rows["duplicate_group"] >= 0].sort_values("conflict", ascending=False, kind="stable")
    copies = groups[groups["duplicate_group"].isin(groups["duplicate_group"].unique()[:NAMED])]
    examples = {
        f"Copies, such as {key}": [
            f"({few(each.index, 4)})" for _, each in copies.groupby("duplicate_group", sort=False)
        ],
        f"Far from the others, such as {key}": rows[rows["outlier"]].nlargest(NAMED, "outlier_score").index,
    }
    if test and found.test_rows is not None:
        examples[f"Leaked, such as test {key}"] = test.content.index[found.test_rows["leaked"]][:NAMED]
    return found.findings + [f"{what} {few(names)}." for what, names in examples.items() if len(names)]


def _test_rows(path: Path, source: Data, data: Loaded) -> Loaded:
    """The rows of a second file, with the columns and the types of the first. It needs no labels."""
    if is_table(path) != bool(data.layout):
        raise ValueError(f"{path.name} must be of the same form as the data: both tables, or neither.")
    if not data.layout:
        return load_data(source.model_copy(update={"path": path}), 0)
    types = data.layout["types"]
    table = read_table(path, types, source.encoding, source.separator, source.sheet)
    X, _ = typed(table, types, types, [source.decimal, source.dates])
    say(*table.notes, f"Read {len(X):,} rows of {table.name}.")
    return Loaded(X, None, table.cells.rename_axis("row"))
