"""Independent Gaussian noise on each table and each query: the reference point.

A row adds one to one cell of each table, so each table has sensitivity max_rows, and their costs
add (Bun and Steinke 2016). Tables of equal weight get equal shares. They do not agree.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from hushtab.estimation.base import Outcome, QueryAnswers
from hushtab.estimation.measured.separate import SeparateErrors, SeparateTables
from hushtab.estimation.strategies.demands import ranges_holding
from hushtab.kernel.cells.layout import Layout, distinct_rows
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.linear import LinearRequest
from hushtab.kernel.requests.tables import TableRequest
from hushtab.mechanisms.common.forecast import Effort, Forecast
from hushtab.mechanisms.common.interface import Mechanism
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.common.targets import SLACK


class Gaussian(Mechanism):
    """Adds independent noise directly to each requested table and query."""

    name = "gaussian"
    meets_targets = True
    tables_agree = False
    takes_weights = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._power = 2 if problem.budget.is_pure else 1  # variance goes as 1 / cost^power
        tables = problem.domain.carriers(problem.workload.layout)
        example, rank = distinct_rows(tables)  # nested columns can make two tables one
        layout = Layout(problem.domain.axes, tables[example])
        cost = problem.budget
        self._queries: LinearRequest | None = None
        if problem.has_queries:
            cost = cost.share(self._share_for_tables(layout))
            self._queries = LinearRequest(problem.query_matrix.linear, problem.budget - cost)
        root = self._power if problem.spec.release.objective == "worst" else self._power + 1
        shares = np.bincount(rank, problem.workload.weights) ** (1 / root)
        self._thinning = float(problem.budget.amount / cost.amount)
        if problem.spec.has_targets:
            shares = self._meeting_targets(layout, rank, shares)
        self._tables = TableRequest(layout, cost, shares)

    def _share_for_tables(self, layout: Layout) -> Fraction:
        """Divide the budget between tables and queries so that their total error is least."""
        linear = self.problem.query_matrix.linear
        power = self._power
        reach = float(linear.norm(3 - power)) / linear.heaviest ** (3 - power)
        odds = (layout.cells / len(linear) * (len(layout) / reach) ** power) ** (1 / (power + 1))
        return Fraction(int(np.clip(1000 * odds / (1 + odds), 1, 999)), 1000)

    def _meeting_targets(self, layout: Layout, rank: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Share the budget so that target margins are met, with the rest going to other tables."""
        problem = self.problem
        unit = SeparateErrors(problem.domain, layout, np.full(len(layout), problem.unit_noise))
        needs = np.zeros(len(layout))
        np.maximum.at(needs, rank, problem.peak_variances(unit) * SLACK / problem.target_variances)
        needs = needs ** (1 / self._power) * self._thinning
        others = np.where(needs == 0, shares, 0)
        return needs + others / max(others.sum(), 1e-300) * max(1 - needs.sum(), 1e-9)

    def check(self) -> None:
        """Refuse too many cells, or integer counts in a spec that lists queries."""
        self.problem.require_measurable(self._tables)
        self.problem.require_no_whole_queries()
        if self._queries is not None:
            self._queries.noise(self.problem.spec.privacy.max_rows)

    def forecast(self, rows: int | None = None) -> Forecast:
        """Give the exact variances of the tables and the queries."""
        problem = self.problem
        shares = self._tables.shares
        noise = problem.unit_noise * (self._thinning * shares.sum() / shares) ** self._power
        errors = SeparateErrors(problem.domain, self._tables.layout, noise)
        forecast = Forecast(problem, errors, range_squares=_of_ranges(problem, errors))
        if self._queries is None:
            return forecast
        (each,) = self._queries.noise(problem.spec.privacy.max_rows)
        return replace(forecast, query_variances=each.variance / problem.query_matrix.scales**2)

    def effort(self, rows: int | None) -> Effort:
        """Estimate time and memory, including that of the matrix of queries."""
        effort = replace(super().effort(rows), lists_marginals=False)
        if self._queries is None:
            return effort
        linear = self._queries.linear
        return replace(effort, query_bytes=40 * linear.matrix.nnz + 24 * linear.counted.cells)

    def run(self, curator: Curator) -> Outcome:
        """Measure the tables, and then any queries."""
        measured = curator.measure(self._tables)
        errors = SeparateErrors(self.problem.domain, measured.layout, measured.variances)
        listed = None
        if self._queries is not None:
            answered = curator.measure(self._queries)
            scales = self.problem.query_matrix.scales
            values = answered.values / scales
            listed = QueryAnswers(values, values, answered.variances / scales**2)
        return Outcome(self.name, SeparateTables(errors, measured.values), errors, listed=listed)


def _of_ranges(problem: Problem, errors: SeparateErrors) -> float:
    """Add up the variances of all range sums. A cell counts once for each range that holds it."""
    total = 0.0
    for by, lengths in problem.spec.ranged_tables.items():
        table = problem.layout_of(by)
        variances = table.cut(errors.variances(table), 0)
        for length in lengths:
            variances = np.tensordot(ranges_holding(len(variances), length), variances, 1)
        total += float(variances)
    return total
