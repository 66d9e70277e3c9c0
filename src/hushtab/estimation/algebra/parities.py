"""Parities of yes/no columns.

A row counts +1 if an even number of a set's columns are at their second level, and otherwise -1.
A table is the Hadamard transform of its subsets' parities.
"""

import math
from functools import cache

import numpy as np

from hushtab.kernel.cells.layout import PAD, Layout, combinations, ramps, widened

# By the order of the tables, the numbers of columns for which there is a special solver.
SOLVER_COLUMNS = {2: range(50, 3001), 3: range(11, 121), 4: range(11, 51)}


def orders_of(subsets: np.ndarray) -> np.ndarray:
    """Give the number of columns in each padded set."""
    return (subsets != PAD).sum(axis=1)


def count_up_to(columns: int, order: int) -> int:
    """Count the sets of at most `order` columns."""
    return sum(math.comb(columns, size) for size in range(order + 1))


def subsets_up_to(columns: int, order: int) -> np.ndarray:
    """Give every set of at most `order` columns, padded, in the order of `numbered`."""
    width = max(order, 1)
    rows = np.vstack([widened(combinations(columns, size), width) for size in range(order + 1)])
    return rows[np.argsort(numbered(rows, columns))]


def numbered(subsets: np.ndarray, columns: int) -> np.ndarray:
    """Number ascending, padded sets from zero with no gaps: smaller sets first."""
    choose = _binomials(columns, subsets.shape[1])
    before = np.append(0, np.cumsum(choose[columns]))
    within = choose[np.maximum(subsets, 0), np.arange(1, subsets.shape[1] + 1)]
    return before[orders_of(subsets)] + within.sum(axis=1)


@cache
def _binomials(columns: int, order: int) -> np.ndarray:
    return np.array([[math.comb(n, k) for k in range(order + 1)] for n in range(columns + 1)])


def signs(cells: np.ndarray) -> np.ndarray:
    """Give the sign of each cell, given its place in its own table."""
    return 1 - 2 * (np.bitwise_count(cells) & 1).astype(np.int8)


def of_tables(layout: Layout, values: np.ndarray) -> np.ndarray:
    """Give the parity of all of each table's columns."""
    return np.add.reduceat(values * signs(ramps(layout.table_cells)), layout.offsets[:-1])


def as_residuals(layout: Layout, parities: np.ndarray) -> np.ndarray:
    """Give the centred tables that have these parities."""
    cells = layout.table_cells
    return np.repeat(parities / cells, cells) * signs(ramps(cells))


def hadamard(values: np.ndarray) -> np.ndarray:
    """Give the Hadamard transform along the last axis, whose length is a power of two.

    Applied twice, it multiplies by that length.
    """
    result = values.astype(float)
    half = values.shape[-1] // 2
    while half:
        pairs = result.reshape(-1, 2, half)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
        half //= 2
    return result


def yes_no_order(layout: Layout) -> int:
    """Give m if this closed layout is that of all m-way tables of many yes/no columns, else 0."""
    axes = np.unique(layout.tables[layout.tables != PAD])
    order = layout.tables.shape[1]
    fits = len(axes) in SOLVER_COLUMNS.get(order, ()) and (layout.sizes[axes] == 2).all()
    return order if fits and len(layout) == count_up_to(len(axes), order) else 0
