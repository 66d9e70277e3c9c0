"""Independent Gaussian noise on each table and each query: the reference point.

A row adds one to one cell of each table, so each table has sensitivity max_rows, and their costs
add (Bun and Steinke 2016). Tables of equal weight get equal shares. They do not agree.
"""

from fractions import Fraction

import numpy as np

from hushtab.cells.layout import Layout, distinct_rows
from hushtab.core.curator import Curator
from hushtab.core.requests.linear import LinearQuery
from hushtab.core.requests.tables import Query
from hushtab.inference.base import Answers
from hushtab.inference.listed import Listed
from hushtab.inference.measured.separate import SeparateErrors, SeparateTables
from hushtab.mechanisms.common.base import Job, Mechanism, require_measurable
from hushtab.mechanisms.common.targets import SLACK


class Gaussian(Mechanism):
    meets_targets = True
    errors: SeparateErrors

    def __init__(self, job: Job) -> None:
        self.job, power = job, 2 if job.is_pure else 1  # variance goes as 1 / cost^power
        tables = job.domain.carriers(job.workload.layout)
        example, rank = distinct_rows(tables)  # nested columns can make two tables one
        weights = np.bincount(rank, job.workload.weights)
        shares = weights ** (1 / (power + (job.terms.release.objective != "worst")))
        layout, cost = Layout(job.domain.axes, tables[example]), job.budget
        self._listed: LinearQuery | None = None
        if job.has_queries:
            linear, scales = job.batch.linear, job.batch.scales
            reach = float(linear.norm(3 - power)) / linear.heaviest ** (3 - power)
            odds = (layout.cells / len(linear) * (len(layout) / reach) ** power) ** (
                1 / (power + 1)
            )
            cost *= Fraction(int(np.clip(1000 * odds / (1 + odds), 1, 999)), 1000)
            self._listed = LinearQuery(linear, job.budget - cost, job.is_pure)
            self.query_variances = (
                self._listed.noise(job.terms.privacy.max_rows)[0].variance / scales**2
            )
        if job.terms.has_targets:
            unit = SeparateErrors(job.domain, layout, np.full(len(layout), job.unit_noise))
            needs = np.zeros(len(layout))
            np.maximum.at(needs, rank, job.peak_variances(unit) * SLACK / job.target_variances)
            needs = needs ** (1 / power) * float(job.budget / cost)
            others = shares * (needs == 0)
            shares = needs + others / max(others.sum(), 1e-300) * max(1 - needs.sum(), 1e-9)
        self._query = Query(layout, cost, shares, pure=job.is_pure)
        thinning = float(job.budget / cost) * shares.sum() / shares
        self.errors = SeparateErrors(job.domain, layout, job.unit_noise * thinning**power)

    def check(self) -> None:
        require_measurable(self._query, self.job)
        self.job.require_no_whole_queries()

    def run(self, curator: Curator) -> Answers:
        measured, listed = curator.measure(self._query), None
        errors = SeparateErrors(self.job.domain, self._query.layout, measured.variances)
        if self._listed is not None:
            answered, scales = curator.measure(self._listed), self.job.batch.scales
            values = answered.values / scales
            listed = Listed(values, values, answered.variances / scales**2)
        return Answers(SeparateTables(errors, measured.values), errors, listed=listed)
