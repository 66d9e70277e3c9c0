"""What the true totals of separately measured tables must satisfy, whatever the data.

Two tables that add up the same rows are equal there. If one adds up only some of the other's rows,
or counts their distinct units, it is a part, and cannot be above its whole.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import scipy

from hushtab.estimation.algebra.agreement import cell_levels, equalities, groups_of
from hushtab.estimation.algebra.domain import Domain
from hushtab.spec.statistics.statistic import Filter

_MOST_CASES = 2**24  # cells times other levels, on which two filters are compared
_MOST_PAIRS = 2000  # of a table and a filter; past it, each is compared only with all the rows


@dataclass(frozen=True, eq=False)
class TableOfTotals:
    """A count or a sum in each cell of `by`, over the rows that meet `where`.

    A total with no variance cannot be moved.
    """

    by: tuple[int, ...]
    where: Filter
    totals: np.ndarray
    variances: np.ndarray
    counts_units: bool = False


class Relations:
    """The relations among tables of one value, as matrices on all their cells, end to end.

    The true totals x have `equal @ x == 0`. If the value is never negative, they also have
    `parts @ x <= wholes @ x`.
    """

    def __init__(self, domain: Domain, tables: Sequence[TableOfTotals]) -> None:
        self._domain = domain
        self._tables = tables
        self._levels = [cell_levels(domain, table.by) for table in tables]
        self.starts = np.cumsum([0, *(len(table.totals) for table in tables)])
        self._alike: dict[tuple[Filter, bool], list[int]] = {}
        for at, table in enumerate(tables):
            self._alike.setdefault((table.where, table.counts_units), []).append(at)
        none = scipy.sparse.csr_array((0, self.starts[-1]))
        equal, parts, wholes = [none, *self._among_alike()], [none], [none]
        for part, whole in self._pairs():
            if (found := self._compared(part, whole)) is None:
                continue
            sums, limits, is_exact = found
            if is_exact:
                equal.append(sums - limits)
            else:
                parts.append(sums)
                wholes.append(limits)
        self.equal, self.parts, self.wholes = (
            scipy.sparse.vstack(blocks, "csr") for blocks in (equal, parts, wholes)
        )

    def grand_totals(self) -> "scipy.sparse.csr_array":
        """Make a row that adds up each filter's rows, unless they are only ever in one cell."""
        rows = [scipy.sparse.csr_array((0, self.starts[-1]))]
        for (_, counts_units), alike in self._alike.items():
            at = max(alike, key=lambda at: len(self._tables[at].totals))
            if not counts_units and (cells := len(self._tables[at].totals)) > 1:
                rows.append(self._summing(at, np.zeros(cells, int), 1, np.ones(cells, bool)))
        return scipy.sparse.vstack(rows, "csr")

    def _among_alike(self) -> Iterator["scipy.sparse.csr_array"]:
        """Equate the shared marginals of tables that have one filter."""
        for (_, counts_units), alike in self._alike.items():
            if len(alike) > 1 and not counts_units:
                cells = [len(self._tables[at].totals) for at in alike]
                rows = equalities(self._domain, [self._tables[at].by for at in alike], cells)
                places = np.concatenate([np.arange(*self.starts[at : at + 2]) for at in alike])
                yield scipy.sparse.csr_array(
                    (rows.data, places[rows.indices], rows.indptr), (rows.shape[0], self.starts[-1])
                )

    def _pairs(self) -> Iterator[tuple[int, int]]:
        """Pair each table that may be a part with those that could limit it most closely."""
        parts = [at for at, t in enumerate(self._tables) if t.where.text or t.counts_units]
        is_many = len(parts) * len(self._alike) > _MOST_PAIRS
        for at, ((where, counts_units), alike) in product(parts, self._alike.items()):
            part = self._tables[at]
            if counts_units > part.counts_units or (is_many and (where.text or counts_units)):
                continue
            if counts_units:  # these do not add up, so no table of them stands for another
                yield from ((at, other) for other in alike if other != at)
            elif at not in alike:
                used = {*self._levels[at], *part.where.columns}
                sharing = {frozenset(used & set(self._levels[other])): other for other in alike}
                for shared, other in sharing.items():
                    if not any(shared < wider for wider in sharing):
                        yield at, other

    def _compared(self, at: int, other: int) -> tuple[Any, Any, bool] | None:
        """Add up a part and its whole into the groups that they share. Say if they are equal."""
        part, whole = self._tables[at], self._tables[other]
        cells = len(whole.totals)
        overlap = _overlap(self._domain, part.where, whole.where, self._levels[other], cells)
        if overlap is None:
            return None
        touched, is_exact = overlap
        shared = sorted(set(self._levels[at]) & set(self._levels[other]))
        groups = [
            groups_of(self._domain, self._levels[table], shared, len(self._tables[table].totals))
            for table in (at, other)
        ]
        found, numbers = np.unique(np.concatenate(groups), return_inverse=True)
        of_part, of_whole = numbers[:-cells], numbers[-cells:]
        limits = self._summing(other, of_whole, len(found), touched)
        every = np.ones(len(of_part), bool)
        if whole.counts_units:  # a unit may be in several of the part's cells, so each is limited
            each = self._summing(at, np.arange(len(every)), len(every), every)
            return each, limits[of_part], False
        is_exact &= not part.counts_units and bool(whole.variances.any())
        return self._summing(at, of_part, len(found), every), limits, is_exact

    def _summing(
        self, at: int, group_of: np.ndarray, groups: int, kept: np.ndarray
    ) -> "scipy.sparse.csr_array":
        places = group_of[kept], self.starts[at] + np.flatnonzero(kept)
        return scipy.sparse.csr_array((np.ones(kept.sum()), places), (groups, self.starts[-1]))


def keep_same_rows(domain: Domain, first: Filter, second: Filter) -> bool:
    """Say whether two filters surely keep the same rows, however they are spelt."""
    overlap = _overlap(domain, first, second, {}, 1)
    return overlap is not None and overlap[1]


def _overlap(
    domain: Domain, part: Filter, whole: Filter, levels: dict[int, np.ndarray], cells: int
) -> tuple[np.ndarray, bool] | None:
    """Mark the cells of a table, filtered by `whole`, that can hold rows which meet `part`.

    Also say whether those cells hold no other rows. Give None if `part` keeps a row that `whole`
    does not, or if there are too many cases to tell.
    """
    if part == whole:
        return np.ones(cells, bool), True
    columns = sorted({*part.columns, *whole.columns} - set(levels))
    amounts = _telling_amounts(part, whole)
    axes = [*(np.arange(domain.spec.sizes[at]) for at in columns), *amounts.values()]
    cases = math.prod(map(len, axes))
    if cells * cases > _MOST_CASES:
        return None if whole.text else (np.ones(cells, bool), False)
    grid = [axis.reshape(1, -1) for axis in np.meshgrid(*axes, indexing="ij")]
    codes = dict(zip(columns, grid, strict=False))
    codes |= {at: of_cells[:, None] for at, of_cells in levels.items()}
    values: Any = dict(zip(amounts, grid[len(columns) :], strict=True))
    wanted, held = (
        np.broadcast_to(where.condition.holds(codes, values), (cells, cases))
        for where in (part, whole)
    )
    if (wanted & ~held).any():
        return None
    touched = wanted.sum(axis=1) > 0
    return touched, bool((wanted == held)[touched].all())


def _telling_amounts(*filters: Filter) -> dict[int, np.ndarray]:
    """List, for each amount that is tested, a blank and a value on each side of every threshold."""
    ends: dict[int, list[float]] = {}
    for leaf in (leaf for where in filters for leaf in where.condition.leaves()):
        if leaf.test is not None:
            ends.setdefault(leaf.test.amount, [0.0]).extend(np.ravel(leaf.test.ranges))
    return {
        amount: np.unique([np.nan, *found, *np.nextafter(found, [[-np.inf], [np.inf]]).ravel()])
        for amount, found in ends.items()
    }
