"""A release from start to end: check the spec, open a Curator, and run the mechanism."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any

from hushtab import limits
from hushtab.api.access import Access, LedgerPath, claim_for, open_curator
from hushtab.api.ledgers import spending
from hushtab.api.starts import starts_for
from hushtab.estimation.records import whole
from hushtab.kernel.budget import Budget
from hushtab.kernel.curator import Curator
from hushtab.kernel.ledger import journal
from hushtab.kernel.ledger.balance import Claim
from hushtab.kernel.ledger.store import Ledger
from hushtab.mechanisms.amounts.combined import assembled
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.common.start import Start
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.linked.schedule import Schedule
from hushtab.readers.engines.registry import AlreadyRead
from hushtab.readers.engines.rows import Rows
from hushtab.releases import wording
from hushtab.releases.data import ReleaseData
from hushtab.releases.publication import Publication
from hushtab.releases.release import Release
from hushtab.spec.checked import JUST_THE_TOTAL
from hushtab.spec.model import Spec, checked_spec_of, views_of
from hushtab.spec.published import public_spec
from hushtab.spec.schema import ReleaseKeys
from hushtab.support import progress


def release(
    spec: Spec,
    data: Any,
    mechanism: str | None = None,
    ledger: LedgerPath = None,
    *,
    queries: Any = None,
    strict: bool = False,
    start: Any = None,
    resume: bool | None = None,
) -> Release:
    """Publish the spec's tables and queries from `data`: paths, a frame, or a database.

    With [entities], `data` may map each one's name to its own.

    Each call draws new noise and spends the spec's whole budget, from `ledger` if one is given.
    `queries` is a matrix with a row for each further query and a column for each possible record.
    Rows that are left out, and values that match no level, give a ConfidentialWarning. With
    `strict`, rows left out raise DataError instead, before anything is spent.

    `start` is an earlier Release, or a file or frame that is PUBLIC: it gets no protection. A model
    begins from it, as far as the noisy measurements bear it out.

    Under a ledger, an interrupted release goes on from its stored noise, or stops if the data has
    changed. `resume=True` goes on whatever the data, and also recovers a release that was never
    saved. `resume=False` makes a new charge.
    """
    receipts: list[journal.Receipt] = []
    access = Access(data, ledger, strict, resume=resume)
    making = released(spec, access, mechanism, queries, start, receipts.append)
    with progress.shown(), making as publication:
        for caveat in wording.caveats(publication):
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
        return Release(publication, *receipts)


@contextmanager
def released(
    spec: Spec,
    access: Access,
    mechanism: str | None,
    matrix: Any = None,
    start: Any = None,
    keep: Callable[[journal.Receipt], None] | None = None,
) -> Iterator[Publication]:
    """Make a release. Until the block ends well, the ledger keeps its noise, so it can resume.

    With `keep`, which gets a receipt, the ledger keeps the noise until the release is saved.
    """
    starts = {} if start is None else starts_for(spec, start, access.data)
    # Only the reader sees [input], so nothing that a mechanism makes can hold it.
    schedule = scheduled(public_spec(spec), mechanism, matrix, access.ledger is not None, starts)
    schedule.require_targets_met()
    checked = checked_spec_of(spec)
    in_all = Problem(checked, schedule.budget)
    in_all.require_within_policy()
    problems = [own.problem for own in schedule.mechanisms.values()]
    asked = wording.asked_for(checked, sum(problem.table_count for problem in problems))
    linear = None if matrix is None else problems[0].query_matrix.linear
    started = [[*own.levels.items(), *own.codes.values()] for own in starts.values()]
    what = f"release by {schedule.name}: {asked}"
    claim = claim_for(in_all, what, spec, schedule.name, linear, *started)
    books = None

    @contextmanager
    def charging(ledger: Ledger, *terms: Any) -> Iterator[journal.Journal]:
        nonlocal books
        with journal.charged(ledger, *terms, keep=keep) as log:
            books = spending(ledger.path) | {"own": log.charge.id - 1}
            yield log

    with open_curator(checked, replace(access, charging=charging), claim) as curator:
        yield replace(_run(schedule, curator), spending=books)


def trial(schedule: Schedule, rows: Rows) -> Publication:
    """Release from rows that are already read, for a rehearsal or a review, and not to publish."""
    access = Access(AlreadyRead(rows), review=lambda report: None)
    claim = Claim("trial", "", schedule.budget)
    with open_curator(checked_spec_of(schedule.spec), access, claim) as curator:
        return _run(schedule, curator)


def without_noise(view: Spec, rows: Rows) -> ReleaseData:
    """Answer a flat spec's queries with next to no noise, for a rehearsal to compare with."""
    checked = checked_spec_of(view)
    asked = replace(checked, requests=(JUST_THE_TOTAL,), breakdowns=(), release=ReleaseKeys())
    problem = Problem(asked, Budget(Fraction(limits.RHO[1])))
    access = Access(AlreadyRead(rows), review=lambda report: None)
    with open_curator(checked, access, Claim("trial", "", problem.budget)) as curator:
        outcome = assembled(Gaussian, problem).run(curator)
    return ReleaseData(view, problem.budget, outcome, problem.guarantee)


def scheduled(
    spec: Spec,
    name: str | None,
    matrix: Any = None,
    has_ledger: bool = False,
    starts: Mapping[str, Start] | None = None,
) -> Schedule:
    """Share out the budget, and refuse whatever can be refused while that is free."""
    schedule = Schedule(spec, name, matrix, has_ledger, starts)
    schedule.check()
    return schedule


def _run(schedule: Schedule, curator: Curator) -> Publication:
    settled = schedule.settle(curator)
    guarantee = Problem(checked_spec_of(settled.spec), schedule.budget).guarantee
    parts = {}
    for entity, view in views_of(settled.spec).items():
        problem = settled.mechanisms[entity].problem
        outcome = settled.mechanisms[entity].run(curator.part(problem.spec, problem.budget))
        if problem.spec.release.whole:
            outcome = whole.made_whole(problem.tabled.domain, problem.tabled.workload, outcome)
        part = ReleaseData(view, problem.budget, outcome, guarantee, problem.is_summary)
        is_hidden = schedule.is_automatic and problem.has_queries and not problem.is_summary
        parts[entity] = replace(part, hides_query_tables=is_hidden)
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Publication(
        settled.spec, schedule.budget, parts, created, settled.facts, settled.profiles
    )
