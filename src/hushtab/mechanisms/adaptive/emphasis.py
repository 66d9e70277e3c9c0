"""Which tables matter most: by the spec's objective, and by their weights."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.workload import Workload

# Under each objective, a table's weight goes as its cells to this power. Small tables have the
# largest counts, and so the largest errors in a cell.
_POWERS = {"cells": 0.0, "levels": -0.75, "tables": -0.75, "worst": -1.0}
# A table is heavy if it weighs this many times the mean of the lighter ones.
_HEAVY = 4
_MOST_HEAVY = 100
# The cells of all heavy tables. More would slow each step of the fit.
_MOST_CELLS = 200_000


def by_objective(spec: CheckedSpec, workload: Workload) -> Workload:
    """Reweight the requested tables by their sizes, as the spec's `objective` asks."""
    power = _POWERS[spec.release.objective]
    if not power:
        return workload
    # The total is the sum of every table, so it needs no weight of its own.
    cells = np.maximum(workload.layout.table_cells, 4.0)
    return replace(workload, weights=workload.weights * (cells / cells.min()) ** power)


def heavy_tables(workload: Workload) -> np.ndarray:
    """List the indices of the requested tables whose weights far exceed the rest."""
    order = np.argsort(workload.weights, kind="stable")
    weights = workload.weights[order]
    lighter = np.cumsum(weights)[:-1] / np.arange(1, len(weights))
    is_first = weights[1:] >= _HEAVY * lighter
    is_first[: max(0, len(is_first) - _MOST_HEAVY)] = False
    is_first &= weights[1:] > weights[:-1]
    return order[is_first.argmax() + 1 :] if is_first.any() else order[:0]


def finest_views(
    tables: list[tuple[int, ...]], resolutions: dict[int, list[Axis]], most_cells: float
) -> Layout:
    """Lay out each table with the finest grouping of levels that fits in `most_cells`.

    `resolutions` has each column's groupings, coarsest first. A table that is too large even on the
    coarsest loses its largest axes.
    """
    room = _MOST_CELLS / len(tables)
    number: dict[Axis, int] = {}
    rows = []
    for table in tables:
        coarsenings = list(zip(*(resolutions[column] for column in table), strict=True))
        fitting = [choice for choice in coarsenings if _cells(choice) <= min(most_cells, room)]
        axes = sorted(fitting[-1] if fitting else coarsenings[0], key=lambda axis: axis.size)
        while len(axes) > 1 and _cells(axes) > room:
            axes.pop()
        rows.append([number.setdefault(axis, len(number)) for axis in axes])
    return Layout(tuple(number), padded(rows))


def _cells(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)
