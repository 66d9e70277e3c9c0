"""A rough error for a model's answers, by which measuring is weighed against modelling."""

import math

import numpy as np

from hushtab.mechanisms.common.problem import Problem

# Relative to the noise that the whole budget would put on one count, the error is about the first
# number, times the root of the number of columns, times (rows / that noise) to the power of the
# second. Tuned on benchmarks/sessions.py.
_FROM_NOISE = {"rho": (0.21, 0.3), "epsilon": (0.27, 0.45)}
_FROM_SHAPE = 2.5e-4  # of the rows: what a model misses at any budget
_EXACTNESS = 1.2  # measuring may have this much more error, and be chosen for its exact intervals


def model_error(problem: Problem, rows: float) -> float:
    """Give a model's RMSE on counts with conditions on one to three columns."""
    unit = math.sqrt(problem.unit_noise)
    scale, power = _FROM_NOISE[problem.budget.unit]
    columns = len(np.unique(problem.domain.finest))
    noise = unit * max(1, scale * math.sqrt(columns) * (max(rows, 1) / unit) ** power)
    return math.hypot(noise, _FROM_SHAPE * max(rows, 1))


def is_better_measured(problem: Problem, rmse: float, rows: float) -> bool:
    """Say whether answers that are measured with this error should be preferred to a model's."""
    return rmse <= _EXACTNESS * model_error(problem, rows)
