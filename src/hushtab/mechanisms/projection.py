"""Optimal noise, then the nearest possible answers (Nikolov, Talwar and Zhang 2013).

The noise is that of `optimal`, and the projection sees only noisy values and the spec, so it
costs nothing more.
"""

import math
from fractions import Fraction

import numpy as np

from hushtab import limits
from hushtab.cells.layout import PAD
from hushtab.core.curator import Curator
from hushtab.core.requests.tables import TableRequest
from hushtab.inference.base import Outcome
from hushtab.inference.measured.consistent import ResidualErrors
from hushtab.inference.models.histogram.model import is_small
from hushtab.mechanisms.common.base import Problem, Mechanism, noisy_total, require_measurable
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.query_projection import QueryProjection

_FOR_THE_TOTAL = Fraction(1, 500)


class Projection(Mechanism):
    meets_targets = True
    distorts_sums = True
    errors: ResidualErrors

    def __init__(self, problem: Problem) -> None:
        self._optimal = Optimal(problem)
        self.problem, self.errors = self._optimal.problem, self._optimal.errors

    @classmethod
    def for_problem(cls, problem: Problem) -> Mechanism:
        direct = problem.has_queries and is_small(problem.spec) and not problem.spec.release.whole
        return QueryProjection(problem) if direct and not problem.spec.has_targets else cls(problem)

    def check(self) -> None:
        require_measurable(self._optimal.query, self.problem, limits.PROJECTED_CELLS)
        self.problem.require_answerable()

    def run(self, curator: Curator) -> Outcome:
        from hushtab.inference.projection.nearest import project

        query = self._optimal.query
        if self.problem.is_yes_no_pairs and not self.problem.spec.has_targets:
            query = self._tilted(query, curator)
        unbiased, errors = self._optimal.measure(curator, query)
        projected = project(unbiased, errors, self.problem.workload)
        return Outcome(projected.tables, errors, unbiased, {"projection": projected.facts})

    def _tilted(self, query: TableRequest, curator: Curator) -> TableRequest:
        """With few rows, projection removes most of the pairs' noise but little of the singles'.

        A correlation with noise s keeps a variance of about s / (2 sqrt(columns)), by the set's
        Gaussian width. So the pairs' share is cut to suit the variance that will be left.
        """
        rows = noisy_total(curator, self.problem, query.cost * _FOR_THE_TOTAL)
        pairs = query.layout.tables[:, 1] != PAD
        noise = math.sqrt(self.errors.noise[pairs].mean()) / max(rows, 1)
        kept = np.clip(1 / (2 * noise * (2 * pairs.sum()) ** 0.25), 0.01, 1)
        shares = np.where(pairs, math.sqrt(kept), 1) * query.shares
        return TableRequest(query.layout, query.cost * (1 - _FOR_THE_TOTAL), shares, centred=True)
