"""The nearest values that are not negative and meet some equations, by weighted least squares.

It is Newton's method on the dual, which has one unknown for each equation. Once the values that
end at zero are known, one step is exact.
"""

import numpy as np
import scipy

_MOST_STEPS = 300
_TOLERANCE = 1e-10  # of the noise in an equation
_ROUNDING = 1e-14  # of the size of its terms
_MOST_INNER_STEPS = 300


def nearest_nonnegative(
    noisy: np.ndarray, variances: np.ndarray, equations: "scipy.sparse.csr_array"
) -> np.ndarray:
    """Minimise sum((x - noisy)^2 / variances), with x >= 0 and equations @ x = 0.

    A value with no variance stays as it is, unless it is negative.
    """
    lengths = np.sqrt(equations.power(2) @ variances)
    rows = scipy.sparse.diags_array(1 / lengths[lengths > 0]) @ equations[lengths > 0]
    squares = rows.power(2)
    tolerance = _TOLERANCE + _ROUNDING * (abs(rows) @ np.abs(noisy))
    unclipped = noisy.astype(float)
    for step in range(_MOST_STEPS):
        gaps = rows @ np.maximum(unclipped, 0)
        if (np.abs(gaps) <= tolerance).all():
            break
        free = variances * (unclipped > 0)
        damping = max(0.1 ** (step + 3), 1e-11)  # for equations that repeat, or have no free value
        direction = _newton_step(rows, free, squares @ free, damping, gaps)
        pull = rows.T @ direction
        unclipped += _best_length(unclipped, variances * pull, pull) * variances * pull
    return np.maximum(unclipped, 0)


def _newton_step(
    rows: "scipy.sparse.csr_array",
    free: np.ndarray,
    diagonal: np.ndarray,
    damping: float,
    gaps: np.ndarray,
) -> np.ndarray:
    columns = rows.T
    hessian = scipy.sparse.linalg.LinearOperator(
        (len(gaps), len(gaps)), lambda x: rows @ (free * (columns @ x)) + damping * x, dtype=float
    )
    scaling = scipy.sparse.diags_array(1 / (diagonal + damping))
    return scipy.sparse.linalg.cg(hessian, -gaps, rtol=1e-4, maxiter=_MOST_INNER_STEPS, M=scaling)[
        0
    ]


def _best_length(unclipped: np.ndarray, move: np.ndarray, pull: np.ndarray) -> float:
    """Find how much of a step to take: all of it, or as far as the dual keeps falling."""

    def slope(length: float) -> float:
        return float(pull @ np.maximum(unclipped + length * move, 0))

    if slope(1) <= 0 or slope(0) >= 0:  # the second happens only through rounding
        return 1.0
    return scipy.optimize.brentq(slope, 0, 1, xtol=1e-14, disp=False)


def on_simplex(values: np.ndarray, total: float) -> np.ndarray:
    """Project on to the simplex: find the nearest non-negative values with this sum."""
    running = np.cumsum(np.sort(values)[::-1])
    return np.maximum(values - ((running - total) / np.arange(1, len(values) + 1)).max(), 0)
