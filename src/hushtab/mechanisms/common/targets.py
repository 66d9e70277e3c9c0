"""Target margins of error: whether a mechanism meets them, and the least budget that does."""

from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.inference.base import critical_value
from hushtab.mechanisms.common.base import Problem, Mechanism

SLACK = 1 + 1e-4  # of a variance: exact noise rounds its scale up a little


def misses(mechanism: Mechanism) -> np.ndarray:
    """Each table's widest 95% margin, over its target."""
    problem = mechanism.problem
    assert mechanism.errors is not None
    margins = critical_value(problem.is_pure) * np.sqrt(problem.peak_variances(mechanism.errors))
    return margins / problem.workload.margins


def least_budget(kind: type[Mechanism], problem: Problem) -> Fraction:
    """In the problem's own unit, and with nothing set aside for tables that have no target."""
    requests = tuple(request for request in problem.spec.requests if request.margin < np.inf)
    spec = replace(problem.spec, requests=requests, queries=(), statements=())
    mechanism = kind.for_problem(Problem(spec, Fraction(1), problem.is_pure))
    needed = float(misses(mechanism).max() * SLACK**0.5) ** (1 if problem.is_pure else 2)
    low, high = limits.EPSILON if problem.is_pure else limits.RHO
    if needed > high:
        raise SpecError(f"{worst_table(made)} has a margin so small that no noise could be added.")
    return Fraction(Context(prec=5, rounding=ROUND_CEILING).create_decimal(max(needed, low)))


def worst_table(mechanism: Mechanism) -> str:
    layout = mechanism.problem.workload.layout
    return f"The table by {list(made.problem.spec.names(layout.axes_of(misses(made).argmax())))}"


def require_met(mechanism: Mechanism) -> None:
    problem = mechanism.problem
    if problem.spec.has_targets and misses(mechanism).max() > 1:
        unit = "epsilon" if problem.is_pure else "rho"
        raise SpecError(
            f"{worst_table(made)} would miss its margin: the targets need {unit} "
            f"{float(least_budget(type(made), problem)):.5g}, and the spec allows "
            f"{float(problem.budget):.5g}. Run `hushtab plan` to see what would help."
        )
