"""Listed sums and means, measured apart from a mechanism whose counts would distort them.

A projection or a model leaves a little in every empty cell. Times a large value, that can
multiply a sum. So the sums get noise of their own, from a share of the budget, and the costs add.
"""

from dataclasses import replace
from fractions import Fraction

from hushtab.core.curator import Curator
from hushtab.core.requests.linear import LinearQuery
from hushtab.inference.base import Answers
from hushtab.inference.listed import Listed
from hushtab.mechanisms.common.base import Job, Mechanism

_LEAST_SHARE = Fraction(1, 4)
_MOST_SHARE = Fraction(9, 10)


def with_sums(made: Mechanism) -> Mechanism:
    """Return the mechanism itself, unless it would distort a sum that the spec lists."""
    terms = made.job.terms
    # With target margins the budget is spoken for, and sums are read from the unbiased tables.
    if made.distorts_sums and terms.sums and not terms.has_targets:
        return WithSums(made)
    return made


class WithSums(Mechanism):
    """Measures the listed sums, and then runs another mechanism on the rest of the budget."""

    def __init__(self, made: Mechanism) -> None:
        self.job = job = made.job
        self._alone = made
        cost = job.budget * _share_for_sums(job)
        self._counts = type(made)(replace(job, budget=job.budget - cost))
        self.errors = self._counts.errors
        sums_alone = replace(job.terms, statements=job.terms.sums)
        self._batch = Job(sums_alone, cost, job.is_pure).batch
        self._request = LinearQuery(self._batch.linear, cost, job.is_pure)

    def check(self) -> None:
        self._counts.check()
        self._request.noise(self.job.terms.privacy.max_rows)

    def run(self, curator: Curator) -> Answers:
        if curator.replays_format_1:  # its stored answers hold no sums
            return self._alone.run(curator)
        measured, scales = curator.measure(self._request), self._batch.scales
        values = measured.values / scales
        sums = Listed(values, values, measured.variances / scales**2)
        return replace(self._counts.run(curator), sums=sums)


def _share_for_sums(job: Job) -> Fraction:
    """Give each sum as much as each table or count that was asked for, within bounds."""
    terms = job.terms
    counts = sum(not statement.is_sum for statement in terms.statements)
    behind = {frozenset(statement.columns) for statement in terms.statements}
    tables = sum(
        request.count
        for request in terms.requests
        if request.order and (request.named or frozenset(request.columns) not in behind)
    )
    share = Fraction(len(terms.sums), len(terms.sums) + counts + tables)
    return min(max(share, _LEAST_SHARE), _MOST_SHARE)
