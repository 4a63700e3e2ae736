"""The run folder: results arrive together, and replace nothing but what an earlier run wrote."""

import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from robustgen.cli.output import is_leader, say
from robustgen.core.files import atomic

MODEL, QUEUE, CONFIG = "model.safetensors", "label_issues.csv", "config.yaml"
RECORD = ".robustgen-files"  # The checksum and the name of every file that a run has put in the folder.
# The first release kept no record, and wrote these.
_UNRECORDED = (MODEL, QUEUE, CONFIG, "metrics.jsonl", "report.html", "certificate.json", "held_out_rows.csv")
_UNRECORDED_PICTURES = ("samples.png", "features.png")


@dataclass(frozen=True)
class RunFolder:
    """Where a run's results go.

    Attributes
    ----------
    writes : the names of the files that the run may write
    inputs : the files that it reads, which are never replaced or removed
    config : the file that describes the run; if that is the folder's own ``config.yaml``, it stays as it was typed
    checkpoint : may already lie in a folder that must otherwise be empty
    """

    out: Path
    overwrite: bool = False
    writes: Collection[str] = ()
    inputs: Collection[Path] = ()
    config: Path | None = None
    checkpoint: Path | None = None

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield an empty folder whose files move into `out` only if the block succeeds."""
        if is_leader():
            self._check()
        with tempfile.TemporaryDirectory() as staging:
            yield Path(staging)
            if is_leader():
                self._publish(Path(staging))

    def _check(self) -> None:
        existing = next(folder for folder in (self.out, *self.out.parents) if folder.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise PermissionError(f"{existing} is not a folder that you can write to. Choose another --out.")
        for entry in () if self.overwrite else self.out.glob("[!.]*"):
            if not (self.checkpoint and self.checkpoint.resolve().is_relative_to(entry.resolve())):
                raise FileExistsError(
                    f"{self.out} is not empty. Choose another --out, or replace its results with --overwrite."
                )
        self._outgoing(self.writes)

    def _outgoing(self, incoming: Collection[str]) -> set[str]:
        """The files of the earlier run. Refuses if any other file has one of the `incoming` names."""
        record, outgoing = self._record(), set()
        for name in sorted({*incoming, *(name for _, name in record)}):
            if not (path := self.out / name).exists() or _among(path, [self.config]):
                continue
            # People are meant to type in the queue, so that one is still a run's when it has changed.
            ours = any(known == name for _, known in record) if name == QUEUE else (_checksum(path), name) in record
            if ours and not _among(path, self.inputs):
                outgoing.add(name)
            elif name in incoming:
                reason = "is an input of this run" if ours else "is not as robustgen wrote it"
                raise FileExistsError(f"{path} {reason}, so it will not be replaced. Move it, or choose another --out.")
        return outgoing

    def _record(self) -> set[tuple[str, str]]:
        if (self.out / RECORD).exists():
            lines = (line.partition("  ") for line in (self.out / RECORD).read_text("utf-8").splitlines())
            return {(checksum, name) for checksum, _, name in lines if name == Path(name).name}
        if not _is_saved_config(self.out / CONFIG):
            return set()
        names = [name for name in (*_UNRECORDED, *_UNRECORDED_PICTURES) if (self.out / name).exists()]
        return {("unknown" if name == QUEUE else _checksum(self.out / name), name) for name in names}

    def _publish(self, staging: Path) -> None:
        """Swap the runs so that, wherever a kill falls, every result in the folder belongs to the model in it."""
        names = sorted(entry.name for entry in staging.iterdir() if not _among(self.out / entry.name, [self.config]))
        if not self.overwrite and any((self.out / name).exists() for name in names):
            raise FileExistsError(f"Another run wrote to {self.out} in the meantime. Its results were left alone.")
        outgoing, record = self._outgoing(names), self._record()
        self.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".robustgen-", dir=self.out) as hidden:
            for name in names:  # A full disk stops the run here, before anything is touched.
                with atomic(Path(hidden, name)) as copy:
                    shutil.copyfile(staging / name, copy)
            with atomic(self.out / RECORD) as copy:
                written = record | {(_checksum(staging / name), name) for name in names}
                copy.write_text("".join(f"{checksum}  {name}\n" for checksum, name in sorted(written)), "utf-8")
            away = {self.out / name: Path(hidden, f"old-{name}") for name in outgoing - ({MODEL} & {*names})}
            if kept := QUEUE in outgoing and _holds_work(self.out / QUEUE, record):
                spare = (self.out / f"label_issues.kept-{number}.csv" for number in itertools.count(1))
                away[self.out / QUEUE] = next(path for path in spare if not path.exists())
            _swap(away, [Path(hidden, name) for name in sorted(names, key=lambda name: name != MODEL)], self.out)
        if kept:
            say(f"Kept the earlier {QUEUE} as {away[self.out / QUEUE]}. --corrections reads what was typed in it.")


def _swap(away: dict[Path, Path], incoming: list[Path], out: Path) -> None:
    """Move the old files `away`, then the new ones in. An interruption undoes that, or finishes it once one is in."""
    try:
        for old, place in away.items():
            old.replace(place)
        for new in incoming:
            new.replace(out / new.name)
    except BaseException:
        begun = not all(new.exists() for new in incoming)
        moves = {new: out / new.name for new in incoming} if begun else {place: old for old, place in away.items()}
        for source, target in moves.items():
            if source.exists():
                source.replace(target)
        raise


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _among(path: Path, others: Collection[Path | None]) -> bool:
    return path.exists() and any(other and other.exists() and path.samefile(other) for other in others)


def _holds_work(queue: Path, record: set[tuple[str, str]]) -> bool:
    """Whether a queue was edited, or carries the corrections of an earlier one."""
    import pandas as pd

    if (_checksum(queue), QUEUE) not in record:
        return True
    return bool(pd.read_csv(queue, usecols=["corrected"], dtype=str, na_filter=False).ne("").any(axis=None))


def _is_saved_config(path: Path) -> bool:
    """Whether a file is exactly what a run saves, which starts with these keys and spells out every default."""
    try:
        settings = yaml.safe_load(text := path.read_text("utf-8"))
    except OSError, ValueError, yaml.YAMLError:
        return False
    if not isinstance(settings, dict) or list(settings)[:3] != ["task", "seed", "out"]:
        return False
    return "test_size:" in text and text == yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
