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
    with (folder / "metrics.jsonl").open("w", encoding="utf-8") as file:
        for record in records:
            plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in record.items()}
            strict = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in plain.items()}
            print(json.dumps(strict), file=file)
