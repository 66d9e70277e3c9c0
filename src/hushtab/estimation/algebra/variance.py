"""How the noise on each residual reaches the cells of each table.

A table is a sum of residuals, one for each way of coarsening or dropping its axes. The residuals
have independent noise, and each one's share of a cell's variance is a product over the axes.
Here a residual measured at cost rho has `noise` = max_rows^2 / (2 rho).
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

import numpy as np
import scipy

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra.domain import Domain, Factor
from hushtab.kernel.cells.layout import PAD, Layout, ascending, distinct_rows, padded, ramps
from hushtab.kernel.requests.contrasts import contrast_of


@dataclass(frozen=True, eq=False)
class Loads:
    """How much variance each residual adds to each table, as a sparse matrix.

    Unit noise on `residual[i]` adds `load[i]` to the summed variance of the cells of `table[i]`.
    """

    residuals: Layout
    table: np.ndarray
    residual: np.ndarray
    load: np.ndarray

    def on_tables(self, noise: np.ndarray) -> np.ndarray:
        """Compute each table's total variance, from each residual's noise."""
        return np.bincount(self.table, self.load * noise[self.residual])

    def on_residuals(self, weights: np.ndarray) -> np.ndarray:
        """Sum each residual's load over the tables, with these weights."""
        return np.bincount(self.residual, self.load * weights[self.table])


class Variance:
    """Works out the variance of tables from the noise on their residuals."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self._parts = cache(self._find_parts)
        self._options = lru_cache(maxsize=1)(self._find_options)  # the domain may gain factors

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle without the caches, which cannot be pickled."""
        return type(self), (self.domain,)

    def parts(self, number: int) -> list[tuple[int, np.ndarray]]:
        """Split the variance of one factor's cells by source, as (axis, variance of each cell).

        A factor is a table's columns from one nested family. The sources are its axis, each coarser
        axis, and the grand total, which is PAD.
        """
        return self._parts(self.domain.factors[number])

    def _find_parts(self, factor: Factor) -> list[tuple[int, np.ndarray]]:
        axis = self.domain.axes[factor.axis]
        if factor.cell_of is None and axis.parent == PAD:
            n = axis.size
            return [(factor.axis, np.full(n, (1 - 1 / n) ** 2)), (PAD, np.full(n, 1 / n**2))]

        def mapping(target: np.ndarray, size: int) -> "scipy.sparse.csr_array":
            entries = (np.ones(target.size), (np.arange(target.size), target))
            return scipy.sparse.csr_array(entries, shape=(target.size, size))

        cell_of = np.arange(axis.size) if factor.cell_of is None else factor.cell_of
        reach = mapping(cell_of, factor.cells).T  # from the current axis's positions to the cells
        parts = []
        at = factor.axis
        while at != PAD:
            axis = self.domain.axes[at]
            shape = contrast_of(axis).noise_shape
            group = mapping(axis.group_of, int(axis.group_of.max()) + 1)
            above = reach @ scipy.sparse.diags_array(1 / axis.group_size) @ group
            centred = reach.power(2) @ shape - above.power(2) @ (group.T @ shape)
            parts.append((at, np.maximum(centred, 0)))
            reach = above
            at = axis.parent
        return [*parts, (PAD, reach.toarray()[:, 0] ** 2)]

    def _find_options(self, factors: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sum the `parts` of these factors over their cells, in arrays with a last row for PAD."""
        parts = [*map(self.parts, range(factors)), [(PAD, np.ones(1))]]
        axes = np.full((len(parts), max(map(len, parts))), PAD, np.int32)
        totals = np.zeros(axes.shape)
        for number, options in enumerate(parts):
            for option, (axis, cells) in enumerate(options):
                axes[number, option] = axis
                totals[number, option] = cells.sum()
        return axes, totals, np.array([len(options) for options in parts])

    def loads(self, tables: Layout) -> Loads:
        """Find the residuals that the tables are made of, and the load of each on each table."""
        factors = self.domain.factor_rows(tables)
        axes, totals, choices = self._options(len(self.domain.factors))
        pairs = choices[factors].prod(axis=1, dtype=float).sum()
        if pairs > limits.SUBTABLES:
            raise SpecError(
                f"The tables have {pairs:,.0f} marginals between them, and the limit is "
                f"{limits.SUBTABLES:,}. Ask for fewer or narrower tables."
            )
        table = np.arange(len(tables))
        load = np.ones(len(tables))
        places: list[np.ndarray] = []
        for place in factors.T:
            copies = choices[place[table]]
            table = np.repeat(table, copies)
            option = ramps(copies)
            load = np.repeat(load, copies) * totals[place[table], option]
            places = [*(np.repeat(done, copies) for done in places), axes[place[table], option]]
        rows = ascending(np.column_stack(places))
        example, residual = distinct_rows(rows)
        return Loads(Layout(self.domain.axes, rows[example]), table, residual, load)

    def of_cells(self, tables: Layout, residuals: Layout, noise: np.ndarray) -> np.ndarray:
        """Compute each cell's variance, as a flat array, from the noise on these residuals."""
        loads = self.loads(tables)
        found = residuals.find_all(loads.residuals.tables)
        self.domain.require_found(tables, loads.table[found[loads.residual] == PAD])
        result = np.repeat(loads.on_tables(noise[found]) / tables.table_cells, tables.table_cells)
        if self.domain.has_families:  # only then can the cells of one table differ
            in_family = np.bincount(self.domain.finest)[self.domain.finest] > 1
            for table in np.flatnonzero(np.append(in_family, False)[tables.tables].any(axis=1)):
                tables.cut(result, table)[...] = self._uneven(
                    tables.axes_of(table), residuals, noise
                )
        return result

    def _uneven(self, table: tuple[int, ...], residuals: Layout, noise: np.ndarray) -> np.ndarray:
        parts = list(map(self.parts, self.domain.factors_of(table)))
        choices = list(product(*([axis for axis, _ in sources] for sources in parts)))
        total = noise[residuals.find_all(ascending(padded(choices)))].reshape([*map(len, parts)])
        # Each turns the first dimension into a last one, of the factor's cells.
        for sources in parts:
            total = np.tensordot(total, np.array([cells for _, cells in sources]), (0, 0))
        return self.domain.in_asked_order(total, table)
