"""The one place where data meets a Curator."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from hushtab.errors import DataError, HushtabError, LedgerError, advising, warn_confidentially
from hushtab.kernel.curator import AnswerLog, Curator
from hushtab.kernel.ledger import journal, resuming
from hushtab.kernel.ledger.balance import Claim
from hushtab.kernel.ledger.digests import digest
from hushtab.kernel.ledger.store import Ledger
from hushtab.kernel.noise.draws import Draws
from hushtab.mechanisms.common.problem import Problem
from hushtab.readers.engines.fingerprint import RowSum
from hushtab.readers.engines.registry import opened
from hushtab.readers.levels.report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec
from hushtab.spec.published import public_keys

LedgerPath = str | os.PathLike[str] | None
# Makes or takes over a charge, given the sum of the data's rows and the choice of `resume`. It
# lasts as long as the Curator.
Charging = Callable[[Ledger, Claim, int, bool | None], AbstractContextManager[AnswerLog | None]]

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
    resume: bool | None = None

    def __post_init__(self) -> None:
        if self.resume not in (None, True, False):
            raise HushtabError(f"resume is {self.resume!r}, but it must be True, False or None.")
        if self.resume and self.ledger is None:
            raise LedgerError("Only a ledger keeps a run's noise. Name the one to resume from.")


@contextmanager
def open_curator(spec: CheckedSpec, access: Access, claim: Claim) -> Iterator[Curator]:
    """Read the data, charge the ledger, and only then make a Curator."""
    # The data is closed first, so that a failure there too leaves the charge to be resumed.
    with ExitStack() as charge, ExitStack() as source:
        ledger = None
        if access.ledger is not None:
            ledger = charge.enter_context(closing(Ledger(access.ledger)))
            resuming.require_affordable(ledger.balance(), claim, access.resume)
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
            log = charge.enter_context(access.charging(ledger, claim, row_sum.value, access.resume))
        yield Curator(rows, claim.budget, Draws(), log)


def claim_for(problem: Problem, what: str, spec: Spec, *details: object) -> Claim:
    """Claim a problem's budget for a job: the spec's public keys, and any `details`.

    [input] only says which data is read, so a change to it is a change of data, not of job.
    """

    def job(document: dict[str, Any]) -> str:
        terms = {key: keys for key, keys in document.items() if key not in ("about", "policy")}
        return digest([json.dumps(terms), *details])

    title, cost = problem.spec.about.heading, problem.epsilon_and_delta
    return Claim(what, job(public_keys(spec)), problem.budget, title, cost, job(spec.to_dict()))
