"""Requests about real values, which a Tally adds up in fixed point.

A grain is the fixed-point unit, and a row is worth `tally.unit` of them. Each cell keeps several
totals of grains, called slots.

Sensitivity: max_rows * unit grains, in L1 and in L2. If units are counted once a cell, it is `unit`
grains in each of `distinct` cells. In a tally by UnitSize it is `unit` grains, for any max_rows.
Proof: a row adds at most `unit` grains in all, none negative, to the slots of one cell. So cells
are disjoint groups, and one charge covers them all. By UnitSize, a unit's rows share those grains,
and each row's slots depend on that unit's rows alone.
Checked by brute force in test_a_row_adds_at_most_its_unit_to_one_cell and
test_a_unit_of_any_rows_adds_at_most_one_rows_grains.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.kernel.cells.tallies import Tally
from hushtab.kernel.requests.distances import selection_rate
from hushtab.kernel.requests.linear import quantile_scores
from hushtab.kernel.requests.scales import Noise, noise_for

LARGEST_DENOMINATOR = 10_000
LARGEST_QUANTILE_UNIT = 256


@dataclass(frozen=True, eq=False)
class TallyRequest:
    """Asks for all the fixed-point totals (slots) that a tally keeps in each cell of one table."""

    counted: Layout
    tally: Tally
    cost: Budget

    @cached_property
    def layout(self) -> Layout:
        """The shape of the answers: every cell's totals, in one flat row."""
        slots = self.counted.cells * math.prod(self.tally.shape)
        return Layout((Axis(0, slots),), padded([[0]]))

    def answers(self, counts: np.ndarray) -> np.ndarray:
        """Return the tally's totals unchanged."""
        return counts

    def noise(self, max_rows: int) -> list[Noise]:
        """Work out the noise. A unit's rows may all be in one cell, unless it counts once."""
        max_rows = max_rows if self.tally.unit_size is None else 1
        cells, each = (1, max_rows) if self.tally.distinct is None else (self.tally.distinct, 1)
        sensitivity = Fraction(cells * (each * self.tally.unit) ** (1 if self.cost.is_pure else 2))
        return [noise_for(np.zeros(1, np.int64), sensitivity, self.tally.unit, self.cost)]


@dataclass(frozen=True, eq=False)
class GroupQuantiles:
    """In each cell of a table, choose the bin of values with about `share` of the rows below it.

    Rows count by the grains (fixed-point units) that they put in the tally's last slot of weight. A
    unit with r of its k rows in a cell moves that cell's scores by r / k of the most, so its losses
    over all cells add up to no more than one cell's.
    """

    counted: Layout
    tally: Tally
    share: Fraction
    cost: Budget

    def scores(self, counts: np.ndarray) -> np.ndarray:
        """Return scores[cell, bin]. The rows in a bin count on whichever side favours it."""
        grains = counts.reshape(self.counted.cells, *self.tally.shape)[:, -1]
        return quantile_scores(grains, self.share)

    def rate(self, max_rows: int) -> Fraction:
        """Return r, such that a bin's probability is proportional to exp(r * score)."""
        a, b = self.share.as_integer_ratio()
        if self.tally.unit_size is not None:
            raise ValueError("a quantile is chosen from rows that are limited, not scaled")
        if not 0 <= a <= b <= LARGEST_DENOMINATOR or self.tally.unit > LARGEST_QUANTILE_UNIT:
            raise ValueError("the scores of this quantile could overflow")
        return selection_rate(self.cost, max(a, b - a) * self.tally.unit * max_rows)
