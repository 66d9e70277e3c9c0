"""Tables that agree with each other, held with all their margins, and their errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from hushtab.core.contrasts import contrast_of
from hushtab.inference.answers import Arrays, require_shape
from hushtab.inference.domain import Domain
from hushtab.inference.variance import Variance
from hushtab.spec.layout import Layout
from hushtab.spec.model import Terms


@dataclass(frozen=True, eq=False)
class ConsistentTables:
    kind: ClassVar[str] = "consistent tables"
    domain: Domain
    layout: Layout
    values: np.ndarray

    def read(self, tables: Layout) -> np.ndarray:
        return self.domain.read(self.layout, self.values, tables)

    def arrays(self) -> Arrays:
        return {"columns": self.domain.column_of[self.layout.tables], "values": self.values}

    @classmethod
    def restore(cls, terms: Terms, arrays: Arrays) -> Self:
        domain = Domain(terms)
        layout = domain.layout_of(arrays["columns"])
        return cls(domain, layout, require_shape(arrays["values"], layout.cells))


@dataclass(frozen=True, eq=False)
class ResidualErrors:
    kind: ClassVar[str] = "residual errors"
    variance: Variance
    residuals: Layout
    noise: np.ndarray

    def variances(self, tables: Layout) -> np.ndarray:
        return self.variance.of_cells(tables, self.residuals, self.noise)

    def table_variances(self, tables: Layout) -> np.ndarray:
        loads = self.variance.loads(tables)
        return loads.on_tables(self.noise[self.residuals.find_all(loads.residuals.tables)])

    def whitener(self, table: Layout) -> Callable[[np.ndarray], np.ndarray]:
        from hushtab.inference.residuals import Residuals

        own = self.variance.loads(table).residuals
        variances = np.repeat(self.noise[self.residuals.find_all(own.tables)], own.table_cells)
        shapes = np.concatenate([*(contrast_of(axis).noise_shape for axis in own.axes), [1]])
        for axes, positions in own.positions():
            variances *= shapes[own.axis_offsets[axes] + positions]
        algebra, top = Residuals(own), own.find_all(self.variance.domain.carriers(table))[0]

        def whiten(weights: np.ndarray) -> np.ndarray:
            spread = np.zeros(own.cells)
            spread[own.offsets[top] : own.offsets[top + 1]] = weights
            return algebra.pull_back(spread) * np.sqrt(variances)

        return whiten

    def arrays(self) -> Arrays:
        columns = self.variance.domain.column_of[self.residuals.tables]
        return {"columns": columns, "noise": self.noise}

    @classmethod
    def restore(cls, terms: Terms, arrays: Arrays) -> Self:
        domain = Domain(terms)
        layout = domain.layout_of(arrays["columns"])
        return cls(Variance(domain), layout, require_shape(arrays["noise"], len(layout)))
