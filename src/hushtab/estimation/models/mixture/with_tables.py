"""Measured tables where there are any, and a model for the rest."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.query_weights import QueryWeights
from hushtab.estimation.base import Arrays, Estimate, WeightedRecords
from hushtab.estimation.measured.consistent import ConsistentTables
from hushtab.estimation.models.mixture.latent_class import Mixture
from hushtab.kernel.cells.layout import Layout, padded
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.sql.statements import Statement


@dataclass(frozen=True, eq=False)
class TablesWithModel(Estimate):
    """An estimate that reads from measured tables where it can, and from a model elsewhere."""

    kind: ClassVar[str] = "tables and mixture"
    tables: Estimate
    model: Estimate

    def read(self, tables: Layout) -> np.ndarray:
        """Read each table from the measurements if they imply it, and otherwise from the model."""
        result = np.empty(tables.cells)
        measured = self.tables.supports(tables)
        sources: list[tuple[Estimate, np.ndarray]] = [
            (self.tables, measured),
            (self.model, ~measured),
        ]
        for source, wanted in sources:
            if (chosen := np.flatnonzero(wanted)).size:
                result[tables.cells_of(chosen)] = source.read(
                    tables.with_tables(tables.tables[chosen])
                )
        return result

    def table_for(self, domain: Domain, statement: Statement) -> tuple[QueryWeights, np.ndarray]:
        """Take a query's table from the measurements if they imply it, or else from the model."""
        used = Layout(domain.columns, padded([statement.columns]))
        if used.cells <= limits.QUERY_CELLS and self.tables.supports(used)[0]:
            return self.tables.table_for(domain, statement)
        return self.model.table_for(domain, statement)

    def starting_records(self, total: int) -> WeightedRecords | None:
        """Draw records from the model."""
        return self.model.starting_records(total)

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {**self.tables.arrays(), **self.model.arrays()}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the estimate again from its arrays."""
        return cls(ConsistentTables.restore(spec, arrays), Mixture.restore(spec, arrays))
