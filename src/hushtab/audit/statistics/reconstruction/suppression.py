"""Suppressed cells that the totals and the other tables give away.

Tables must agree wherever they share a marginal. A cell is given away if linear programming leaves
it only one whole number.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from hushtab.audit.readers.published_tables import PublishedTables
from hushtab.errors import DataError
from hushtab.support import progress

_SLACK = 1e-6
_INFEASIBLE = 2


@dataclass(frozen=True, eq=False)
class GivenAway:
    """The suppressed cells that can be worked out from the others.

    `tables` has them filled in, `cells` lists them, and `untried` counts those left when time ran
    out.
    """

    tables: PublishedTables
    cells: pd.DataFrame
    untried: int = 0


def with_zeros_shown(seen: PublishedTables, true: np.ndarray) -> PublishedTables:
    """Take each suppressed cell to be at least 1, if the tables show their zeros and hide none."""
    if seen.suppressed is None or seen.noise.any():
        return seen
    if (seen.high[~seen.suppressed] == 0).any() and true[seen.suppressed].all():
        return replace(seen, low=np.maximum(seen.low, seen.suppressed))
    return seen


def given_away(seen: PublishedTables, seconds: float) -> GivenAway:
    """Work out every suppressed cell that has only one possible value, within the time limit."""
    if seen.suppressed is None or not seen.suppressed.any() or seen.noise.any():
        return GivenAway(seen, _listed(seen, np.empty(0, int)))
    deadline = time.monotonic() + seconds
    low, high = seen.low.copy(), seen.high.copy()
    untried = 0
    with progress.step("Bounding suppressed cells", int(seen.suppressed.sum())) as advance:
        for cells, matrix, sums in _systems(seen):
            system = _System(matrix, sums, low[cells], high[cells])
            for at in np.flatnonzero(seen.suppressed[cells]).tolist():
                if time.monotonic() > deadline:
                    untried += 1
                elif (count := system.only_value(at)) is not None:
                    low[cells[at]] = high[cells[at]] = count
                advance(1)
    filled = replace(seen, low=low, high=high)
    return GivenAway(
        filled, _listed(filled, np.flatnonzero(seen.suppressed & (low == high))), untried
    )


def _systems(seen: PublishedTables) -> Iterator[tuple[np.ndarray, sparse.csr_array, np.ndarray]]:
    """Yield each group of uncertain cells that equations tie together, and those equations."""
    equations = _agreement(seen)
    is_open = seen.low < seen.high
    sums = -(equations @ np.where(is_open, 0, seen.low))
    cells = np.flatnonzero(is_open)
    equations = equations[:, cells]
    graph = sparse.block_array([[None, equations], [equations.T, None]])
    labels = sparse.csgraph.connected_components(abs(graph), directed=False)[1]
    order = np.argsort(labels, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        rows, columns = group[group < len(sums)], group[group >= len(sums)] - len(sums)
        if len(rows) and len(columns):
            yield cells[columns], equations[rows][:, columns], sums[rows]


def _agreement(seen: PublishedTables) -> sparse.csr_array:
    """Build the matrix of differences between tables' shared marginals, which must all be zero."""
    layout = seen.layout
    tables = [frozenset(layout.axes_of(at)) for at in range(len(layout))]
    blocks = [sparse.csr_array((1, layout.cells))]
    for shared in sorted({tuple(sorted(a & b)) for a, b in combinations(tables, 2)}):
        marginals = [
            _summing(seen, at, shared) for at, columns in enumerate(tables) if columns >= {*shared}
        ]
        marginals.sort(key=lambda matrix: matrix.nnz)
        blocks += [other - marginals[0] for other in marginals[1:]]
    return sparse.vstack(blocks, format="csr")


def _summing(seen: PublishedTables, table: int, shared: tuple[int, ...]) -> sparse.csr_array:
    layout, sizes = seen.layout, seen.spec.sizes
    axes, cells = layout.axes_of(table), np.arange(layout.table_cells[table])
    levels = np.unravel_index(cells, [sizes[at] for at in axes]) if axes else ()
    rows, count = np.zeros(len(cells), np.int64), 1
    for column in shared:
        rows, count = rows * sizes[column] + levels[axes.index(column)], count * sizes[column]
    entries = np.ones(len(cells)), (rows, cells + layout.offsets[table])
    return sparse.csr_array(entries, (count, layout.cells))


class _System:
    """Linear equations on some cells, and each cell's range over the solutions found so far."""

    def __init__(
        self, matrix: sparse.csr_array, sums: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        self._problem = {"A_eq": matrix, "b_eq": sums, "bounds": np.column_stack([low, high])}
        self._least, self._most = np.full(len(low), np.inf), np.full(len(low), -np.inf)

    def only_value(self, at: int) -> int | None:
        """Return a cell's value if only one whole number is possible, and otherwise None."""
        for sign in (1, -1):
            if self._has_room(at):
                return None
            found = optimize.linprog(sign * (np.arange(len(self._least)) == at), **self._problem)
            if found.status == _INFEASIBLE:
                raise DataError(
                    "The tables contradict each other: no counts give all their totals. If they "
                    "are rounded or noisy, say so with `rounded` or `noise`. If larger cells were "
                    "suppressed too, leave out `suppressed_below`."
                )
            if not found.success:  # it has no upper bound
                return None
            self._least, self._most = (
                np.minimum(self._least, found.x),
                np.maximum(self._most, found.x),
            )
        return None if self._has_room(at) else int(np.floor(self._most[at] + _SLACK))

    def _has_room(self, at: int) -> bool:
        return bool(np.floor(self._most[at] + _SLACK) > np.ceil(self._least[at] - _SLACK))


def _listed(seen: PublishedTables, cells: np.ndarray) -> pd.DataFrame:
    rows = [(*seen.name_of(cell), int(seen.low[cell])) for cell in cells.tolist()]
    return pd.DataFrame(rows, columns=["table", "cell", "count"]).drop_duplicates(ignore_index=True)
