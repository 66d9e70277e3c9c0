"""Likely structural zeros: cells of two columns in which noise alone has put some rows."""

from collections.abc import Callable

import numpy as np

from hushtab.kernel.cells.layout import PAD, Layout

ZeroFinder = Callable[[Layout, np.ndarray], np.ndarray]  # marks cells, given tables and counts

# Set on benchmarks/synthetic.py. The first two are over the count that unrelated columns would
# have: for one cell to be suspected, and for all the suspects in its row or column together.
_SUSPECT = 0.3
_TOGETHER = 0.1
# In standard errors: the most rows that those may have, and the fewest that they must lack.
_MOST_LEFT = 2
_LEAST_LACKING = 3


def likely_zeros(
    layout: Layout, counts: np.ndarray, variances: np.ndarray | None, least: float
) -> np.ndarray:
    """Mark cells that are far emptier than their levels suggest, and no fuller than noise explains.

    A sum of cells has the sum of their `variances`, if those are known, and at `least` this one.
    """
    marks = np.zeros(layout.cells, bool)
    for table in np.flatnonzero((layout.tables != PAD).sum(axis=1) == 2):
        cells = layout.cut(counts, table)
        margins = [np.maximum(cells.sum(axis=axis), 0) for axis in (1, 0)]
        unrelated = np.outer(*margins) / max(margins[0].sum(), 1e-9)
        suspects = cells < _SUSPECT * unrelated
        noise = 0 if variances is None else layout.cut(variances, table)
        for axis in (0, 1):
            rows, expected, variance = (
                (suspects * own).sum(axis=axis, keepdims=True) for own in (cells, unrelated, noise)
            )
            stderr = np.sqrt(np.maximum(variance, least))
            is_empty = (rows < _TOGETHER * expected) & (rows < _MOST_LEFT * stderr)
            is_empty &= expected > _LEAST_LACKING * stderr
            # A cell that is plainly not empty is spared, whatever its neighbours are.
            is_spared = variances is not None and cells > 3 * np.sqrt(noise)
            layout.cut(marks, table)[...] |= suspects & is_empty & ~np.array(is_spared)
    return marks
