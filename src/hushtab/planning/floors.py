"""Errors that no mechanism of a given kind can beat."""

import math

import numpy as np

from hushtab.inference.allocation import least_total
from hushtab.inference.domain import Domain
from hushtab.inference.variance import Loads, Variance
from hushtab.mechanisms.base import Job


def unbiased_floor(job: Job) -> float:
    """The least RMSE over all cells of any unbiased rho-zCDP mechanism (docs/mathematics.md)."""
    loads = _without_coarse_columns(job) if job.domain.has_families else job.loads
    if loads is None:
        return 0.0
    shares = least_total(loads, np.ones(loads.table.max() + 1))
    least_gaussian = (
        job.terms.privacy.max_rows**2 / (2 * float(job.rho)) * loads.on_tables(1 / shares).sum()
    )
    twice = 2 * float(job.rho)
    ratio = twice * math.exp(-twice) / -math.expm1(-twice)
    return math.sqrt(ratio * least_gaussian / job.workload.layout.cells)


def _without_coarse_columns(job: Job) -> Loads | None:
    """The closed form needs free columns. Leaving tables out can only lower the total error."""
    layout = job.workload.layout
    free = np.append(job.domain.finest == np.arange(len(job.terms.sizes)), True)
    tables = layout.tables[free[layout.tables].all(axis=1)]
    if not len(tables):
        return None
    return Variance(Domain(job.terms, nested=False)).loads(layout.with_tables(tables))
