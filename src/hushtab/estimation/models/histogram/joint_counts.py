"""A count for every possible record, for domains small enough to list."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.possible import with_coarse_columns
from hushtab.estimation.base import Arrays, JointEstimate, WeightedRecords, require_shape
from hushtab.kernel.cells.layout import Layout, apportioned
from hushtab.spec.checked import CheckedSpec


def is_small(spec: CheckedSpec) -> bool:
    """Say whether the spec's records are few enough to list."""
    return domain_size(spec) <= limits.EXPLICIT_DOMAIN


def domain_size(spec: CheckedSpec) -> int:
    """Count the combinations of levels of the finest columns, whether or not rules allow them."""
    return math.prod(spec.sizes[column] for column in np.unique(spec.records.finest))


@dataclass(frozen=True, eq=False)
class Histogram(JointEstimate):
    """A count for every possible record: `values` is the flattened table of all the columns.

    A column that another determines, as county does state, has no axis of its own.
    """

    kind: ClassVar[str] = "histogram"
    answers_any_count: ClassVar[bool] = True
    spec: CheckedSpec
    values: np.ndarray

    @cached_property
    def codes(self) -> np.ndarray:
        """Every record's levels, as [column, record]."""
        sizes = self.spec.sizes
        finest = np.unique(self.spec.records.finest)
        codes = np.zeros((len(sizes), len(self.values)), np.min_scalar_type(max(sizes)))
        rest = np.arange(len(self.values))
        for column in finest[::-1]:
            rest, codes[column] = np.divmod(rest, sizes[column])
        return with_coarse_columns(self.spec, codes)

    @cached_property
    def possible(self) -> np.ndarray:
        """Whether each record obeys the spec's rules on impossible combinations."""
        return ~np.any([np.zeros(len(self.values), bool), *self.spec.records.broken(self.codes)], 0)

    def cell_of(self, layout: Layout, table: int) -> np.ndarray:
        """Find each record's cell in one table."""
        cells = np.zeros(len(self.values), np.int32)
        for axis in (layout.axes[at] for at in layout.axes_of(table)):
            cells *= axis.size
            cells += (
                self.codes[axis.column] if axis.view is None else axis.view[self.codes[axis.column]]
            )
        return cells

    def read(self, tables: Layout) -> np.ndarray:
        """Add up the records' counts into the tables."""
        sizes = enumerate(tables.table_cells)
        return np.concatenate(
            [np.bincount(self.cell_of(tables, t), self.values, n) for t, n in sizes]
        )

    def starting_records(self, total: int) -> WeightedRecords:
        """Round the counts to whole records with this many rows."""
        copies = apportioned(self.values if self.values.any() else self.possible, total)
        return WeightedRecords(np.compress(copies > 0, self.codes, axis=1), copies[copies > 0])

    def arrays(self) -> Arrays:
        """Return the arrays from which `restore` rebuilds this."""
        return {"values": self.values}

    @classmethod
    def restore(cls, spec: CheckedSpec, arrays: Arrays) -> Self:
        """Make the estimate again from its arrays."""
        return cls(spec, require_shape(arrays["values"], domain_size(spec)))
