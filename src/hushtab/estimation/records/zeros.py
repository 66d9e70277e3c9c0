"""Likely structural zeros: cells of two columns in which noise alone has put some rows."""

from collections.abc import Callable

import numpy as np

from hushtab.kernel.cells.layout import PAD, Layout

ZeroFinder = Callable[[Layout, np.ndarray], np.ndarray]  # marks cells, given tables and counts

# Tuned on benchmarks/synthetic.py. Both are shares of the count expected under independence: below
# the first a cell is suspected, and the suspects in its row or column must together be below the
# second.
_SUSPECT = 0.3
_TOGETHER = 0.1
# In standard errors: the most rows that those suspects may have, and the fewest that independence
# must predict for them.
_MOST_LEFT = 2
_LEAST_LACKING = 3


def likely_zeros(
    layout: Layout, counts: np.ndarray, variances: np.ndarray | None, least: float
) -> np.ndarray:
    """Mark cells that are far emptier than independence predicts, and within noise of zero.

    The variance of a sum of cells is the sum of their `variances`, if known, but at least `least`.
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
                (suspects * values).sum(axis=axis, keepdims=True)
                for values in (cells, unrelated, noise)
            )
            stderr = np.sqrt(np.maximum(variance, least))
            is_empty = (rows < _TOGETHER * expected) & (rows < _MOST_LEFT * stderr)
            is_empty &= expected > _LEAST_LACKING * stderr
            # A cell that is plainly not empty is spared, whatever its neighbours are.
            is_spared = variances is not None and cells > 3 * np.sqrt(noise)
            layout.cut(marks, table)[...] |= suspects & is_empty & ~np.array(is_spared)
    return marks
