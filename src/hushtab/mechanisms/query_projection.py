"""`projection` for queries on a small domain: Gaussian noise, then the nearest histogram."""

import dataclasses

import numpy as np

from hushtab.core.curator import Curator
from hushtab.inference.base import Outcome
from hushtab.inference.models.histogram.model import Histogram, domain_size
from hushtab.mechanisms.gaussian import Gaussian

_CONVERGED = 1e-2  # of the noise


class QueryProjection(Gaussian):
    def check(self) -> None:
        super().check()
        _ = self.problem.answerer

    def run(self, curator: Curator) -> Outcome:
        from hushtab.inference.models.histogram.fitting import nearest_histogram

        problem, unbiased = self.problem, super().run(curator)
        listed, tables, scales = (
            unbiased.listed,
            problem.workload.layout,
            problem.explicit_matrix.scales,
        )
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
            Histogram(problem.spec, solved.values),
            unbiased.errors,
            unbiased.counts,
            {"projection": facts},
            listed=dataclasses.replace(listed, values=values),
        )
