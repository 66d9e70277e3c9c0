"""Independent Gaussian noise on each table: the reference point.

A row adds one to one cell of each table, so each table has sensitivity max_rows, and their costs
add (Bun and Steinke 2016). Tables of equal weight get equal shares. They do not agree.
"""

import numpy as np

from hushtab.core.curator import Curator
from hushtab.core.queries import Query
from hushtab.inference.answers import Answers
from hushtab.inference.separate import SeparateErrors, SeparateTables
from hushtab.mechanisms.base import Job, require_measurable
from hushtab.spec.layout import Layout, distinct_rows


class Gaussian:
    def __init__(self, job: Job) -> None:
        self._job = job
        tables = job.domain.carriers(job.workload.layout)
        example, rank = distinct_rows(tables)  # nested columns can make two tables one
        weights = np.bincount(rank, job.workload.weights)
        shares = weights if job.terms.release.objective == "worst" else np.sqrt(weights)
        self._query = Query(Layout(job.domain.axes, tables[example]), job.rho, shares)
        noise = job.unit_noise * shares.sum() / shares
        self.errors = SeparateErrors(job.domain, self._query.layout, noise)

    def check(self) -> None:
        require_measurable(self._query, self._job)

    def run(self, curator: Curator) -> Answers:
        measured = curator.measure(self._query)
        errors = SeparateErrors(self._job.domain, self._query.layout, measured.variances)
        return Answers(SeparateTables(errors, measured.values), errors)
