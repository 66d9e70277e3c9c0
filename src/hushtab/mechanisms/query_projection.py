"""`projection` for queries on a small domain: Gaussian noise, then the nearest histogram."""

import dataclasses

import numpy as np

from hushtab.core.curator import Curator
from hushtab.inference.base import Outcome
from hushtab.inference.models.histogram.fitting import nearest_histogram
from hushtab.inference.models.histogram.model import Histogram, domain_size
from hushtab.mechanisms.common.forecast import Effort, Forecast, counting_seconds
from hushtab.mechanisms.gaussian import Gaussian

_CONVERGED = 1e-2  # of the noise


class QueryProjection(Gaussian):
    """Measures what `gaussian` does, and publishes the answers of the nearest histogram."""

    name = "projection"

    def check(self) -> None:
        """Also refuse queries that use too many sets of columns."""
        super().check()
        _ = self.problem.answerer

    def forecast(self, rows: int | None = None) -> Forecast:
        """Give the noise before projection."""
        return dataclasses.replace(super().forecast(rows), is_projected=True)

    def effort(self, rows: int | None) -> Effort:
        """Estimate the effort, which follows the possible records."""
        problem, cells = self.problem, self.problem.workload.layout.cells
        seconds = min(3e-5 * cells, 25 + 1e-5 * cells) + counting_seconds(problem, rows)
        working = 600 * domain_size(problem.spec) + 150 * cells
        return Effort(seconds, cells, working, problem.answerer.bytes, lists_marginals=False)

    def run(self, curator: Curator) -> Outcome:
        """Measure the tables and queries, and fit a histogram to them."""
        problem = self.problem
        unbiased = super().run(curator)
        listed = unbiased.listed
        tables = problem.workload.layout
        scales = problem.explicit_matrix.scales
        assert listed is not None
        assert unbiased.errors is not None
        noisy = np.append(listed.values, unbiased.counts.read(tables))
        variances = np.append(listed.variances, unbiased.errors.variances(tables))
        variances[variances == 0] = variances.max()  # an impossible cell, which is zero either way
        start = Histogram(problem.spec, np.zeros(domain_size(problem.spec)))
        solved = nearest_histogram(
            start, self.problem.answerer, noisy * scales, variances * scales**2
        )
        values = (self.problem.answerer.answers(solved.values) / scales)[: len(listed.values)]
        facts = {
            "set": "exact",
            "iterations": solved.iterations,
            "gap": float(f"{solved.gap * np.sqrt(variances.min()):.3g}"),
            "largest_clip": 0.0,
            "converged": solved.gap <= _CONVERGED,
        }
        return Outcome(
            self.name,
            Histogram(problem.spec, solved.values),
            unbiased.errors,
            unbiased.counts,
            {"projection": facts},
            listed=dataclasses.replace(listed, values=values),
        )
