"""The error that a mechanism's noise will put on each requested table."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushtab.cells.layout import padded
from hushtab.inference.base import Variances, critical_value
from hushtab.mechanisms.common.base import Problem, Mechanism
from hushtab.spec.workload import Workload


@dataclass(frozen=True, eq=False)
class Forecast:
    mechanism: Mechanism

    @property
    def problem(self) -> Problem:
        return self.mechanism.problem

    @property
    def errors(self) -> Variances:
        assert self.mechanism.errors is not None
        return self.mechanism.errors

    @cached_property
    def workload(self) -> Workload:
        """For a summary, one table stands for each request."""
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
        return float(
            self.copies @ self.workload.layout.table_cells + len(self.mechanism.query_variances)
        )

    @cached_property
    def table_rmse(self) -> np.ndarray:
        layout = self.workload.layout
        return np.sqrt(self.errors.table_variances(layout) / layout.table_cells)

    @property
    def margins(self) -> np.ndarray:
        """At 95%. Against a target it is the table's widest, and otherwise its typical one."""
        has_targets = self.problem.spec.has_targets
        stderr = (
            np.sqrt(self.problem.peak_variances(self.errors)) if has_targets else self.table_rmse
        )
        return critical_value(self.problem.is_pure) * stderr

    @property
    def rmse(self) -> float:
        squares = self.copies @ (self.workload.layout.table_cells * self.table_rmse**2)
        return math.sqrt((squares + self.mechanism.query_variances.sum()) / self.answers)

    def names(self, table: int | np.integer) -> tuple[str, ...]:
        return self.problem.spec.names(self.workload.layout.axes_of(table))
