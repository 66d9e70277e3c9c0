"""Sharing a budget among residuals so that the requested tables have the least error.

A residual is one interaction term of a table, and is measured once for all the tables that contain
it. Its variance is inversely proportional to its share of the budget.
"""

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
    """Choose each residual's fraction of the budget, to minimise the `objective`."""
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
    """Choose shares that keep each table's total variance within `most`, at unit noise.

    What is left minimises the weighted error of the tables that have no limit. If the limits cannot
    be met, or every table has one, minimise the largest ratio to a limit instead.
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
    """Minimise the largest weighted error of any table, by multiplicative weights.

    Each round minimises a weighted mean of the errors, then raises the multipliers of the worst
    tables. That mean is a lower bound on the optimum, so the loop knows when to stop.
    """
    multipliers = np.full(len(weights), 1 / len(weights))
    best = np.empty(0)
    least_worst = np.inf
    for _ in range(int(np.clip(_WORST_EFFORT // len(loads.load), 200, 20_000))):
        shares = least_total(loads, multipliers * weights)
        errors = weights * loads.on_tables(1 / shares)
        if errors.max() < least_worst:
            best = shares
            least_worst = errors.max()
        if least_worst <= (multipliers @ errors) * (1 + _WORST_GAP):
            break
        multipliers = np.maximum(multipliers * (errors / errors.max()) ** 2, 1e-200)
        multipliers /= multipliers.sum()
    return best
