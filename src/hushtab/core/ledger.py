"""The ledger: one SQLite file that holds a data set's budget, and every charge against it.

A charge is checked and committed in one exclusive transaction, before any noise is drawn, and is
never refunded. Amounts are exact fractions, stored as text.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

from hushtab.errors import BudgetError, LedgerError

FORMAT_VERSION = 1
_APPLICATION_ID = 0x48555348  # "HUSH"
_WAIT_SECONDS = 600
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE budget (rho TEXT NOT NULL, epsilon TEXT, delta TEXT);
CREATE TABLE charges (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, what TEXT NOT NULL, rho TEXT NOT NULL,
    epsilon TEXT, job TEXT NOT NULL, status TEXT NOT NULL);
CREATE TABLE answers (
    charge INTEGER, step INTEGER, part INTEGER, request TEXT NOT NULL, answer BLOB NOT NULL,
    PRIMARY KEY (charge, step, part));
CREATE TABLE sessions (charge INTEGER PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE questions (
    charge INTEGER, question TEXT, answer TEXT NOT NULL, PRIMARY KEY (charge, question));
"""


@dataclass(frozen=True)
class Charge:
    id: int
    time: str
    what: str
    rho: Fraction
    epsilon: Fraction | None  # set if the release is pure DP
    job: str
    status: str


@dataclass(frozen=True)
class Books:
    """With delta = 0 the epsilons add up, as well as the rhos."""

    rho: Fraction
    epsilon: Fraction | None
    delta: Fraction | None
    charges: list[Charge]

    @property
    def spent(self) -> Fraction:
        return sum((charge.rho for charge in self.charges), Fraction(0))

    def require(self, rho: Fraction, epsilon: Fraction | None) -> None:
        name, cost, left = "rho", rho, self.rho - self.spent
        if self.delta == 0 and self.epsilon is not None:
            if epsilon is None:
                raise BudgetError("This ledger is for pure DP. Set delta = 0 in the spec.")
            name, cost = "epsilon", epsilon
            left = self.epsilon - sum(charge.epsilon or 0 for charge in self.charges)
        if not 0 < cost <= left:
            raise BudgetError(
                f"The request costs {name} {float(cost):.12g}, but the ledger has only "
                f"{float(left):.12g} remaining. Nothing was spent."
            )


def create(path: Path, rho: Fraction, epsilon: Fraction | None, delta: Fraction | None) -> None:
    """Fill an empty file. Only its owner may read it, since it will hold secret noise."""
    path.chmod(0o600)
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.executescript(_SCHEMA)
            database.execute(
                "INSERT INTO budget VALUES (?, ?, ?)", [_text(x) for x in (rho, epsilon, delta)]
            )
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise LedgerError(f"Cannot write the ledger: {error}.") from None


class Ledger:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if not self.path.is_file():
            raise LedgerError(f"{path}: no such ledger. Make one with `hushtab ledger create`.")
        with self._faults():
            self._database = sqlite3.connect(
                f"{self.path.as_uri()}?mode=rw", _WAIT_SECONDS, uri=True, isolation_level=None
            )
        try:
            self._require_sound()
        except BaseException:
            self.close()
            raise

    def _require_sound(self) -> None:
        self.run("PRAGMA synchronous = EXTRA")
        if self.run("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise self._damaged("it is not a hushtab ledger")
        ((version,),) = self.run("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise LedgerError(
                f"{self.path} has format version {version}, and this hushtab reads up to "
                f"{FORMAT_VERSION}. Upgrade hushtab."
            )
        if self.run("PRAGMA quick_check") != [("ok",)]:
            raise self._damaged("its pages do not check")
        self.books()

    def close(self) -> None:
        self._database.close()

    def run(self, sql: str, *values: object) -> list[Any]:
        with self._faults():
            return self._database.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """No other process writes until this is committed, or undone."""
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._database.execute("ROLLBACK")
            raise

    def books(self) -> Books:
        budgets, rows = (
            self.run("SELECT * FROM budget"),
            self.run("SELECT * FROM charges ORDER BY id"),
        )
        try:
            ((rho, epsilon, delta),) = budgets
            charges = [
                Charge(n, t, w, Fraction(r), _fraction(e), j, s) for n, t, w, r, e, j, s in rows
            ]
            books = Books(Fraction(rho), _fraction(epsilon), _fraction(delta), charges)
        except (ValueError, TypeError, ZeroDivisionError):
            raise self._damaged("an amount is unreadable") from None
        in_order = all(c.id == at and c.rho > 0 for at, c in enumerate(charges, 1))
        if not in_order or books.spent > books.rho:
            raise self._damaged("its charges do not add up")
        return books

    def charge(
        self, what: str, job: str, rho: Fraction, epsilon: Fraction | None, status: str
    ) -> int:
        assert self._database.in_transaction
        books = self.books()
        books.require(rho, epsilon)
        number, time = len(books.charges) + 1, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        values = (number, time, what, str(rho), _text(epsilon), job, status)
        self.run("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", *values)
        return number

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if any(word in str(error) for word in ("full", "locked", "readonly", "I/O", "unable")):
                raise LedgerError(
                    f"Cannot use the ledger {self.path}: {error}. Nothing in it is lost. Mend "
                    "that, and run the same command again."
                ) from None
            raise self._damaged(str(error)) from None

    def _damaged(self, cause: str) -> LedgerError:
        return LedgerError(
            f"The ledger {self.path} is damaged: {cause}. It has not been changed. Restore it from "
            "its latest copy; a new ledger would forget what has been spent."
        )


def _text(amount: Fraction | None) -> str | None:
    return None if amount is None else str(amount)


def _fraction(text: str | None) -> Fraction | None:
    return None if text is None else Fraction(text)
