"""`projection` for queries on a small domain: Gaussian noise, then the nearest histogram."""

import dataclasses

import numpy as np

from hushtab.core.curator import Curator
from hushtab.inference.base import Answers
from hushtab.inference.models.histogram.model import Histogram, domain_size
from hushtab.mechanisms.gaussian import Gaussian

_CONVERGED = 1e-2  # of the noise


class QueryProjection(Gaussian):
    def check(self) -> None:
        super().check()
        _ = self.job.answerer

    def run(self, curator: Curator) -> Answers:
        from hushtab.inference.models.histogram.fitting import nearest_histogram

        job, unbiased = self.job, super().run(curator)
        listed, tables, scales = unbiased.listed, job.workload.layout, job.explicit_batch.scales
        assert listed is not None
        assert unbiased.errors is not None
        noisy = np.append(listed.values, unbiased.counts.read(tables))
        variances = np.append(listed.variances, unbiased.errors.variances(tables))
        variances[variances == 0] = variances.max()  # an impossible cell, which is zero either way
        start = Histogram(job.terms, np.zeros(domain_size(job.terms)))
        solved = nearest_histogram(start, self.job.answerer, noisy * scales, variances * scales**2)
        values = (self.job.answerer.answers(solved.values) / scales)[: len(listed.values)]
        facts = {
            "set": "exact",
            "iterations": solved.iterations,
            "gap": float(f"{solved.gap * np.sqrt(variances.min()):.3g}"),
            "largest_clip": 0.0,
            "converged": solved.gap <= _CONVERGED,
        }
        return Answers(
            Histogram(job.terms, solved.values),
            unbiased.errors,
            unbiased.counts,
            {"projection": facts},
            listed=dataclasses.replace(listed, values=values),
        )
