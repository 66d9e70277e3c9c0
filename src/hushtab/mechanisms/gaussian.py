"""Independent Gaussian noise on each table and each query: the reference point.

A row adds one to one cell of each table, so each table has sensitivity max_rows, and their costs
add (Bun and Steinke 2016). Tables of equal weight get equal shares. They do not agree.
"""

from fractions import Fraction

import numpy as np

from hushtab.cells.layout import Layout, distinct_rows
from hushtab.core.curator import Curator
from hushtab.core.requests.linear import LinearRequest
from hushtab.core.requests.tables import TableRequest
from hushtab.inference.base import Outcome
from hushtab.inference.listed import QueryAnswers
from hushtab.inference.measured.separate import SeparateErrors, SeparateTables
from hushtab.mechanisms.common.base import Problem, Mechanism, require_measurable
from hushtab.mechanisms.common.targets import SLACK


class Gaussian(Mechanism):
    meets_targets = True
    errors: SeparateErrors

    def __init__(self, problem: Problem) -> None:
        self.problem, power = (
            problem,
            2 if problem.is_pure else 1,
        )  # variance goes as 1 / cost^power
        tables = problem.domain.carriers(problem.workload.layout)
        example, rank = distinct_rows(tables)  # nested columns can make two tables one
        weights = np.bincount(rank, problem.workload.weights)
        shares = weights ** (1 / (power + (problem.spec.release.objective != "worst")))
        layout, cost = Layout(problem.domain.axes, tables[example]), problem.budget
        self._listed: LinearRequest | None = None
        if problem.has_queries:
            linear, scales = problem.batch.linear, problem.batch.scales
            reach = float(linear.norm(3 - power)) / linear.heaviest ** (3 - power)
            odds = (layout.cells / len(linear) * (len(layout) / reach) ** power) ** (
                1 / (power + 1)
            )
            cost *= Fraction(int(np.clip(1000 * odds / (1 + odds), 1, 999)), 1000)
            self._listed = LinearRequest(linear, problem.budget - cost, problem.is_pure)
            self.query_variances = (
                self._listed.noise(problem.spec.privacy.max_rows)[0].variance / scales**2
            )
        if problem.spec.has_targets:
            unit = SeparateErrors(problem.domain, layout, np.full(len(layout), problem.unit_noise))
            needs = np.zeros(len(layout))
            np.maximum.at(
                needs, rank, problem.peak_variances(unit) * SLACK / problem.target_variances
            )
            needs = needs ** (1 / power) * float(problem.budget / cost)
            others = shares * (needs == 0)
            shares = needs + others / max(others.sum(), 1e-300) * max(1 - needs.sum(), 1e-9)
        self._query = TableRequest(layout, cost, shares, pure=problem.is_pure)
        thinning = float(problem.budget / cost) * shares.sum() / shares
        self.errors = SeparateErrors(problem.domain, layout, problem.unit_noise * thinning**power)

    def check(self) -> None:
        require_measurable(self._query, self.problem)
        self.problem.require_no_whole_queries()

    def run(self, curator: Curator) -> Outcome:
        measured, listed = curator.measure(self._query), None
        errors = SeparateErrors(self.problem.domain, self._query.layout, measured.variances)
        if self._listed is not None:
            answered, scales = curator.measure(self._listed), self.problem.batch.scales
            values = answered.values / scales
            listed = QueryAnswers(values, values, answered.variances / scales**2)
        return Outcome(SeparateTables(errors, measured.values), errors, listed=listed)
