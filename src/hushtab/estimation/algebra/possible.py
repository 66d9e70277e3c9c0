"""Which cells can hold anyone, given the spec's nested columns and impossible combinations."""

import numpy as np

from hushtab.kernel.cells.layout import Layout
from hushtab.spec.checked import CheckedSpec


def interior(spec: CheckedSpec, layout: Layout) -> np.ndarray:
    """Build consistent tables that each sum to one, and are zero only in the impossible cells."""
    values = np.repeat(1 / layout.table_cells, layout.table_cells)
    columns = [axis.column for axis in layout.axes]
    constrained = np.append(spec.records.is_constrained()[columns], False)
    for table in np.flatnonzero(constrained[layout.tables].any(axis=1)):
        chances = spec.records.chances([columns[axis] for axis in layout.axes_of(table)])
        layout.cut(values, table)[...] = chances
    return values


def with_coarse_columns(spec: CheckedSpec, codes: np.ndarray) -> np.ndarray:
    """Derive each coarser column of codes[column, row] from the finest one nested in it.

    The result has the smallest integer type that holds the codes.
    """
    result = np.empty(codes.shape, np.min_scalar_type(max(spec.sizes)))
    for column, finest in enumerate(spec.records.finest):
        result[column] = spec.records.from_finest[column][codes[finest]]
    return result
