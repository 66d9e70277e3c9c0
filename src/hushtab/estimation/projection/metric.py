"""The distance that projection minimises. It is fixed from noisy values before the solver starts.

Clipping a sparse table's negative cells adds mass, which must come off somewhere. In the plain
Euclidean metric it comes equally off the few large cells. So cells that the one-way tables
suggest are small get less weight, and give way first; and marginals are trusted more than the
tables above them.
"""

from dataclasses import dataclass

import numpy as np

from hushtab.estimation.algebra.nonnegative import on_simplex
from hushtab.estimation.algebra.residuals import Residuals
from hushtab.kernel.cells.layout import PAD, Layout, padded

_LARGE = 30  # standard errors: a cell expected to be this large gets half the full weight
# The weight on the residual of a table that no other holds. More makes the metric more Euclidean.
_TOP_RESIDUAL = 0.003
# The weight on a marginal's residual, and its growth with each step down. More holds the marginals
# nearer to their measurements, and moves the tables above them further.
_MARGINAL = 0.002
_PER_ORDER = 4.0
# How far a table's weight may be from the usual. More follows the spec closer, but converges later.
_MOST_WEIGHT = 1000


@dataclass(frozen=True, eq=False)
class Metric:
    """A squared distance between sets of tables, each held as one flat array.

    It is sum(cell_weights * error^2) + sum(residual_weights * centred error^2), where each table's
    error is centred along every axis.
    """

    cell_weights: np.ndarray
    residual_weights: np.ndarray

    def squared(self, algebra: Residuals, error: np.ndarray) -> float:
        """Compute the squared length of a difference of flat tables."""
        centred = algebra.centre(error.copy())
        return float(self.cell_weights @ error**2 + self.residual_weights @ centred**2)


def metric_for(
    algebra: Residuals,
    noisy: np.ndarray,
    stderr: np.ndarray,
    requested: np.ndarray,
    weights: np.ndarray,
) -> Metric:
    """Choose the metric from the noisy tables and their standard errors.

    `requested` lists the tables of the layout whose cells count, and `weights` how much.
    """
    layout = algebra.layout
    expected = _if_independent(layout, noisy, stderr)
    usual = np.exp(np.average(np.log(weights), weights=layout.table_cells[requested]))
    by_table = np.zeros(len(layout))
    np.maximum.at(by_table, requested, np.clip(weights / usual, 1 / _MOST_WEIGHT, _MOST_WEIGHT))
    counted = np.repeat(by_table, layout.table_cells)
    depth = algebra.depths
    per_table = np.where(depth > 0, _MARGINAL * _PER_ORDER**depth, _TOP_RESIDUAL)
    # Hold the total firmly, or all the other errors would be pushed into it.
    per_table[0] = max(100 * per_table[0], len(requested))
    return Metric(counted * expected / (expected + _LARGE * stderr), algebra.per_cell(per_table))


def _if_independent(layout: Layout, noisy: np.ndarray, stderr: np.ndarray) -> np.ndarray:
    total = max(noisy[0], stderr[0])
    shares = np.ones(layout.axis_offsets[-1] + 1)
    for axis, table in enumerate(layout.find_all(padded([[a] for a in range(len(layout.axes))]))):
        if table != PAD:
            counts = on_simplex(layout.cut(noisy, table), total) + 0.1 * layout.cut(stderr, table)
            shares[layout.axis_offsets[axis] : layout.axis_offsets[axis + 1]] = (
                counts / counts.sum()
            )
    expected = np.full(layout.cells, total)
    for axes, positions in layout.positions():
        expected *= shares[layout.axis_offsets[axes] + positions]
    return expected
