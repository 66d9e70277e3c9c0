"""The numbers among which a quantile is chosen, and the bins that are counted around a choice."""

from dataclasses import dataclass

import numpy as np

from hushtab.estimation.amounts.overview import Overview
from hushtab.spec.statistics.breakdowns import BINS_A_QUANTILE

_FARTHEST = 1024  # candidates from a choice to its last evenly growing edge


@dataclass(frozen=True, eq=False)
class QuantileCandidates:
    """Ascending `values`. If `is_whole`, they and the data's values are whole numbers."""

    values: np.ndarray
    overview: Overview | None
    is_whole: bool

    @classmethod
    def among(cls, values: np.ndarray, overview: Overview | None) -> "QuantileCandidates":
        """Keep only the whole ones, if the overview shows that the data are whole."""
        whole = values[values % 1 == 0]
        is_whole = overview is not None and overview.is_whole and len(whole) > 1
        return cls(whole if is_whole else values, overview, is_whole)

    @property
    def midpoints(self) -> np.ndarray:
        """List the value halfway along each gap between two candidates."""
        return (self.values[1:] + self.values[:-1]) / 2

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """Round each value to a candidate."""
        return self.values[np.searchsorted(self.midpoints, values)]

    def edges_around(self, chosen: np.ndarray) -> np.ndarray:
        """Place each cell's edges at growing distances from its chosen[cell, quantile], in order.

        Two on each side follow the overview, so that an interval can stop where the values do.
        """
        count = BINS_A_QUANTILE // 2 - (0 if self.overview is None else 2)
        steps = np.geomspace(1, _FARTHEST, count).round().astype(np.int64)
        steps = np.unique(np.minimum(steps, (len(self.values) - 1) // 4 + 1))
        places = np.searchsorted(self.values, chosen)[:, :, None]
        below, above = places - steps, places + steps - 1  # gap g follows candidate g
        if self.overview is not None:
            lows, highs = self.overview.landmarks(chosen)
            below = np.dstack([below, np.searchsorted(self.values, lows, side="right") - 2])
            above = np.dstack([above, np.searchsorted(self.values, highs)])
        lower = upper = self.midpoints
        if self.is_whole:  # a bin then starts at one whole number, and stops just after another
            lower, upper = self.values[1:], np.nextafter(self.values[:-1], np.inf)
        edges = np.dstack([lower.take(below, mode="clip"), upper.take(above, mode="clip")])
        return np.sort(edges.reshape(len(chosen), -1), axis=1)

    def leaning(
        self,
        chosen: np.ndarray,
        shares: np.ndarray,
        pooled: np.ndarray | None,
        sharpness: np.ndarray,
    ) -> np.ndarray:
        """Pull each doubtful chosen[group, quantile] towards the whole table's, which is `pooled`.

        With no `pooled`, the one group is the whole table. See `Overview.plausible` for the rest.
        """
        if self.overview is None:
            return chosen
        ranks = shares if pooled is None else self.overview.rank_of(pooled)
        low, high = self.overview.plausible(shares, ranks, sharpness)
        if pooled is not None:
            low, high = np.minimum(low, pooled), np.maximum(high, pooled)
        return np.sort(self.nearest(np.clip(chosen, low, high)), axis=1)
