"""Counting rows of codes into tables, in compiled threads."""

import numpy as np
from numba import njit

from hushtab import threads
from hushtab.spec.layout import PAD, Layout

_BLOCK = 4096


def add_counts(codes: np.ndarray, layout: Layout, counts: np.ndarray) -> None:
    """Add each row of codes[column, row] to one cell of each table."""
    positions = _positions(codes, layout)
    cost = np.arange(len(layout) + 1) * codes.shape[1]
    shape = (layout.tables, layout.sizes, layout.offsets)
    threads.over_ranges(lambda start, stop: _count(positions, *shape, counts, start, stop), cost)


def _positions(codes: np.ndarray, layout: Layout) -> np.ndarray:
    """Each row's position on each axis that a table uses."""
    if all(axis.column == at and axis.view is None for at, axis in enumerate(layout.axes)):
        return codes
    positions = np.empty((len(layout.axes), codes.shape[1]), codes.dtype)
    for at in set(np.unique(layout.tables).tolist()) - {PAD}:
        axis = layout.axes[at]
        positions[at] = codes[axis.column] if axis.view is None else axis.view[codes[axis.column]]
    return positions


@njit(cache=True, nogil=True)
def _count(
    positions: np.ndarray,
    tables: np.ndarray,
    sizes: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    start: int,
    stop: int,
) -> None:
    rows = positions.shape[1]
    cells = np.empty(_BLOCK, np.uint32)
    for table in range(start, stop):
        tally = counts[offsets[table] : offsets[table + 1]]
        for first in range(0, rows, _BLOCK):
            block = min(_BLOCK, rows - first)
            for i in range(block):
                cells[i] = 0
            for axis in tables[table]:
                if axis < 0:
                    break
                size, position = np.uint32(sizes[axis]), positions[axis, first : first + block]
                for i in range(block):
                    cells[i] = cells[i] * size + position[i]
            for i in range(block):
                tally[cells[i]] += 1
