"""What a spec lists and a mechanism's counts would distort, measured apart. The costs add.

A projection or a model leaves a little in every empty cell. Times a large value, that can multiply
a sum. And a regression needs unbiased counts, which some mechanisms do not keep. So each of those
gets noise of its own, from a share of the budget.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from hushtab.estimation.algebra.query_matrix import query_matrix_of
from hushtab.estimation.base import Outcome, QueryAnswers
from hushtab.estimation.measured.separate import SeparateErrors, SeparateTables
from hushtab.kernel.cells.layout import Layout, distinct_rows
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.linear import LinearRequest
from hushtab.kernel.requests.tables import TableRequest
from hushtab.mechanisms.common.base import Mechanism
from hushtab.mechanisms.common.forecast import Effort, Forecast
from hushtab.mechanisms.common.problem import Problem

# The least and the most of the budget.
_FOR_SUMS = Fraction(1, 4), Fraction(9, 10)
_FOR_REGRESSIONS = Fraction(1, 5), Fraction(1, 2)


def with_measured_apart(mechanism: Mechanism) -> Mechanism:
    """Return the mechanism itself, unless it would distort a sum or a regression that is listed."""
    needs_more = _needs_sums(mechanism) or _needs_regressions(mechanism)
    return MeasuredApart(mechanism) if needs_more else mechanism


def _needs_sums(mechanism: Mechanism) -> bool:
    spec = mechanism.problem.spec
    # With target margins the budget is spoken for, and sums are read from the unbiased tables.
    return mechanism.distorts_sums and bool(spec.sums) and not spec.has_targets


def _needs_regressions(mechanism: Mechanism) -> bool:
    return not mechanism.keeps_unbiased and bool(mechanism.problem.spec.regressions)


class MeasuredApart(Mechanism):
    """Measures listed sums and the tables of regressions. Another mechanism gets the rest."""

    def __init__(self, mechanism: Mechanism) -> None:
        problem = mechanism.problem
        super().__init__(problem)
        self.name = mechanism.name
        self._alone = mechanism
        rest = problem.budget
        self._tables = self._sums = None
        if _needs_regressions(mechanism):
            self._tables = _request_for_regressions(problem)
            rest -= self._tables.cost
        if _needs_sums(mechanism):
            self._matrix = query_matrix_of(problem.domain, problem.spec.sums)
            self._sums = LinearRequest(self._matrix.linear, rest.share(_share_for_sums(problem)))
            rest -= self._sums.cost
        self._counts = type(mechanism)(problem.with_budget(rest))

    def check(self) -> None:
        """Refuse what any part would."""
        self._counts.check()
        if self._tables is not None:
            self.problem.require_measurable(self._tables)
        if self._sums is not None:
            self._sums.noise(self.problem.spec.privacy.max_rows)

    def forecast(self, rows: int | None = None) -> Forecast | None:
        """Predict the error of the counts, on their share of the budget."""
        return self._counts.forecast(rows)

    def effort(self, rows: int | None) -> Effort:
        """Give the effort of the counts, beside which the rest takes little."""
        return self._counts.effort(rows)

    def run(self, curator: Curator) -> Outcome:
        """Measure the regressions' tables, the sums, and then the counts."""
        if curator.replays_format_1:  # its stored answers hold neither
            return self._alone.run(curator)
        tables = sums = None
        if self._tables is not None:
            measured = curator.measure(self._tables)
            errors = SeparateErrors(self.problem.domain, measured.layout, measured.variances)
            tables = SeparateTables(errors, measured.values)
        if self._sums is not None:
            measured = curator.measure(self._sums)
            values = measured.values / self._matrix.scales
            sums = QueryAnswers(values, values, measured.variances / self._matrix.scales**2)
        return replace(self._counts.run(curator), sums=sums, for_regressions=tables)


def _request_for_regressions(problem: Problem) -> TableRequest:
    """Give each regression's table the share that its weight has among all the tables."""
    spec = problem.spec
    tables = [spec.table(listed.formula.names) for listed in spec.regressions]
    weight_of = {frozenset(asked.columns): asked.weight for asked in spec.requests if asked.named}
    carriers = problem.domain.carriers(problem.layout_of(*tables))
    example, _ = distinct_rows(carriers)
    weights = np.array([weight_of.get(frozenset(tables[at]), 1.0) for at in example])
    in_all = sum(asked.weight * asked.count for asked in spec.requests)
    share = _within(Fraction(round(100 * weights.sum() / in_all), 100), _FOR_REGRESSIONS)
    layout = Layout(problem.domain.axes, carriers[example])
    return TableRequest(layout, problem.budget.share(share), np.sqrt(weights))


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
    return _within(Fraction(len(spec.sums), len(spec.sums) + counts + tables), _FOR_SUMS)


def _within(share: Fraction, ends: tuple[Fraction, Fraction]) -> Fraction:
    return min(max(share, ends[0]), ends[1])
