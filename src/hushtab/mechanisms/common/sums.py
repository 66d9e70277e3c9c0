"""Listed sums and means, measured apart from a mechanism whose counts would distort them.

A projection or a model leaves a little in every empty cell. Times a large value, that can
multiply a sum. So the sums get noise of their own, from a share of the budget, and the costs add.
"""

from dataclasses import replace
from fractions import Fraction

from hushtab.core.curator import Curator
from hushtab.core.requests.linear import LinearRequest
from hushtab.inference.algebra.query_matrix import query_matrix_of
from hushtab.inference.base import Outcome, QueryAnswers
from hushtab.mechanisms.common.base import Mechanism
from hushtab.mechanisms.common.forecast import Effort, Forecast
from hushtab.mechanisms.common.problem import Problem

_LEAST_SHARE = Fraction(1, 4)
_MOST_SHARE = Fraction(9, 10)


def with_sums(mechanism: Mechanism) -> Mechanism:
    """Return the mechanism itself, unless it would distort a sum that the spec lists."""
    spec = mechanism.problem.spec
    # With target margins the budget is spoken for, and sums are read from the unbiased tables.
    if mechanism.distorts_sums and spec.sums and not spec.has_targets:
        return WithSums(mechanism)
    return mechanism


class WithSums(Mechanism):
    """Measures the listed sums, and then runs another mechanism on the rest of the budget."""

    def __init__(self, mechanism: Mechanism) -> None:
        problem = mechanism.problem
        super().__init__(problem)
        self.name = mechanism.name
        self._alone = mechanism
        cost = problem.budget.share(_share_for_sums(problem))
        self._counts = type(mechanism)(problem.with_budget(problem.budget - cost))
        self._matrix = query_matrix_of(problem.domain, problem.spec.sums)
        self._request = LinearRequest(self._matrix.linear, cost)

    def check(self) -> None:
        """Refuse what either part would."""
        self._counts.check()
        self._request.noise(self.problem.spec.privacy.max_rows)

    def forecast(self, rows: int | None = None) -> Forecast | None:
        """Predict the error of the counts, on their share of the budget."""
        return self._counts.forecast(rows)

    def effort(self, rows: int | None) -> Effort:
        """Give the effort of the counts, beside which the sums take little."""
        return self._counts.effort(rows)

    def run(self, curator: Curator) -> Outcome:
        """Measure the sums, and then the counts."""
        if curator.replays_format_1:  # its stored answers hold no sums
            return self._alone.run(curator)
        measured = curator.measure(self._request)
        values = measured.values / self._matrix.scales
        sums = QueryAnswers(values, values, measured.variances / self._matrix.scales**2)
        return replace(self._counts.run(curator), sums=sums)


def _share_for_sums(problem: Problem) -> Fraction:
    """Give each sum as much as each table or count that was asked for, within bounds."""
    spec = problem.spec
    counts = sum(not statement.is_sum for statement in spec.statements)
    behind = {frozenset(statement.columns) for statement in spec.statements}
    tables = sum(
        request.count
        for request in spec.requests
        if request.order and (request.named or frozenset(request.columns) not in behind)
    )
    share = Fraction(len(spec.sums), len(spec.sums) + counts + tables)
    return min(max(share, _LEAST_SHARE), _MOST_SHARE)
