"""The disk cache of a backbone's vectors of training inputs. Without it a fit is only slower, so it never fails one."""

import math
import os
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

__all__ = ["cache_path", "clear_cache"]

MEGABYTES = 1000  # About half a million vectors of a default backbone.
DAYS = 30  # Longer than a round of checking labels and refitting.


def cache_path() -> Path:
    """The cache's file, which need not exist."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ROBUSTGEN_CACHE") or home / "robustgen") / "embeddings.sqlite"


def clear_cache() -> int:
    """Delete every cached embedding, and return the number of bytes freed."""
    path = cache_path()
    size = path.stat().st_size if path.exists() else 0
    path.unlink(missing_ok=True)
    return size


def capacity() -> float:
    """The most bytes that the cache may take. With 0 it is neither read nor written."""
    setting = os.environ.get("ROBUSTGEN_CACHE_MB") or MEGABYTES
    with suppress(ValueError):
        if float(setting) >= 0:
            return 1e6 * float(setting)
    raise ValueError(f"ROBUSTGEN_CACHE_MB must be a number of megabytes, or 0 for no cache, got {setting!r}.")


def recall(keys: list[bytes]) -> dict[bytes, bytes]:
    """The vectors that are cached under `keys`. Asking leaves no trace."""
    with suppress(OSError, sqlite3.Error):
        if capacity() and cache_path().exists():
            with closing(sqlite3.connect(cache_path(), timeout=30)) as cache:
                query = f"SELECT key, vector FROM training WHERE key IN ({','.join('?' * len(keys))})"
                return dict(cache.execute(query, keys))
    return {}


def remember(vectors: Iterable[tuple[bytes, bytes]]) -> None:
    """Cache pairs of key and vector, and drop the longest unused entries that are too old or do not fit."""
    if not (limit := capacity()):
        return
    now = time.time()
    with suppress(OSError, sqlite3.Error), closing(_open()) as cache, cache:
        cache.executemany("INSERT OR REPLACE INTO training VALUES (?, ?, ?)", ((*pair, now) for pair in vectors))
        cache.execute("DELETE FROM training WHERE used < ?", [now - DAYS * 86_400])
        while (size := _size(cache)) > limit and (n := cache.execute("SELECT count(*) FROM training").fetchone()[0]):
            oldest = "SELECT rowid FROM training ORDER BY rowid LIMIT ?"  # A replaced entry gets a new rowid.
            cache.execute(f"DELETE FROM training WHERE rowid IN ({oldest})", [math.ceil(n * (1 - limit / size))])


def _size(cache: sqlite3.Connection) -> int:
    pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    return cache.execute(f"SELECT (page_count - freelist_count) * page_size FROM {pages}").fetchone()[0]


def _open() -> sqlite3.Connection:
    path = cache_path()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.touch(0o600)  # Much of a text can be recovered from its embedding.
    cache = sqlite3.connect(path, timeout=30)
    cache.execute("PRAGMA secure_delete = ON")
    if not cache.execute("PRAGMA user_version").fetchone()[0]:
        # The table `vectors` is the first release's, which held prediction inputs too.
        cache.executescript("""
            DROP TABLE IF EXISTS vectors;
            CREATE TABLE IF NOT EXISTS training (key BLOB PRIMARY KEY, vector BLOB, used REAL);
            CREATE INDEX IF NOT EXISTS age ON training (used);
            PRAGMA auto_vacuum = FULL;
            VACUUM;
            PRAGMA user_version = 1;
        """)
    return cache
