"""The order in which the tables of nested areas are made. It depends only on the spec.

A table crosses one level of the hierarchy with some attributes: the columns that are not areas. At
each level, the widest tables are made one after another. Each must add up to its parents' table,
and agree with those before it. If all that it shares with those is in a single one of them, the
constraints are the row and column sums of a matrix, and can always be met in whole counts.

Tables that form a cycle, such as all pairs of three columns, have no such order. Adding their joint
table gives them one. Failing that, their level and those above it are the `top`, which is left to
the general solvers.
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
Attributes = frozenset[int]  # axes, each with the coarser ones of its chain

# Without [geography], nested columns count as areas once the finest has this many levels.
MANY_AREAS = 1_000
MOST_TABLES = 20_000
_MOST_STEPS = 300  # tables in one level
_MOST_GUIDES = 20  # smaller tables that one step is held to; each adds to its time
_MOST_IN_A_CYCLE = 6  # columns in a cycle's joint table
# Nobody asked for that table, so it gets little budget, and mostly follows its parent's shares.
_CLOSING_WEIGHT = 1e-3


@dataclass(frozen=True)
class TableStep:
    """One table to make at a level, and the marginals `within` it that are already made.

    It must meet the first of those exactly, and the rest as nearly as it can. A step that is not
    `final` only guides a wider one. `invariant` holds its counts if the spec declares them exact.
    """

    attributes: Table
    within: tuple[Table, ...]
    final: bool
    invariant: Invariant | None


@dataclass(frozen=True, eq=False)
class Level:
    """One level of the hierarchy of areas, and the steps that make its tables.

    `area` and `above` hold its column and its parents' column, and `parents` has each area's
    parent. The root has no column, and one area.
    """

    area: Table
    above: Table | None
    parents: np.ndarray
    steps: tuple[TableStep, ...]


@dataclass(frozen=True, eq=False)
class AreaOrder:
    """The levels of areas to make in turn, and any tables above them that have no such order."""

    domain: Domain
    top: Workload | None
    levels: tuple[Level, ...]
    # Synthetic records are first fitted to the tables in `joined`, and then assigned to areas of
    # each of the last `dealt` levels.
    joined: Workload
    dealt: int


@dataclass(frozen=True)
class _Placed:
    """A table as its areas' depth in the hierarchy (0 for the root) and its other axes."""

    depth: int
    attributes: Attributes


def area_axes(domain: Domain) -> list[int]:
    """List the axes of the spec's nested areas, from the largest areas down. There may be none."""
    spec = domain.spec
    nested = [int(domain.finest[nesting.fine]) for nesting in spec.nestings]
    many = [column for column in nested if spec.sizes[column] >= MANY_AREAS]
    if not spec.hierarchy and not many:
        return []
    column = spec.hierarchy[-1] if spec.hierarchy else max(many, key=spec.sizes.__getitem__)
    family = domain.finest[column]
    return [at for at, axis in enumerate(domain.axes) if domain.finest[axis.column] == family]


def area_order_of(domain: Domain, workload: Workload) -> AreaOrder | None:
    """Order the tables top down. Return None with no areas, or a cycle in the smallest."""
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
    return AreaOrder(domain, top, tuple(levels), planner.top(joined), deepest - joined)


def with_cycles_closed(domain: Domain, workload: Workload) -> Workload:
    """Break each cycle of tables by adding their joint table, while those are not too large.

    It starts with the smallest areas.
    """
    chain = [PAD, *area_axes(domain)]
    if len(chain) == 1 or len(workload) > MOST_TABLES:
        return workload
    most = min(limits.CYCLE_GROWTH * workload.layout.cells, limits.FITTED_CELLS)
    least_weight = _CLOSING_WEIGHT * workload.weights.min()
    while (table := _Planner(domain, chain, workload.layout).joint_of_cycle()) is not None:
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
        fixed = self._placed(tables.with_tables(padded([invariant.by for invariant in invariants])))
        self._invariants = list(zip(invariants, fixed, strict=True))

    def _placed(self, tables: Layout) -> list[_Placed]:
        placed = []
        for axes in self._domain.carriers(tables).tolist() if len(tables) else ():
            depth = max(self._chain.index(axis) if axis in self._chain else 0 for axis in axes)
            attributes = set()
            for axis in axes:
                while axis not in self._chain:
                    attributes.add(axis)
                    axis = self._domain.axes[axis].parent
            placed.append(_Placed(depth, frozenset(attributes)))
        return placed

    def _columns(self, attributes: Attributes) -> Table:
        axes = self._domain.axes
        coarser = {axes[axis].parent for axis in attributes}
        return tuple(axes[axis].column for axis in sorted(attributes - coarser))

    def _area(self, depth: int) -> Table:
        return (self._domain.axes[self._chain[depth]].column,) if depth else ()

    def top(self, depth: int) -> Workload:
        """List the tables down to this depth, with the sums to that depth of the deeper ones."""
        tables = dict.fromkeys(
            self._area(min(table.depth, depth)) + self._columns(table.attributes)
            for table in self.tables
        )
        layout = Layout(self._domain.columns, padded(list(tables)))
        return Workload(layout, np.ones(len(layout)), np.full(len(layout), np.inf))

    def can_be_joined(self, depth: int) -> bool:
        """Say whether the tables down to this depth have no cycle, with area as one more column."""
        return self._has_order(
            {
                table.attributes.union(self._chain[1 : min(table.depth, depth) + 1])
                for table in self.tables
            }
        )

    def _has_order(self, tables: set[Attributes]) -> bool:
        widest = _widest(tables, most=len(self._domain.axes))
        return widest is not None and _in_order(widest) is not None

    def joint_of_cycle(self) -> Table | None:
        """Find the deepest level with a cycle, and return the joint table of the shared columns."""
        for depth in sorted({table.depth for table in self.tables}, reverse=True):
            wanted = {table.attributes for table in self.tables if table.depth >= depth}
            if not self._has_order(wanted):
                widest = _widest(wanted, _MOST_GUIDES) or wanted
                uses = Counter(axis for attributes in widest for axis in attributes)
                shared = self._columns(frozenset(axis for axis, count in uses.items() if count > 1))
                return self._area(depth) + shared if len(shared) <= _MOST_IN_A_CYCLE else None
        return None

    def level(self, depth: int) -> Level | None:
        """Order one level's tables, if that can be done."""
        fixed = {
            table.attributes: invariant
            for invariant, table in self._invariants
            if table.depth >= depth
        }
        on_axes = set(self._domain.column_of.tolist())
        if any(not on_axes.issuperset(invariant.by) for invariant in fixed.values()):
            return None  # it fixes the areas of another hierarchy
        wanted = {table.attributes for table in self.tables if table.depth >= depth}
        widest = _widest(wanted, most=len(self._domain.axes))
        if widest is None or len(wanted) > _MOST_STEPS:
            return None
        uneven = [attributes for attributes in widest if self._is_uneven(depth, attributes)]
        if len(uneven) > 1 or (uneven and fixed):
            return None
        widest.sort(
            key=lambda attributes: (
                attributes not in uneven,
                -max(map(len, _cuts(attributes, fixed))),
            )
        )
        in_order = _in_order(widest)
        steps = in_order and self._steps(in_order, _with_overlaps({*wanted, *fixed}), fixed)
        if not steps:
            return None
        if not depth:
            return Level((), None, np.zeros(1, np.int64), steps)
        parents = self._domain.axes[self._chain[depth]].group_of
        return Level(self._area(depth), self._area(depth - 1), parents, steps)

    def _steps(
        self,
        in_order: list[Attributes],
        tables: set[Attributes],
        fixed: dict[Attributes, Invariant],
    ) -> tuple[TableStep, ...] | None:
        """List the steps of a level: each widest table, preceded by its marginals not yet made."""
        steps = []
        for number, widest in enumerate(in_order):
            shared = widest & frozenset().union(*in_order[:number])
            new = [
                table for table in tables if table <= widest and not (number and table <= shared)
            ]
            for attributes in sorted(new, key=_by_size):
                invariant = next(
                    (exact_table for held, exact_table in fixed.items() if attributes <= held), None
                )
                exact = _cuts(attributes, [shared] if invariant else [shared, *fixed])
                most = max(exact, key=len)
                if not all(table <= most for table in exact):
                    return None
                guides = _widest(
                    {table for table in tables if table < attributes} - {most}, len(tables)
                )
                within = (
                    [most, *(table for table in guides or () if not table < most)]
                    if attributes
                    else []
                )
                columns = tuple(map(self._columns, within[: 1 + _MOST_GUIDES]))
                steps.append(
                    TableStep(self._columns(attributes), columns, attributes == widest, invariant)
                )
        return tuple(steps)

    def _is_uneven(self, depth: int, attributes: Attributes) -> bool:
        """Say whether a rule forbids a cell in one area but allows it in a sibling.

        The areas' totals may then have to give way, so that table must be its level's first.
        """
        records = self._domain.spec.records
        area = self._area(depth)
        if not area or not any(records.finest[area[0]] in masks for masks in records.masks):
            return False
        allowed = records.chances(area + self._columns(attributes)) > 0
        allowed = allowed.reshape(len(allowed), -1)
        parents = self._domain.axes[self._chain[depth]].group_of
        in_parent = np.zeros((parents.max() + 1, allowed.shape[1]), bool)
        np.logical_or.at(in_parent, parents, allowed)
        return bool((allowed != in_parent[parents])[allowed.any(axis=1)].any())


def _by_size(attributes: Attributes) -> tuple[int, list[int]]:
    return len(attributes), sorted(attributes)


def _cuts(attributes: Attributes, others: Iterable[Attributes]) -> list[Attributes]:
    return [frozenset(), *(attributes & other for other in others)]


def _widest(tables: set[Attributes], most: int) -> list[Attributes] | None:
    """List the tables that no other holds, unless there are more than `most`."""
    found: list[Attributes] = []
    for attributes in sorted(tables, key=_by_size, reverse=True):
        if not any(attributes <= wider for wider in found):
            found.append(attributes)
        if len(found) > most:
            return None
    return found


def _in_order(tables: list[Attributes]) -> list[Attributes] | None:
    """Order tables so that all that each shares with earlier ones lies in just one of them.

    This is the running intersection property. The first table stays first. Returns None on a cycle.
    """
    ordered, waiting = tables[:1], tables[1:]
    while waiting:
        seen = frozenset().union(*ordered)
        closest = max(waiting, key=lambda table: len(table & seen))
        if not any(closest & seen <= earlier for earlier in ordered):
            return None
        ordered.append(closest)
        waiting.remove(closest)
    return ordered


def _with_overlaps(tables: set[Attributes]) -> set[Attributes]:
    """Add the empty table, and every intersection of the tables."""
    tables = tables | {frozenset()}
    while more := {first & second for first, second in combinations(tables, 2)} - tables:
        tables |= more
    return tables
