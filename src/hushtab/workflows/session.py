"""Sessions of questions, asked one at a time. All their state lives in the ledger."""

import dataclasses
import json
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hushtab import limits
from hushtab.core.curator import Curator, ThresholdRun
from hushtab.errors import HushtabError, LedgerError, SpecError, advising
from hushtab.inference.algebra.query_weights import QueryWeights, weights_for
from hushtab.inference.base import critical_value
from hushtab.ledger import journal
from hushtab.ledger.store import Charge, Claim, Ledger
from hushtab.mechanisms.common.base import Problem
from hushtab.mechanisms.session import UNCHECKED, Corrector, SessionState
from hushtab.releases.release import Release
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.engines.registry import opened
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.sql.reader import SqlReader
from hushtab.support import progress
from hushtab.workflows.releasing import job_key, warn_of

if TYPE_CHECKING:
    import pandas as pd

_HOW_TO_CONTINUE = (
    "The ledger keeps the session. To continue at no further cost, open it again with the same "
    "spec, data and ledger."
)


def question_of(problem: Problem, reader: SqlReader, sql: str) -> tuple[str, QueryWeights]:
    statement = reader.read(sql)
    (total, *others) = statement.totals
    if statement.groups or others or total.column is not None or statement.factor != 1:
        raise SpecError(
            "A session answers one COUNT at a time, with no GROUP BY, SUM or AVG. List such "
            "queries in the spec's [[queries]], and release them."
        )
    return statement.text, weights_for(problem.domain, statement, merge=True)


class Session:
    """Answers counting queries one at a time, far more of them than noise alone could.

    The first session with a spec charges that spec's budget to the ledger. Opening it again with
    the same spec and data continues it, at no further cost, with its first `corrections`,
    `questions` and `start`. `questions` is how many you expect to ask; `start` is an earlier
    release to build on. Threads may share a session: they take turns.
    """

    def __init__(
        self,
        spec: Spec,
        data: Any,
        ledger: str | os.PathLike[str],
        *,
        start: Release | None = None,
        corrections: int = 50,
        questions: int = 10_000,
        _review: Callable[[ReadReport], None] = warn_of,
    ) -> None:
        self._problem = problem = Problem.of(checked_spec_of(spec))
        self._reader, self._version = SqlReader(problem.spec.columns), None
        self._warned = False
        self._turn = threading.RLock()
        if not (1 <= corrections <= 10_000 and questions >= 1):
            raise HushtabError("corrections must be from 1 to 10,000, and questions at least 1.")
        if sum(problem.spec.sizes) > limits.SESSION_LEVELS:
            raise SpecError(
                f"A session takes at most {limits.SESSION_LEVELS:,} levels in all. Use bands."
            )
        if start is not None and list(start.spec.columns.items()) != list(spec.columns.items()):
            raise SpecError(
                "The earlier release has other columns or levels. Use the same [columns]."
            )
        fresh = Corrector(problem, SessionState(corrections, questions))
        fresh.check()
        with ExitStack() as stack, progress.shown():
            self._ledger = Ledger(ledger)
            stack.callback(self._ledger.close)
            epsilon = problem.budget if problem.is_pure else None
            claim = Claim("session of questions", job_key(spec, "session"), problem.rho, epsilon)
            journal.require_affordable(self._ledger, claim)
            row_sum = RowSum()
            self._rows, report = stack.enter_context(opened(problem.spec, data, row_sum))
            _review(report)
            self._charge = self._joined(claim, row_sum.value)
            with self._as_owner():
                if not self._ledger.run("SELECT 1 FROM sessions WHERE charge = ?", self._charge.id):
                    self._corrector, self._curator = (
                        fresh,
                        Curator(self._rows, problem.budget, problem.is_pure),
                    )
                    fresh.begin(self._curator, start._contents.outcome.counts if start else None)
                    self._store()
            self._close = stack.pop_all().close

    def _joined(self, claim: Claim, data_sum: int) -> Charge:
        """Find or make the session's charge. All who have it open share its owner token."""
        with self._ledger.transaction():
            fingerprint = self._ledger.fingerprint(data_sum)
            earlier = journal.candidates(self._ledger, claim.problem, fingerprint)
            if not earlier:
                return self._ledger.charge(claim, fingerprint, "open")
            if earlier[0].owner is None:
                return self._ledger.take_over(earlier[0], fingerprint)
            return earlier[0]

    @contextmanager
    def _as_owner(self) -> Iterator[None]:
        with advising(_HOW_TO_CONTINUE), self._ledger.transaction():
            if self._ledger.owns(self._charge):
                yield
                return
        raise LedgerError(
            f"{self._ledger.path} no longer holds this session's charge. If an older copy was put "
            "in its place, put the newer one back."
        )

    @property
    def corrections_left(self) -> int:
        with self._turn:
            self._refresh()
            return self._corrector.knowledge.corrections - self._corrector.knowledge.used

    def ask(self, sql: str | Sequence[str]) -> "pd.DataFrame":
        """A row for each question: `count`, `low`, `high` (95%, if measured) and `source`."""
        import pandas as pd

        texts = [sql] if isinstance(sql, str) else sql
        with self._turn, progress.shown(), progress.step("Answering", len(texts)) as advance:
            questions = [question_of(self._problem, self._reader, text) for text in texts]
            answers = []
            try:
                with self._as_owner():  # nothing is returned until it is on disk
                    self._refresh()
                    before = self._curator.remaining
                    for question in questions:
                        answers.append(self._answer(*question))
                        advance(1)
                    if self._curator.remaining != before:
                        self._store()
            except BaseException:
                self._version = None
                raise
        count, stderr = np.array([answer[:2] for answer in answers], float).reshape(-1, 2).T
        source, margin = (
            [answer[2] for answer in answers],
            critical_value(self._problem.is_pure) * stderr,
        )
        if UNCHECKED in source and not self._warned:
            self._warned = True
            text = "The corrections have run out, so new answers come from the model alone."
            warnings.warn(text, RuntimeWarning, stacklevel=2)
        return pd.DataFrame(
            {"count": count, "low": count - margin, "high": count + margin, "source": source}
        )

    def _answer(self, text: str, question: QueryWeights) -> list[Any]:
        asked = self._ledger.run(
            "SELECT answer FROM questions WHERE charge = ? AND question = ?", self._charge.id, text
        )
        if asked:
            return json.loads(asked[0][0])
        answer = list(self._corrector.answer(self._curator, question))
        self._ledger.run(
            "INSERT INTO questions VALUES (?, ?, ?)", self._charge.id, text, json.dumps(answer)
        )
        return answer

    def _store(self) -> None:
        run = self._curator.run
        state = {
            "remaining": str(self._curator.remaining),
            "run": run and [str(run.epsilon), run.secret],
            "knowledge": dataclasses.asdict(self._corrector.knowledge),
        }
        self._ledger.run(
            "INSERT OR REPLACE INTO sessions VALUES (?, ?)", self._charge.id, json.dumps(state)
        )

    def _refresh(self) -> None:
        """Catch up with the ledger, if another process has written to it or a write has failed."""
        version = self._ledger.run("PRAGMA data_version")
        if version == self._version:
            return
        # Outside the `try`, since a busy ledger's LedgerError is a ValueError, and is no damage.
        stored = self._ledger.run("SELECT state FROM sessions WHERE charge = ?", self._charge.id)
        try:
            ((text,),) = stored
            state = json.loads(text)
            run = state["run"] and ThresholdRun(Fraction(state["run"][0]), state["run"][1])
            remaining, knowledge = Fraction(state["remaining"]), SessionState(**state["knowledge"])
        except (ValueError, LookupError, TypeError):
            raise self._ledger.damaged("a session's state is unreadable") from None
        self._curator = Curator(self._rows, remaining, self._problem.is_pure, run=run)
        self._corrector, self._version = Corrector(self._problem, knowledge), version  # type: ignore[assignment]

    def close(self) -> None:
        with self._turn:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
