"""Tables measured one by one. They need not agree; a margin comes from the best that holds it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hushtab.inference.answers import Arrays, require_shape
from hushtab.inference.domain import Domain
from hushtab.spec.layout import PAD, Layout, ascending, plain_axes
from hushtab.spec.model import Terms


@dataclass(frozen=True, eq=False)
class SeparateErrors:
    """Every cell of measured table t has independent noise of variance `noise[t]`."""

    kind: ClassVar[str] = "separate errors"
    terms: Terms
    layout: Layout
    noise: np.ndarray

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.terms, nested=False)

    def sources(self, tables: Layout) -> np.ndarray:
        """For each table, itself if it was measured, or else the least noisy one that holds it."""
        found = self.layout.find_all(ascending(tables.tables))
        for table in np.flatnonzero(found == PAD):
            wanted = tables.axes_of(table)
            holders = np.flatnonzero(np.isin(self.layout.tables, wanted).sum(1) == len(wanted))
            if holders.size:
                found[table] = holders[(self.noise * self.layout.table_cells)[holders].argmin()]
        self.domain.require_found(tables, np.flatnonzero(found == PAD))
        return found

    def table_variances(self, tables: Layout) -> np.ndarray:
        sources = self.sources(tables)
        return self.noise[sources] * self.layout.table_cells[sources]

    def variances(self, tables: Layout) -> np.ndarray:
        return np.repeat(self.table_variances(tables) / tables.table_cells, tables.table_cells)

    def arrays(self) -> Arrays:
        return {"columns": self.layout.tables, "noise": self.noise}

    @classmethod
    def restore(cls, terms: Terms, arrays: Arrays) -> Self:
        layout = Layout(plain_axes(terms.sizes), arrays["columns"])
        return cls(terms, layout, require_shape(arrays["noise"], len(layout)))


@dataclass(frozen=True, eq=False)
class SeparateTables:
    kind: ClassVar[str] = "separate tables"
    errors: SeparateErrors
    values: np.ndarray

    def read(self, tables: Layout) -> np.ndarray:
        measured, sources = self.errors.layout, self.errors.sources(tables)
        if (measured.find_all(ascending(tables.tables)) != PAD).all():
            return self.errors.domain.read(measured, self.values, tables)
        result = np.empty(tables.cells)
        for table, source in enumerate(sources):
            held = measured.axes_of(source)
            kept = [held.index(column) for column in tables.axes_of(table)]
            margin = np.einsum(measured.cut(self.values, source), list(range(len(held))), kept)
            tables.cut(result, table)[...] = margin
        return result

    def arrays(self) -> Arrays:
        return {**self.errors.arrays(), "values": self.values}

    @classmethod
    def restore(cls, terms: Terms, arrays: Arrays) -> Self:
        errors = SeparateErrors.restore(terms, arrays)
        return cls(errors, require_shape(arrays["values"], errors.layout.cells))
