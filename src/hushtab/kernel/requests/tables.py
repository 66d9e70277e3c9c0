"""Measuring whole tables, as they are or centred.

Sensitivity: for each table, max_rows in L1, and in L2 max_rows times the root of the product of its
axes' squared sensitivities, which are one unless it is centred.
Proof: a row adds one to one cell. Centring is a Kronecker product, so the lengths of its axes
multiply (see contrasts.py). A unit's rows add by the triangle inequality, and tables' costs add.
Checked by brute force in test_noise_covers_the_largest_change_any_unit_can_make.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

import numpy as np

from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.centring import centre
from hushtab.kernel.cells.layout import PAD, Layout, distinct_rows
from hushtab.kernel.requests.contrasts import Contrast, contrast_of
from hushtab.kernel.requests.scales import Noise, noise_for


@dataclass(frozen=True, eq=False)
class TableRequest:
    """Asks for the tables of a layout, which share `cost` in proportion to `shares`.

    If `centred`, the mean along each axis is first taken from the counts.
    """

    layout: Layout
    cost: Budget
    shares: np.ndarray
    centred: bool = False
    tally: ClassVar[None] = None

    @property
    def counted(self) -> Layout:
        return self.layout

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return [contrast_of(axis) for axis in self.layout.axes]

    def answers(self, counts: np.ndarray) -> np.ndarray:
        """Turn true counts into the exact answers, in place and modulo 2^64."""
        if self.centred:
            gain = np.concatenate([c.gain for c in self.contrasts]).astype(np.uint64)
            stretch = np.concatenate([c.stretch for c in self.contrasts]).astype(np.uint64)
            centre(self.layout, counts.view(np.uint64), gain, stretch)
        return counts

    def noise(self, max_rows: int) -> list[Noise]:
        """Work out the noise for units of up to `max_rows` rows. Similar tables share a Noise."""
        if self.cost.amount <= 0 or not np.all((self.shares > 0) & np.isfinite(self.shares)):
            raise ValueError("every table needs a positive share of a positive budget")
        if self.cost.is_pure and self.centred:
            raise ValueError("centred tables take only Gaussian noise")
        parts = np.ceil(self.shares / self.shares.sum() * 2**52).astype(np.int64)
        cost_per_part = self.cost.split(int(parts.sum()))
        # Per axis: its squared sensitivity, and the most it can multiply a count by.
        factors = [(1, 1)] * len(self.layout.axes)
        if self.centred:
            factors = [(c.squared_sensitivity, int(c.gain.max())) for c in self.contrasts]
        kinds = {factor: kind for kind, factor in enumerate(set(factors))}
        kind_of = np.array([*(kinds[factor] for factor in factors), PAD])
        part_rank = np.unique(parts, return_inverse=True)[1]
        alike = np.column_stack([np.sort(kind_of[self.layout.tables], axis=1), part_rank])
        _, rank = distinct_rows(alike)
        noises = []
        for tables in np.split(np.argsort(rank, kind="stable"), np.cumsum(np.bincount(rank))[:-1]):
            by_axis = [factors[axis] for axis in self.layout.axes_of(tables[0])]
            length = max(1, math.prod(length for length, _ in by_axis))
            sensitivity = Fraction(max_rows if self.cost.is_pure else max_rows**2 * length)
            gain = math.prod(gain for _, gain in by_axis)
            cost = cost_per_part.share(int(parts[tables[0]]))
            noises.append(noise_for(tables, sensitivity, gain, cost))
        return noises
