"""Measuring how many rows the units have: to find a limit, and to say what share it drops."""

import math
from dataclasses import dataclass

import numpy as np

from hushtab import limits
from hushtab.estimation.amounts.bound_choice import FoundBound, found_bound, size_edges
from hushtab.estimation.amounts.noise import SlotNoise
from hushtab.estimation.amounts.slots import cleaned
from hushtab.estimation.values.profiles import UnitCounts
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.conditions import Amount, Condition
from hushtab.kernel.cells.layout import Layout, padded, plain_axes
from hushtab.kernel.cells.tallies import LINE, Scale, Tally
from hushtab.kernel.curator import Curator
from hushtab.kernel.requests.amounts import TallyRequest
from hushtab.mechanisms.amounts.measuring import tallied
from hushtab.spec.checked import CheckedSpec, UnitSizes

_DOUBLINGS = 12  # beyond the limit; a unit with more rows than that counts as having that many
_EVERY_SIZE = 8  # up to this, each number of rows is counted separately


def size_request(view: CheckedSpec, cost: Budget) -> TallyRequest:
    """Make the request that counts the units by their number of rows.

    A unit is shared between the two nearest of some sizes (knots), which include the limit, or
    every size that the limit might be.
    """
    most = view.privacy.max_rows
    if view.privacy.chooses_limit:
        knots = np.unique([0, *size_edges(1, limits.ROWS_PER_UNIT).round()])
    else:
        steps = np.round(2 ** np.arange(0, math.log2(most), 0.5))
        beyond = most * 2.0 ** np.arange(_DOUBLINGS + 1)
        knots = np.unique([*range(min(most, _EVERY_SIZE)), *steps, *beyond])
    scale = Scale(Amount(0), knots[None], np.full(len(knots) - 1, LINE))
    return TallyRequest(
        Layout(plain_axes([1]), padded([[]])), Tally(Condition(), None, scale), cost
    )


@dataclass(frozen=True, eq=False)
class RowsPerUnit:
    """How many units have each size in `knots`, as estimated (`units`) and measured (`noisy`).

    A unit between two knots is shared between them, so any total of rows is linear in these.
    """

    knots: np.ndarray
    units: np.ndarray
    stderr: float  # of the guessed number of all units
    noisy: np.ndarray
    noise: SlotNoise

    @classmethod
    def measured(cls, curator: Curator, view: CheckedSpec, cost: Budget) -> "RowsPerUnit":
        """Count one linked table's units by their number of rows, with noise."""
        request = size_request(view, cost)
        noisy, noise = tallied(curator.part(UnitSizes(view), cost), request, 1)
        slots = cleaned(noisy, slice(0, 1), slice(0, 2), noise, noisy.sum(axis=(1, 2)))
        assert request.tally.values is not None
        knots = request.tally.values.knots[0]
        stderr = math.sqrt(slots.best_errors.sum())
        return cls(knots, slots.best.ravel(), stderr, noisy.ravel(), noise)

    def dropped(self, limit: int) -> dict[str, float]:
        """Estimate the share of the rows that a limit drops, with a 95% interval.

        Noise can hide one huge unit, so the high end is often far off. For the low end, units are
        counted as having at most the rows of each knot in turn, which cuts the noise.
        """
        beyond = np.maximum(self.knots - limit, 0)
        within = self.knots - beyond
        caps = np.minimum(beyond, np.unique(beyond)[:, None])

        def share(rows: float, others: float) -> float:
            return rows / (rows + max(others, 0)) if rows > 0 else 0.0

        def least(adds: np.ndarray, chance: float) -> float:
            margins = self.noise.reach(chance) * np.linalg.norm(adds, axis=-1)
            return float(np.max(adds @ self.noisy - margins))

        miss = 0.025 / 2  # each end rests on two totals
        dropped = share(float(beyond @ self.units), float(within @ self.units))
        low = share(least(caps, miss / len(caps)), -least(-within, miss))
        high = share(-least(-beyond, miss), least(within, miss))
        return {"dropped": dropped, "low": min(low, dropped), "high": max(high, dropped)}

    def for_rows(self) -> UnitCounts:
        """Return the distribution of units' sizes, for drawing synthetic rows."""
        return UnitCounts(self.knots, self.units.round(2), self.stderr)

    def bound(self) -> FoundBound:
        """Find a number of rows that all but a handful of units are within."""
        return found_bound(self.knots[1:], self.noisy[1:], self.noise)
