"""The compiled loop that centres every table of a layout along each of its axes."""

import numpy as np

from hushtab.kernel.cells.layout import Layout
from hushtab.support import threads
from hushtab.support.compiled import compiled


def centre(layout: Layout, values: np.ndarray, gain: np.ndarray, stretch: np.ndarray) -> None:
    """Along each axis, replace x by gain * x - stretch * (the sum of x's group), in place.

    `gain` and `stretch` have one entry for each position of each axis.
    """
    shape = (layout.tables, layout.sizes, layout.offsets, layout.axis_offsets, layout.group_of)
    threads.over_ranges(
        lambda start, stop: _centre(values, *shape, gain, stretch, start, stop), layout.offsets
    )


@compiled()
def _centre(
    values: np.ndarray,
    tables: np.ndarray,
    sizes: np.ndarray,
    offsets: np.ndarray,
    axis_offsets: np.ndarray,
    group_of: np.ndarray,
    gain: np.ndarray,
    stretch: np.ndarray,
    start: int,
    stop: int,
) -> None:
    sums = np.empty(64, values.dtype)
    for table in range(start, stop):
        inner = offsets[table + 1] - offsets[table]
        for axis in tables[table]:
            if axis < 0:
                break
            size = sizes[axis]
            first = axis_offsets[axis]
            inner //= size
            groups = 0
            for level in range(size):
                groups = max(groups, group_of[first + level] + 1)
            if groups * inner > sums.size:
                sums = np.empty(groups * inner, values.dtype)
            for base in range(offsets[table], offsets[table + 1], size * inner):
                for i in range(groups * inner):
                    sums[i] = 0
                if inner == 1:  # slicing would cost more than the work
                    for level in range(size):
                        sums[group_of[first + level]] += values[base + level]
                    for level in range(size):
                        at = first + level
                        centre_part = stretch[at] * sums[group_of[at]]
                        values[base + level] = gain[at] * values[base + level] - centre_part
                    continue
                for level in range(size):
                    row = values[base + level * inner :]
                    total = sums[group_of[first + level] * inner :]
                    for i in range(inner):
                        total[i] += row[i]
                for level in range(size):
                    row = values[base + level * inner :]
                    total = sums[group_of[first + level] * inner :]
                    a, b = gain[first + level], stretch[first + level]
                    for i in range(inner):
                        row[i] = a * row[i] - b * total[i]
