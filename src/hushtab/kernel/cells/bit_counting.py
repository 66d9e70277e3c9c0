"""Quicker ways to count many tables of yes/no columns."""

import numpy as np

from hushtab.kernel.cells.layout import PAD, Layout
from hushtab.support import threads
from hushtab.support.compiled import compiled

MANY_TABLES = 500
_MOST_BIT_CELLS = 64
_EXACT_IN_FLOAT32 = 1 << 14  # rows in one matrix product; any number up to 2^24 is exact


def count_pairs(positions: np.ndarray, layout: Layout, counts: np.ndarray) -> np.ndarray:
    """Count the 2 x 2 tables by one matrix product, if that is quicker. Return the other tables."""
    is_pair = (layout.table_cells == 4) & (layout.sizes[layout.tables[:, :2]] == 2).all(axis=1)
    axes, pairs = np.unique(layout.tables[is_pair, :2], return_inverse=True)
    if len(axes) ** 2 >= 32 * np.count_nonzero(is_pair):
        return np.arange(len(layout))
    rows = positions.shape[1]
    both = np.zeros((len(axes), len(axes)), np.int64)
    for start in range(0, rows, _EXACT_IN_FLOAT32):
        bits = positions[axes, start : start + _EXACT_IN_FLOAT32].astype(np.float32)
        both += (bits @ bits.T).astype(np.int64)
    a, b = pairs.reshape(-1, 2).T
    first = both[a, a]
    second = both[b, b]
    joint = both[a, b]
    cells = (rows - first - second + joint, second - joint, first - joint, joint)
    for place, cell in enumerate(cells):
        counts[layout.offsets[:-1][is_pair] + place] += cell
    return np.flatnonzero(~is_pair)


def count_small_tables(
    positions: np.ndarray, layout: Layout, counts: np.ndarray, tables: np.ndarray
) -> np.ndarray:
    """Count small tables of yes/no columns 64 rows at a time. Return the other tables."""
    is_small = layout.table_cells[tables] <= _MOST_BIT_CELLS
    is_small &= ((layout.sizes[layout.tables[tables]] == 2) | (layout.tables[tables] == PAD)).all(1)
    chosen = tables[is_small]
    rows = positions.shape[1]
    if len(chosen) <= MANY_TABLES:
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


@compiled()
def _count_bits(
    words: np.ndarray,
    tables: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Count the chosen tables from columns of packed bits.

    The last row of `words` has a bit for every row. Each column splits every cell in two.
    """
    members = np.empty((_MOST_BIT_CELLS, 64), np.uint64)
    for table in chosen:
        for first in range(0, words.shape[1], 64):
            block = min(64, words.shape[1] - first)
            cells = 1
            for i in range(block):
                members[0, i] = words[-1, first + i]
            for axis in tables[table]:
                if axis < 0:
                    break
                yes = words[axis, first : first + block]
                for cell in range(cells - 1, -1, -1):
                    whole = members[cell]
                    low = members[2 * cell]
                    high = members[2 * cell + 1]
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


@compiled(inline="always")
def _ones(word: np.uint64) -> int:
    """Count the bits that are set. The compiler turns this into one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))
