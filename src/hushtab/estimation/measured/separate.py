"""Tables measured one by one, which need not agree.

A marginal is summed from the least noisy table that holds it.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.estimation.algebra.domain import Domain, merged
from hushtab.estimation.algebra.query_weights import QueryWeights
from hushtab.estimation.base import Arrays, Errors, Estimate, require_shape
from hushtab.kernel.cells.layout import PAD, Layout
from hushtab.spec.checked import CheckedSpec


@dataclass(frozen=True, eq=False)
class SeparateErrors(Errors):
    """Every cell of measured table t has independent noise of variance `noise[t]`."""

    kind: ClassVar[str] = "separate errors"
    domain: Domain
    layout: Layout
    noise: np.ndarray

    def sources(self, tables: Layout) -> np.ndarray:
        """Find the measured table to read each of these from, or else raise SpecError."""
        found = self.holders(tables)
        self.domain.require_found(tables, np.flatnonzero(found == PAD))
        return found

    def holders(self, tables: Layout) -> np.ndarray:
        """Find each table if it was measured, or else the least noisy that holds it, or PAD."""
        carriers = self.domain.carriers(tables)
        found = self.layout.find_all(carriers)
        for table in np.flatnonzero(found == PAD):
            wanted = carriers[table][carriers[table] != PAD]
            serving = [finer for axis in wanted for finer in self.domain.at_or_below(axis)]
            holders = np.flatnonzero(np.isin(self.layout.tables, serving).sum(1) == len(wanted))
            if holders.size:
                found[table] = holders[(self.noise * self.layout.table_cells)[holders].argmin()]
        return found

    def summed(self, values: np.ndarray, source: int, table: tuple[int, ...]) -> np.ndarray:
        """Add up a measured table's values into a table that it holds."""
        wanted = [self.domain.factors[number].axis for number in self.domain.factors_of(table)]
        for place, at in reversed(list(enumerate(self.layout.axes_of(source)))):
            while at != PAD and at not in wanted:
                group_of = self.layout.axes[at].group_of
                at = self.layout.axes[at].parent
                values = merged(values, place, group_of, int(self.layout.sizes[at]))
            values = values.squeeze(place) if at == PAD else values
        return self.domain.added_up(values, table)

    def table_variances(self, tables: Layout) -> np.ndarray:
        """Sum the cells' variances, for each table."""
        sources = self.sources(tables)
        return self.noise[sources] * self.layout.table_cells[sources]

    def variances(self, tables: Layout) -> np.ndarray:
        """Compute the variance of each cell."""
        result = np.repeat(self.table_variances(tables) / tables.table_cells, tables.table_cells)
        for table, source in enumerate(self.sources(tables) if self.domain.has_families else ()):
            each = np.full(self.layout.sizes[list(self.layout.axes_of(source))], self.noise[source])
            tables.cut(result, table)[...] = self.summed(each, source, tables.axes_of(table))
        return result

    def covariances(self, table: Layout, query: QueryWeights) -> np.ndarray:
        """Compute the covariances of a query's totals, as [total, total, group]."""
        variances = self.variances(table)
        return np.array([query.totals(weights * variances) for weights in query.weights])

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {"columns": self.domain.column_of[self.layout.tables], "noise": self.noise}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the errors again from their arrays."""
        domain = Domain(spec)
        layout = domain.layout_of(arrays["columns"])
        return cls(domain, layout, require_shape(arrays["noise"], len(layout)))


@dataclass(frozen=True, eq=False)
class SeparateTables(Estimate):
    """The noisy counts of tables that were measured one by one, flat, with their errors."""

    kind: ClassVar[str] = "separate tables"
    errors: SeparateErrors
    values: np.ndarray

    def read(self, tables: Layout) -> np.ndarray:
        """Return each table as it was measured, or else sum it from one that holds it."""
        domain = self.errors.domain
        measured = self.errors.layout
        direct = measured.find_all(domain.carriers(tables)) != PAD
        if direct.all():
            return domain.read(measured, self.values, tables)
        result = np.empty(tables.cells)
        rest = np.flatnonzero(~direct)
        if direct.any():
            counts = self.read(tables.with_tables(tables.tables[direct]))
            result[tables.cells_of(np.flatnonzero(direct))] = counts
        sources = self.errors.sources(tables.with_tables(tables.tables[rest]))
        for table, source in zip(rest, sources, strict=True):
            marginal = self.errors.summed(
                measured.cut(self.values, source), source, tables.axes_of(table)
            )
            tables.cut(result, table)[...] = marginal
        return result

    def supports(self, tables: Layout) -> np.ndarray:
        """Say, for each table, whether a measured one holds it."""
        return self.errors.holders(tables) != PAD

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {**self.errors.arrays(), "values": self.values}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the tables again from their arrays."""
        errors = SeparateErrors.restore(spec, arrays)
        return cls(errors, require_shape(arrays["values"], errors.layout.cells))
