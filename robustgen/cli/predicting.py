"""``robustgen predict``, which holds only a run of rows at a time."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from robustgen.cli.config import Reading
from robustgen.cli.loading import Input
from robustgen.cli.output import check_target, is_leader, say
from robustgen.cli.serving import Served
from robustgen.core.spelled import spelled
from robustgen.io.tables import table_writer

MAX_NOTES = 20  # Every run of rows may have its own.


def write_predictions(
    run: Path, path: Path, out: Path, reading: Reading, keep: Sequence[str], level: float, overwrite: bool
) -> None:
    """Write each row's prediction with its probabilities, or its interval at `level`, then the columns in `keep`."""
    served = Served(run)
    check_target(out, [served.file, path], overwrite, "prediction,")
    if not is_leader():
        return
    rows, first, notes = 0, 0, dict[str, None]()
    with table_writer(out) as write:
        for data in served.chunks(path, reading, keep):
            write(pd.concat([_predictions(served, data.X, level), data.content.reset_index(drop=True)], axis=1))
            names = data.content.index
            first, rows = first if rows else names[0], rows + len(names)
            notes |= dict.fromkeys(data.notes[: MAX_NOTES - len(notes)])
    if names.name == "row" and names[-1] - first >= rows and not keep:
        notes["Rows were set aside, so the lines no longer match the file's. --keep row numbers them."] = None
    say(*notes, f"Wrote {rows:,} predictions to {out}")


def _predictions(served: Served, X: Input, level: float) -> pd.DataFrame:
    model, kind = served.model, served.labelling.kind
    if kind == "numbers":
        low, high = model.predict_interval(X, level).T
        return pd.DataFrame({"prediction": model.predict(X), "low": low, "high": high})
    chances, names = model.predict_proba(X), model.classes_
    result = pd.DataFrame(chances.astype(float).round(8), columns=[f"p_{name}" for name in names])
    if kind == "tags":
        result.insert(0, "prediction", [spelled(names[row].tolist()) for row in model.predict(X).astype(bool)])
    else:
        result.insert(0, "prediction", names[chances.argmax(1)])
    return result
