"""What a command prints and writes. Under torchrun, only rank 0 does either."""

import json
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_PARTIAL = ".partial-"
# A new run must not be left beside these files of an old one, even if it writes none of its own.
_STALE = ("certificate.json", "held_out_rows.csv", "label_issues.csv", "report.html")


def is_leader() -> bool:
    """Whether this is the only process, or the first of several."""
    return os.environ.get("RANK", "0") == "0"


def say(*lines: object, error: bool = False) -> None:
    """Print lines, without the control characters through which a user's cell could drive the terminal."""
    for line in lines if is_leader() else ():
        print(
            re.sub(r"[\0-\t\x0b-\x1f\x7f-\x9f]", " ", str(line)), file=sys.stderr if error else sys.stdout, flush=True
        )


def write_metrics(folder: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Write ``metrics.jsonl``: one record a line, such as a model's history followed by its final scores."""
    with (folder / "metrics.jsonl").open("w", encoding="utf-8") as file:
        for record in records:
            plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in record.items()}
            strict = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in plain.items()}
            print(json.dumps(strict), file=file)


@contextmanager
def run_folder(out: Path, overwrite: bool = False, checkpoint: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder whose files move into `out` only if the block succeeds.

    `out` must be new, or hold nothing but `checkpoint`, unless `overwrite`. Files that are not a run's are kept.
    """
    if not is_leader():
        with tempfile.TemporaryDirectory() as discarded:
            yield Path(discarded)
        return
    if out.is_file():
        raise FileExistsError(f"{out} is a file. --out names a folder.")
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    taken = [
        entry
        for entry in out.iterdir()
        if not entry.name.startswith(".") and not (checkpoint and checkpoint.resolve().is_relative_to(entry.resolve()))
    ]
    if taken and not overwrite:
        raise FileExistsError(f"{out} is not empty. Choose another --out, or pass --overwrite to replace its results.")
    partial = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=out))
    try:
        yield partial
        written = [entry.name for entry in partial.iterdir()]
        if not overwrite and any((out / name).exists() for name in written):
            raise FileExistsError(f"Another run wrote to {out} in the meantime. Its results were left as they are.")
        for name in set(_STALE) - set(written) if (out / "config.yaml").exists() else ():
            (out / name).unlink(missing_ok=True)
        for name in written:
            (partial / name).replace(out / name)
    finally:
        shutil.rmtree(partial)
        if is_new:
            with suppress(OSError):  # It is only removed if it is still empty.
                out.rmdir()
