"""Going down a ladder: each level's tables are shared out from those of the level above.

Families of siblings are independent, so the work is in proportion to the cells, and runs in
pieces. All of it is done on noisy values, and its random numbers only break ties.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hushtab.estimation.algebra.domain import merged
from hushtab.estimation.areas.ladder import Ladder, Level, Step, Table
from hushtab.estimation.areas.shrinking import NoisyCells, Prior
from hushtab.estimation.areas.splitting import Split, Sums
from hushtab.estimation.base import Estimate, Variances
from hushtab.kernel.cells.layout import Layout, padded
from hushtab.support import progress, workers

_PIECE = 100_000  # cells, unless one family has more
_MOST_SAMPLED = 4  # pieces' worth of families, from which a prior is learned


@dataclass(frozen=True, eq=False)
class Guide:
    """What the tables should be near: `scale` times some counts, shrunk if they have `errors`."""

    counts: Estimate
    errors: Variances | None = None
    scale: float = 1
    keeps_invariants: bool = True


@dataclass(frozen=True, eq=False)
class _Families:
    """Some parents' children, by [child, cell], and what they must add up to.

    `above` is by [parent, cell]. Each of `within` is each cell's place in a smaller table of the
    children, and that table. At the root there is no parent, and with no traits no smaller table.
    """

    counts: np.ndarray
    variances: np.ndarray | None
    allowed: np.ndarray
    parents: np.ndarray
    above: np.ndarray | None
    within: Sequence[tuple[np.ndarray, np.ndarray]]

    def of(self, children: np.ndarray) -> "_Families":
        """Keep these children, who must be whole families."""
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
        """Put the sums in flat form. Where there is only one kind, it is both rows and columns."""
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
        """Give the flat cells that are to be shrunk."""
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
    """Makes the tables of a ladder. `top` has those above it, and `total` is the root's count."""

    def __init__(
        self, ladder: Ladder, guide: Guide, top: Estimate | None, total: float, whole: bool
    ) -> None:
        self._domain = ladder.domain
        self._records = ladder.domain.spec.records
        self._guide = guide
        self._top = top
        self._total = total
        self._whole = whole
        self._type = np.int64 if whole else np.float64
        self._final: dict[Table, dict[Table, np.ndarray]] = {}  # by area, and then by traits
        steps = [(level, step) for level in ladder.levels for step in level.steps]
        cells = sum(self._cells(level.area + step.traits) for level, step in steps)
        with progress.step("Fitting areas", cells) as self._advance:
            for level in ladder.levels:
                self._make(level)

    def read(self, tables: Layout) -> np.ndarray:
        """Give tables of the domain's axes, flat. Each must be implied by those that were made."""
        values = np.empty(tables.cells, self._type)
        for at in range(len(tables)):
            columns = self._domain.column_of[list(tables.axes_of(at))].tolist()
            area = next((own for own in self._final if own and own[0] in columns), ())
            traits = tuple(column for column in columns if column not in area)
            order = area + traits
            table = self.table(area, traits).reshape([self._records.sizes[c] for c in order])
            tables.cut(values, at)[...] = table.transpose([order.index(c) for c in columns])
        return values

    def _cells(self, table: Table) -> int:
        return math.prod(self._records.sizes[column] for column in table)

    def _layout(self, table: Table) -> Layout:
        return Layout(self._domain.columns, padded([table]))

    def table(self, area: Table, traits: Table) -> np.ndarray:
        """Give a finished table by [area, cell], from the smallest that holds it."""
        if area not in self._final:
            assert self._top is not None
            counts = self._top.read(self._layout(area + traits))
            return counts.reshape(self._cells(area), -1).astype(self._type)
        made = self._final[area]
        if traits in made:
            return made[traits]
        holders = [own for own in made if self._records.implied_by(own).issuperset(traits)]
        holder = min(holders, key=self._cells)
        places = self._records.cells_within(holder, traits)
        return merged(made[holder], 1, places, self._cells(traits))

    def _make(self, level: Level) -> None:
        self._final[level.area] = {}
        guides: dict[Table, np.ndarray] = {}
        for step in level.steps:
            within = [
                guides[own] if own in guides else self.table(level.area, own) for own in step.within
            ]
            table = self._step(level, step, within)
            if step.final:
                self._final[level.area][step.traits] = table
                guides.clear()
            else:
                guides[step.traits] = table

    def _step(self, level: Level, step: Step, within: list[np.ndarray]) -> np.ndarray:
        table = level.area + step.traits
        shape = len(level.parents), self._cells(step.traits)
        if not table:
            return np.full(shape, self._total, self._type)
        if step.invariant is not None and self._guide.keeps_invariants:
            self._advance(math.prod(shape))
            return step.invariant.summed(self._records, table).reshape(shape).astype(self._type)
        layout = self._layout(table)
        errors = self._guide.errors
        is_ruled = bool(self._domain.spec.rules)
        places = [self._records.cells_within(step.traits, own) for own in step.within]
        families = _Families(
            self._guide.counts.read(layout).reshape(shape) * float(self._guide.scale),
            None if errors is None else errors.variances(layout).reshape(shape),
            (self._records.chances(table) > 0).reshape(shape) if is_ruled else np.ones(shape, bool),
            level.parents,
            None if level.above is None else self.table(level.above, step.traits),
            list(zip(places, within, strict=True)),
        )
        prior = None if errors is None else _prior_of(families)
        pieces = list(_pieces(level.parents, shape[1]))
        work = partial(_shared_out, prior, self._whole)
        each = workers.each if level.above else map  # the top level is one family
        result = np.empty(shape, self._type)
        for children, own in zip(pieces, each(work, map(families.of, pieces)), strict=True):
            result[children] = own
            self._advance(own.size)
        return result


def _pieces(parents: np.ndarray, cells: int) -> Iterator[np.ndarray]:
    """Yield the children of runs of whole families."""
    order = np.argsort(parents, kind="stable")
    firsts = np.flatnonzero(np.diff(parents[order], prepend=-1))
    cuts = firsts[np.flatnonzero(np.diff(firsts * cells // _PIECE)) + 1]
    yield from np.split(order, cuts)


def _prior_of(families: _Families) -> Prior:
    """Learn from every family, or from an even sample if they are many."""
    every = families.counts.size // (_MOST_SAMPLED * _PIECE) + 1
    sample = families.of(np.flatnonzero(families.parents % every == 0))
    return Prior.learned(sample.noisy(sample.split()))
