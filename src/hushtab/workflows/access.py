"""The one place where data meets a Curator."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from hushtab.core.curator import AnswerLog, Curator
from hushtab.core.noise.draws import Draws
from hushtab.errors import DataError, advising, warn_confidentially
from hushtab.ledger import journal
from hushtab.ledger.balance import Claim
from hushtab.ledger.digests import digest
from hushtab.ledger.store import Ledger
from hushtab.mechanisms.common.problem import Problem
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.engines.registry import opened
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec

LedgerPath = str | os.PathLike[str] | None
# Makes or takes over a charge, given the sum of the data's rows. It lasts as long as the Curator.
Charging = Callable[[Ledger, Claim, int], AbstractContextManager[AnswerLog | None]]

_WITHOUT_A_LEDGER = (
    "With no ledger, the noise was not kept. To get the release, run it again: that costs no "
    "more privacy, so long as no figure from this run was seen or saved."
)


def warn_of(report: ReadReport) -> None:
    """Tell the curator what was odd in the data."""
    if messages := report.warnings():
        warn_confidentially(messages)


@dataclass(frozen=True)
class Access:
    """The private data, and how to pay for it.

    `review` sees how the data was read, and may raise to stop before anything is spent.
    """

    data: Any
    ledger: LedgerPath = None
    strict: bool = False
    review: Callable[[ReadReport], None] = warn_of
    charging: Charging = journal.charged


@contextmanager
def open_curator(spec: CheckedSpec, access: Access, claim: Claim) -> Iterator[Curator]:
    """Read the data, charge the ledger, and only then make a Curator."""
    # The data is closed first, so that a failure there too leaves the charge to be resumed.
    with ExitStack() as charge, ExitStack() as source:
        ledger = None
        if access.ledger is not None:
            ledger = charge.enter_context(closing(Ledger(access.ledger)))
            journal.require_affordable(ledger, claim)
        row_sum = None if ledger is None else RowSum()
        rows, report = source.enter_context(opened(spec, access.data, row_sum))
        if access.strict and report.is_lossy:
            causes = " ".join(report.warnings())
            raise DataError(f"Refused in strict mode, with nothing spent. CONFIDENTIAL: {causes}")
        access.review(report)
        log = None
        if ledger is None or row_sum is None:
            charge.enter_context(advising(_WITHOUT_A_LEDGER))
        else:
            log = charge.enter_context(access.charging(ledger, claim, row_sum.value))
        yield Curator(rows, claim.budget, Draws(), log)


def job_key(spec: Spec, *details: object) -> str:
    """Hash what makes two runs the same job. It is public: the data has no part in it."""
    terms = {key: own for key, own in spec.to_dict().items() if key not in ("about", "policy")}
    return digest([json.dumps(terms), *details])


def claim_for(problem: Problem, what: str, job: str) -> Claim:
    """Claim a problem's budget, under its spec's title."""
    return Claim(what, job, problem.budget, problem.spec.about.heading, problem.epsilon_and_delta)
