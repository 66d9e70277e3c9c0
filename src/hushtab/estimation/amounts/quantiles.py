"""Quantiles: a chosen value in each cell, and a histogram around it that gives its interval."""

from dataclasses import dataclass

import numpy as np
import scipy

from hushtab.estimation.intervals import Interval, Reading
from hushtab.spec.statistics.breakdowns import BINS_A_QUANTILE

_FALSE_GROUPS = 0.02  # the empty groups, in a whole table, that noise makes look full


@dataclass(frozen=True, eq=False)
class Quantiles:
    """chosen[cell, quantile] for the quantiles at `shares`, and a histogram in each cell.

    Bin b holds the values from edges[cell, b - 1] up to, but not including, edges[cell, b]. It has
    weights[cell, b], with a squared error of errors[cell, b]. `pooled` has the whole table's.
    `clearness` is a cell's size in standard errors, which far weights would blur in `errors`.
    """

    shares: np.ndarray
    chosen: np.ndarray
    pooled: np.ndarray
    edges: np.ndarray
    weights: np.ndarray
    errors: np.ndarray
    typical_weight: np.ndarray
    low: float
    high: float
    clearness: np.ndarray | None = None

    def interval(self, share: float, reading: Reading) -> Interval:
        """Give one quantile. Each end is the last edge that is surely on its side.

        Going inwards from a bound, only the first edge past the true quantile can mislead, so each
        end misses with a chance of at most 2.5%, however many edges there are.
        """
        below, errors_below = (
            np.cumsum(own, axis=1)[:, :-1] for own in (self.weights, self.errors)
        )
        total, errors = (own.sum(axis=1, keepdims=True) for own in (self.weights, self.errors))
        variance = (1 - share) ** 2 * errors_below + share**2 * (errors - errors_below)
        sampling = reading.rows_a_unit * self.typical_weight[:, None] * share * (1 - share)
        margin = reading.z * np.sqrt(variance + sampling * np.maximum(total, 0))
        excess = below - share * total
        too_low = np.logical_and.accumulate(excess < -margin, axis=1)
        too_high = np.logical_and.accumulate((excess > margin)[:, ::-1], axis=1)[:, ::-1]
        low = np.where(too_low, self.edges, self.low).max(axis=1, initial=self.low)
        high = np.where(too_high, self.edges, self.high).min(axis=1, initial=self.high)
        low, high = np.clip([low, high], self.low, self.high)
        at = int(np.flatnonzero(self.shares == share)[0])
        # In a group that is mostly noise the choice is mostly chance, and so is a narrow interval.
        sure = max(reading.z, -float(scipy.special.ndtri(_FALSE_GROUPS / len(total))))
        is_clear = (total > sure * np.sqrt(errors))[:, 0]
        if self.clearness is not None:
            is_clear |= self.clearness > sure
        estimate = np.where(is_clear, self.chosen[:, at], self.pooled[at])
        low = np.where(is_clear, np.minimum(low, estimate), self.low)
        high = np.where(is_clear, np.maximum(high, estimate), self.high)
        is_ruled_out = ((errors == 0) & (total == 0))[:, 0]
        return Interval(*np.where(is_ruled_out, np.nan, [estimate, low, high]))


def edges_around(chosen: np.ndarray, grid_edges: np.ndarray) -> np.ndarray:
    """Give each cell edges at doubling distances from its chosen candidates.

    Candidate c lies between grid_edges[c - 1] and grid_edges[c].
    """
    steps = np.unique(np.minimum(2 ** np.arange(BINS_A_QUANTILE // 2), len(grid_edges) // 4 + 1))
    offsets = np.concatenate([-steps, steps - 1])
    places = np.sort((chosen[:, :, None] + offsets).reshape(len(chosen), -1), axis=1)
    return grid_edges[np.clip(places, 0, len(grid_edges) - 1)]
