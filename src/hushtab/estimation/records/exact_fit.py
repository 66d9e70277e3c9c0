"""Matching tables that have almost no noise, where a local search can stall a few rows short."""

import math

import numpy as np
import scipy

from hushtab.estimation.algebra.possible import interior, with_coarse_columns
from hushtab.estimation.base import WeightedRecords
from hushtab.kernel.cells.layout import Layout
from hushtab.spec.checked import CheckedSpec

_NEARLY_WHOLE = 0.15  # the mean distance to a whole number; with real noise it is 0.25
# The integer program's limits. They count work and not time, so that a repeat gives the same rows.
_MOST_TERMS = 10_000  # possible records times tables
_MOST_NODES = 100
_LARGEST_CHANGE = 3  # rows that one record gains or loses


def is_nearly_whole(counts: np.ndarray) -> bool:
    """Say whether counts are much nearer to whole numbers than noise would leave them."""
    return bool(np.abs(counts - np.rint(counts)).mean() < _NEARLY_WHOLE)


def rounded_tables(spec: CheckedSpec, layout: Layout, counts: np.ndarray) -> np.ndarray | None:
    """Round nearly whole tables, if they then agree and have no impossible count.

    `layout` holds each table's marginals too.
    """
    if not is_nearly_whole(counts):
        return None
    rounded = np.rint(counts).astype(np.int64)
    if (rounded < 0).any() or rounded[interior(spec, layout) == 0].any():
        return None
    records = spec.records
    numbers = {frozenset(layout.axes_of(at)): at for at in range(len(layout))}
    for columns, at in numbers.items():
        smaller = [columns - {column} for column in columns]
        for column in columns:
            coarser = records.implied_by([column]) - {column}
            smaller += [columns - {column} | {parent} for parent in coarser]
        for other in (numbers[marginal] for marginal in smaller if marginal in numbers):
            cells = records.cells_within(layout.axes_of(at), layout.axes_of(other))
            marginal = layout.cut(rounded, other).ravel()
            if (
                np.bincount(cells, layout.cut(rounded, at).ravel(), len(marginal)) != marginal
            ).any():
                return None
    return rounded


def exactly_fitted(
    spec: CheckedSpec, layout: Layout, targets: np.ndarray, rows: WeightedRecords
) -> WeightedRecords:
    """Change a few of `rows` so that their tables equal the whole `targets`, by an integer program.

    They stay as they are if there are too many possible records, or if no such change is found.
    """
    tables = [layout.axes_of(at) for at in range(len(layout))]
    columns = sorted({int(spec.records.finest[column]) for table in tables for column in table})
    shape = [spec.sizes[column] for column in columns]
    if not len(rows.weights) or math.prod(shape) * len(tables) > _MOST_TERMS:
        return rows
    missing = targets - rows.read(layout)
    if not missing.any():
        return rows
    # A possible record takes its untabulated columns from a present one like it, if there is one.
    places = rows.cells_in(columns, spec.sizes)
    present = np.bincount(places, rows.weights, math.prod(shape)).astype(np.int64)
    donors = np.zeros(len(present), np.int64)
    donors[places] = np.arange(len(places))
    codes = rows.codes[:, donors].astype(np.int64)
    codes[columns] = np.indices(shape).reshape(len(shape), -1)
    every = WeightedRecords(with_coarse_columns(spec, codes), present)
    is_broken = np.logical_or.reduce([np.zeros(len(present), bool), *spec.records.broken(codes)])
    cells = np.concatenate(
        [layout.offsets[at] + every.cells_in(table, spec.sizes) for at, table in enumerate(tables)]
    )
    counting = scipy.sparse.csc_matrix(
        (np.ones(len(cells)), (cells, np.tile(np.arange(len(present)), len(tables)))),
        shape=(layout.cells, len(present)),
    )
    most = np.concatenate([_LARGEST_CHANGE * ~is_broken, np.minimum(present, _LARGEST_CHANGE)])
    solved = scipy.optimize.milp(  # for the rows that each record gains, and then those it loses
        np.ones(len(most)),
        integrality=np.ones(len(most)),
        bounds=scipy.optimize.Bounds(0, most),
        constraints=scipy.optimize.LinearConstraint(
            scipy.sparse.hstack([counting, -counting]), missing, missing
        ),
        options={"node_limit": _MOST_NODES, "mip_rel_gap": 1},  # any exact fit will do
    )
    if solved.x is None:
        return rows
    gained, lost = np.rint(solved.x).astype(np.int64).reshape(2, -1)
    weights = present + gained - lost
    return WeightedRecords(np.compress(weights > 0, every.codes, axis=1), weights[weights > 0])
