"""Target margins of error: whether a mechanism meets them, and the least budget that does."""

from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction

import numpy as np

from hushtab import limits
from hushtab.core.budget import Budget
from hushtab.errors import SpecError
from hushtab.mechanisms.common.base import Mechanism
from hushtab.mechanisms.common.problem import Problem

SLACK = 1 + 1e-4  # of a variance: exact noise rounds its scale up a little


def misses(mechanism: Mechanism) -> np.ndarray:
    """Give each table's widest 95% margin, as a multiple of its target."""
    forecast = mechanism.forecast()
    assert forecast is not None
    return forecast.margins / forecast.workload.margins


def least_budget(kind: type[Mechanism], problem: Problem) -> Budget:
    """Find the least budget that meets the targets, with none set aside for other tables."""
    requests = tuple(request for request in problem.spec.requests if request.margin < np.inf)
    spec = replace(problem.spec, requests=requests, queries=(), statements=())
    one = Budget(Fraction(1), problem.budget.unit)
    mechanism = kind.for_problem(Problem(spec, one))
    needed = float(misses(mechanism).max() * SLACK**0.5) ** (1 if one.is_pure else 2)
    low, high = limits.EPSILON if one.is_pure else limits.RHO
    if needed > high:
        raise SpecError(
            f"{_worst_table(mechanism)} has a margin so small that no noise could be added."
        )
    rounded_up = Context(prec=5, rounding=ROUND_CEILING).create_decimal(max(needed, low))
    return one.share(Fraction(rounded_up))


def _worst_table(mechanism: Mechanism) -> str:
    problem = mechanism.problem
    worst = problem.workload.layout.axes_of(misses(mechanism).argmax())
    return f"The table by {list(problem.spec.names(worst))}"


def require_met(mechanism: Mechanism) -> None:
    """Refuse a budget that is too small for the spec's targets."""
    problem = mechanism.problem
    if problem.spec.has_targets and misses(mechanism).max() > 1:
        needed = least_budget(type(mechanism), problem)
        raise SpecError(
            f"{_worst_table(mechanism)} would miss its margin: the targets need {needed.unit} "
            f"{float(needed.amount):.5g}, and the spec allows {float(problem.budget.amount):.5g}. "
            "Run `hushtab plan` to see what would help."
        )
