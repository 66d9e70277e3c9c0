"""Sharing out the counts of parents among their children, so that given sums are met.

The cells are flat, and `Sums` says what each group of them must add up to. The first two are the
rows and columns of some small matrices, and are met exactly. Any others are only guides.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushtab.support.compiled import compiled

_MOST_ROUNDS = 25
_NEAR_ENOUGH = 0.01  # counts. The rest is shared out in proportion, which is all but the same.
_NEWTON_STEPS = 8
_TRACE = 1e-12


@dataclass(frozen=True, eq=False)
class Sums:
    """Cell i is in group `groups[i]`, and group g must add up to `totals[g]`."""

    groups: np.ndarray
    totals: np.ndarray

    def of(self, counts: np.ndarray) -> np.ndarray:
        """Add up the cells by group."""
        return np.bincount(self.groups, counts, len(self.totals))

    def scales(self, counts: np.ndarray) -> np.ndarray:
        """Return, for each cell, the factor that would bring its group to its total."""
        return (self.totals / np.maximum(self.of(counts), 1e-300))[self.groups]


@dataclass(frozen=True, eq=False)
class Split:
    """The sums that cells must meet: `columns` and `rows` exactly, and `guides` if possible.

    A cell that is not `allowed` stays empty, even if its row then misses its total.
    """

    columns: Sums
    rows: Sums
    guides: Sequence[Sums]
    allowed: np.ndarray

    def expected(self) -> np.ndarray:
        """Predict the counts: give each child its parent's proportions, then scale to each sum."""
        counts = self.allowed * self.columns.totals[self.columns.groups].astype(float)
        for sums in (self.rows, *self.guides):
            counts *= sums.scales(counts)
        return counts

    def nearest(self, targets: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Find the non-negative counts that meet the sums and are nearest to `targets`.

        Each is its target plus its variance times a Lagrange multiplier (price) for each of its
        groups, or else zero. The prices are set in turn, which is coordinate ascent on the dual
        problem.
        """
        every = [*self.guides, self.rows, self.columns]
        is_open = self.allowed.copy()
        for sums in every:
            is_open &= (sums.totals > 0)[sums.groups]
        cells = np.flatnonzero(is_open)
        values, open_variances = targets[cells], variances[cells]
        groups = [(sums.groups[cells], sums.totals.astype(float)) for sums in every]
        for _ in range(_MOST_ROUNDS):
            if (
                max([_set_prices(values, open_variances, *constraint) for constraint in groups])
                < _NEAR_ENOUGH
            ):
                break
        counts = np.zeros(len(targets))
        counts[cells] = np.maximum(values, 0)
        return self._exact(counts)

    def _exact(self, counts: np.ndarray) -> np.ndarray:
        """Scale down rows and columns that are too large, then fill shortfalls in proportion."""
        for sums in (self.rows, self.columns):
            counts *= np.minimum(sums.scales(counts), 1)
        row, column = (
            np.maximum(sums.totals - sums.of(counts), 0)[sums.groups]
            for sums in (self.rows, self.columns)
        )
        # The tiny extra lets a column fill rows that are already full, if no others are allowed.
        shares = np.where(self.allowed, row + _TRACE * (counts + _TRACE), 0)
        totals = np.maximum(self.columns.of(shares), 1e-300)
        return counts + column * shares / totals[self.columns.groups]

    def rounded(self, counts: np.ndarray) -> np.ndarray:
        """Round counts that meet whole sums, and keep the sums. Larger fractions go up first."""
        whole = np.floor(counts).astype(np.int64)
        every = [self.columns, self.rows, *self.guides]
        starts = np.cumsum([0, *(len(sums.totals) for sums in every)])
        lacking = np.concatenate([sums.totals - sums.of(whole) for sums in every]).astype(np.int64)
        groups = np.array([sums.groups + at for sums, at in zip(every, starts[:-1], strict=True)])
        cells = np.flatnonzero(self.allowed)
        ties = np.random.default_rng(0).random(len(counts)) * 1e-9
        # First keep to every sum, then give up the guides one by one, and the rows only if need be.
        for kept in range(len(every), 0, -1):
            while True:
                cells = cells[lacking[groups[0, cells]] > 0]
                needy = cells[(lacking[groups[:kept, cells]] > 0).all(axis=0)]
                if not len(needy):
                    break
                order = np.argsort(whole[needy] - counts[needy] + ties[needy])
                _round_up(whole, needy[order], groups, kept, lacking)
        return whole


@compiled()
def _set_prices(
    values: np.ndarray, variances: np.ndarray, groups: np.ndarray, totals: np.ndarray
) -> float:
    """Shift each group until its positive values meet its total. Return the largest gap before.

    That sum is convex in the shift, so Newton's steps end quickly.
    """
    first = 0.0
    shifts = np.zeros(len(totals))
    for step in range(_NEWTON_STEPS + 1):
        misses = totals.copy()
        slopes = np.zeros(len(totals))
        # The shift at which a cell that is now zero would fill its group.
        nearest = np.full(len(totals), np.inf)
        for cell in range(len(values)):
            group = groups[cell]
            values[cell] += variances[cell] * shifts[group]
            if values[cell] > 0:
                misses[group] -= values[cell]
                slopes[group] += variances[cell]
            else:
                nearest[group] = min(
                    nearest[group], (totals[group] - values[cell]) / variances[cell]
                )
        worst = 0.0
        for group in range(len(totals)):
            shifts[group] = 0
            if slopes[group] > 0 or nearest[group] < np.inf:
                worst = max(worst, abs(misses[group]))
                newton = misses[group] / slopes[group] if slopes[group] > 0 else np.inf
                shifts[group] = min(newton, nearest[group])
        first = worst if step == 0 else first
        if worst < max(_NEAR_ENOUGH / 4, first / 20):
            break
    return first


@compiled()
def _round_up(
    whole: np.ndarray, order: np.ndarray, groups: np.ndarray, kept: int, lacking: np.ndarray
) -> None:
    """Add one to each cell in turn, if its first `kept` groups all still lack something."""
    for cell in order:
        has_room = True
        for kind in range(kept):
            has_room &= lacking[groups[kind, cell]] > 0
        if has_room:
            whole[cell] += 1
            for kind in range(len(groups)):
                lacking[groups[kind, cell]] -= 1
