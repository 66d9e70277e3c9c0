"""A release from start to end: check the spec, open a Curator, and run the mechanism."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from hushtab import mechanisms
from hushtab.core.curator import Curator
from hushtab.inference.records import whole
from hushtab.ledger import journal
from hushtab.mechanisms.amounts.combined import require_targets_met
from hushtab.mechanisms.common.base import Mechanism
from hushtab.releases import wording
from hushtab.releases.data import ReleaseData
from hushtab.releases.release import Release
from hushtab.sources.engines.registry import AlreadyRead
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.support import progress
from hushtab.workflows.access import Access, LedgerPath, job_key, open_curator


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
    access = Access(data, ledger, strict, charging=partial(journal.charged, keep=receipts.append))
    with progress.shown(), released(spec, access, mechanism, queries) as contents:
        for caveat in wording.caveats(contents.outcome.facts):
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
        return Release(contents, *receipts)


@contextmanager
def released(
    spec: Spec, access: Access, mechanism: str | None, matrix: Any = None
) -> Iterator[ReleaseData]:
    """Make a release. Until the block ends well, the ledger keeps its noise, so it can resume."""
    prepared = prepared_mechanism(
        checked_spec_of(spec), mechanism, matrix, access.ledger is not None
    )
    problem = prepared.problem
    require_targets_met(mechanisms.kind_named(prepared.name), prepared)
    what = f"release by {prepared.name}: {wording.asked_for(problem.spec, problem.table_count)}"
    key = job_key(spec, prepared.name, None if matrix is None else problem.query_matrix.linear)
    with open_curator(problem, access, what, key) as curator:
        yield _run(spec, prepared, curator)


def trial(spec: Spec, mechanism: Mechanism, rows: Any) -> ReleaseData:
    """Release from rows that are already read, for a rehearsal or a review, and not to publish."""
    access = Access(AlreadyRead(rows), review=lambda report: None)
    with open_curator(mechanism.problem, access, "trial", "") as curator:
        return _run(spec, mechanism, curator)


def prepared_mechanism(
    spec: CheckedSpec, name: str | None, matrix: Any = None, has_ledger: bool = False
) -> Mechanism:
    """Make a mechanism, and refuse whatever can be refused while that is free."""
    mechanism = mechanisms.chosen(spec, name, matrix, has_ledger)
    mechanisms.require_runnable(mechanism)
    return mechanism


def _run(spec: Spec, mechanism: Mechanism, curator: Curator) -> ReleaseData:
    problem = mechanism.problem
    outcome = mechanism.run(curator)
    if problem.spec.release.whole:
        outcome = whole.made_whole(problem.tabled.domain, problem.tabled.workload, outcome)
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return ReleaseData(spec, problem.budget, outcome, created, problem.is_summary)
