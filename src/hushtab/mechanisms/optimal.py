"""Unbiased, consistent tables with the least Gaussian noise.

Each margin of each requested table is centred along its axes, like an interaction term in ANOVA,
and measured once. The tables are sums of those terms, called residuals. The costs add, and the
Curator derives each from the margin's shape. This is ResidualPlanner's basis (Xiao et al. 2023),
with an integer form that takes exact noise.
"""

import numpy as np

from hushtab.estimation.algebra.allocation import best_shares, within_limits
from hushtab.estimation.algebra.residuals import Residuals
from hushtab.estimation.algebra.variance import Loads
from hushtab.estimation.base import Outcome
from hushtab.estimation.measured.consistent import ConsistentTables, ResidualErrors
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.tables import TableRequest
from hushtab.mechanisms.common.forecast import Effort, Forecast, measuring_effort
from hushtab.mechanisms.common.interface import Mechanism
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.common.targets import SLACK
from hushtab.mechanisms.matrix import UnbiasedMatrix
from hushtab.support import progress

_UNEVEN_ROUNDS = 3


class Optimal(Mechanism):
    """Measures each interaction term once, sharing the budget to minimise the tables' error."""

    name = "optimal"
    meets_targets = True

    def __init__(self, problem: Problem) -> None:
        problem = problem.tabled
        super().__init__(problem)
        if problem.spec.has_targets:
            shares = _for_targets(problem)
        else:
            shares = best_shares(self._loads(), problem.workload, problem.spec.release.objective)
        residuals = problem.loads.residuals
        self.request = TableRequest(residuals, problem.budget, shares, centred=True)
        self.errors = ResidualErrors(problem.variance, residuals, problem.unit_noise / shares)

    @classmethod
    def for_problem(cls, problem: Problem) -> Mechanism:
        """Switch to the matrix mechanism for ranges, or for a matrix of queries."""
        spec = problem.spec
        is_fixed = spec.release.whole or spec.has_targets
        if cls is Optimal and (spec.ranged_tables or problem.matrix is not None) and not is_fixed:
            return UnbiasedMatrix(problem)
        return cls(problem)

    def _loads(self) -> Loads:
        """Say how much noise in each residual adds to each table's error, which sets its budget."""
        return self.problem.loads

    def check(self) -> None:
        """Refuse too many cells, and queries that are too large."""
        self.problem.require_measurable(self.request)
        self.problem.require_answerable()

    def forecast(self, rows: int | None = None) -> Forecast:
        """Give the exact variances."""
        return Forecast(self.problem, self.errors)

    def effort(self, rows: int | None) -> Effort:
        """Estimate the time and memory for measuring every interaction term."""
        return measuring_effort(self.problem, rows, self.request.layout.cells)

    def run(self, curator: Curator) -> Outcome:
        """Measure the residuals, and add them up."""
        return Outcome(self.name, *self.measure(curator, self.request))

    def measure(
        self, curator: Curator, request: TableRequest
    ) -> tuple[ConsistentTables, ResidualErrors]:
        """Measure centred tables, and give the consistent tables that follow, with their errors."""
        layout = request.layout
        contrasts = request.contrasts
        measured = curator.measure(request)
        with progress.step("Building tables"):
            algebra = Residuals(layout)
            gain = np.concatenate([contrast.gain for contrast in contrasts])
            values = algebra.to_tables(algebra.centre(measured.values, gain))
        lengths = np.array([*(contrast.squared_sensitivity or 1 for contrast in contrasts), 1.0])
        noise = measured.variances / lengths[layout.tables].prod(axis=1)
        return (
            ConsistentTables(self.problem.domain, layout, values),
            ResidualErrors(self.problem.variance, layout, noise),
        )


def _for_targets(problem: Problem) -> np.ndarray:
    layout = problem.workload.layout
    weights = problem.workload.weights
    weights = weights if problem.spec.release.objective == "cells" else weights / layout.table_cells
    most = problem.target_variances * layout.table_cells / problem.unit_noise / SLACK
    shares = within_limits(problem.loads, weights, most)
    for _ in range(
        _UNEVEN_ROUNDS if problem.domain.has_families else 0
    ):  # a target is for the noisiest cell
        errors = ResidualErrors(problem.variance, problem.loads.residuals, 1 / shares)
        evenness = (
            errors.table_variances(layout) / layout.table_cells / problem.peak_variances(errors)
        )
        shares = within_limits(problem.loads, weights, most * evenness / SLACK)
    return shares
