"""Target margins of error: whether a mechanism meets them, and the least budget that does."""

from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.inference.base import critical_value
from hushtab.mechanisms.common.base import Job, Mechanism

SLACK = 1 + 1e-4  # of a variance: exact noise rounds its scale up a little


def misses(made: Mechanism) -> np.ndarray:
    """Each table's widest 95% margin, over its target."""
    job = made.job
    assert made.errors is not None
    margins = critical_value(job.is_pure) * np.sqrt(job.peak_variances(made.errors))
    return margins / job.workload.margins


def least_budget(kind: type[Mechanism], job: Job) -> Fraction:
    """In the job's own unit, and with nothing set aside for tables that have no target."""
    requests = tuple(request for request in job.terms.requests if request.margin < np.inf)
    terms = replace(job.terms, requests=requests, queries=(), statements=())
    made = kind.for_job(Job(terms, Fraction(1), job.is_pure))
    needed = float(misses(made).max() * SLACK**0.5) ** (1 if job.is_pure else 2)
    low, high = limits.EPSILON if job.is_pure else limits.RHO
    if needed > high:
        raise SpecError(f"{worst_table(made)} has a margin so small that no noise could be added.")
    return Fraction(Context(prec=5, rounding=ROUND_CEILING).create_decimal(max(needed, low)))


def worst_table(made: Mechanism) -> str:
    layout = made.job.workload.layout
    return f"The table by {list(made.job.terms.names(layout.axes_of(misses(made).argmax())))}"


def require_met(made: Mechanism) -> None:
    job = made.job
    if job.terms.has_targets and misses(made).max() > 1:
        unit = "epsilon" if job.is_pure else "rho"
        raise SpecError(
            f"{worst_table(made)} would miss its margin: the targets need {unit} "
            f"{float(least_budget(type(made), job)):.5g}, and the spec allows "
            f"{float(job.budget):.5g}. Run `hushtab plan` to see what would help."
        )
