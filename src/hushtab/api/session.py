"""Sessions of questions, asked one at a time. All their state lives in the ledger."""

import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hushtab.api.access import Access, claim_for, open_curator, warn_of
from hushtab.api.starts import starts_for
from hushtab.errors import BudgetError, HushtabError, LedgerError, SpecError
from hushtab.kernel.ledger.balance import Claim
from hushtab.kernel.ledger.sessions import StoredSession
from hushtab.kernel.ledger.store import Ledger
from hushtab.mechanisms.common.problem import plain_problem
from hushtab.mechanisms.sessions import format_1
from hushtab.mechanisms.sessions.answering import UNANSWERED, UNCHECKED, Answerer, Knowledge
from hushtab.mechanisms.sessions.questions import Counted, Question
from hushtab.readers.levels.report import ReadReport
from hushtab.releases import querying
from hushtab.releases.release import Release
from hushtab.releases.row_limit import marked
from hushtab.spec.model import Spec
from hushtab.spec.statistics.figure import Figure
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd

_ENDS = ("count", "low", "high")
_WARNINGS = {
    UNCHECKED: "The corrections have run out, so new answers come from the model alone.",
    UNANSWERED: "The corrections have run out, and the model knows no measures, deviations, "
    "quantiles or distinct units. Those figures are left blank.",
}

Answer = list[Any]  # as the ledger keeps it: each of _ENDS for every group, and then the source


def new_answerer(spec: Spec, corrections: int, questions: int) -> Answerer:
    """Make what would answer a new session, or refuse its terms. No data is read."""
    answerer = Answerer(
        plain_problem(spec, "A session"), Knowledge(int(corrections), int(questions))
    )
    answerer.check()
    return answerer


class Session:
    """Answers queries one at a time, each with an interval, under one budget.

    `questions` is how many you expect to ask. If they are few, each is measured. Otherwise a model
    answers, and up to `corrections` answers that it gets far wrong are measured. `start` is an
    earlier release for the model to build on.

    The first session with a spec charges that spec's budget to the ledger. Opening it again with
    the same spec and data continues it, at no further cost, with its first `corrections`,
    `questions` and `start`. Other data stops it, unless `resume=True` says to go on under the same
    charge. `resume=False` begins and pays for a new one. Threads may share a session: they take
    turns.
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
        resume: bool | None = None,
        _review: Callable[[ReadReport], None] = warn_of,
    ) -> None:
        if ledger is None:
            raise LedgerError("A session needs a ledger. Make one with `hushtab ledger create`.")
        fresh = new_answerer(spec, corrections, questions)
        self._problem = problem = fresh.budget.problem
        self._reader = problem.spec.reader()
        self._warned: set[str] = set()
        self._turn = threading.RLock()
        if start is not None:
            if list(start.spec.columns.items()) != list(spec.columns.items()):
                raise SpecError(
                    "The earlier release has other columns or levels. Use the same [columns]."
                )
            fresh = Answerer(replace(problem, start=starts_for(spec, start, data)[""]), fresh.state)
        self._answerer: Answerer | format_1.Corrector = fresh
        access = Access(data, ledger, review=_review, charging=self._joined, resume=resume)
        claim = claim_for(problem, "session of questions", spec, "session")
        opening = open_curator(problem.spec, access, claim)
        with ExitStack() as stack, progress.shown():
            self._curator = stack.enter_context(opening)
            with self._drawing():
                if not self._stored.has_begun:
                    fresh.begin(self._curator)
                    self._store()
            self._close = stack.pop_all().close

    def _joined(
        self, ledger: Ledger, claim: Claim, data_sum: int, resume: bool | None
    ) -> nullcontext[None]:
        self._stored = StoredSession(ledger, claim, data_sum, resume)
        return nullcontext()

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        """Draw noise in a transaction. A refusal may turn on that noise, so its cost is kept."""
        refusal = None
        with self._stored.transaction():
            try:
                yield
            except (SpecError, BudgetError) as error:
                refusal = error
                self._store()
        if refusal is not None:
            raise HushtabError(f"The session stopped after spending some budget. {refusal}")

    @property
    def corrections_left(self) -> int:
        """Count the answers that can still be measured."""
        with self._turn:
            self._catch_up()
            return self._answerer.left

    @property
    def budget_left(self) -> float:
        """Give the share of the session's budget that its answers have not yet used."""
        with self._turn:
            self._catch_up()
            return float(self._curator.remaining.amount / self._problem.budget.amount)

    @property
    def threshold(self) -> int | None:
        """Give the error, in counts, at which the next check is as likely to fail as to pass.

        It is None if every answer is measured, or if no check is left.
        """
        with self._turn:
            return self._answerer.threshold if self.corrections_left else None

    def ask(self, sql: str | Sequence[str]) -> "pd.DataFrame":
        """Give a row for each group of each question: `count`, `low`, `high` (95%) and `source`.

        The frame is like that of `Release.query`. If several questions are not all single figures,
        `question` numbers them from 0.
        """
        texts = [sql] if isinstance(sql, str) else sql
        with self._turn, progress.shown(), progress.step("Answering", len(texts)) as advance:
            self._catch_up()
            questions = [self._question(text) for text in texts]
            answers = []
            with self._drawing():  # one transaction, so nothing is returned until it is on disk
                self._catch_up()
                before = self._curator.remaining, self._answerer.state.used
                for question in questions:
                    answers.append(self._answers(question))
                    advance(1)
                if (self._curator.remaining, self._answerer.state.used) != before:
                    self._store()
        sources = {own[-1] for answer in answers for own in answer.values()}
        for source in sorted(sources & _WARNINGS.keys() - self._warned):
            self._warned.add(source)
            warnings.warn(_WARNINGS[source], RuntimeWarning, stacklevel=2)
        return marked(self._frame(questions, answers), self._problem.spec)

    def _question(self, sql: str) -> Question:
        select = self._reader.read(sql)
        if isinstance(self._answerer, Answerer):
            return Question.of(self._problem, select, self._answerer.budget.least)
        statement = select.figures[0].statement
        if not select.is_one_figure or statement is None or not statement.is_one_count:
            raise SpecError(
                "This session was begun by an earlier hushtab, and answers one COUNT at a time, "
                "with no GROUP BY, SUM, AVG or measure. A changed spec begins a new one."
            )
        return Question.of(self._problem, select, self._problem.budget)

    def _answers(self, question: Question) -> dict[Figure, Answer]:
        """Answer each figure as it was answered before, or else afresh."""
        if isinstance(self._answerer, format_1.Corrector):
            return self._answers_in_format_1(self._answerer, question)
        known = {own: self._stored.answer_to(own.key) for own in question.parts}
        new = {own.key: own for own, answer in known.items() if answer is None}
        fresh = {}
        if new:
            parts = {own: question.parts[own] for own in new.values()}
            found, source = self._answerer.answer(self._curator, parts)
            blank = [np.nan] * math.prod(
                self._problem.spec.sizes[c] for c in question.select.groups
            )
            for key, own in new.items():
                fresh[key] = [blank, blank, blank, UNANSWERED]
                if own in found:
                    fresh[key] = [*np.array(found[own]).tolist(), source]
                    self._stored.keep_answer(key, fresh[key])
        return {own: answer or fresh[own.key] for own, answer in known.items()}

    def _answers_in_format_1(
        self, corrector: format_1.Corrector, question: Question
    ) -> dict[Figure, Answer]:
        ((figure, part),) = question.parts.items()
        assert isinstance(part, Counted)
        answer = self._stored.answer_to(question.select.text)
        if answer is None:
            answer = list(corrector.answer(self._curator, part.table))
            self._stored.keep_answer(question.select.text, answer)
        count, stderr, source = answer
        margin = self._problem.critical_value * stderr
        return {figure: [[count], [count - margin], [count + margin], source]}

    def _frame(
        self, questions: list[Question], answers: list[dict[Figure, Answer]]
    ) -> "pd.DataFrame":
        import pandas as pd

        if all(own.select.is_one_figure for own in questions):
            rows = [own for answer in answers for own in answer.values()]
            ends = np.array([own[:-1] for own in rows], float).reshape(-1, len(_ENDS)).T
            source = [own[-1] for own in rows]
            return pd.DataFrame({**dict(zip(_ENDS, ends, strict=True)), "source": source})
        frames = []
        for number, (question, answer) in enumerate(zip(questions, answers, strict=True)):
            numbers = {
                figure: dict(zip(_ENDS, np.array(own[:-1], float), strict=True))
                for figure, own in answer.items()
            }
            groups = len(next(iter(answer.values()))[0])
            sources = "; ".join(dict.fromkeys(own[-1] for own in answer.values()))
            more = {"source": np.full(groups, sources, object)}
            more |= {"question": np.full(groups, number)} if len(questions) > 1 else {}
            frames.append(querying.frame(self._problem.spec, question.select, numbers, **more))
        return pd.concat(frames, ignore_index=True)

    def _store(self) -> None:
        self._stored.store(self._curator, vars(self._answerer.state))

    def _catch_up(self) -> None:
        """Take up the ledger's state, if another process has written or a write has failed."""
        learnt = self._stored.catch_up(self._curator)
        if learnt is None or learnt == vars(self._answerer.state):
            return
        try:
            if "is_direct" in learnt:
                self._answerer = Answerer(self._problem, Knowledge(**learnt))
            else:
                self._answerer = format_1.Corrector(self._problem, format_1.SessionState(**learnt))
        except TypeError:
            raise self._stored.damaged() from None

    def close(self) -> None:
        with self._turn:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
