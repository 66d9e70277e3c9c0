"""The requested tables, listed once each with their weights."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.kernel.cells.layout import (
    PAD,
    Layout,
    ascending,
    combinations,
    distinct_rows,
    padded,
    plain_axes,
)
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.table_sets import TableSet

_FEW_PAIRS = _SAMPLED_TABLES = 1000
# These two are tuned on benchmarks/geography.py. The weight of areas' totals, relative to that of a
# table which breaks them down. They get more, since a small cell can borrow from the shares in the
# larger area around it.
_FOR_TOTALS = 3.0
# A level with this many areas has half the weight of one with many, since its counts are so large.
_FEW_AREAS = 5


@dataclass(frozen=True, eq=False)
class Workload:
    """The requested tables, with the weight of each one's error and its target margin of error.

    Axis i of `layout` is column i. Tables and their columns are in the spec's order.
    """

    layout: Layout
    weights: np.ndarray
    margins: np.ndarray  # targets; infinite where there is none

    def __len__(self) -> int:
        return len(self.layout)


class TableNames(Sequence[tuple[str, ...]]):
    """The columns of each requested table, worked out on demand."""

    def __init__(self, spec: CheckedSpec) -> None:
        self._spec = spec

    def __len__(self) -> int:
        return self._spec.table_count

    def __repr__(self) -> str:
        return f"<{self._spec.table_count:,} tables, from {self[0]} to {self[-1]}>"

    def __getitem__(self, at: Any) -> Any:
        number = range(self._spec.table_count)[at]
        if isinstance(number, range):
            return [self[each] for each in number]
        for request in self._spec.requests:
            if number < request.count:
                break
            number -= request.count
        chosen: list[int] = []
        for place, column in enumerate(request.columns):
            if wanted := request.order - len(chosen):
                with_it = math.comb(len(request.columns) - place - 1, wanted - 1)
                chosen += [column] * (number < with_it)
                number -= with_it * (number >= with_it)
        return self._spec.names(chosen)


def is_long(spec: CheckedSpec) -> bool:
    """Whether the tables are too many to list, so that a release must answer them on demand."""
    cells = sum(request.count * 2**request.order for request in spec.requests)
    return spec.table_count > limits.SUMMARY_TABLES or cells > limits.SUMMARY_CELLS


def summary_workload(spec: CheckedSpec) -> Workload:
    """List the few tables that are written out when the requested ones are too many.

    They are the total, each column's counts, and all the pairs of columns if those are few.
    """
    columns = tuple(range(len(spec.columns)))
    orders = range(3 if 1 <= math.comb(len(columns), 2) <= _FEW_PAIRS else 2)
    return workload_of(
        replace(spec, requests=tuple(TableSet(columns, k, 1, False) for k in orders))
    )


def workload_of(spec: CheckedSpec) -> Workload:
    """List every requested table once, with its weight and target."""
    total = spec.table_count
    if total > limits.TABLES:
        raise SpecError(
            f"The spec asks for {total:,} tables, and the limit is {limits.TABLES:,}. Lower "
            "`all`, or narrow it with of = [...]. For yes/no columns, use `completion`."
        )
    tables = np.full((total, max(1, spec.order)), PAD, np.int32)
    start = 0
    for request in spec.requests:
        columns = np.array(request.columns, np.int32)
        block = columns if request.named else columns[combinations(len(columns), request.order)]
        tables[start : start + request.count, : request.order] = block
        start += request.count
    if spec.hierarchy:
        tables = _without_parents(spec, tables)
    counts = [request.count for request in spec.requests]
    weights = np.repeat([request.weight for request in spec.requests], counts)
    named = np.repeat([request.named for request in spec.requests], counts)
    # A table asked for twice counts once: as named with `by` if it was, at its largest weight.
    _, rank = distinct_rows(ascending(tables))
    best_first = np.lexsort((-weights, ~named, rank))
    kept = np.sort(best_first[np.diff(rank[best_first], prepend=-1) > 0])
    margins = np.full(rank.max() + 1, np.inf)
    if spec.has_targets:  # the narrowest target wins, but `by` overrides `all`
        asked = np.repeat([request.margin for request in spec.requests], counts)
        np.minimum.at(margins, rank, asked)
        margins[rank[named & (asked < np.inf)]] = asked[named & (asked < np.inf)]
    layout = Layout(plain_axes(spec.sizes), tables[kept])
    weights = weights[kept]
    if spec.release.objective == "levels":
        weights *= _by_level(spec, layout)
    return Workload(layout, weights, margins[rank[kept]])


def _without_parents(spec: CheckedSpec, tables: np.ndarray) -> np.ndarray:
    """Drop from each table any level of geography that contains another of the table's levels."""
    depths = np.zeros(len(spec.columns) + 1, np.int64)
    depths[list(spec.hierarchy)] = np.arange(len(spec.hierarchy)) + 1
    table_depths = depths[tables]
    tables = np.where(
        (table_depths > 0) & (table_depths < table_depths.max(axis=1, keepdims=True)), PAD, tables
    )
    return np.take_along_axis(tables, np.argsort(tables == PAD, axis=1, kind="stable"), axis=1)


def _by_level(spec: CheckedSpec, layout: Layout) -> np.ndarray:
    """Weight the tables so that each level of geography gets about equal weight in all.

    The tables that have no area share one more such weight.
    """
    records = spec.records
    is_area = records.finest == (records.finest[spec.hierarchy[-1]] if spec.hierarchy else PAD)
    areas = np.append(np.where(is_area, spec.sizes, 0), 0)[layout.tables].max(axis=1)
    has_traits = np.append(~is_area, False)[layout.tables].any(axis=1)
    parts = np.where(has_traits | (areas == 0), 1.0, _FOR_TOTALS)
    level = np.unique(areas, return_inverse=True)[1]
    whole = np.where(areas > 0, areas / (areas + _FEW_AREAS), 1)
    return whole * parts / np.bincount(level, parts)[level]


def scored_tables(spec: CheckedSpec) -> Layout:
    """Give the requested tables, or an even sample of them if there are very many."""
    if spec.table_count <= limits.SUMMARY_TABLES and 2**spec.order * spec.table_count <= 10**7:
        return workload_of(spec).layout
    names = TableNames(spec)
    count = max(1, min(_SAMPLED_TABLES, 10**7 >> spec.order))
    picker = random.Random(0)
    tables = [spec.table(names[picker.randrange(spec.table_count)]) for _ in range(count)]
    return Layout(plain_axes(spec.sizes), padded(tables))
