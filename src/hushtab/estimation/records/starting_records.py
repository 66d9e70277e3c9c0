"""The records that row fitting starts from.

The random numbers are fixed, and only shuffle: all of this works on noisy values.
"""

import math
from collections.abc import Sequence

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.possible import interior, with_coarse_columns
from hushtab.estimation.base import WeightedRecords
from hushtab.kernel.cells.layout import PAD, Layout, apportioned, padded
from hushtab.spec.checked import CheckedSpec


def independent_rows(
    spec: CheckedSpec, layout: Layout, targets: np.ndarray, total: int
) -> WeightedRecords:
    """Make starting records that match each column's counts, with the columns independent."""
    rng = np.random.default_rng(0)
    weights = first_weights(total)
    singles = layout.find_all(padded([[column] for column in range(len(spec.sizes))]))
    codes = np.zeros((len(spec.sizes), len(weights)), np.int32)
    for finest in np.unique(spec.records.finest):
        shares = np.ones(spec.sizes[finest])
        known = np.flatnonzero((spec.records.finest == finest) & (singles != PAD))
        if known.size:
            column = max(known, key=spec.sizes.__getitem__)
            up = spec.records.from_finest[column]
            shares = np.maximum(layout.cut(targets, singles[column]), 0)[up] / np.bincount(up)[up]
        codes[finest] = rng.permutation(
            np.repeat(np.arange(len(shares)), apportioned(shares, len(weights)))
        )
    return WeightedRecords(with_coarse_columns(spec, codes), weights)


def joined_rows(
    domain: Domain, layout: Layout, targets: np.ndarray, weights: np.ndarray
) -> WeightedRecords:
    """Make starting records by rounding the largest table, and joining the others on to it.

    Each step takes the table that shares most with the columns filled in so far. So tables that
    form a tree are all met to within rounding. It begins with blank records of these `weights`.
    """
    spec = domain.spec
    records = _PartRecords(domain, weights)
    while True:
        shared_cells = records.known_sizes()[layout.tables].prod(axis=1)
        useful = np.flatnonzero(shared_cells < layout.table_cells)
        if not useful.size:
            break
        closest = useful[shared_cells[useful] == shared_cells[useful].max()]
        table = closest[layout.table_cells[closest].argmax()]
        records.join(layout.axes_of(table), layout.cut(targets, table).ravel())
    for finest in np.unique(domain.finest).tolist():
        if records.known.get(finest) != finest:  # no table tells its levels apart
            records.join([finest], np.zeros(spec.sizes[finest]))
    return WeightedRecords(with_coarse_columns(spec, records.codes), records.weights)


def first_weights(total: int) -> np.ndarray:
    """Split `total` rows evenly among the records that a search begins with."""
    records = total if total <= limits.SINGLE_ROW_RECORDS else limits.STARTING_RECORDS
    return apportioned(np.ones(records), total)


class _PartRecords:
    """Weighted records with only some columns filled in.

    A family of nested columns goes by its finest column. `known[family]` is the finest of them that
    is filled in, and `codes[family]` holds the levels of that one.
    """

    def __init__(self, domain: Domain, weights: np.ndarray) -> None:
        sizes = domain.spec.sizes
        self._domain = domain
        self._rng = np.random.default_rng(0)
        self.weights = weights
        self.known: dict[int, int] = {}
        self.codes = np.zeros((len(sizes), len(self.weights)), np.min_scalar_type(max(sizes)))

    def known_sizes(self) -> np.ndarray:
        """Count the groups of each column's levels that the records tell apart, then 1 for PAD."""
        sizes = np.array(self._domain.spec.sizes)
        by_family = np.ones(len(sizes), np.int64)
        by_family[list(self.known)] = sizes[list(self.known.values())]
        return np.append(np.minimum(sizes, by_family[self._domain.finest]), 1)

    def join(self, table: Sequence[int], targets: np.ndarray) -> None:
        """Fill in a table's other columns, splitting records so as to meet its flat targets."""
        spec = self._domain.spec
        record_groups, cell_groups = self._shared_cells(table)
        possible = interior(spec, Layout(self._domain.columns, padded([table]))) > 0
        last_resort = targets.min() - self.weights.sum() - 1
        cells, cell_ends = _rounded_by_group(
            np.where(possible, targets, last_resort),
            cell_groups,
            np.bincount(record_groups, self.weights, cell_groups.max() + 1),
        )
        # Line the rows up by group twice, as records and as cells, and cut wherever either ends.
        order = np.argsort(record_groups + self._rng.random(len(record_groups)) / 2)
        record_ends = np.cumsum(self.weights[order])
        ends = np.sort(np.concatenate([record_ends, cell_ends]), kind="stable")
        ends = ends[np.diff(ends, prepend=0) > 0]
        self.weights = np.diff(ends, prepend=0)
        self.codes = self.codes.take(order[np.searchsorted(record_ends, ends)], axis=1)
        rest = cells[np.searchsorted(cell_ends, ends)]
        for column in reversed(table):
            rest, levels = np.divmod(rest, spec.sizes[column])
            family = int(self._domain.finest[column])
            if family not in self.known or self._refines(column, self.known[family]):
                self.known[family] = column
                self.codes[family] = levels

    def _refines(self, column: int, other: int) -> bool:
        sizes = self._domain.spec.sizes
        return sizes[column] >= sizes[other]

    def _shared_cells(self, table: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Group the records, and the table's cells, by the columns that both have."""
        domain = self._domain
        shape = [domain.spec.sizes[column] for column in table]
        of_records = np.zeros(len(self.weights), np.int32)
        of_cells = np.zeros(shape, np.int32)
        for place, column in enumerate(table):
            family = int(domain.finest[column])
            if family in self.known:
                known = self.known[family]
                shared = known if self._refines(column, known) else column
                of_records *= domain.spec.sizes[shared]
                of_records += domain.level_map(known, shared)[self.codes[family]]
                of_cells *= domain.spec.sizes[shared]
                of_cells += domain.level_map(column, shared).reshape(
                    -1, *[1] * (len(shape) - place - 1)
                )
        return of_records, of_cells.reshape(math.prod(shape))


def _rounded_by_group(
    targets: np.ndarray, groups: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find whole counts near the targets, none negative, with these totals in each group.

    Returns the cells that may hold rows, in order of group, and the running sum of their counts.
    """
    cells = np.flatnonzero((totals > 0)[groups])
    while True:  # shift each group to its total, and drop the cells that fall to nothing
        group_of = groups[cells]
        shares = targets[cells]
        sizes = np.maximum(np.bincount(group_of, minlength=len(totals)), 1)
        shares += ((totals - np.bincount(group_of, shares, len(totals))) / sizes)[group_of]
        if (shares > 0).all():
            break
        cells = cells[shares > 0]
    order = np.argsort(group_of, kind="stable")
    return cells[order], np.cumsum(apportioned(shares[order], round(totals.sum())))
