"""A release's charge and its noisy answers, kept in the ledger until its output is safe.

An answer is stored before the mechanism sees it. So a release that is interrupted, and then run
again on the same data, replays the same answers under the same charge: its noise is drawn once.

That rests on the charge's owner token. Whoever takes a charge over replaces the token, answers are
read and stored only in a transaction that checks it, and dropping the answers erases it for good.
"""

import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from hushtab.errors import LedgerError, advising, warn_confidentially
from hushtab.ledger.balance import Charge, Claim
from hushtab.ledger.digests import digest
from hushtab.ledger.store import Ledger
from hushtab.support.locks import try_lock

_PART = 1 << 23
_HOW_TO_RESUME = (
    "The ledger keeps the charge and its noisy answers. To get the release at no further cost, "
    "run it again with the same spec, mechanism, data and ledger; the folder may differ."
)


class _CannotResumeError(LedgerError):
    """Running again here would not help, so the message carries its own advice."""


class Journal:
    """A journal keeps one release's steps. `format_1` says that a format 1 ledger charged it."""

    def __init__(self, ledger: Ledger, charge: Charge) -> None:
        self._ledger = ledger
        self._charge = charge
        self._step = 0
        self.format_1 = charge.format == 1

    def once(self, request: object, draw: Callable[[], np.ndarray]) -> np.ndarray:
        """Give the stored answer to the next step, or else draw a new one and store it first."""
        self._step += 1
        key = (self._charge.id, self._step)
        asked = digest(request)
        with self._as_owner():
            stored = self._ledger.run(
                "SELECT request, answer FROM answers WHERE charge = ? AND step = ? ORDER BY part",
                *key,
            )
        if stored and stored[0][0] != asked:
            raise _CannotResumeError(
                f"Release {self._charge.id} in the ledger cannot be resumed here, because this "
                "version or machine asks different questions. Its answers are kept: finish it "
                "where it began, at no further cost. A changed spec would pay for a new release."
            )
        if stored:
            return np.concatenate([np.frombuffer(answer, "<f8") for _, answer in stored])
        answer = draw()
        with self._as_owner():
            for part, start in enumerate(range(0, len(answer), _PART)):
                raw = answer[start : start + _PART].astype("<f8").tobytes()
                self._ledger.run(
                    "INSERT INTO answers VALUES (?, ?, ?, ?, ?)", *key, part, asked, raw
                )
        return answer

    @contextmanager
    def _as_owner(self) -> Iterator[None]:
        with self._ledger.transaction():
            if not self._ledger.owns(self._charge):
                raise _CannotResumeError(
                    f"Another run has taken over release {self._charge.id} in the ledger, and "
                    "will give its output. Use that: starting again now would spend again."
                )
            yield


class Receipt:
    """A receipt holds on to the answers of a release that is done, but is only in memory.

    The answers are dropped when the release has been saved, or when nothing refers to this.
    """

    def __init__(self, path: Path, charge: Charge) -> None:
        self._path = path
        self._charge = charge
        weakref.finalize(self, _forget, path, charge)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Make the charge unfinished for the block, so that a failure or a kill can be resumed."""
        with ExitStack() as stack:
            with suppress(LedgerError, OSError):  # a ledger out of reach must not stop the saving
                ledger = stack.enter_context(closing(Ledger(self._path)))
                lock = stack.enter_context(ExitStack())
                with ledger.transaction():
                    reopened = ledger.owns(self._charge)
                    if reopened:
                        _lock(ledger, self._charge, lock)
                        ledger.set_status(self._charge, "unfinished")
                if reopened:
                    stack.enter_context(_finishing(ledger, self._charge, lock, keep_answers=False))
            yield


def require_affordable(ledger: Ledger, claim: Claim) -> None:
    """Refuse early, to save reading the data. The binding check is made with the charge."""
    balance = ledger.balance()
    if not balance.waiting(claim.job):
        balance.require(claim.budget)


@contextmanager
def charged(
    ledger: Ledger, claim: Claim, data_sum: int, keep: Callable[[Receipt], None] | None = None
) -> Iterator[Journal]:
    """Take over the unfinished charge for this job and data, if its run has gone; or make one.

    The charge is done when the block ends well. Its answers are then dropped, unless there is a
    `keep` to hand a receipt for them to.
    """
    with ExitStack() as lock:
        with ledger.transaction():
            charge = _taken(ledger, claim, ledger.fingerprint(data_sum), lock)
        with _finishing(ledger, charge, lock, keep_answers=keep is not None):
            if keep is not None:
                keep(Receipt(ledger.path, charge))
            yield Journal(ledger, charge)


def candidates(ledger: Ledger, job: str, fingerprint: str) -> list[Charge]:
    """List the waiting charges that this data may continue, best first, and warn of a doubt."""
    waiting = ledger.balance().waiting(job)
    same = [charge for charge in waiting if charge.fingerprint == fingerprint]
    unknown = [charge for charge in waiting if charge.fingerprint is None]
    if unknown and not same:
        text = (
            "This was begun before the ledger kept fingerprints, so it cannot tell whether the "
            "data is the same. If it is not, the figures will describe the earlier data."
        )
        warnings.warn(text, RuntimeWarning, stacklevel=1)
    elif waiting and not same:
        text = (
            f"Charge {waiting[-1].id} in the ledger has this spec but other data, so this run "
            "needs a new charge. The earlier one can still be continued with its own data."
        )
        warn_confidentially([text])
    return same or unknown


def _taken(ledger: Ledger, claim: Claim, fingerprint: str, lock: ExitStack) -> Charge:
    # Warnings come before the commit, so that one which is raised as an error costs nothing.
    for charge in candidates(ledger, claim.job, fingerprint):
        if _lock(ledger, charge, lock):
            text = "Resuming an interrupted run from its stored noisy answers, at no further cost."
            warnings.warn(text, RuntimeWarning, stacklevel=1)
            return ledger.take_over(charge, fingerprint)
    charge = ledger.charge(claim, fingerprint, "unfinished")
    if not _lock(ledger, charge, lock):
        raise LedgerError(f"Cannot make a lock file beside {ledger.path}. Nothing was spent.")
    return charge


@contextmanager
def _finishing(
    ledger: Ledger, charge: Charge, lock: ExitStack, keep_answers: bool
) -> Iterator[None]:
    """Mark the charge done if the block ends well, and otherwise say how to resume."""
    with advising(_HOW_TO_RESUME, unless=_CannotResumeError):
        yield
        # The output is safe, so a failure here means at worst that it can be made once more.
        with suppress(LedgerError), ledger.transaction():
            if not ledger.owns(charge):
                return
            ledger.set_status(charge, "done")
            if not keep_answers:
                ledger.drop_answers(charge)
    lock.close()
    with suppress(OSError):
        _lock_path(ledger, charge).unlink()


def _forget(path: Path, charge: Charge) -> None:
    # The collector may call this inside another transaction of this thread, so it waits little.
    with (
        suppress(LedgerError, OSError),
        closing(Ledger(path, wait_seconds=1)) as ledger,
        ledger.transaction(),
    ):
        if ledger.owns(charge) and ledger.balance().charges[charge.id - 1].status == "done":
            ledger.drop_answers(charge)


def _lock(ledger: Ledger, charge: Charge, stack: ExitStack) -> bool:
    lock = try_lock(_lock_path(ledger, charge))
    if lock is not None:
        stack.enter_context(lock)
    return lock is not None


def _lock_path(ledger: Ledger, charge: Charge) -> Path:
    return ledger.path.with_name(f"{ledger.path.name}.lock-{charge.id}")
