"""Sessions of questions, asked one at a time. All their state lives in the ledger."""

import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hushtab import limits
from hushtab.errors import HushtabError, LedgerError, SpecError
from hushtab.inference.algebra.query_weights import QueryWeights, weights_for
from hushtab.ledger.balance import Claim
from hushtab.ledger.sessions import StoredSession
from hushtab.ledger.store import Ledger
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.session import UNCHECKED, Corrector, SessionState
from hushtab.releases.release import Release
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.model import Spec
from hushtab.spec.sql.reader import SqlReader
from hushtab.support import progress
from hushtab.workflows.access import Access, job_key, open_curator, plain_problem, warn_of

if TYPE_CHECKING:
    import pandas as pd


def question_of(problem: Problem, reader: SqlReader, sql: str) -> tuple[str, QueryWeights]:
    """Read a question, as its text spelt one way and its weights."""
    select = reader.read(sql)
    statement = select.figures[0].statement
    is_plain = len(select.figures) == 1 and not select.having and select.kept == slice(0, None)
    if not is_plain or statement is None or not statement.is_one_count:
        raise SpecError(
            "A session answers one COUNT at a time, with no GROUP BY, SUM, AVG or measure. List "
            "such queries in the spec's [[queries]], and release them."
        )
    return select.text, weights_for(problem.domain, statement, merge=True)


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
        if ledger is None:
            raise LedgerError("A session needs a ledger. Make one with `hushtab ledger create`.")
        problem = plain_problem(spec, "A session")
        self._problem = problem
        self._reader = problem.spec.reader()
        self._warned = False
        self._turn = threading.RLock()
        if not (1 <= corrections <= 10_000 and questions >= 1):
            raise HushtabError("corrections must be from 1 to 10,000, and questions at least 1.")
        if problem.spec.weight is not None:
            raise SpecError("A session counts rows, and cannot use [survey]. Release the tables.")
        if sum(problem.spec.sizes) > limits.SESSION_LEVELS:
            raise SpecError(
                f"A session takes at most {limits.SESSION_LEVELS:,} levels in all. Use bands."
            )
        if start is not None and list(start.spec.columns.items()) != list(spec.columns.items()):
            raise SpecError(
                "The earlier release has other columns or levels. Use the same [columns]."
            )
        self._corrector = Corrector(problem, SessionState(corrections, questions))
        self._corrector.check()
        access = Access(data, ledger, review=_review, charging=self._joined)
        claim = Claim("session of questions", job_key(spec, "session"), problem.budget)
        opening = open_curator(problem.spec, access, claim)
        with ExitStack() as stack, progress.shown():
            self._curator = stack.enter_context(opening)
            with self._stored.transaction():
                if not self._stored.has_begun:
                    earlier = None if start is None else start._contents.outcome.counts
                    self._corrector.begin(self._curator, earlier)
                    self._store()
            self._close = stack.pop_all().close

    def _joined(self, ledger: Ledger, claim: Claim, data_sum: int) -> nullcontext[None]:
        self._stored = StoredSession(ledger, claim, data_sum)
        return nullcontext()

    @property
    def corrections_left(self) -> int:
        """Count the answers that can still be measured."""
        with self._turn:
            self._catch_up()
            return self._corrector.state.corrections - self._corrector.state.used

    def ask(self, sql: str | Sequence[str]) -> "pd.DataFrame":
        """Give a row for each question: `count`, `low`, `high` (95%, if measured) and `source`."""
        import pandas as pd

        answers = self._answers([sql] if isinstance(sql, str) else sql)
        count, stderr = np.array([answer[:2] for answer in answers], float).reshape(-1, 2).T
        source = [answer[2] for answer in answers]
        margin = self._problem.critical_value * stderr
        if UNCHECKED in source and not self._warned:
            self._warned = True
            text = "The corrections have run out, so new answers come from the model alone."
            warnings.warn(text, RuntimeWarning, stacklevel=2)
        return pd.DataFrame(
            {"count": count, "low": count - margin, "high": count + margin, "source": source}
        )

    def _answers(self, texts: Sequence[str]) -> list[list[Any]]:
        """Answer in one transaction, so that nothing is returned until it is on disk."""
        with self._turn, progress.shown(), progress.step("Answering", len(texts)) as advance:
            questions = [question_of(self._problem, self._reader, text) for text in texts]
            answers = []
            with self._stored.transaction():
                self._catch_up()
                before = self._curator.remaining
                for question in questions:
                    answers.append(self._answer(*question))
                    advance(1)
                if self._curator.remaining != before:
                    self._store()
            return answers

    def _answer(self, text: str, question: QueryWeights) -> list[Any]:
        answer = self._stored.answer_to(text)
        if answer is None:
            answer = list(self._corrector.answer(self._curator, question))
            self._stored.keep_answer(text, answer)
        return answer

    def _store(self) -> None:
        self._stored.store(self._curator, dataclasses.asdict(self._corrector.state))

    def _catch_up(self) -> None:
        """Take up the ledger's state, if another process has written or a write has failed."""
        if (learnt := self._stored.catch_up(self._curator)) is not None:
            try:
                self._corrector = Corrector(self._problem, SessionState(**learnt))
            except TypeError:
                raise self._stored.damaged() from None

    def close(self) -> None:
        with self._turn:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
