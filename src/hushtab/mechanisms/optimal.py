"""Unbiased, consistent tables with the least Gaussian noise.

Each margin of each requested table is centred along its axes and measured once. The tables are
sums of those residuals. The costs add, and the Curator derives each from the margin's shape.
This is ResidualPlanner's basis (Xiao et al. 2023), with an integer form that takes exact noise.
"""

import numpy as np

from hushtab.core.curator import Curator
from hushtab.core.requests.tables import TableRequest
from hushtab.inference.algebra.allocation import best_shares, within_limits
from hushtab.inference.base import Outcome
from hushtab.inference.measured.consistent import ConsistentTables, ResidualErrors
from hushtab.mechanisms.common.base import Problem, Mechanism, require_measurable
from hushtab.mechanisms.common.targets import SLACK
from hushtab.support import progress

_UNEVEN_ROUNDS = 3


class Optimal(Mechanism):
    meets_targets = True
    errors: ResidualErrors

    def __init__(self, problem: Problem) -> None:
        self.problem = problem = problem.tabled
        shares = (
            _for_targets(problem)
            if problem.spec.has_targets
            else best_shares(problem.loads, problem.workload, problem.spec.release.objective)
        )
        self.query = TableRequest(problem.loads.residuals, problem.rho, shares, centred=True)
        self.errors = ResidualErrors(
            problem.variance, self.query.layout, problem.unit_noise / shares
        )

    def check(self) -> None:
        require_measurable(self.query, self.problem)
        self.problem.require_answerable()

    def run(self, curator: Curator) -> Outcome:
        return Outcome(*self.measure(curator, self.query))

    def measure(
        self, curator: Curator, query: TableRequest
    ) -> tuple[ConsistentTables, ResidualErrors]:
        from hushtab.inference.algebra.residuals import Residuals

        layout, contrasts = query.layout, query.contrasts
        measured = curator.measure(query)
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
    layout, weights = problem.workload.layout, problem.workload.weights
    weights = weights if problem.spec.release.objective == "cells" else weights / layout.table_cells
    most = problem.target_variances * layout.table_cells / problem.unit_noise / SLACK
    shares = within_limits(problem.loads, weights, most)
    for _ in range(
        _UNEVEN_ROUNDS * problem.domain.has_families
    ):  # a target is for the noisiest cell
        errors = ResidualErrors(problem.variance, problem.loads.residuals, 1 / shares)
        evenness = (
            errors.table_variances(layout) / layout.table_cells / problem.peak_variances(errors)
        )
        shares = within_limits(problem.loads, weights, most * evenness / SLACK)
    return shares
