"""Chooses a mechanism from the spec and the number of rows, and says why.

The number of rows is the one the spec states. Failing that, and only if the choice turns on it,
a sliver of the budget buys a noisy one.
"""

import dataclasses
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hushtab.core.curator import Curator
from hushtab.errors import SpecError
from hushtab.inference.base import Outcome
from hushtab.inference.models.histogram.model import is_small
from hushtab.mechanisms.adaptive import Adaptive
from hushtab.mechanisms.common.base import Problem, Mechanism, noisy_total
from hushtab.mechanisms.common.sums import with_sums
from hushtab.mechanisms.completion import Completion
from hushtab.mechanisms.gaussian import Gaussian
from hushtab.mechanisms.laplace import Laplace
from hushtab.mechanisms.mwem import Mwem
from hushtab.mechanisms.optimal import Optimal
from hushtab.mechanisms.projection import Projection

_FOR_THE_TOTAL = Fraction(1, 500)
_TOO_NOISY = 0.1  # mean L1 error over rows, if every table is measured
_FEWEST_TABLES = 3
_MOST_SELECTED = 1_000_000  # tables of three or more columns, for `adaptive`
_WORST_OF_MANY = 4  # standard errors
# In order of preference: those that measure everything, and those that fit a model.
_DIRECT: dict[str, type[Mechanism]] = {
    "projection": Projection,
    "optimal": Optimal,
    "gaussian": Gaussian,
}
_PURE_DIRECT: dict[str, type[Mechanism]] = {"laplace": Laplace}


@dataclass(frozen=True)
class Choice:
    mechanism: str | None  # None until the number of rows is known
    reason: str


class Auto(Mechanism):
    purity = "either"
    is_model = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._kinds = _PURE_DIRECT if problem.is_pure else _DIRECT
        by_record = problem.is_pure or (
            problem.has_queries and is_small(problem.spec) and not problem.spec.release.whole
        )
        self._model_name = "mwem" if by_record else "adaptive"
        self._model: type[Mechanism] = Mwem if by_record else Adaptive
        if (
            problem.spec.table_count > _MOST_SELECTED
            and problem.spec.order > 2
            and not problem.is_pure
        ):
            summary = _feasible(Completion, problem)
            if not isinstance(summary, SpecError):
                self.problem, self._model = summary.problem, Completion

    @cached_property
    def direct(self) -> tuple[str, Mechanism | SpecError]:
        """The best mechanism that can measure everything, or the last one's refusal."""
        for name, kind in self._kinds.items():
            if not isinstance(mechanism := _feasible(kind, self.problem), SpecError):
                return name, mechanism
        return name, mechanism

    @cached_property
    def _model_refusal(self) -> SpecError | None:
        mechanism = _feasible(self._model, self.problem)
        return mechanism if isinstance(mechanism, SpecError) else None

    def choice(self, rows: float | None) -> Choice:
        if self.problem.is_summary:
            return Choice("completion", "there are too many tables to measure, or to choose among")
        (direct, mechanism), model = self.direct, self._model_name
        if isinstance(mechanism, SpecError):
            if self._model_refusal:
                return Choice(None, f"no mechanism can run it. {made}")
            return Choice(model, "the tables are too large to measure one by one")
        if len(mechanism.problem.workload) + len(mechanism.query_variances) < _FEWEST_TABLES:
            return Choice(direct, "there are so few tables that each can be measured")
        if (
            isinstance(mechanism, Projection)
            and mechanism.problem.workload.layout.table_cells.max() <= 4
        ):
            return Choice(direct, "a model seldom beats it on pairs of yes/no columns")
        if self._model_refusal:
            return Choice(direct, "the columns are too large for a model")
        if rows is None:
            line = f"{_error(made) / _TOO_NOISY:,.0f} rows"
            return Choice(None, f"`{direct}` from about {line}, and `{model}` below that")
        share = _error(mechanism) / max(rows, 1)
        measured = f"measuring everything would give an L1 error of about {share:,.0%} of the rows"
        if share > _TOO_NOISY:
            return Choice(model, f"{measured}, so a model should do better")
        return Choice(direct, f"{measured}, and gives every cell an interval")

    def check(self) -> None:
        if (
            not self.problem.is_summary
            and isinstance(self.direct[1], SpecError)
            and self._model_refusal
        ):
            raise self.direct[1]

    def run(self, curator: Curator) -> Outcome:
        problem, choice = self.problem, self.choice(self.problem.spec.release.rows)
        if choice.mechanism is None:
            share = _FOR_THE_TOTAL * (10 if problem.is_pure else 1)
            choice = self.choice(noisy_total(curator, problem, problem.budget * share))
            problem = dataclasses.replace(problem, budget=curator.remaining)
        kind = self._kinds.get(choice.mechanism or "", self._model)
        answers = with_sums(kind.for_problem(problem)).run(curator)
        return dataclasses.replace(
            answers, facts={"auto": dataclasses.asdict(choice), **answers.facts}
        )


def _error(mechanism: Mechanism) -> float:
    """In counts: the mean L1 error of a table, or about the worst error of a counting query."""
    assert mechanism.errors is not None
    if len(mechanism.query_variances):
        return _WORST_OF_MANY * math.sqrt(mechanism.query_variances.min())
    workload = mechanism.problem.workload
    variances = mechanism.errors.table_variances(workload.layout)
    errors = np.sqrt(variances * workload.layout.table_cells * 2 / math.pi)
    return float(np.average(errors, weights=workload.weights))


def _feasible(kind: type[Mechanism], problem: Problem) -> Mechanism | SpecError:
    try:
        mechanism = kind.for_problem(problem)
        with_sums(mechanism).check()
    except SpecError as refusal:
        return refusal
    return mechanism
