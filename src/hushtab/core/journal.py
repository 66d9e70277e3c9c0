"""A release's charge and its noisy answers, kept in the ledger until its output is safe.

An answer is stored before the mechanism sees it. So a release that is interrupted, and then run
again, replays the same answers under the same charge: its noise is drawn once.
"""

import dataclasses
import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from hushtab.core.ledger import Ledger
from hushtab.errors import LedgerError

_PART = 1 << 23


class Journal:
    def __init__(self, ledger: Ledger, charge: int, resumed: bool) -> None:
        self._ledger, self._charge, self._step = ledger, charge, 0
        self.resumed = resumed

    def once(self, request: object, draw: Callable[[], np.ndarray]) -> np.ndarray:
        """The stored answer to the next step, or else a new one, stored first."""
        ledger, self._step, asked = self._ledger, self._step + 1, digest(request)
        key = (self._charge, self._step)
        stored = ledger.run(
            "SELECT request, answer FROM answers WHERE charge = ? AND step = ? ORDER BY part", *key
        )
        if stored and stored[0][0] != asked:
            self.close("abandoned")
            raise LedgerError(
                f"Release {self._charge} in the ledger cannot be resumed, because this version or "
                "machine asks different questions. Its charge stands; running again starts anew."
            )
        if stored:
            return np.concatenate([np.frombuffer(answer, "<f8") for _, answer in stored])
        answer = draw()
        with ledger.transaction():
            for part, start in enumerate(range(0, len(answer), _PART)):
                raw = answer[start : start + _PART].astype("<f8").tobytes()
                ledger.run("INSERT INTO answers VALUES (?, ?, ?, ?, ?)", *key, part, asked, raw)
        return answer

    def close(self, status: str) -> None:
        with self._ledger.transaction():
            self._ledger.run("UPDATE charges SET status = ? WHERE id = ?", status, self._charge)
            self._ledger.run("DELETE FROM answers WHERE charge = ?", self._charge)


def require_affordable(ledger: Ledger, job: str, rho: Fraction, epsilon: Fraction | None) -> None:
    """An early refusal, to save reading the data. The binding check is made with the charge."""
    books = ledger.books()
    if not any(charge.job == job and charge.status == "unfinished" for charge in books.charges):
        books.require(rho, epsilon)


@contextmanager
def charged(
    ledger: Ledger, what: str, job: str, rho: Fraction, epsilon: Fraction | None
) -> Iterator[Journal]:
    """Take over this job's unfinished charge, if its process has gone; or else make a new one."""
    with ledger.transaction():
        waiting = (
            c.id for c in ledger.books().charges if c.job == job and c.status == "unfinished"
        )
        number, lock = next(((n, held) for n in waiting if (held := _lock(ledger, n))), (0, None))
        resumed = lock is not None
        if lock is None:
            number = ledger.charge(what, job, rho, epsilon, "unfinished")
            lock = _lock(ledger, number)
        if lock is None:
            raise LedgerError(f"Cannot make a lock file beside {ledger.path}. Nothing was spent.")
    with closing(lock):
        journal = Journal(ledger, number, resumed)
        yield journal
        with suppress(LedgerError):  # the output is safe; at worst it can be made once more
            journal.close("done")
    with suppress(OSError):
        _lock_path(ledger, number).unlink()


def _lock_path(ledger: Ledger, charge: int) -> Path:
    return ledger.path.with_name(f"{ledger.path.name}.lock-{charge}")


def _lock(ledger: Ledger, charge: int) -> sqlite3.Connection | None:
    """A lock that the system frees when its process dies. SQLite has one on every platform."""
    lock = None
    try:
        lock = sqlite3.connect(_lock_path(ledger, charge), timeout=0, isolation_level=None)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        if lock is not None:
            lock.close()
        return None
    return lock


def digest(request: object) -> str:
    """A fingerprint of a request. Requests are public: none holds any data."""
    hashed, seen = hashlib.sha256(), dict[int, tuple[int, Any]]()

    def add(value: Any) -> None:
        if dataclasses.is_dataclass(value):
            if id(value) not in seen:
                seen[id(value)] = len(seen), value
                add([getattr(value, field.name) for field in dataclasses.fields(value)])
            add((type(value).__name__, seen[id(value)][0]))
        elif isinstance(value, np.ndarray):
            hashed.update(np.ascontiguousarray(value).data)
        elif hasattr(value, "indptr"):
            add([value.data, value.indices, value.indptr])
        elif isinstance(value, tuple | list):
            for item in value:
                add(item)
        else:
            hashed.update(f"{value!r};".encode())

    add(request)
    return hashed.hexdigest()
