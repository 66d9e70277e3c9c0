"""The axes that measurements use, and how a requested table is read off them.

Nested columns form a family, and all are functions of its finest column. Those that refine one
another in turn (state, county, tract) become a chain of axes. A measured table has at most one
axis of each family, and any other columns of that family are read from it by adding up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushtab.errors import SpecError
from hushtab.kernel.cells.layout import PAD, Axis, Layout, ascending, plain_axes
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.structure.records import PossibleRecords


@dataclass(frozen=True, eq=False)
class Factor:
    """The columns of a table that are nested in each other, and the one axis that gives them all.

    Position i of `axis` falls in cell `cell_of[i]` of the table of `columns`, which has `cells`.
    """

    columns: tuple[int, ...]
    axis: int
    cells: int
    cell_of: np.ndarray | None  # None where the axis is itself the one column


class Domain:
    """The axes on which a spec's columns are measured, and how to add them up into its tables."""

    def __init__(self, spec: CheckedSpec, nested: bool = True) -> None:
        self.spec = spec
        self.columns = plain_axes(spec.sizes)
        records = spec.records if nested else PossibleRecords(spec.sizes, (), ())
        self.finest = records.finest
        self.from_finest = records.from_finest
        self.coarser_levels = records.coarser_levels
        families: dict[int, list[int]] = {}
        for column, finest in enumerate(self.finest.tolist()):
            families.setdefault(finest, []).append(column)
        axes: list[Axis] = []
        self._chains = {
            finest: self._add_chain(finest, members, axes) for finest, members in families.items()
        }
        self.axes = tuple(axes)
        self.has_families = len(families) < len(spec.sizes)
        self.factors: list[Factor] = []
        self._factor_numbers: dict[tuple[int, ...], int] = {}
        for column in range(len(spec.sizes)):  # so that factor i is column i
            self.factor_number((column,))

    def _add_chain(self, finest: int, members: list[int], axes: list[Axis]) -> range:
        """Append the axes of one family of nested columns, coarsest first. Return their numbers.

        It prefers the levels of the geography's first hierarchy, and then columns with more levels.
        """
        chain = [finest]
        links = []
        first = [column for column in reversed(self.spec.hierarchy) if column in members]
        for column in first + sorted(members, key=lambda column: -self.spec.sizes[column]):
            link = self.coarser_levels(chain[-1], column)
            size = self.spec.sizes[column]
            if column not in chain and link is not None and len(np.unique(link)) == size:
                chain.append(column)
                links.append(link)
        axes.append(Axis(chain[-1], self.spec.sizes[chain[-1]]))
        for column, link in zip(chain[-2::-1], links[::-1], strict=True):
            axes.append(Axis(column, self.spec.sizes[column], None, len(axes) - 1, link))
        return range(len(axes) - len(chain), len(axes))

    def level_map(self, fine: int, coarse: int) -> np.ndarray:
        """Map each level of column `fine` to the level of `coarse` that contains it."""
        link = self.coarser_levels(fine, coarse)
        assert link is not None
        return link

    def factor_number(self, columns: tuple[int, ...]) -> int:
        """Return the index in `factors` of these nested columns, adding them if they are new."""
        if columns not in self._factor_numbers:
            self._factor_numbers[columns] = len(self.factors)
            self.factors.append(self._factor(columns))
        return self._factor_numbers[columns]

    def _factor(self, columns: tuple[int, ...]) -> Factor:
        shape = [self.spec.sizes[column] for column in columns]
        for axis in self._chains[self.finest[columns[0]]]:
            if columns == (self.axes[axis].column,):
                return Factor(columns, axis, shape[0], None)
            links = [self.coarser_levels(self.axes[axis].column, column) for column in columns]
            known = [link for link in links if link is not None]
            if len(known) == len(links):
                cell_of = np.asarray(np.ravel_multi_index(known, shape))
                return Factor(columns, axis, math.prod(shape), cell_of)
        raise AssertionError("the finest column determines its whole family")

    def factors_of(self, table: Sequence[int]) -> list[int]:
        """Group a table's columns by family, and list those factors' indices in order of axis."""
        by_family: dict[int, tuple[int, ...]] = {}
        for column in table:
            by_family[self.finest[column]] = (*by_family.get(self.finest[column], ()), column)
        numbers = [self.factor_number(columns) for columns in by_family.values()]
        return sorted(numbers, key=lambda number: self.factors[number].axis)

    def factor_rows(self, tables: Layout) -> np.ndarray:
        """Apply `factors_of` to every table. Each gets a row padded with PAD, in no set order."""
        if not self.has_families:
            return tables.tables
        rows = tables.tables.copy()
        families = ascending(np.append(self.finest, PAD)[rows])
        shared = (families[:, 1:] == families[:, :-1]) & (families[:, 1:] != PAD)
        for table in np.flatnonzero(shared.any(axis=1)):
            numbers = self.factors_of(tables.axes_of(table))
            rows[table] = numbers + [PAD] * (rows.shape[1] - len(numbers))
        return rows

    def carriers(self, tables: Layout) -> np.ndarray:
        """For each table, list the axes of the measured table that it is summed from."""
        rows = self.factor_rows(tables)
        axis_of = np.array([*(f.axis for f in self.factors), PAD]) if self.has_families else None
        return ascending(rows if axis_of is None else axis_of[rows])

    @cached_property
    def column_of(self) -> np.ndarray:
        """Each axis's column. A last entry of PAD lets padding map to itself."""
        return np.array([*(axis.column for axis in self.axes), PAD], np.int32)

    def layout_of(self, columns: np.ndarray) -> Layout:
        """Turn tables stored as rows of columns into a layout of axes. This undoes `column_of`."""
        axis_of = np.full(len(self.columns) + 1, PAD, np.int32)
        axis_of[self.column_of[:-1]] = np.arange(len(self.axes))
        return Layout(self.axes, axis_of[columns])

    def at_or_below(self, axis: int) -> range:
        """Return the numbers of an axis and of the finer axes that are nested in it."""
        return range(axis, self._chains[self.finest[self.axes[axis].column]].stop)

    def in_asked_order(self, values: np.ndarray, table: Sequence[int]) -> np.ndarray:
        """Turn one dimension for each factor into one for each column, as the table has them."""
        columns = [c for number in self.factors_of(table) for c in self.factors[number].columns]
        shaped = values.reshape([self.spec.sizes[column] for column in columns])
        return shaped.transpose([columns.index(column) for column in table])

    def read(self, source: Layout, values: np.ndarray, tables: Layout) -> np.ndarray:
        """Read the requested `tables` from the flat `values` of those measured, `source`."""
        carriers = self.carriers(tables)
        found = source.find_all(carriers)
        self.require_found(tables, np.flatnonzero(found == PAD))
        direct = (self.column_of[carriers] == tables.tables).all(axis=1)
        if direct.all():
            return source.take(values, found)
        result = np.empty(tables.cells, values.dtype)
        result[tables.cells_of(np.flatnonzero(direct))] = source.take(values, found[direct])
        for table in np.flatnonzero(~direct):
            carried = source.cut(values, found[table])
            tables.cut(result, table)[...] = self.added_up(carried, tables.axes_of(table))
        return result

    def added_up(self, carried: np.ndarray, table: Sequence[int]) -> np.ndarray:
        """Sum a measured table (see `carriers`) into the requested `table`, in its shape."""
        for place, number in enumerate(self.factors_of(table)):
            factor = self.factors[number]
            if factor.cell_of is not None:
                carried = merged(carried, place, factor.cell_of, factor.cells)
        return self.in_asked_order(carried, table)

    def require_found(self, tables: Layout, missing: np.ndarray) -> None:
        """Raise SpecError for the first of the `missing` tables, if there are any."""
        if missing.size:
            names = list(self.spec.names(tables.axes_of(missing[0])))
            raise SpecError(
                f"The table by {names} is not implied by the spec's tables. Ask for columns "
                "that one of them holds, or add it to the spec."
            )


def merged(values: np.ndarray, place: int, group_of: np.ndarray, groups: int) -> np.ndarray:
    """Sum `values` along dimension `place`, adding position i into group `group_of[i]`."""
    order = np.argsort(group_of, kind="stable")
    present, starts = np.unique(group_of[order], return_index=True)
    result = np.zeros((*values.shape[:place], groups, *values.shape[place + 1 :]), values.dtype)
    sums = np.add.reduceat(values.take(order, place), starts, axis=place)
    result[(slice(None),) * place + (present,)] = sums
    return result
