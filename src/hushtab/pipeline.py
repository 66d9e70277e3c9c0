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

from hushtab import mechanisms, progress
from hushtab.core import journal
from hushtab.core.curator import Curator
from hushtab.core.ledger import Ledger
from hushtab.errors import ConfidentialWarning, DataError
from hushtab.inference import whole
from hushtab.mechanisms import targets
from hushtab.mechanisms.base import Job, Mechanism
from hushtab.releases import wording
from hushtab.releases.contents import Contents
from hushtab.releases.release import Release
from hushtab.sources.engines import inspected, opened
from hushtab.sources.reading import Reading
from hushtab.spec.model import Spec, Terms, terms_of
from hushtab.spec.text import as_text

LedgerPath = str | os.PathLike[str] | None


def warn_of(reading: Reading) -> None:
    if messages := reading.warnings():
        text = "\n  ".join(["CONFIDENTIAL, for the curator only:", *messages])
        # With no registry, the warning is given every time, and not just the first.
        warnings.warn_explicit(text, ConfidentialWarning, "hushtab", 0, "hushtab")


@dataclass(frozen=True)
class Access:
    """`review` sees how the data was read, and may raise to stop before anything is spent."""

    data: Any
    ledger: LedgerPath = None
    strict: bool = False
    review: Callable[[Reading], None] = warn_of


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
    with progress.shown(), released(spec, Access(data, ledger, strict), mechanism, queries) as made:
        for caveat in wording.caveats(made.answers.facts):
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
        return Release(made)


@contextmanager
def released(
    spec: Spec, access: Access, mechanism: str | None, matrix: Any = None
) -> Iterator[Contents]:
    """Until the block ends well, the ledger keeps the noise, so that the release can resume."""
    name, prepared = checked(terms_of(spec), mechanism, matrix)
    job = prepared.job
    targets.require_met(prepared)
    what = f"release by {name}: {wording.asked_for(job.terms, job.table_count)}"
    key = job_key(spec, name, None if matrix is None else job.batch.linear)
    with curated(job, access, what, key) as curator:
        yield contents_of(spec, name, prepared, curator)


def checked(terms: Terms, mechanism: str | None, matrix: Any = None) -> tuple[str, Mechanism]:
    """Refuse whatever can be refused while that is free."""
    name, prepared = mechanisms.chosen(terms, mechanism, matrix)
    mechanisms.require_runnable(prepared)
    return name, prepared


def contents_of(spec: Spec, name: str, prepared: Mechanism, curator: Curator) -> Contents:
    job, answers = prepared.job, prepared.run(curator)
    if job.terms.release.whole:
        answers = whole.made_whole(job.tabled.domain, job.tabled.workload, answers)
    name = answers.facts["auto"]["mechanism"] if "auto" in answers.facts else name
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Contents(spec, name, job.rho, answers, created, job.is_summary)


@contextmanager
def curated(job: Job, access: Access, what: str, key: str) -> Iterator[Curator]:
    """Read the data, charge the ledger, and only then make a Curator."""
    with ExitStack() as stack:
        amounts = job.rho, job.budget if job.is_pure else None
        ledger = (
            None if access.ledger is None else stack.enter_context(closing(Ledger(access.ledger)))
        )
        if ledger is not None:
            journal.require_affordable(ledger, key, *amounts)
        rows, reading = stack.enter_context(opened(job.terms, access.data))
        if access.strict and reading.is_lossy:
            causes = " ".join(reading.warnings())
            raise DataError(f"Refused in strict mode, with nothing spent. CONFIDENTIAL: {causes}")
        access.review(reading)
        kept = None
        if ledger is not None:
            kept = stack.enter_context(journal.charged(ledger, what, key, *amounts))
        if kept and kept.resumed:
            text = "Resuming an interrupted run from its stored noisy answers, at no further cost."
            warnings.warn(text, RuntimeWarning, stacklevel=1)
        yield Curator(rows, job.budget, job.is_pure, kept)


def job_key(spec: Spec, *details: object) -> str:
    """What makes two runs the same job. It is public: the data has no part in it."""
    return journal.digest([json.dumps(spec.to_dict()), *details])


def check(spec: Spec, data: Any) -> dict[str, Any]:
    """See how `data` reads, spending nothing. The result holds true counts: it is confidential."""
    with progress.shown():
        counts, reading = inspected(terms_of(spec), data)
    warn_of(reading)
    return check_document(terms_of(spec), counts, reading)


def check_document(terms: Terms, counts: list[np.ndarray], reading: Reading) -> dict[str, Any]:
    columns = {
        column.name: dict(zip(map(as_text, column.levels), tally.tolist(), strict=True))
        for column, tally in zip(terms.columns, counts, strict=True)
    }
    return {"rows": reading.kept, "left_out": reading.left_out, "columns": columns}
