"""Making the tables of nested areas top down: each parent's counts are split among its children.

An area's children (a family) do not depend on other families, so the work is in proportion to the
cells, and runs in pieces. It uses only noisy values, and its random numbers only break ties.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.domain import merged
from hushtab.estimation.areas.order import AreaOrder, Level, Table, TableStep
from hushtab.estimation.areas.shrinking import NoisyCells, Prior
from hushtab.estimation.areas.splitting import Split, Sums
from hushtab.estimation.base import Estimate, Variances
from hushtab.kernel.cells.layout import Layout, padded
from hushtab.support import progress, workers

_MOST_SAMPLED = 4  # pieces' worth of families, from which a prior is learned


@dataclass(frozen=True, eq=False)
class Guide:
    """The estimate that the tables should stay near: `scale` times `counts`.

    If the counts' `errors` are given, small noisy cells are first shrunk by empirical Bayes. With
    `keeps_invariants`, the totals that the spec declares exact are met.
    """

    counts: Estimate
    errors: Variances | None = None
    scale: float = 1
    keeps_invariants: bool = True


@dataclass(frozen=True, eq=False)
class _Families:
    """The noisy table of some parents' child areas, as [child, cell], and the sums it must meet.

    `above` is the parents' table, as [parent, cell], or None at the root. `within` has a pair for
    each finished marginal of the children's table: each cell's index in it, and its counts.
    """

    counts: np.ndarray
    variances: np.ndarray | None
    allowed: np.ndarray
    parents: np.ndarray
    above: np.ndarray | None
    within: Sequence[tuple[np.ndarray, np.ndarray]]

    def of(self, children: np.ndarray) -> "_Families":
        """Keep only these children, which must include all of their siblings."""
        parents, numbers = np.unique(self.parents[children], return_inverse=True)
        return _Families(
            self.counts[children],
            None if self.variances is None else self.variances[children],
            self.allowed[children],
            numbers,
            None if self.above is None else self.above[parents],
            [(places, table[children]) for places, table in self.within],
        )

    def split(self) -> Split:
        """Express the sums as constraints on flat cells. A lone kind serves as rows and columns."""
        children, cells = self.counts.shape
        sums = [
            Sums((np.arange(children)[:, None] * table.shape[1] + places).ravel(), table.ravel())
            for places, table in self.within
        ]
        if self.above is not None:
            columns = (self.parents[:, None] * cells + np.arange(cells)).ravel()
            sums.insert(0, Sums(columns, self.above.ravel()))
        if self.above is None or not self.within:
            sums.insert(0, sums[0])
        return Split(sums[0], sums[1], sums[2:], self.allowed.ravel())

    def noisy(self, split: Split) -> NoisyCells:
        """Return the cells, flat, with their variances and the counts that their sums predict."""
        assert self.variances is not None
        return NoisyCells(self.counts.ravel(), self.variances.ravel(), split.expected())


def _shared_out(prior: Prior | None, whole: bool, families: _Families) -> np.ndarray:
    split = families.split()
    if prior is None:
        counts = split.nearest(families.counts.ravel(), np.ones(families.counts.size))
    else:
        counts = split.nearest(*prior.shrunk(families.noisy(split)))
    return (split.rounded(counts) if whole else counts).reshape(families.counts.shape)


class Descent:
    """Makes the tables of nested areas, from the largest areas to the smallest.

    `top` has the tables of any levels above those in `order`, and `total` is the root's count. With
    `whole`, the counts are integers.
    """

    def __init__(
        self, order: AreaOrder, guide: Guide, top: Estimate | None, total: float, whole: bool
    ) -> None:
        self._domain = order.domain
        self._records = order.domain.spec.records
        self._guide = guide
        self._top = top
        self._total = total
        self._whole = whole
        self._type = np.int64 if whole else np.float64
        self._final: dict[Table, dict[Table, np.ndarray]] = {}  # by area, and then by attributes
        steps = [(level, step) for level in order.levels for step in level.steps]
        cells = sum(self._cells(level.area + step.attributes) for level, step in steps)
        with progress.step("Fitting areas", cells) as self._advance:
            for level in order.levels:
                self._make(level)

    def read(self, tables: Layout) -> np.ndarray:
        """Read tables as one flat array. Each must be a marginal of one that was made."""
        values = np.empty(tables.cells, self._type)
        for at in range(len(tables)):
            columns = self._domain.column_of[list(tables.axes_of(at))].tolist()
            area = next((made for made in self._final if made and made[0] in columns), ())
            attributes = tuple(column for column in columns if column not in area)
            order = area + attributes
            table = self.table(area, attributes).reshape([self._records.sizes[c] for c in order])
            tables.cut(values, at)[...] = table.transpose([order.index(c) for c in columns])
        return values

    def _cells(self, table: Table) -> int:
        return math.prod(self._records.sizes[column] for column in table)

    def _layout(self, table: Table) -> Layout:
        return Layout(self._domain.columns, padded([table]))

    def table(self, area: Table, attributes: Table) -> np.ndarray:
        """Return a finished table as [area, cell], summed from the smallest one that holds it."""
        if area not in self._final:
            assert self._top is not None
            counts = self._top.read(self._layout(area + attributes))
            return counts.reshape(self._cells(area), -1).astype(self._type)
        made = self._final[area]
        if attributes in made:
            return made[attributes]
        holders = [
            table for table in made if self._records.implied_by(table).issuperset(attributes)
        ]
        holder = min(holders, key=self._cells)
        places = self._records.cells_within(holder, attributes)
        return merged(made[holder], 1, places, self._cells(attributes))

    def _make(self, level: Level) -> None:
        self._final[level.area] = {}
        guides: dict[Table, np.ndarray] = {}
        for step in level.steps:
            within = [
                guides[marginal] if marginal in guides else self.table(level.area, marginal)
                for marginal in step.within
            ]
            table = self._step(level, step, within)
            if step.final:
                self._final[level.area][step.attributes] = table
                guides.clear()
            else:
                guides[step.attributes] = table

    def _step(self, level: Level, step: TableStep, within: list[np.ndarray]) -> np.ndarray:
        table = level.area + step.attributes
        shape = len(level.parents), self._cells(step.attributes)
        if not table:
            return np.full(shape, self._total, self._type)
        if step.invariant is not None and self._guide.keeps_invariants:
            self._advance(math.prod(shape))
            return step.invariant.summed(self._records, table).reshape(shape).astype(self._type)
        layout = self._layout(table)
        errors = self._guide.errors
        is_ruled = bool(self._domain.spec.rules)
        places = [self._records.cells_within(step.attributes, marginal) for marginal in step.within]
        families = _Families(
            self._guide.counts.read(layout).reshape(shape) * float(self._guide.scale),
            None if errors is None else errors.variances(layout).reshape(shape),
            (self._records.chances(table) > 0).reshape(shape) if is_ruled else np.ones(shape, bool),
            level.parents,
            None if level.above is None else self.table(level.above, step.attributes),
            list(zip(places, within, strict=True)),
        )
        prior = None if errors is None else _prior_of(families)
        pieces = list(_pieces(level.parents, shape[1]))
        work = partial(_shared_out, prior, self._whole)
        each = workers.each if level.above else map  # the top level is one family
        result = np.empty(shape, self._type)
        for children, counts in zip(pieces, each(work, map(families.of, pieces)), strict=True):
            result[children] = counts
            self._advance(counts.size)
        return result


def _pieces(parents: np.ndarray, cells: int) -> Iterator[np.ndarray]:
    """Split the child areas into batches of about equal size, keeping siblings together."""
    order = np.argsort(parents, kind="stable")
    firsts = np.flatnonzero(np.diff(parents[order], prepend=-1))
    cuts = firsts[np.flatnonzero(np.diff(firsts * cells // limits.AREA_CELLS_AT_ONCE)) + 1]
    yield from np.split(order, cuts)


def _prior_of(families: _Families) -> Prior:
    """Learn the prior from every family of areas, or from an even sample if they are many."""
    every = families.counts.size // (_MOST_SAMPLED * limits.AREA_CELLS_AT_ONCE) + 1
    sample = families.of(np.flatnonzero(families.parents % every == 0))
    return Prior.learned(sample.noisy(sample.split()))
