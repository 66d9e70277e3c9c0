"""Counting rows of codes into tables, in compiled threads."""

import numpy as np
from numba import njit

from hushtab import threads
from hushtab.spec.layout import PAD, Layout

_BLOCK = 4096
_MANY_TABLES = 500
_MOST_BIT_CELLS = 64
_EXACT_IN_FLOAT32 = 1 << 14  # rows in one matrix product; any number up to 2^24 is exact


def add_counts(
    codes: np.ndarray, layout: Layout, counts: np.ndarray, weights: np.ndarray | None = None
) -> None:
    """Add each row of codes[column, row] to one cell of each table, once or by its weight."""
    positions, tables = _positions(codes, layout), np.arange(len(layout))
    if weights is None and len(layout) > _MANY_TABLES:
        tables = _count_yes_no_pairs(positions, layout, counts)
        tables = _count_yes_no_tables(positions, layout, counts, tables)
    shape = (layout.tables, layout.sizes, layout.offsets)
    weights = np.empty(0, np.int64) if weights is None else weights
    threads.over_ranges(
        lambda start, stop: _count(positions, weights, *shape, counts, tables[start:stop]),
        np.arange(len(tables) + 1) * codes.shape[1],
    )


def _positions(codes: np.ndarray, layout: Layout) -> np.ndarray:
    """Each row's position on each axis that a table uses."""
    if all(axis.column == at and axis.view is None for at, axis in enumerate(layout.axes)):
        return codes
    positions = np.empty((len(layout.axes), codes.shape[1]), codes.dtype)
    for at in set(np.unique(layout.tables).tolist()) - {PAD}:
        axis = layout.axes[at]
        positions[at] = codes[axis.column] if axis.view is None else axis.view[codes[axis.column]]
    return positions


def _count_yes_no_pairs(positions: np.ndarray, layout: Layout, counts: np.ndarray) -> np.ndarray:
    """Count the 2 x 2 tables by one matrix product, if that is quicker. Return the other tables."""
    is_pair = (layout.table_cells == 4) & (layout.sizes[layout.tables[:, :2]] == 2).all(axis=1)
    axes, pairs = np.unique(layout.tables[is_pair, :2], return_inverse=True)
    if len(axes) ** 2 >= 32 * np.count_nonzero(is_pair):
        return np.arange(len(layout))
    rows, both = positions.shape[1], np.zeros((len(axes), len(axes)), np.int64)
    for start in range(0, rows, _EXACT_IN_FLOAT32):
        bits = positions[axes, start : start + _EXACT_IN_FLOAT32].astype(np.float32)
        both += (bits @ bits.T).astype(np.int64)
    a, b = pairs.reshape(-1, 2).T
    first, second, joint = both[a, a], both[b, b], both[a, b]
    cells = (rows - first - second + joint, second - joint, first - joint, joint)
    for place, cell in enumerate(cells):
        counts[layout.offsets[:-1][is_pair] + place] += cell
    return np.flatnonzero(~is_pair)


def _count_yes_no_tables(
    positions: np.ndarray, layout: Layout, counts: np.ndarray, tables: np.ndarray
) -> np.ndarray:
    """Count small tables of yes/no columns 64 rows at a time. Return the other tables."""
    is_small = layout.table_cells[tables] <= _MOST_BIT_CELLS
    is_small &= ((layout.sizes[layout.tables[tables]] == 2) | (layout.tables[tables] == PAD)).all(1)
    chosen, rows = tables[is_small], positions.shape[1]
    if len(chosen) <= _MANY_TABLES:
        return tables
    bits = np.zeros((len(positions) + 1, -(-rows // 64) * 8), np.uint8)
    bits[:-1, : -(-rows // 8)] = np.packbits(positions == 1, axis=1)
    bits[-1, : -(-rows // 8)] = np.packbits(np.ones(rows, bool))
    words = bits.view(np.uint64)
    threads.over_ranges(
        lambda a, b: _count_bits(words, layout.tables, layout.offsets, counts, chosen[a:b]),
        np.arange(len(chosen) + 1) * rows,
    )
    return tables[~is_small]


@njit(cache=True, nogil=True)
def _count_bits(
    words: np.ndarray,
    tables: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """The last row of `words` has a bit for every row. Each column splits every cell in two."""
    members = np.empty((_MOST_BIT_CELLS, 64), np.uint64)
    for table in chosen:
        for first in range(0, words.shape[1], 64):
            block, cells = min(64, words.shape[1] - first), 1
            for i in range(block):
                members[0, i] = words[-1, first + i]
            for axis in tables[table]:
                if axis < 0:
                    break
                yes = words[axis, first : first + block]
                for cell in range(cells - 1, -1, -1):
                    whole, low, high = members[cell], members[2 * cell], members[2 * cell + 1]
                    for i in range(block):
                        high[i] = whole[i] & yes[i]
                    for i in range(block):
                        low[i] = whole[i] ^ high[i]
                cells *= 2
            for cell in range(cells):
                total = 0
                for i in range(block):
                    total += _ones(members[cell, i])
                counts[offsets[table] + cell] += total


@njit(cache=True, nogil=True, inline="always")
def _ones(word: np.uint64) -> int:
    """The compiler turns this into one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@njit(cache=True, nogil=True)
def _count(
    positions: np.ndarray,
    weights: np.ndarray,
    tables: np.ndarray,
    sizes: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    chosen: np.ndarray,
) -> None:
    rows = positions.shape[1]
    cells = np.empty(_BLOCK, np.uint32)
    spare = np.zeros((4, 1024), np.uint32)
    for table in chosen:
        tally = counts[offsets[table] : offsets[table + 1]]
        # Runs of one cell would wait on each other, so a small table is counted in four copies.
        in_copies = weights.size == 0 and tally.size <= 1024 and rows >= _BLOCK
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
            if in_copies and block == _BLOCK:
                for i in range(0, _BLOCK, 4):
                    spare[0, cells[i]] += 1
                    spare[1, cells[i + 1]] += 1
                    spare[2, cells[i + 2]] += 1
                    spare[3, cells[i + 3]] += 1
            elif weights.size == 0:
                for i in range(block):
                    tally[cells[i]] += 1
            else:
                for i in range(block):
                    tally[cells[i]] += weights[first + i]
        for copy in range(4 if in_copies else 0):
            for cell in range(tally.size):
                tally[cell] += spare[copy, cell]
                spare[copy, cell] = 0
