"""Names as people type them, and as messages list them."""

import difflib
import unicodedata
from collections.abc import Iterable


def fold(name: object) -> str:
    """The form in which two spellings of one name are equal: case, spacing and Unicode variants are dropped."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def nearest(name: str, choices: Iterable[object]) -> str:
    """A sentence that offers the choice closest to `name`, or lists the first few if none is close."""
    known = {fold(choice): str(choice) for choice in choices}
    if close := difflib.get_close_matches(fold(name), known, n=1, cutoff=0.65):
        return f"Did you mean {known[close[0]]!r}?"
    return f"Choose from {few(repr(choice[:40]) for choice in known.values())}."


def few(items: Iterable[object], most: int = 20) -> str:
    """List at most `most` items, and count the rest."""
    shown = [str(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
