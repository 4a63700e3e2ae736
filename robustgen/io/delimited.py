"""From a file's bytes, perhaps compressed, to text, and from delimited text to rows."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from robustgen.core.words import few
from robustgen.io.grids import TOP, Table, hits

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# With more candidates, a few accents in a mostly numeric file are taken for another alphabet.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp932")
_BLOCK = 100_000
_TELLING = 500


@dataclass(frozen=True)
class Content:
    """What a file holds once any compression is undone: the suffix that names its format, and its bytes."""

    suffix: str
    open: Callable[[], IO[bytes]]

    @classmethod
    def of(cls, path: Path) -> Self:
        suffix = path.suffix.lower()
        if suffix in _OPENERS:
            return cls(Path(path.stem).suffix.lower(), lambda: _OPENERS[suffix](path))
        if suffix != ".zip":
            return cls(suffix, lambda: path.open("rb"))
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if len(names) != 1:
            raise ValueError(
                f"{path.name} must hold one table, but has {len(names)} files: {few(names, 5)}. Unpack it."
            )
        return cls(Path(names[0]).suffix.lower() or Path(path.stem).suffix.lower(), lambda: _member(path, names[0]))


def _member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        if archive.getinfo(name).flag_bits & 1:
            raise ValueError(f"{path.name} has a password. Unpack it first.")
        return archive.open(name)


def find_encoding(table: Table, content: Content, encoding: str | None) -> str:
    """The name of the encoding, which is also noted."""
    import chardet

    name = encoding
    if not name:
        with content.open() as stream:
            # Only these lines tell encodings apart, and they may come late in a file too large to hold.
            lines = iter(lambda: stream.readline(_BLOCK), b"")
            raw = b"".join(islice((line for line in lines if not line.isascii() or b"\0" in line), _TELLING))
        name = (raw and chardet.detect(raw, include_encodings=_ENCODINGS)["encoding"]) or "utf-8"
    guessed = not encoding and not name.lower().startswith(("ascii", "utf"))
    table.notes.append(f"Encoding: {name}." + " That is a guess; --encoding overrides it." * guessed)
    return name


@contextmanager
def open_text(table: Table, content: Content, encoding: str) -> Iterator[IO[str]]:
    """The text, without a byte-order mark."""
    try:
        with content.open() as stream:
            text = io.TextIOWrapper(stream, encoding, newline="")
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{table.name} cannot be read as {encoding} text ({error}). Check --encoding.") from None


def split(
    table: Table, content: Content, encoding: str, separator: str | None, wanted: set[str]
) -> Iterator[list[str]]:
    """The fields of each row. The `wanted` names help to find the separator."""
    with open_text(table, content, encoding) as text:
        sample = text.read(_BLOCK).replace("\0", "").splitlines()[:TOP]
    separator = "\t" if separator in ("tab", r"\t") else _separator(sample, wanted) if separator is None else separator
    if len(separator) != 1:
        raise ValueError(f"The separator must be one character or 'tab', not {separator!r}.")
    table.separator = separator
    table.notes.append(f"Separator: {separator!r}.")
    quoting: Any = csv.QUOTE_MINIMAL
    if separator in "\t|" and sample:
        with open_text(table, content, encoding) as text:
            if _bare_quotes(text, separator, sample):
                quoting = csv.QUOTE_NONE
                table.notes.append("Quotation marks are read as ordinary characters.")
    with open_text(table, content, encoding) as text:
        rows = csv.reader(text, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
        try:
            yield from rows
        except csv.Error as error:
            raise ValueError(f"{table.name}, line {rows.line_num}: {error}. Is a quotation mark unmatched?") from None


def _separator(lines: list[str], wanted: set[str]) -> str:
    sample = "\n".join(lines)
    # Punctuation in free text can look more regular than the real separator, but will not yield the right header.
    marks = [mark for mark in ",;\t|" if mark in sample] or [","]
    found = {mark: hits(re.split(f"[{mark}\n]", sample.replace('"', "")), wanted) for mark in marks}
    marks = [mark for mark in marks if found[mark] == max(found.values())]
    if len(marks) == 1:
        return marks[0]

    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=marks)
    return (dialect and dialect.delimiter) or marks[0]


def _bare_quotes(lines: IO[str], separator: str, sample: list[str]) -> bool:
    """Whether quotation marks are part of the text, as in many corpora, rather than put around cells.

    Where they are put around cells, one is left open on a line only by a cell that holds a separator or a line
    break, and then at least half of the lines involved have the wrong number of separators.
    """
    width = Counter(line.count(separator) for line in sample if separator in line).most_common(1)
    mark = re.escape(separator)
    unclosed = re.compile(rf'(?:^|{mark}) *+"(?:[^"{mark}]|"")*+(?!"(?:{mark}|[\r\n]*$))')
    odd = (line for line in lines if '"' in line and (line.count('"') % 2 or unclosed.search(line)))
    whole = Counter(line.count(separator) == width[0][0] for line in odd) if width else Counter()
    return whole[True] > whole[False]
