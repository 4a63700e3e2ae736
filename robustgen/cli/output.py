"""What a command prints and writes. Under torchrun, only rank 0 does either."""

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def is_leader() -> bool:
    """Whether this is the only process, or the first of several."""
    return os.environ.get("RANK", "0") == "0"


def say(*lines: object, error: bool = False) -> None:
    """Print lines, without the control characters through which a user's cell could drive the terminal."""
    if is_leader():
        stream = sys.stderr if error else sys.stdout
        for line in lines:
            print(re.sub(r"[\0-\t\x0b-\x1f\x7f-\x9f]", " ", str(line)), file=stream, flush=True)


def write_metrics(folder: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Write ``metrics.jsonl``: one record a line, such as a model's history followed by its final scores."""
    import numpy as np  # Not at the top, since --help imports this module.

    with (folder / "metrics.jsonl").open("w", encoding="utf-8") as file:
        for record in records:
            plain = {
                key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
                for key, value in record.items()
            }
            strict = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in plain.items()}
            print(json.dumps(strict), file=file)


def check_target(out: Path, inputs: Iterable[Path | None], overwrite: bool, start: str) -> None:
    """Refuse to write a CSV file over an input or, unless `overwrite`, over any but one with the same `start`."""
    if out.is_dir() or out.suffix.lower() not in ("", ".csv", ".txt"):
        raise ValueError(f"The result is written as CSV. Give --out a name that ends in .csv, not {out}.")
    if not out.exists():
        return
    if any(each and out.samefile(each) for each in inputs):
        raise FileExistsError(f"{out} is an input of this command. Choose another --out.")
    with out.open(encoding="utf-8-sig", errors="replace") as earlier:
        if not overwrite and earlier.read(len(start)) not in ("", start):
            raise FileExistsError(f"{out} exists, and this command did not write it. Pass --overwrite to replace it.")
