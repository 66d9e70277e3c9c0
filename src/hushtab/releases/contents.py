"""What a release holds, and the figures for each cell that follow from it."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hushtab.inference.answers import Answers, critical_value
from hushtab.inference.approximation import Approximation
from hushtab.inference.domain import Domain
from hushtab.inference.possible import interior
from hushtab.mechanisms.base import Job
from hushtab.planning.risk import Promise
from hushtab.spec.layout import Layout, padded, plain_axes
from hushtab.spec.model import Spec, Terms, terms_of
from hushtab.spec.statements import Statement
from hushtab.spec.workload import Workload

FIGURES = ("count", "low", "high", "stderr")


@dataclass(frozen=True, eq=False)
class Contents:
    spec: Spec
    mechanism: str
    rho: Fraction
    answers: Answers
    created: str
    is_summary: bool = False

    @property
    def terms(self) -> Terms:
        terms = terms_of(self.spec)
        return terms.with_query_tables if self.answers.listed is None else terms

    @cached_property
    def job(self) -> Job:
        return Job(self.terms, self.rho, is_summary=self.is_summary)

    @property
    def domain(self) -> Domain:
        return self.job.domain

    @property
    def promise(self) -> Promise:
        privacy = self.terms.privacy
        if privacy.delta == 0 or self.mechanism == "laplace":
            return Promise(float(self.rho), math.sqrt(2 * self.rho))
        epsilon = None if privacy.epsilon is None else float(privacy.epsilon)
        return Promise(float(self.rho), epsilon, float(privacy.delta or 0))

    @property
    def critical_value(self) -> float:
        return critical_value(self.mechanism == "laplace" or self.terms.privacy.delta == 0)

    @cached_property
    def listed_starts(self) -> dict[str | None, int]:
        """Where each statement's answers start among the listed ones; under None, the matrix's."""
        return self._starts(self.terms.statements)

    @cached_property
    def sum_starts(self) -> dict[str | None, int]:
        """Where each statement's answers start among the sums that were measured apart."""
        return self._starts(self.terms.sums)

    def _starts(self, statements: tuple[Statement, ...]) -> dict[str | None, int]:
        starts: dict[str | None, int] = {}
        start = 0
        for statement in statements:
            starts.setdefault(statement.text, start)
            start += len(statement.totals) * math.prod(
                self.terms.sizes[c] for c in statement.groups
            )
        return starts | {None: start}

    @property
    def workload(self) -> Workload:
        """The tables that are listed. A summary answers its requested ones on demand."""
        return self.job.workload

    @property
    def table_count(self) -> int:
        return self.job.table_count

    @property
    def cell_count(self) -> int:
        if not self.is_summary:
            return self.workload.layout.cells
        return sum(request.count << request.order for request in self.terms.requests)

    @cached_property
    def _no_tables(self) -> Layout:
        return Layout(plain_axes(self.terms.sizes), padded([]))

    @cached_property
    def table_numbers(self) -> dict[frozenset[int], int]:
        layout = self.workload.layout
        return {frozenset(layout.axes_of(at)): at for at in range(len(layout))}

    def one_table(self, names: tuple[str, ...]) -> Layout:
        return self._no_tables.with_tables(padded([self.terms.table(names)]))

    def figures(self, tables: Layout) -> dict[str, np.ndarray]:
        """Each cell's count and 95% interval, and its standard error where that is known."""
        answers, count = self.answers, self.answers.counts.read(tables)
        if isinstance(answers.counts, Approximation):
            margin = answers.counts.margins(tables, self.critical_value)
            return {"count": count, "low": count - margin, "high": count + margin}
        if answers.errors is None:  # a model's cells have no valid interval
            return {
                "count": count,
                "low": np.full(count.shape, np.nan),
                "high": np.full(count.shape, np.nan),
            }
        stderr = np.sqrt(answers.errors.variances(tables))
        margin = self.critical_value * stderr
        if answers.unbiased is None:
            return {"count": count, "low": count - margin, "high": count + margin, "stderr": stderr}
        # The unbiased interval, less what no true count could be, stretched to hold the count.
        centre, possible = answers.unbiased.read(tables), interior(self.terms, tables) > 0
        low = np.clip(np.ceil(centre - margin), 0, np.floor(count))
        high = np.maximum(np.floor(centre + margin), np.ceil(count))
        return {
            "count": count,
            "low": (low * possible).astype(np.int64),
            "high": (high * possible).astype(np.int64),
        }

    def counts(self, tables: Layout) -> np.ndarray:
        if self.answers.unbiased is not None:
            self.answers.unbiased.read(tables)  # refuses a table that was never measured
        return self.answers.counts.read(tables)

    def table_rmse(self) -> np.ndarray | None:
        """The error of each requested table's unbiased counts, where it is known."""
        if self.answers.errors is None:
            return None
        layout = self.workload.layout
        return np.sqrt(self.answers.errors.table_variances(layout) / layout.table_cells)
