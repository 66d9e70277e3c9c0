"""Columns that are coarser versions of others: age bands over years, counties over tracts."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from hushtab.errors import SpecError, suggestion
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import NO_LEVEL, Bands, Categories, Dates, WholeNumbers
from hushtab.spec.schema import ColumnKeys
from hushtab.spec.text import as_text


@dataclass(frozen=True)
class Nesting:
    """Level i of column `fine` lies in level `parents[i]` of column `coarse`.

    If a [[nested]] `rule` declared this, the coarse column is read from the data and checked
    against it. Otherwise it is computed from the fine one.
    """

    fine: int
    coarse: int
    parents: tuple[int, ...]
    rule: str | None = None

    @cached_property
    def links(self) -> np.ndarray:
        """Convert `parents`, each fine level's coarse level, to an array."""
        return np.array(self.parents)

    @property
    def derived(self) -> bool:
        """Say whether the coarse column is worked out from the fine one, and not read."""
        return self.rule is None


def derivations(columns: Sequence[Column], keys: Sequence[ColumnKeys]) -> list[Nesting]:
    """Map fine levels to coarse ones, for each column derived from another declared column."""
    positions = {column.name: at for at, column in enumerate(columns)}
    found = []
    for coarse, column in enumerate(columns):
        fine = positions.get(column.field, coarse)
        if fine != coarse:
            if not (keys[fine].discover or keys[fine].found or keys[coarse].lookup):
                _require_known_recodes(columns[fine], column, keys[coarse])
            found.append(Nesting(fine, coarse, _parents(columns[fine], column)))
    return found


def fine_first(columns: Sequence[Column], nestings: Sequence[Nesting]) -> tuple[Nesting, ...]:
    """Order the nestings so that each comes after the one that gives its fine column."""
    waiting: dict[int, Nesting] = {}
    for nesting in nestings:
        rival = waiting.setdefault(nesting.coarse, nesting)
        if rival is not nesting:
            raise SpecError(
                f'"{columns[nesting.coarse].name}" holds both "{columns[rival.fine].name}" and '
                f'"{columns[nesting.fine].name}". A column can hold one finer column: chain '
                "them, or state the second with [[impossible]] rules."
            )
    sorter = TopologicalSorter({at: {waiting[at].fine} & waiting.keys() for at in waiting})
    with suppress(CycleError):  # sort what can be sorted, so as to name all the rest
        sorter.prepare()
    ordered: list[Nesting] = []
    while ready := set(sorter.get_ready()):
        ordered += [waiting.pop(at) for at in list(waiting) if at in ready]  # in the spec's order
        sorter.done(*ready)
    if waiting:
        names = ", ".join(f'"{columns[at].name}"' for at in waiting)
        raise SpecError(f"columns {names} come from each other in a circle. Break it.")
    return tuple(ordered)


def _require_known_recodes(fine: Column, coarse: Column, keys: ColumnKeys) -> None:
    known = {as_text(level) for level in (*fine.levels, *fine.values)}
    for raw in (as_text(raw) for raws in (keys.recode or {}).values() for raw in raws):
        if raw not in known:
            raise SpecError(
                f'column "{coarse.name}" recodes "{raw}", which is not a level of '
                f'"{fine.name}".{suggestion(raw, known)}'
            )


def _parents(fine: Column, coarse: Column) -> tuple[int, ...]:
    parents = []
    for position, level in enumerate(fine.levels):
        parent = _parent(fine, position, coarse)
        if parent is None:
            raise SpecError(
                f'column "{coarse.name}" splits the level "{level}" of "{fine.name}", which it '
                "comes from. Derive the coarser column from the finer one."
            )
        if position == fine.blank_level and coarse.blank is not None:
            parent = coarse.blank_level
        if parent == NO_LEVEL and coarse.other is None:
            raise SpecError(
                f'column "{coarse.name}" has no level for "{level}" of "{fine.name}". Cover it, '
                'or add other = "Other".'
            )
        parents.append(coarse.other_level if parent == NO_LEVEL else parent)
    return tuple(parents)


def _parent(fine: Column, position: int, coarse: Column) -> int | None:
    """Give the coarse level that holds a fine one, or None if its values fall in several."""
    kind = coarse.kind
    declared = position < len(fine.values)
    if isinstance(kind, Categories):
        found = kind.of_text(as_text(fine.values[position])) if declared else NO_LEVEL
        return kind.of_text(as_text(fine.levels[position])) if found == NO_LEVEL else found
    if not declared:
        return NO_LEVEL
    if isinstance(kind, Dates):
        if not isinstance(fine.kind, Dates):
            return None
        first, last = (int(days[position]) for days in fine.kind.spans)
        if last < kind.days[0] or first > kind.days[1]:
            return NO_LEVEL
        level = kind.of_span(first, first)
        return level if level != NO_LEVEL and level == kind.of_span(last, last) else None
    if isinstance(fine.kind, Bands):
        low, high = fine.kind.edges[position : position + 2]
        if isinstance(kind, WholeNumbers) or any(low < edge < high for edge in kind.edges):
            return None
        return kind.of_number(low if low > -math.inf else math.nextafter(low, high))
    try:
        return kind.of_number(float(fine.values[position]))
    except ValueError:
        return NO_LEVEL
