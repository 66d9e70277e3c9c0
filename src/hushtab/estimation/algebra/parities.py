"""Parities of yes/no columns, which are the Fourier coefficients of their tables.

The parity of a set of columns is a sum over rows: +1 if an even number of those columns are at
their second level, and otherwise -1. A table is the Hadamard transform of its subsets' parities.
"""

import math
from functools import cache

import numpy as np

from hushtab.kernel.cells.layout import PAD, Layout, combinations, ramps, widened

# By the order of the tables, the numbers of columns for which there is a special solver.
SOLVER_COLUMNS = {2: range(50, 3001), 3: range(11, 121), 4: range(11, 51)}


def orders_of(subsets: np.ndarray) -> np.ndarray:
    """Count the columns in each row of `subsets`, ignoring the padding."""
    return (subsets != PAD).sum(axis=1)


def count_up_to(columns: int, order: int) -> int:
    """Count the sets of at most `order` columns."""
    return sum(math.comb(columns, size) for size in range(order + 1))


def subsets_up_to(columns: int, order: int) -> np.ndarray:
    """List every set of at most `order` columns, as padded rows, in the order of `numbered`."""
    width = max(order, 1)
    rows = np.vstack([widened(combinations(columns, size), width) for size in range(order + 1)])
    return rows[np.argsort(numbered(rows, columns))]


def numbered(subsets: np.ndarray, columns: int) -> np.ndarray:
    """Number sets of columns from zero with no gaps, smaller sets first. Rows must be sorted."""
    choose = _binomials(columns, subsets.shape[1])
    before = np.append(0, np.cumsum(choose[columns]))
    within = choose[np.maximum(subsets, 0), np.arange(1, subsets.shape[1] + 1)]
    return before[orders_of(subsets)] + within.sum(axis=1)


@cache
def _binomials(columns: int, order: int) -> np.ndarray:
    return np.array([[math.comb(n, k) for k in range(order + 1)] for n in range(columns + 1)])


def signs(cells: np.ndarray) -> np.ndarray:
    """Return +1 for each cell whose index in its table has an even number of ones, or else -1."""
    return 1 - 2 * (np.bitwise_count(cells) & 1).astype(np.int8)


def of_tables(layout: Layout, values: np.ndarray) -> np.ndarray:
    """Compute, for each table, the parity of the set of all its columns."""
    return np.add.reduceat(values * signs(ramps(layout.table_cells)), layout.offsets[:-1])


def as_residuals(layout: Layout, parities: np.ndarray) -> np.ndarray:
    """Build the tables that have these highest-order parities, and marginals of zero."""
    cells = layout.table_cells
    return np.repeat(parities / cells, cells) * signs(ramps(cells))


def hadamard(values: np.ndarray) -> np.ndarray:
    """Apply the Hadamard transform along the last axis, whose length is a power of two.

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
    """Return m if the layout is all tables of up to m yes/no columns, and has a special solver.

    Otherwise return 0. The layout must hold every marginal of each of its tables.
    """
    axes = np.unique(layout.tables[layout.tables != PAD])
    order = layout.tables.shape[1]
    fits = len(axes) in SOLVER_COLUMNS.get(order, ()) and (layout.sizes[axes] == 2).all()
    return order if fits and len(layout) == count_up_to(len(axes), order) else 0
