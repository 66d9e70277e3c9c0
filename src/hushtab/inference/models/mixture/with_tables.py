"""Measured tables where there are any, and a model for the rest."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.cells.layout import PAD, Layout
from hushtab.inference.base import Arrays, Estimate
from hushtab.inference.measured.consistent import ConsistentTables
from hushtab.inference.models.mixture.model import Mixture
from hushtab.inference.records.weighted import WeightedRecords
from hushtab.spec.model import CheckedSpec


@dataclass(frozen=True, eq=False)
class TablesWithModel:
    kind: ClassVar[str] = "tables and mixture"
    tables: ConsistentTables
    model: Mixture

    def holds(self, tables: Layout) -> np.ndarray:
        return self.tables.layout.find_all(self.tables.domain.carriers(tables)) != PAD

    def read(self, tables: Layout) -> np.ndarray:
        result, held = np.empty(tables.cells), self.holds(tables)
        sources: list[tuple[Estimate, np.ndarray]] = [(self.tables, held), (self.model, ~held)]
        for source, wanted in sources:
            if (own := np.flatnonzero(wanted)).size:
                result[tables.cells_of(own)] = source.read(tables.with_tables(tables.tables[own]))
        return result

    def rounded(self, total: int) -> WeightedRecords:
        return self.model.rounded(total)

    def arrays(self) -> Arrays:
        return {**self.tables.arrays(), **self.model.arrays()}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        return cls(ConsistentTables.restore(spec, arrays), Mixture.restore(spec, arrays))
