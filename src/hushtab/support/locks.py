"""Lock files, which tell a live run from a dead one. No guarantee of privacy rests on them."""

import sqlite3
from contextlib import closing
from pathlib import Path


def try_lock(path: Path) -> closing[sqlite3.Connection] | None:
    """Take a lock that the system frees when its process dies, or give None if that fails.

    Leaving the result's `with` block frees it too. SQLite has such a lock on every platform.
    """
    lock = None
    try:
        lock = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        if lock is not None:
            lock.close()
        return None
    return closing(lock)
