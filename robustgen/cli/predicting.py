"""``robustgen predict``."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from robustgen.cli.config import Reading
from robustgen.cli.loading import named_columns
from robustgen.cli.output import is_leader, say
from robustgen.cli.serving import load_new, load_predictor, model_file
from robustgen.io.tables import Table, write_table


def write_predictions(run: Path, path: Path, out: Path, reading: Reading, keep: Sequence[str], overwrite: bool) -> None:
    """Write each row's predicted class and class probabilities, then the columns in `keep`."""
    if out.is_dir() or out.suffix.lower() not in ("", ".csv", ".txt"):
        raise ValueError(f"Predictions are written as CSV. Give --out a name such as predictions.csv, not {out}.")
    if out.exists() and out.samefile(path):
        raise FileExistsError(f"{out} is the file to predict for. Choose another --out.")
    if out.exists() and out.stat().st_size and not overwrite:
        with out.open("rb") as earlier:
            if b"prediction," not in earlier.read(14):
                raise FileExistsError(f"{out} exists and is not an earlier prediction. Pass --overwrite to replace it.")
    path.stat()
    model = load_predictor(model_file(run))
    data = load_new(model, path, reading)
    names = data.content.index
    source = Table(path.name, data.content if names.name in data.content else data.content.reset_index())
    kept = source.cells[named_columns(source, ["file"] if path.is_dir() else keep)].reset_index(drop=True)
    chances = model.predict_proba(data.X)
    result = pd.DataFrame(chances.astype(float).round(8), columns=[f"p_{name}" for name in model.classes_])
    result.insert(0, "prediction", model.classes_[chances.argmax(1)])
    if is_leader():
        write_table(pd.concat([result, kept], axis=1), out)
    if names.name == "row" and names[-1] - names[0] >= len(names) and not keep:
        data.notes.append("Rows were set aside, so the lines no longer match the file's. --keep row numbers them.")
    say(*data.notes, f"Wrote {len(result):,} predictions to {out}")
