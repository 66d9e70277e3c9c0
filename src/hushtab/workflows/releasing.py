"""The one place where data meets a mechanism: sources, ledger, Curator, mechanism, release."""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from hushtab import mechanisms
from hushtab.core.curator import Curator
from hushtab.errors import DataError, advising, warn_confidentially
from hushtab.inference.records import whole
from hushtab.ledger import journal
from hushtab.ledger.digests import digest
from hushtab.ledger.store import Claim, Ledger
from hushtab.mechanisms.common import targets
from hushtab.mechanisms.common.base import Problem, Mechanism
from hushtab.releases import wording
from hushtab.releases.data import ReleaseData
from hushtab.releases.release import Release
from hushtab.sources.engines.fingerprint import RowSum
from hushtab.sources.engines.registry import inspected, opened
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.model import Spec, CheckedSpec, checked_spec_of
from hushtab.spec.text import as_text
from hushtab.support import progress

LedgerPath = str | os.PathLike[str] | None

_WITHOUT_A_LEDGER = (
    "With no ledger, the noise was not kept. To get the release, run it again: that costs no "
    "more privacy, so long as no figure from this run was seen or saved."
)


def warn_of(report: ReadReport) -> None:
    if messages := report.warnings():
        warn_confidentially(messages)


@dataclass(frozen=True)
class Access:
    """`review` sees how the data was read, and may raise to stop before anything is spent.

    `keep` takes a receipt for the ledger's noisy answers, if they are to outlast the run.
    """

    data: Any
    ledger: LedgerPath = None
    strict: bool = False
    review: Callable[[ReadReport], None] = warn_of
    keep: Callable[[journal.Receipt], None] | None = None


def release(
    spec: Spec,
    data: Any,
    mechanism: str | None = None,
    ledger: LedgerPath = None,
    *,
    queries: Any = None,
    strict: bool = False,
) -> Release:
    """Publish the spec's tables and queries from `data`: a path, several paths, or a frame.

    Each call draws new noise and spends the spec's whole budget, from `ledger` if one is given.
    `queries` is a matrix with a row for each further query and a column for each possible record.
    Rows that are left out, and values that match no level, give a ConfidentialWarning. With
    `strict`, rows left out raise DataError instead, before anything is spent.
    """
    receipts: list[journal.Receipt] = []
    access = Access(data, ledger, strict, keep=receipts.append)
    with progress.shown(), released(spec, access, mechanism, queries) as made:
        for caveat in wording.caveats(made.answers.facts):
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
        return Release(made, *receipts)


@contextmanager
def released(
    spec: Spec, access: Access, mechanism: str | None, matrix: Any = None
) -> Iterator[ReleaseData]:
    """Until the block ends well, the ledger keeps the noise, so that the release can resume."""
    name, prepared = prepared_mechanism(checked_spec_of(spec), mechanism, matrix)
    problem = prepared.problem
    targets.require_met(prepared)
    what = f"release by {name}: {wording.asked_for(problem.spec, problem.table_count)}"
    key = job_key(spec, name, None if matrix is None else problem.batch.linear)
    with curated(problem, access, what, key) as curator:
        yield data_of(spec, name, prepared, curator)


def prepared_mechanism(
    spec: CheckedSpec, mechanism: str | None, matrix: Any = None
) -> tuple[str, Mechanism]:
    """Refuse whatever can be refused while that is free."""
    name, prepared = mechanisms.chosen(spec, mechanism, matrix)
    mechanisms.require_runnable(prepared)
    return name, prepared


def data_of(spec: Spec, name: str, prepared: Mechanism, curator: Curator) -> ReleaseData:
    problem, answers = prepared.problem, prepared.run(curator)
    if problem.spec.release.whole:
        answers = whole.made_whole(problem.tabled.domain, problem.tabled.workload, answers)
    name = answers.facts["auto"]["mechanism"] if "auto" in answers.facts else name
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return ReleaseData(spec, name, problem.rho, answers, created, problem.is_summary)


@contextmanager
def curated(problem: Problem, access: Access, what: str, key: str) -> Iterator[Curator]:
    """Read the data, charge the ledger, and only then make a Curator."""
    claim = Claim(what, key, problem.rho, problem.budget if problem.is_pure else None)
    # The data is closed first, so that a failure there too leaves the charge to be resumed.
    with ExitStack() as books, ExitStack() as source:
        ledger = None
        if access.ledger is not None:
            ledger = books.enter_context(closing(Ledger(access.ledger)))
            journal.require_affordable(ledger, claim)
        row_sum = None if ledger is None else RowSum()
        rows, report = source.enter_context(opened(problem.spec, access.data, row_sum))
        if access.strict and report.is_lossy:
            causes = " ".join(report.warnings())
            raise DataError(f"Refused in strict mode, with nothing spent. CONFIDENTIAL: {causes}")
        access.review(report)
        steps = None
        if ledger is None or row_sum is None:
            books.enter_context(advising(_WITHOUT_A_LEDGER))
        else:
            steps = books.enter_context(journal.charged(ledger, claim, row_sum.value, access.keep))
        yield Curator(rows, problem.budget, problem.is_pure, steps)


def job_key(spec: Spec, *details: object) -> str:
    """What makes two runs the same problem. It is public: the data has no part in it."""
    return digest([json.dumps(spec.to_dict()), *details])


def check(spec: Spec, data: Any) -> dict[str, Any]:
    """See how `data` reads, spending nothing. The result holds true counts: it is confidential."""
    with progress.shown():
        counts, report = inspected(checked_spec_of(spec), data)
    warn_of(report)
    return check_document(checked_spec_of(spec), counts, report)


def check_document(
    spec: CheckedSpec, counts: list[np.ndarray], report: ReadReport
) -> dict[str, Any]:
    columns = {
        column.name: dict(zip(map(as_text, column.levels), tally.tolist(), strict=True))
        for column, tally in zip(spec.columns, counts, strict=True)
    }
    return {"rows": report.kept, "left_out": report.left_out, "columns": columns}
