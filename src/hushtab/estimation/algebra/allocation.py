"""Sharing a budget among residuals so that the requested tables have the least error."""

import numpy as np

from hushtab.estimation.algebra.variance import Loads
from hushtab.spec.schema import Objective
from hushtab.spec.workload import Workload

_LEAST_SHARE = 1e-9  # of the mean. A one-level column's residual is zero, and needs no more.
# The search for the least worst error ends this near the optimum, or after visiting this many
# loads. A smaller gap or more effort gives better shares, and takes longer.
_WORST_GAP = 1e-5
_WORST_EFFORT = 400_000_000


def best_shares(loads: Loads, workload: Workload, objective: Objective) -> np.ndarray:
    """Give each residual's fraction of the budget."""
    if objective == "cells":
        return least_total(loads, workload.weights)
    per_cell = workload.weights / workload.layout.table_cells
    return _least_worst(loads, per_cell) if objective == "worst" else least_total(loads, per_cell)


def least_total(loads: Loads, weights: np.ndarray) -> np.ndarray:
    """Minimise sum(v / share): by Cauchy-Schwarz, each share is proportional to sqrt(v)."""
    shares = np.sqrt(loads.on_residuals(weights))
    shares[shares == 0] = _LEAST_SHARE * shares.mean()
    return shares / shares.sum()


def within_limits(loads: Loads, weights: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Keep each table's total variance, at unit noise, to its `most`; then serve the weights.

    If that cannot be done, or every table has a limit, minimise the largest ratio to a limit.
    """
    limited = most < np.inf
    safest = _least_worst(loads, np.maximum(1 / most, _LEAST_SHARE**2 / most.min()))

    def ratios(shares: np.ndarray) -> np.ndarray:
        return loads.on_tables(1 / shares) / most

    if limited.all() or ratios(safest).max() >= 1:
        return safest
    prices = weights * limited  # Lagrange multipliers, raised where a limit is broken
    for _ in range(int(np.clip(_WORST_EFFORT // 10 // len(loads.load), 200, 2000))):
        shares = least_total(loads, weights * ~limited + prices)
        prices = np.clip(prices * ratios(shares), 1e-100, 1e100) * limited
    low, high = 0.0, 1.0  # variance is convex in the shares, so a blend removes what is left over
    for _ in range(40):
        blend = (low + high) / 2
        is_met = ratios(blend * safest + (1 - blend) * shares).max() <= 1
        low, high = (low, blend) if is_met else (blend, high)
    return high * safest + (1 - high) * shares


def _least_worst(loads: Loads, weights: np.ndarray) -> np.ndarray:
    """Minimise the largest weighted error, by moving attention to the tables that have it.

    For any attention, the least attention-weighted mean error is a floor under the answer, so
    the loop knows how far it is from the optimum.
    """
    attention = np.full(len(weights), 1 / len(weights))
    best = np.empty(0)
    least_worst = np.inf
    for _ in range(int(np.clip(_WORST_EFFORT // len(loads.load), 200, 20_000))):
        shares = least_total(loads, attention * weights)
        errors = weights * loads.on_tables(1 / shares)
        if errors.max() < least_worst:
            best = shares
            least_worst = errors.max()
        if least_worst <= (attention @ errors) * (1 + _WORST_GAP):
            break
        attention = np.maximum(attention * (errors / errors.max()) ** 2, 1e-200)
        attention /= attention.sum()
    return best
