"""What a command prints and writes. Under torchrun, only rank 0 does either."""

import json
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from robustgen.core.files import atomic

# A new run must not be left beside these files of an old one, even if it writes none of its own.
_STALE = {"certificate.json", "held_out_rows.csv", "label_issues.csv", "report.html"}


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
    if is_leader():
        _check_folder(out, overwrite, checkpoint)
    with tempfile.TemporaryDirectory() as staging:
        yield Path(staging)
        if is_leader():
            _publish(Path(staging), out, overwrite)


def _check_folder(out: Path, overwrite: bool, checkpoint: Path | None) -> None:
    existing = next(folder for folder in (out, *out.parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise PermissionError(f"{existing} is not a folder that you can write to. Choose another --out.")
    for entry in out.glob("[!.]*"):
        if not overwrite and not (checkpoint and checkpoint.resolve().is_relative_to(entry.resolve())):
            raise FileExistsError(f"{out} is not empty. Choose another --out, or replace its results with --overwrite.")


def _publish(staging: Path, out: Path, overwrite: bool) -> None:
    names = {entry.name for entry in staging.iterdir()}
    if not overwrite and any((out / name).exists() for name in names):
        raise FileExistsError(f"Another run wrote to {out} in the meantime. Its results were left as they are.")
    stale = _STALE - names if (out / "config.yaml").exists() else set()
    with ExitStack() as replacements:  # No file is replaced until all have been copied.
        for name in names:
            shutil.copyfile(staging / name, replacements.enter_context(atomic(out / name)))
    for name in stale:
        (out / name).unlink(missing_ok=True)
