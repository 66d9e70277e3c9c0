"""The compiled loops of the mixture: its tables, and the gradient of a loss on them.

`chances[position, component]` holds every axis of the layout, one after another.
"""

import numpy as np

from hushtab.cells.layout import Layout
from hushtab.support.compiled import compiled


def tables_of(layout: Layout, chances: np.ndarray) -> np.ndarray:
    """Give each cell's probability, averaged over the components."""
    cells = np.empty(layout.cells, np.float32)
    _forward(layout.tables, layout.sizes, layout.axis_offsets, layout.offsets, chances, cells)
    return cells / chances.shape[1]


def gradient_of(layout: Layout, chances: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Turn a loss's slope in each cell into its slope in each chance, times the components."""
    gradient = np.zeros_like(chances)
    shape = (layout.tables, layout.sizes, layout.axis_offsets, layout.offsets)
    _backward(*shape, chances, slopes.astype(np.float32), gradient)
    return gradient


@compiled(fastmath=True, inline="always")
def _leading(
    axes: np.ndarray, order: int, sizes: np.ndarray, starts: np.ndarray, line: int, rows: np.ndarray
) -> None:
    """Fill `rows` with the positions, on all axes but the last, of one line of a table's cells."""
    for place in range(order - 2, -1, -1):
        rows[place] = starts[axes[place]] + line % sizes[axes[place]]
        line //= sizes[axes[place]]


@compiled(fastmath=True)
def _product(
    chances: np.ndarray, rows: np.ndarray, count: int, skipped: int, out: np.ndarray
) -> None:
    for k in range(len(out)):
        out[k] = 1
    for place in range(count):
        if place != skipped:
            row = chances[rows[place]]
            for k in range(len(out)):
                out[k] *= row[k]


@compiled(fastmath=True)
def _forward(
    tables: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    chances: np.ndarray,
    cells: np.ndarray,
) -> None:
    lead = np.empty(chances.shape[1], np.float32)
    rows = np.empty(tables.shape[1], np.int64)
    for table in range(len(tables)):
        order = (tables[table] >= 0).sum()
        first = starts[tables[table, order - 1]]
        size = sizes[tables[table, order - 1]]
        for line in range((offsets[table + 1] - offsets[table]) // size):
            _leading(tables[table], order, sizes, starts, line, rows)
            _product(chances, rows, order - 1, -1, lead)
            for level in range(size):
                last = chances[first + level]
                total = np.float32(0)
                for k in range(len(lead)):
                    total += lead[k] * last[k]
                cells[offsets[table] + line * size + level] = total


@compiled(fastmath=True)
def _backward(
    tables: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    chances: np.ndarray,
    slopes: np.ndarray,
    gradient: np.ndarray,
) -> None:
    lead = np.empty(chances.shape[1], np.float32)
    back = np.empty(chances.shape[1], np.float32)
    rows = np.empty(tables.shape[1], np.int64)
    for table in range(len(tables)):
        order = (tables[table] >= 0).sum()
        first = starts[tables[table, order - 1]]
        size = sizes[tables[table, order - 1]]
        for line in range((offsets[table + 1] - offsets[table]) // size):
            _leading(tables[table], order, sizes, starts, line, rows)
            _product(chances, rows, order - 1, -1, lead)
            for k in range(len(back)):
                back[k] = 0
            for level in range(size):
                slope = slopes[offsets[table] + line * size + level]
                last = chances[first + level]
                target = gradient[first + level]
                for k in range(len(lead)):
                    target[k] += slope * lead[k]
                    back[k] += slope * last[k]
            for place in range(order - 1):
                _product(chances, rows, order - 1, place, lead)
                target = gradient[rows[place]]
                for k in range(len(lead)):
                    target[k] += back[k] * lead[k]
