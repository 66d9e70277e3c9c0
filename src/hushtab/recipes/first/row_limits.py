"""Measuring how many rows the units have: to choose a limit, and to say what share it drops."""

import math
from dataclasses import dataclass

import numpy as np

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
from hushtab.mechanisms.amounts.shares import appetite
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.checked import CheckedSpec, UnitSizes

_DOUBLINGS = 12  # beyond the limit; a unit with more rows than that counts as having that many
_EVERY_SIZE = 8  # up to this, each number of rows is a knot
_UNEVEN = 4  # dropped rows are taken to fall in one cell of this many, as the large cells lose most


def size_request(view: CheckedSpec, cost: Budget) -> TallyRequest:
    """Count the units by their number of rows, with a knot at every limit that may be chosen."""
    most = view.privacy.max_rows
    steps = np.round(2 ** np.arange(0, math.log2(most), 0.5))
    knots = np.unique(
        [*range(min(most, _EVERY_SIZE)), *steps, *(most * 2.0 ** np.arange(_DOUBLINGS + 1))]
    )
    scale = Scale(Amount(0), knots[None], np.full(len(knots) - 1, LINE))
    return TallyRequest(
        Layout(plain_axes([1]), padded([[]])), Tally(Condition(), None, scale), cost
    )


@dataclass(frozen=True, eq=False)
class Sizes:
    """The units at each knot, as a best guess and as measured. A sum of rows is linear in them."""

    knots: np.ndarray
    units: np.ndarray
    stderr: float  # of the guessed number of all units
    noisy: np.ndarray
    noise: SlotNoise

    @classmethod
    def measured(cls, curator: Curator, view: CheckedSpec, cost: Budget) -> "Sizes":
        """Measure one entity's units."""
        request = size_request(view, cost)
        noisy, noise = tallied(curator.part(UnitSizes(view), cost), request, 1)
        slots = cleaned(noisy, slice(0, 1), slice(0, 2), noise)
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
        caps = np.minimum(beyond, beyond[beyond > 0][:, None])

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
        """Give what synthetic rows need."""
        return UnitCounts(self.knots, self.units.round(2), self.stderr)

    def best_limit(self, problem: Problem, least: int) -> int:
        """Choose the limit at which the dropped rows and the noise give the least squared error."""
        spec = problem.spec
        limits = self.knots[(least <= self.knots) & (self.knots <= spec.privacy.max_rows)]
        lost = np.maximum(np.maximum(self.knots - limits[:, None], 0) @ self.units, 0)
        cells = _usual_cells(spec)
        tables = max(appetite(spec), 1) ** (2 if problem.budget.is_pure else 1)
        noise = tables * problem.unit_noise * (limits / spec.privacy.max_rows) ** 2
        return int(limits[np.argmin(lost**2 / max(cells / _UNEVEN, 1) + cells * noise)])


def _usual_cells(spec: CheckedSpec) -> float:
    """Give the geometric mean of the sizes of the tables that are asked for."""
    logs = np.log(spec.sizes)
    sizes = [logs[list(tabulation.by)].sum() for tabulation in spec.tabulations]
    requests = [tables for tables in spec.with_query_tables.requests if tables.order]
    sizes += [tables.order * logs[list(tables.columns)].mean() for tables in requests]
    return math.exp(np.mean(sizes or [0]))
