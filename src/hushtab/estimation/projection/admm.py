"""The nearest consistent tables that are non-negative, by ADMM.

One half-step makes the tables consistent, which is a division in the residual basis. The other
pulls each cell towards its noisy value and clips it, and clips the moment matrix's eigenvalues.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hushtab import limits
from hushtab.estimation.algebra.residuals import Residuals
from hushtab.estimation.projection.metric import Metric
from hushtab.estimation.projection.moment_matrix import MomentMatrix
from hushtab.support import progress
from hushtab.support.compiled import compiled

# Above 1, each step overshoots, which is quicker. From 2 it need not converge.
_RELAXATION = 1.7
# The work on cells. More leaves a smaller gap, but is slower.
_CELL_UPDATES = 100_000_000
# The work on eigendecompositions. More updates the moment matrix more often, but is slower.
_EIGEN_EFFORT = 30 * 600**3
_FINISH_FROM = 0.6  # of the iterations; the rest stiffen the penalty, to close the gap
# How far the penalty grows. More leaves fewer negative cells, but stalls the rest of the fit.
_STIFFEST = 3000.0


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's result, and how near it came to converging.

    `gap` is the root mean square of the solver's primal and dual residuals, in counts.
    """

    values: np.ndarray
    iterations: int
    gap: float


def nearest(
    algebra: Residuals,
    noisy: np.ndarray,
    metric: Metric,
    penalty: np.ndarray,
    possible: np.ndarray,
    moments: MomentMatrix | None,
    tolerance: float,
) -> Solution:
    """Find the non-negative, consistent tables that are nearest to the noisy ones.

    `penalty` is each table's ADMM penalty parameter. A table with zero is not constrained.
    """
    most = int(np.clip(_CELL_UPDATES // algebra.layout.cells, *limits.PROJECTION_ITERATIONS))
    weights = algebra.per_cell(penalty)
    anchor = metric.residual_weights * algebra.centre(noisy.copy())
    stiffness = _diagonal(algebra, lambda tables: weights * tables)
    cone = _Cone(algebra, moments, noisy, float(np.median(weights[weights > 0])), most)
    divisor = metric.residual_weights + stiffness + cone.stiffness
    tables = noisy.copy()
    state = noisy.copy()
    pull = np.empty_like(noisy)
    clipped = noisy.copy()
    finish = int(_FINISH_FROM * most)
    scale = 1.0
    gap = np.inf
    with progress.step("Projecting", most) as advance:
        for iteration in range(most):
            if iteration > finish and iteration % 10 == 0 and scale < _STIFFEST:
                growth = _STIFFEST ** (20 / (most - finish))
                state = clipped + (state - clipped) / growth
                weights = weights * growth
                scale = scale * growth
                divisor = metric.residual_weights + scale * stiffness + cone.stiffness
            moved = _clip(
                tables, state, clipped, pull, noisy, metric.cell_weights, weights, possible
            )
            if iteration <= finish:
                cone.update(tables, iteration)
                gap = float(np.hypot(moved, cone.gap)) if iteration else np.inf
            unsettled = max(moved, cone.gap) if iteration <= finish else moved
            if iteration > 1 and unsettled < tolerance:
                break
            pull += cone.pull
            algebra.pull_back(pull)
            pull += anchor
            algebra.to_tables(np.divide(pull, divisor, out=tables))
            advance(1)
    return Solution(tables, iteration + 1, gap)


def _diagonal(algebra: Residuals, operator: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Find how much each residual is scaled by an operator that treats all levels alike."""
    starts = algebra.layout.offsets[:-1]
    unit = algebra.per_cell(np.ones(len(algebra.layout)))
    probe = algebra.centre(np.random.default_rng(0).normal(size=algebra.layout.cells))
    image = algebra.pull_back(operator(algebra.to_tables(probe.copy())))
    size = np.add.reduceat(probe * probe * unit, starts)
    scaled = np.add.reduceat(probe * image, starts)
    return algebra.per_cell(np.divide(scaled, size, out=np.ones_like(size), where=size > 0))


class _Cone:
    """ADMM's constraint that the moment matrix is semidefinite. It is costly, so updated rarely."""

    def __init__(
        self,
        algebra: Residuals,
        moments: MomentMatrix | None,
        noisy: np.ndarray,
        penalty: float,
        most: int,
    ) -> None:
        self._moments = moments
        self._penalty = penalty / 3
        self.stiffness: np.ndarray | float = 0.0
        self.pull: np.ndarray | float = 0.0
        self.gap = 0.0
        if moments is not None:
            matrix = moments.matrix
            self._transpose = moments.matrix.T.tocsr()
            self.stiffness = self._penalty * _diagonal(
                algebra, lambda t: self._transpose @ (matrix @ t)
            )
            self._state = self._clipped = matrix @ noisy
            updates = max(30, _EIGEN_EFFORT // moments.size**3)
            self._every = max(1, int(_FINISH_FROM * most) // updates)

    def update(self, tables: np.ndarray, iteration: int) -> None:
        """Clip the moment matrix's eigenvalues and update `pull`, if this iteration is due."""
        if self._moments is None or iteration % self._every:
            return
        step = self._moments.matrix @ tables - self._clipped
        self._state = self._state + _RELAXATION * step
        self._clipped = self._moments.nearest(self._state)
        self.pull = self._penalty * (self._transpose @ (2 * self._clipped - self._state))
        self.gap = float(np.sqrt(np.mean(step**2)))


@compiled(fastmath=True)
def _clip(
    tables: np.ndarray,
    state: np.ndarray,
    clipped: np.ndarray,
    pull: np.ndarray,
    noisy: np.ndarray,
    cell_weights: np.ndarray,
    weights: np.ndarray,
    possible: np.ndarray,
) -> float:
    """Take ADMM's step that clips cells at zero. Return its size, which is 0 at the solution."""
    moved = 0.0
    for i in range(len(tables)):
        step = (tables[i] - clipped[i]) * (weights[i] > 0)
        moved += step * step
        state[i] += _RELAXATION * step
        blend = cell_weights[i] * noisy[i] + weights[i] * state[i]
        clipped[i] = max(blend / (cell_weights[i] + weights[i] + 1e-300), 0.0) * possible[i]
        pull[i] = weights[i] * (2 * clipped[i] - state[i])
    return np.sqrt(moved / len(tables))
