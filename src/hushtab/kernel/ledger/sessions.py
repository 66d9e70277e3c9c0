"""A session's charge, state and answers, kept in the ledger."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from hushtab.errors import LedgerError, advising
from hushtab.kernel.curator import Curator, ThresholdRun
from hushtab.kernel.ledger.balance import Claim
from hushtab.kernel.ledger.resuming import charge_to_continue
from hushtab.kernel.ledger.store import Ledger

_HOW_TO_CONTINUE = (
    "The ledger keeps the session. To continue at no further cost, open it again with the same "
    "spec, data and ledger."
)


class StoredSession:
    """This finds or makes a session's charge. All who have it open share its owner token."""

    def __init__(self, ledger: Ledger, claim: Claim, data_sum: int, resume: bool | None) -> None:
        self._ledger = ledger
        self._version: object = None
        with ledger.transaction():
            fingerprint = ledger.fingerprint(data_sum)
            charge = charge_to_continue(ledger.balance(), claim, fingerprint, resume)
            if charge is None:
                charge = ledger.charge(claim, fingerprint, "open")
            elif charge.owner is None:
                charge = ledger.take_over(charge)
            self._charge = ledger.tie(charge, claim, fingerprint)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Write alone, as the charge's owner. After a failure the state is read afresh."""
        try:
            with advising(_HOW_TO_CONTINUE), self._ledger.transaction():
                if self._ledger.owns(self._charge):
                    yield
                    return
        except BaseException:
            self._version = None
            raise
        raise LedgerError(
            f"{self._ledger.path} no longer holds this session's charge. If an older copy was put "
            "in its place, put the newer one back."
        )

    @property
    def has_begun(self) -> bool:
        """Say whether a state has been stored."""
        return bool(self._ledger.run("SELECT 1 FROM sessions WHERE charge = ?", self._charge.id))

    def store(self, curator: Curator, learnt: dict[str, Any]) -> None:
        """Keep the Curator's state, and what the session has learnt."""
        remaining, run = curator.state()
        state = {
            "remaining": str(remaining),
            "run": run and [str(run.epsilon), run.secret],
            "knowledge": learnt,
        }
        self._ledger.run(
            "INSERT OR REPLACE INTO sessions VALUES (?, ?)", self._charge.id, json.dumps(state)
        )

    def catch_up(self, curator: Curator) -> dict[str, Any] | None:
        """If the stored state may have changed, restore the Curator and give what was learnt."""
        version = self._ledger.run("PRAGMA data_version")
        if version == self._version:
            return None
        # Outside the `try`, since a busy ledger's LedgerError is a ValueError, and is no damage.
        stored = self._ledger.run("SELECT state FROM sessions WHERE charge = ?", self._charge.id)
        try:
            ((text,),) = stored
            state = json.loads(text)
            run = state["run"] and ThresholdRun(Fraction(state["run"][0]), state["run"][1])
            learnt = dict(state["knowledge"])
            curator.restore(Fraction(state["remaining"]), run)
        except (ValueError, LookupError, TypeError):
            raise self.damaged() from None
        self._version = version
        return learnt

    def damaged(self) -> LedgerError:
        """Make the error for a state that cannot be read."""
        self._version = None
        return self._ledger.damaged("a session's state is unreadable")

    def answer_to(self, question: str) -> list[Any] | None:
        """Give the answer that this question had, if it was asked before."""
        sql = "SELECT answer FROM questions WHERE charge = ? AND question = ?"
        asked = self._ledger.run(sql, self._charge.id, question)
        return json.loads(asked[0][0]) if asked else None

    def keep_answer(self, question: str, answer: list[Any]) -> None:
        """Store an answer, so that asking again costs nothing."""
        sql = "INSERT INTO questions VALUES (?, ?, ?)"
        self._ledger.run(sql, self._charge.id, question, json.dumps(answer))
