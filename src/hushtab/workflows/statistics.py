"""Single private statistics of one column. Each call spends the spec's whole budget."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from hushtab.errors import SpecError
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.statistics import fenced_mean, quantile_levels, require_fenced_mean_fits
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.sql.figures import summable
from hushtab.spec.text import Level
from hushtab.support import progress
from hushtab.workflows.access import Access, LedgerPath, job_key, open_curator


def quantiles(
    spec: Spec, data: Any, column: str, at: Sequence[float] = (0.5,), ledger: LedgerPath = None
) -> list[Level]:
    """The level of an ordered column at each share in `at`: by default, the median."""
    problem, position = _ordered(spec, column)
    if not len(at) or not all(0 <= share <= 1 for share in at):
        raise SpecError(f"at is {list(at)}, but it must list shares from 0 to 1, such as [0.5].")
    shares = [Fraction(round(share * 10**6), 10**6) for share in at]
    what, key = f"quantiles of {column}", job_key(spec, "quantiles", column, shares)
    with progress.shown(), open_curator(problem, Access(data, ledger), what, key) as curator:
        levels = quantile_levels(curator, problem, position, shares, problem.budget)
    return [problem.spec.columns[position].levels[level] for level in levels]


def robust_mean(spec: Spec, data: Any, column: str, ledger: LedgerPath = None) -> float:
    """The mean of a whole-number column, leaving out values far beyond its quartiles."""
    problem, position = _ordered(spec, column)
    values = summable(problem.spec.columns[position])
    require_fenced_mean_fits(problem, values)
    what, key = f"robust mean of {column}", job_key(spec, "robust mean", column)
    with progress.shown(), open_curator(problem, Access(data, ledger), what, key) as curator:
        return fenced_mean(curator, problem, position, values)


def _ordered(spec: Spec, column: str) -> tuple[Problem, int]:
    problem = Problem.of(checked_spec_of(spec))
    (position,) = problem.spec.table([column])
    if not problem.spec.columns[position].ordered:
        raise SpecError(f'"{column}" has no order. Declare it with min and max, or ordered = true.')
    return problem, position
