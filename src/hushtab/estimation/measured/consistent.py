"""Tables that agree with each other, held with all their marginals, and their errors."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.estimation.algebra.covariance import residual_covariances
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.query_weights import QueryWeights
from hushtab.estimation.algebra.variance import Variance
from hushtab.estimation.base import Arrays, Errors, Estimate, require_shape
from hushtab.kernel.cells.layout import PAD, Layout
from hushtab.spec.checked import CheckedSpec


@dataclass(frozen=True, eq=False)
class ConsistentTables(Estimate):
    """Tables that agree with each other. `values` is flat, and holds every marginal too."""

    kind: ClassVar[str] = "consistent tables"
    domain: Domain
    layout: Layout
    values: np.ndarray

    def read(self, tables: Layout) -> np.ndarray:
        """Return the tables' counts, or raise SpecError for one that was not measured."""
        return self.domain.read(self.layout, self.values, tables)

    def supports(self, tables: Layout) -> np.ndarray:
        """Say, for each table, whether a measured one implies it."""
        return self.layout.find_all(self.domain.carriers(tables)) != PAD

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {"columns": self.domain.column_of[self.layout.tables], "values": self.values}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the tables again from their arrays."""
        domain = Domain(spec)
        layout = domain.layout_of(arrays["columns"])
        return cls(domain, layout, require_shape(arrays["values"], layout.cells))


class WholeTables(ConsistentTables):
    """Consistent tables whose counts are whole, and not negative."""

    kind: ClassVar[str] = "whole tables"
    is_whole: ClassVar[bool] = True


@dataclass(frozen=True, eq=False)
class ResidualErrors(Errors):
    """The errors of tables that are sums of interaction terms with independent noise."""

    kind: ClassVar[str] = "residual errors"
    treats_levels_alike: ClassVar[bool] = True
    variance: Variance
    residuals: Layout
    noise: np.ndarray

    def variances(self, tables: Layout) -> np.ndarray:
        """Compute the variance of each cell."""
        return self.variance.of_cells(tables, self.residuals, self.noise)

    def table_variances(self, tables: Layout) -> np.ndarray:
        """Sum the cells' variances, for each table."""
        loads = self.variance.loads(tables)
        return loads.on_tables(self.noise[self.residuals.find_all(loads.residuals.tables)])

    def covariances(self, table: Layout, query: QueryWeights) -> np.ndarray:
        """Compute the covariances of a query's totals, as [total, total, group]."""
        carriers = [axis for axis in self.variance.domain.carriers(table)[0] if axis != PAD]
        return residual_covariances(
            self.residuals, self.noise, carriers, query.group_of, query.weights, query.groups
        )

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        columns = self.variance.domain.column_of[self.residuals.tables]
        return {"columns": columns, "noise": self.noise}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the errors again from their arrays."""
        domain = Domain(spec)
        layout = domain.layout_of(arrays["columns"])
        return cls(Variance(domain), layout, require_shape(arrays["noise"], len(layout)))
