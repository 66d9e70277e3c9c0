"""What every mechanism is given, and what it must offer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from hushtab import limits
from hushtab.cells.layout import Layout, padded
from hushtab.core.accounting import budget_of, root_below
from hushtab.core.curator import Curator
from hushtab.core.requests.tables import TableRequest
from hushtab.errors import SpecError
from hushtab.inference.algebra.domain import Domain
from hushtab.inference.algebra.variance import Loads, Variance
from hushtab.inference.base import Outcome, Variances, critical_value
from hushtab.inference.yes_no import yes_no_order
from hushtab.spec.model import CheckedSpec
from hushtab.spec.workload import Workload, is_long, summary_workload, workload_of

if TYPE_CHECKING:
    from hushtab.inference.algebra.query_weights import QueryMatrix
    from hushtab.inference.models.histogram.fitting import Answerer


@dataclass(frozen=True, eq=False)
class Problem:
    """A spec and what follows from it. All of it is public.

    `budget` is epsilon if the job `is_pure`, and otherwise rho.
    """

    spec: CheckedSpec
    budget: Fraction
    is_pure: bool = False
    matrix: Any = None
    is_summary: bool = False  # if so, `workload` lists only a few small tables

    @classmethod
    def of(cls, spec: CheckedSpec, pure: bool = False, matrix: Any = None) -> "Problem":
        privacy = spec.privacy
        if not privacy.has_budget:
            raise SpecError("This needs a budget in [privacy]. Give epsilon and delta, or rho.")
        if not pure and privacy.delta != 0:
            return cls(spec, budget_of(privacy), False, matrix)
        return cls(spec, privacy.epsilon or root_below(2 * budget_of(privacy)), True, matrix)

    @property
    def rho(self) -> Fraction:
        return self.budget**2 / 2 if self.is_pure else self.budget

    @property
    def table_count(self) -> int:
        return self.spec.table_count if self.is_summary else len(self.workload)

    @property
    def has_queries(self) -> bool:
        return bool(self.spec.statements) or self.matrix is not None

    @cached_property
    def tabled(self) -> "Problem":
        """The job for a mechanism that answers each query from a table of the columns it uses."""
        if self.matrix is not None:
            raise SpecError(
                "A query matrix needs `gaussian` or `laplace`; or `mwem` or `projection`, with at "
                f"most {limits.EXPLICIT_DOMAIN:,} possible records."
            )
        return replace(self, spec=self.spec.with_query_tables) if self.has_queries else self

    @property
    def summarised(self) -> "Problem":
        """The job for a mechanism that answers tables on demand, without listing them."""
        return replace(self, is_summary=True) if is_long(self.spec) else self

    @cached_property
    def batch(self) -> "QueryMatrix":
        from hushtab.inference.algebra.query_weights import query_matrix_of

        return query_matrix_of(self.domain, self.matrix, explicit=False)

    @cached_property
    def explicit_matrix(self) -> "QueryMatrix":
        """The queries, then the tables' cells, in the form that a histogram can answer."""
        from hushtab.inference.algebra.query_weights import query_matrix_of

        layout = self.workload.layout
        return query_matrix_of(
            self.domain, self.matrix, True, [layout.axes_of(t) for t in range(len(layout))]
        )

    @cached_property
    def answerer(self) -> "Answerer":
        from hushtab.inference.models.histogram.fitting import Answerer

        return Answerer(self.spec, self.explicit_matrix.linear)

    @cached_property
    def workload(self) -> Workload:
        return (summary_workload if self.is_summary else workload_of)(self.spec)

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.spec)

    @cached_property
    def variance(self) -> Variance:
        return Variance(self.domain)

    @cached_property
    def loads(self) -> Loads:
        return self.variance.loads(self.workload.layout)

    @property
    def is_yes_no_pairs(self) -> bool:
        return yes_no_order(self.loads.residuals) == 2

    @property
    def unit_noise(self) -> float:
        """The variance that the whole budget would give one count."""
        return (2 if self.is_pure else 1) * self.spec.privacy.max_rows**2 / (2 * float(self.rho))

    @property
    def target_variances(self) -> np.ndarray:
        """The most that a cell of each table may have."""
        return (self.workload.margins / critical_value(self.is_pure)) ** 2

    def peak_variances(self, errors: Variances) -> np.ndarray:
        """Each table's largest. Only with nested columns can its cells differ."""
        layout = self.workload.layout
        if not self.domain.has_families:
            return errors.table_variances(layout) / layout.table_cells
        return np.maximum.reduceat(errors.variances(layout), layout.offsets[:-1])

    def require_answerable(self, from_model: bool = False) -> None:
        """Refuse now any listed query that could not be read from its table after the charge."""
        if self.spec.statements:
            from hushtab.inference.algebra.query_weights import weights_for

            for statement in set(self.spec.statements):
                weights_for(self.domain, statement, merge=from_model)

    def require_no_whole_queries(self) -> None:
        if self.has_queries and self.spec.release.whole:
            raise SpecError(
                "whole = true needs queries to be answered from tables. Use `optimal`, "
                "`projection` or `adaptive`, with queries in SQL."
            )


class Mechanism(ABC):
    """`errors` and `query_variances` describe the unbiased answers, if known in advance."""

    purity: ClassVar[Literal["never", "either", "always"]] = "never"
    problem: Problem
    is_model: ClassVar[bool] = False  # if so, its error depends on the data
    meets_targets: ClassVar[bool] = False
    distorts_sums: ClassVar[bool] = False  # if so, listed sums are measured apart
    errors: Variances | None = None
    approximation = 0.0  # the most that a cell is off by, besides noise, as a share of the rows
    query_variances: np.ndarray = np.empty(0)

    @abstractmethod
    def __init__(self, problem: Problem) -> None: ...

    @classmethod
    def for_problem(cls, problem: Problem) -> "Mechanism":
        return cls(problem)

    @abstractmethod
    def check(self) -> None:
        """Raise SpecError if the job cannot be run. Called before the data is read."""

    @abstractmethod
    def run(self, curator: Curator) -> Outcome: ...


def noisy_total(curator: Curator, problem: Problem, cost: Fraction) -> float:
    total = Layout(problem.domain.columns, padded([[]]))
    return float(
        curator.measure(TableRequest(total, cost, np.ones(1), pure=problem.is_pure)).values[0]
    )


class TooManyCells(SpecError):
    """The tables cannot be released on one machine, though their error can still be planned."""


def require_cells(cells: int, most: int) -> None:
    if cells > most:
        raise TooManyCells(
            f"The release would hold {cells:,} cells, and the limit is {most:,}. Ask for fewer "
            "tables or coarser levels."
        )


def require_measurable(
    query: TableRequest, problem: Problem, most_cells: int = limits.RELEASE_CELLS
) -> None:
    require_cells(query.layout.cells, most_cells)
    query.noise(problem.spec.privacy.max_rows)
