"""A rough histogram of a whole table's values, and what it tells the quantiles of its groups.

It shows whether the values are whole, where they end, and which quantiles are plausible. It only
steers estimates and the placing of bins, so an interval holds even where it misleads.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushtab.estimation.amounts.knots import Octaves
from hushtab.estimation.amounts.noise import SlotNoise

_FALSE_FRACTIONS = 1e-3  # the chance that noise makes whole values look fractional
_THINNING = 4.0  # an octave that looks empty is taken to hold this many times less than the last
_EMPTY_CANDIDATES = 10  # candidates beyond a group's values, for each one near its quantile
_NO_DOUBT = 1e-3


@dataclass(frozen=True, eq=False)
class Overview:
    """The table's rows between successive powers of two. `stderr` is the noise of one count."""

    octaves: Octaves
    stderr: float
    is_whole: bool

    @classmethod
    def found(cls, edges: np.ndarray, noisy: np.ndarray, noise: SlotNoise) -> "Overview | None":
        """Read noisy[kind, octave], unless it shows no rows.

        With two kinds, the first counts the whole values and the second the rest.
        """
        summed = SlotNoise(len(noisy) * noise.variance, noise.is_laplace, noise.max_rows)
        if (octaves := Octaves.found(edges, noisy.sum(axis=0), summed)) is None:
            return None
        telling = (octaves.rows > 0) & ((edges[:-1] > 0) | (edges[1:] < 0))  # zeros say nothing
        rows = noisy[:, telling].sum(axis=1)
        reach = noise.reach(_FALSE_FRACTIONS, int(telling.sum()))
        is_whole = len(rows) == 2 and rows[1] <= reach and rows[0] > 2 * reach
        return cls(octaves, math.sqrt(summed.variance), bool(is_whole))

    def landmarks(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find two values below each choice and two above, along a new last axis.

        One lies just past the next octave that has rows, and so bridges a gap in the values. The
        other lies just past all of them.
        """
        is_seen = self.octaves.rows > 0
        starts, stops = self.octaves.edges[:-1][is_seen], self.octaves.edges[1:][is_seen]
        below = starts.take(np.searchsorted(stops, chosen, side="right") - 1, mode="clip")
        above = stops.take(np.searchsorted(starts, chosen, side="right"), mode="clip")
        return (
            np.stack([below, np.full_like(below, starts[0])], axis=-1),
            np.stack([above, np.full_like(above, stops[-1])], axis=-1),
        )

    def rank_of(self, values: np.ndarray) -> np.ndarray:
        """Estimate the share of the table's rows that lie below each value."""
        return np.interp(values, self.octaves.edges, self._shares_below())

    def plausible(
        self, shares: np.ndarray, ranks: np.ndarray, sharpness: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the range in which to believe the choice of each [group, quantile].

        A candidate that is off by a share s of its group's rows has exp(-sharpness * s) times the
        best one's chance. So where few rows lie beyond a quantile, the choice can fall anywhere
        out to the bound. The likelier that is, the nearer the range closes in on `ranks`, which
        are the places of the whole table's quantiles among its rows.
        """
        doubts = _EMPTY_CANDIDATES * np.exp(-sharpness * np.array([shares, 1 - shares])[:, None])
        low, high = np.minimum(doubts, 1)
        places = [ranks * low, 1 - (1 - ranks) * high]
        ends = np.interp(places, self._shares_below(), self.octaves.edges)
        return (
            np.where(low > _NO_DOUBT, ends[0], -np.inf),
            np.where(high > _NO_DOUBT, ends[1], np.inf),
        )

    def _shares_below(self) -> np.ndarray:
        """Estimate the share of rows below each edge, with thin tails that the noise could hide."""
        rows = self.octaves.rows
        distance = np.abs(np.arange(len(rows))[:, None] - np.flatnonzero(rows)).min(axis=1)
        filled = np.where(rows > 0, rows, self.stderr * _THINNING ** (1.0 - distance))
        return np.append(0, np.cumsum(filled)) / filled.sum()
