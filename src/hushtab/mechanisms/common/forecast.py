"""What a mechanism can say before any data is read: its error, its time and its memory."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hushtab.cells.layout import padded
from hushtab.inference.base import Variances
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.statistics.breakdowns import Tabulation
from hushtab.spec.statistics.statistic import Statistic
from hushtab.spec.workload import Workload


@dataclass(frozen=True)
class Effort:
    """Rough time on two cores, and memory in bytes. benchmarks/memory.py checks the memory."""

    seconds: float
    stored_cells: int  # the numbers that are measured and kept
    working_bytes: float  # at the peak of the run
    query_bytes: float = 0  # held throughout, for the weights of queries
    lists_marginals: bool = True  # whether the run itself lists every table's marginals


def counting_seconds(problem: Problem, rows: int | None) -> float:
    """Estimate the time that counting the listed tables takes."""
    return 1e-9 * (rows or 0) * min(len(problem.workload), 20 * len(problem.spec.columns) ** 2)


def measuring_effort(problem: Problem, rows: int | None, cells: int) -> Effort:
    """Estimate the effort of adding noise to this many cells, and no more."""
    return Effort(8e-8 * cells + counting_seconds(problem, rows), cells, 24 * cells)


@dataclass(frozen=True, eq=False)
class StatisticForecast:
    """A statistic's 95% margin at the declared bounds, and the share of the budget behind it."""

    tabulation: Tabulation
    statistic: Statistic
    margin: float
    share: float

    @property
    def target(self) -> float:
        """Give its target margin, which is infinite if it has none."""
        return self.tabulation.targets.get(self.statistic, math.inf)


@dataclass(frozen=True, eq=False)
class Forecast:
    """The noise in the unbiased answers, and how the published ones differ from those."""

    problem: Problem
    errors: Variances
    query_variances: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_projected: bool = False
    projected_rmse: float = math.inf  # a bound on the RMSE after projection
    approximation: float | None = None  # the most that a cell is also off by, as a share of rows

    @cached_property
    def workload(self) -> Workload:
        """Give the tables. For a summary, one table stands for each request."""
        if not self.problem.is_summary:
            return self.problem.workload
        requests = self.problem.spec.requests
        layout = self.problem.workload.layout.with_tables(
            padded([r.columns[: r.order] for r in requests])
        )
        return Workload(
            layout, np.array([r.weight for r in requests]), np.full(len(layout), np.inf)
        )

    @cached_property
    def copies(self) -> np.ndarray:
        if not self.problem.is_summary:
            return np.ones(len(self.workload))
        return np.array([float(request.count) for request in self.problem.spec.requests])

    @cached_property
    def answers(self) -> float:
        return float(self.copies @ self.workload.layout.table_cells + len(self.query_variances))

    @cached_property
    def table_rmse(self) -> np.ndarray:
        layout = self.workload.layout
        return np.sqrt(self.errors.table_variances(layout) / layout.table_cells)

    @property
    def margins(self) -> np.ndarray:
        """Give each table's 95% margin: its widest against a target, and else its typical one."""
        has_targets = self.problem.spec.has_targets
        stderr = (
            np.sqrt(self.problem.peak_variances(self.errors)) if has_targets else self.table_rmse
        )
        return self.problem.critical_value * stderr

    @property
    def rmse(self) -> float:
        squares = self.copies @ (self.workload.layout.table_cells * self.table_rmse**2)
        return math.sqrt((squares + self.query_variances.sum()) / self.answers)

    def names(self, table: int | np.integer) -> tuple[str, ...]:
        return self.problem.spec.names(self.workload.layout.axes_of(table))
