"""Converting between consistent tables and their residuals, which are orthogonal.

A table's residual is what is left once it is centred along every axis: its highest-order
interaction, as in analysis of variance. The layout of tables must be closed: with each table, it
holds every table made by coarsening or dropping an axis.
"""

from functools import cached_property

import numpy as np

from hushtab.estimation.algebra.parities import orders_of
from hushtab.kernel.cells.centring import centre
from hushtab.kernel.cells.layout import PAD, Layout, ascending
from hushtab.support.compiled import compiled


class Residuals:
    """Converts between tables and their interaction terms. `layout` must hold every marginal."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._share = np.concatenate([1 / axis.group_size for axis in layout.axes])
        self._ones = np.ones_like(self._share)

    @cached_property
    def _steps(self) -> np.ndarray:
        """A row for each axis of each table, linking it to the table one step coarser there.

        In order of axis, each step finds the coarser table ready, as in a fast Moebius transform.
        """
        layout = self.layout
        table, place = np.nonzero(layout.tables != PAD)
        order = np.argsort(layout.tables[table, place], kind="stable")
        table = table[order]
        place = place[order]
        axis = layout.tables[table, place]
        coarser = layout.tables[table]
        coarser[np.arange(len(table)), place] = np.array([a.parent for a in layout.axes])[axis]
        coarser = layout.find_all(ascending(coarser))
        outer = np.cumprod(layout.sizes[layout.tables], axis=1)[table, place]
        inner = layout.table_cells[table] // outer
        size = layout.sizes[axis]
        outer //= size
        groups = layout.table_cells[coarser] // (outer * inner)
        starts = [layout.offsets[table], layout.offsets[coarser], layout.axis_offsets[axis]]
        return np.column_stack([*starts, outer, size, groups, inner])

    def centre(self, values: np.ndarray, gain: np.ndarray | None = None) -> np.ndarray:
        """Centre each table along each axis, dividing out any gain, in place."""
        scale = self._ones if gain is None else 1 / gain
        centre(self.layout, values, scale, scale * self._share)
        return values

    def to_tables(self, residuals: np.ndarray) -> np.ndarray:
        """Turn centred residuals into the consistent tables that have them, in place."""
        spread(residuals, self._steps, self.layout.group_of, self._share)
        return residuals

    def marginals(self, tables: np.ndarray) -> np.ndarray:
        """Add to each table the marginals of all the tables that hold it, in place."""
        gather(tables, self._steps, self.layout.group_of, self._ones)
        return tables

    def rake(self, tables: np.ndarray, most_sweeps: int) -> float:
        """Scale positive tables in place to sum to their marginals. Return the largest gap."""
        fine = np.searchsorted(self.layout.offsets, self._steps[:, 0])
        order = np.lexsort((fine, -self.depths[fine]))
        starts = np.flatnonzero(np.diff(fine[order], prepend=-1, append=-1))
        return float(_rake(tables, self._steps[order], starts, self.layout.group_of, most_sweeps))

    def per_cell(self, weights: np.ndarray) -> np.ndarray:
        """Spread each table's weight over its cells, in a way that keeps the residuals orthogonal.

        It is spread evenly, except where nested groups have unequal sizes.
        """
        return np.repeat(weights / self.layout.table_cells, self.layout.table_cells) / self._even

    @cached_property
    def _even(self) -> np.ndarray:
        """The tables made by splitting a total of one evenly at each step to a finer table."""
        one = np.zeros(self.layout.cells)
        one[0] = 1
        return self.to_tables(one)

    @cached_property
    def orders(self) -> np.ndarray:
        """The number of axes of each table."""
        return orders_of(self.layout.tables)

    @cached_property
    def depths(self) -> np.ndarray:
        """The most coarsening steps that lead to each table from another. The widest have 0."""
        fine, coarse = np.searchsorted(self.layout.offsets, self._steps[:, :2]).T
        depths = np.zeros(len(self.layout), np.int64)
        while (depths[coarse] <= depths[fine]).any():
            np.maximum.at(depths, coarse, depths[fine] + 1)
        return depths

    def pull_back(self, tables: np.ndarray) -> np.ndarray:
        """Apply the transpose of `to_tables`, then `centre`, in place."""
        gather(tables, self._steps, self.layout.group_of, self._share)
        return self.centre(tables)


@compiled()
def spread(values: np.ndarray, steps: np.ndarray, group_of: np.ndarray, share: np.ndarray) -> None:
    """At each step, add a share of each coarse cell to the fine cells within it, in place."""
    for step in range(len(steps)):
        fine, coarse, first, outer, size, groups, inner = steps[step]
        for _ in range(outer):
            if inner == 1:
                for at in range(size):
                    values[fine + at] += share[first + at] * values[coarse + group_of[first + at]]
            else:
                for at in range(size):
                    target = values[fine + at * inner :]
                    source = values[coarse + group_of[first + at] * inner :]
                    part = share[first + at]
                    for i in range(inner):
                        target[i] += part * source[i]
            fine += size * inner
            coarse += groups * inner


@compiled()
def gather(values: np.ndarray, steps: np.ndarray, group_of: np.ndarray, share: np.ndarray) -> None:
    """Apply the transpose of `spread`: add shares of fine cells to coarse ones, in place."""
    for step in range(len(steps) - 1, -1, -1):
        fine, coarse, first, outer, size, groups, inner = steps[step]
        for _ in range(outer):
            if inner == 1:
                for at in range(size):
                    values[coarse + group_of[first + at]] += share[first + at] * values[fine + at]
            else:
                for at in range(size):
                    source = values[fine + at * inner :]
                    target = values[coarse + group_of[first + at] * inner :]
                    part = share[first + at]
                    for i in range(inner):
                        target[i] += part * source[i]
            fine += size * inner
            coarse += groups * inner


@compiled()
def _rake(
    values: np.ndarray, steps: np.ndarray, starts: np.ndarray, group_of: np.ndarray, sweeps: int
) -> float:
    """Rake each table until it sums to its marginals. Table t's steps begin at `starts[t]`."""
    largest = gap = 0.0
    for table in range(len(starts) - 1):
        for _ in range(sweeps):
            gap = 0.0
            for step in range(starts[table], starts[table + 1]):
                gap = max(gap, _scale(values, steps[step], group_of))
            if gap < 1e-4:
                break
        largest = max(largest, gap)
    return largest


@compiled()
def _scale(values: np.ndarray, step: np.ndarray, group_of: np.ndarray) -> float:
    """Scale fine cells to add up to the coarse ones. Return the largest gap before scaling."""
    fine, coarse, first, outer, size, groups, inner = step
    gap = 0.0
    sums = np.empty(groups * inner)
    for _ in range(outer):
        for i in range(len(sums)):
            sums[i] = 0
        for at in range(size):
            for i in range(inner):
                sums[group_of[first + at] * inner + i] += values[fine + at * inner + i]
        for i in range(len(sums)):
            gap = max(gap, abs(sums[i] - values[coarse + i]))
            sums[i] = values[coarse + i] / sums[i] if sums[i] > 1e-280 else 1.0
        for at in range(size):
            for i in range(inner):
                values[fine + at * inner + i] *= sums[group_of[first + at] * inner + i]
        fine += size * inner
        coarse += groups * inner
    return gap
