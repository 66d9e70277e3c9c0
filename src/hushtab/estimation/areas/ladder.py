"""The order in which the tables of a hierarchy of areas are made. It follows from the spec.

A table is a level of the hierarchy crossed with some traits: the columns that are not areas. At
each level, the widest tables are made one after another. Each must add up to its parents' table,
and agree with those before it. If it shares all of that with a single earlier table, those are the
row and column sums of a matrix, and can always be met in whole counts.

Tables that form a ring, such as all pairs of three traits, have no such order. Adding the table of
all those traits gives them one. Failing that, their level and those above it are the ladder's
`top`, which is left to the general solvers.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.domain import Domain
from hushtab.kernel.cells.layout import PAD, Layout, padded
from hushtab.spec.structure.invariants import Invariant
from hushtab.spec.workload import Workload

Table = tuple[int, ...]  # columns
Traits = frozenset[int]  # axes, each with the coarser ones of its chain

# Without [geography], nested columns count as areas once the finest has this many levels.
MANY_AREAS = 1_000
MOST_TABLES = 20_000
_MOST_STEPS = 300  # tables in one level
_MOST_GUIDES = 20  # smaller tables that one step is held to; each adds to its time
_MOST_IN_A_RING = 6  # traits, which have at most that many pairs or triples
_MOST_GROWTH = 10  # the cells of a table that closes a ring, over those of all the others
_CLOSING_WEIGHT = 1e-3  # nobody asked for that table, so it is mostly read from its parent's shares


@dataclass(frozen=True)
class Step:
    """One table of a level. Of the smaller ones `within` it, it must meet the first exactly.

    A step that is not `final` only guides a wider one.
    """

    traits: Table
    within: tuple[Table, ...]
    final: bool
    invariant: Invariant | None


@dataclass(frozen=True, eq=False)
class Level:
    """A level's column and that of the level above. The root has neither, and one area."""

    area: Table
    above: Table | None
    parents: np.ndarray
    steps: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Ladder:
    """The levels to make in turn, and the tables above them, if there are any."""

    domain: Domain
    top: Workload | None
    levels: tuple[Level, ...]
    # Records are made for the tables of `joined`, and then dealt down the last `dealt` levels.
    joined: Workload
    dealt: int


@dataclass(frozen=True)
class _Placed:
    """A table by its depth in the hierarchy, where the root's is 0, and its traits."""

    depth: int
    traits: Traits


def area_axes(domain: Domain) -> list[int]:
    """List the axes of the spec's areas, largest first. It may have none."""
    spec = domain.spec
    nested = [int(domain.finest[nesting.fine]) for nesting in spec.nestings]
    many = [column for column in nested if spec.sizes[column] >= MANY_AREAS]
    if not spec.hierarchy and not many:
        return []
    column = spec.hierarchy[-1] if spec.hierarchy else max(many, key=spec.sizes.__getitem__)
    family = domain.finest[column]
    return [at for at, axis in enumerate(domain.axes) if domain.finest[axis.column] == family]


def ladder_of(domain: Domain, workload: Workload) -> Ladder | None:
    """Order the tables, unless there are no areas, or the smallest ones' tables have no order."""
    chain = [PAD, *area_axes(domain)]
    if len(chain) == 1 or len(workload) > MOST_TABLES:
        return None
    planner = _Planner(domain, chain, workload.layout)
    levels: list[Level] = []
    depth = max(table.depth for table in planner.tables)
    while depth >= 0 and (level := planner.level(depth)) is not None:
        levels.insert(0, level)
        depth -= 1
    if not levels:
        return None
    deepest = joined = depth + len(levels)
    while joined > max(depth, 0) and not planner.can_be_joined(joined):
        joined -= 1
    top = planner.top(depth) if depth >= 0 else None
    return Ladder(domain, top, tuple(levels), planner.top(joined), deepest - joined)


def with_rings_closed(domain: Domain, workload: Workload) -> Workload:
    """Add a table that holds each ring, from the lowest, for as long as those are not too large."""
    chain = [PAD, *area_axes(domain)]
    if len(chain) == 1 or len(workload) > MOST_TABLES:
        return workload
    most = min(_MOST_GROWTH * workload.layout.cells, limits.FITTED_CELLS)
    least_weight = _CLOSING_WEIGHT * workload.weights.min()
    while (table := _Planner(domain, chain, workload.layout).ring_closer()) is not None:
        if math.prod(domain.spec.sizes[column] for column in table) > most:
            break
        layout = workload.layout
        workload = Workload(
            layout.with_tables(padded([*map(layout.axes_of, range(len(layout))), table])),
            np.append(workload.weights, least_weight),
            np.append(workload.margins, np.inf),
        )
    return workload


class _Planner:
    def __init__(self, domain: Domain, chain: list[int], tables: Layout) -> None:
        self._domain = domain
        self._chain = chain
        self.tables = self._placed(tables)
        invariants = domain.spec.invariants
        fixed = self._placed(tables.with_tables(padded([own.by for own in invariants])))
        self._invariants = list(zip(invariants, fixed, strict=True))

    def _placed(self, tables: Layout) -> list[_Placed]:
        placed = []
        for axes in self._domain.carriers(tables).tolist() if len(tables) else ():
            depth = max(self._chain.index(axis) if axis in self._chain else 0 for axis in axes)
            traits = set()
            for axis in axes:
                while axis not in self._chain:
                    traits.add(axis)
                    axis = self._domain.axes[axis].parent
            placed.append(_Placed(depth, frozenset(traits)))
        return placed

    def _columns(self, traits: Traits) -> Table:
        axes = self._domain.axes
        coarser = {axes[axis].parent for axis in traits}
        return tuple(axes[axis].column for axis in sorted(traits - coarser))

    def _area(self, depth: int) -> Table:
        return (self._domain.axes[self._chain[depth]].column,) if depth else ()

    def top(self, depth: int) -> Workload:
        """List the tables down to a level, with those that the levels below it add up to."""
        tables = dict.fromkeys(
            self._area(min(own.depth, depth)) + self._columns(own.traits) for own in self.tables
        )
        layout = Layout(self._domain.columns, padded(list(tables)))
        return Workload(layout, np.ones(len(layout)), np.full(len(layout), np.inf))

    def can_be_joined(self, depth: int) -> bool:
        """Say whether the tables down to a level have an order, if its areas count as a trait."""
        return self._has_order(
            {own.traits.union(self._chain[1 : min(own.depth, depth) + 1]) for own in self.tables}
        )

    def _has_order(self, tables: set[Traits]) -> bool:
        widest = _widest(tables, most=len(self._domain.axes))
        return widest is not None and _in_order(widest) is not None

    def ring_closer(self) -> Table | None:
        """Give the table of the traits that tables share, in the lowest level that has a ring."""
        for depth in sorted({own.depth for own in self.tables}, reverse=True):
            wanted = {own.traits for own in self.tables if own.depth >= depth}
            if not self._has_order(wanted):
                widest = _widest(wanted, _MOST_GUIDES) or wanted
                uses = Counter(axis for traits in widest for axis in traits)
                shared = self._columns(frozenset(axis for axis, count in uses.items() if count > 1))
                return self._area(depth) + shared if len(shared) <= _MOST_IN_A_RING else None
        return None

    def level(self, depth: int) -> Level | None:
        """Order one level's tables, if that can be done."""
        fixed = {own.traits: invariant for invariant, own in self._invariants if own.depth >= depth}
        on_axes = set(self._domain.column_of.tolist())
        if any(not on_axes.issuperset(invariant.by) for invariant in fixed.values()):
            return None  # it fixes the areas of another hierarchy
        wanted = {own.traits for own in self.tables if own.depth >= depth}
        widest = _widest(wanted, most=len(self._domain.axes))
        if widest is None or len(wanted) > _MOST_STEPS:
            return None
        uneven = [traits for traits in widest if self._is_uneven(depth, traits)]
        if len(uneven) > 1 or (uneven and fixed):
            return None
        widest.sort(key=lambda own: (own not in uneven, -max(map(len, _cuts(own, fixed)))))
        in_order = _in_order(widest)
        steps = in_order and self._steps(in_order, _with_overlaps({*wanted, *fixed}), fixed)
        if not steps:
            return None
        if not depth:
            return Level((), None, np.zeros(1, np.int64), steps)
        parents = self._domain.axes[self._chain[depth]].group_of
        return Level(self._area(depth), self._area(depth - 1), parents, steps)

    def _steps(
        self, in_order: list[Traits], tables: set[Traits], fixed: dict[Traits, Invariant]
    ) -> tuple[Step, ...] | None:
        """Put before each widest table the smaller ones that it holds, and that are not made."""
        steps = []
        for number, widest in enumerate(in_order):
            shared = widest & frozenset().union(*in_order[:number])
            new = [own for own in tables if own <= widest and not (number and own <= shared)]
            for traits in sorted(new, key=_by_size):
                invariant = next((own for held, own in fixed.items() if traits <= held), None)
                exact = _cuts(traits, [shared] if invariant else [shared, *fixed])
                most = max(exact, key=len)
                if not all(own <= most for own in exact):
                    return None
                guides = _widest({own for own in tables if own < traits} - {most}, len(tables))
                within = [most, *(own for own in guides or () if not own < most)] if traits else []
                columns = tuple(map(self._columns, within[: 1 + _MOST_GUIDES]))
                steps.append(Step(self._columns(traits), columns, traits == widest, invariant))
        return tuple(steps)

    def _is_uneven(self, depth: int, traits: Traits) -> bool:
        """Say whether a rule forbids a cell in one area but allows it in a sibling.

        The areas' totals may then have to give way, so that table must be its level's first.
        """
        records = self._domain.spec.records
        area = self._area(depth)
        if not area or not any(records.finest[area[0]] in masks for masks in records.masks):
            return False
        allowed = records.chances(area + self._columns(traits)) > 0
        allowed = allowed.reshape(len(allowed), -1)
        parents = self._domain.axes[self._chain[depth]].group_of
        in_parent = np.zeros((parents.max() + 1, allowed.shape[1]), bool)
        np.logical_or.at(in_parent, parents, allowed)
        return bool((allowed != in_parent[parents])[allowed.any(axis=1)].any())


def _by_size(traits: Traits) -> tuple[int, list[int]]:
    return len(traits), sorted(traits)


def _cuts(traits: Traits, others: Iterable[Traits]) -> list[Traits]:
    return [frozenset(), *(traits & other for other in others)]


def _widest(tables: set[Traits], most: int) -> list[Traits] | None:
    """List the tables that no other holds, unless there are more than `most`."""
    found: list[Traits] = []
    for traits in sorted(tables, key=_by_size, reverse=True):
        if not any(traits <= wider for wider in found):
            found.append(traits)
        if len(found) > most:
            return None
    return found


def _in_order(tables: list[Traits]) -> list[Traits] | None:
    """Order tables from the first, so that one earlier table holds all that each one shares."""
    ordered, waiting = tables[:1], tables[1:]
    while waiting:
        seen = frozenset().union(*ordered)
        closest = max(waiting, key=lambda own: len(own & seen))
        if not any(closest & seen <= earlier for earlier in ordered):
            return None
        ordered.append(closest)
        waiting.remove(closest)
    return ordered


def _with_overlaps(tables: set[Traits]) -> set[Traits]:
    """Add the table of no traits, and whatever any of the tables share."""
    tables = tables | {frozenset()}
    while more := {first & second for first, second in combinations(tables, 2)} - tables:
        tables |= more
    return tables
