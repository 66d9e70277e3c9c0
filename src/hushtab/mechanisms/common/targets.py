"""Target margins of error: whether a mechanism meets them, and the least budget that does."""

from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.kernel.budget import Budget
from hushtab.mechanisms.common.interface import Mechanism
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
    spec = replace(problem.spec.without_statistics(), requests=requests)
    one = Budget(Fraction(1), problem.budget.unit)
    mechanism = kind.for_problem(Problem(spec, one))
    needed = float(misses(mechanism).max() * SLACK**0.5) ** (1 if one.is_pure else 2)
    if needed > (limits.EPSILON if one.is_pure else limits.RHO)[1]:
        raise SpecError(
            f"{worst_table(mechanism)} has a margin so small that no noise could be added."
        )
    return rounded_up(needed, problem)


def rounded_up(amount: float, problem: Problem) -> Budget:
    """Make a budget of at least this amount, to five digits, in the problem's unit."""
    low, high = limits.EPSILON if problem.budget.is_pure else limits.RHO
    if amount > high:
        raise SpecError("A target margin is so small that no noise could be added.")
    digits = Context(prec=5, rounding=ROUND_CEILING).create_decimal(max(amount, low))
    return Budget(Fraction(digits), problem.budget.unit)


def worst_table(mechanism: Mechanism) -> str:
    """Name the table that is farthest from its target."""
    problem = mechanism.problem
    worst = problem.workload.layout.axes_of(misses(mechanism).argmax())
    return f"The table by {list(problem.spec.names(worst))}"
