"""Measuring tables through a whole-number matrix on each of their dimensions.

Sensitivity: for each table, in L2, max_rows times the product of each matrix's longest column.
Proof: a row falls in one cell, so it moves the answers by the outer product of one column of each
matrix, whose length is the product of theirs. A unit's rows add by the triangle inequality.
Checked by brute force in test_no_unit_moves_a_measurement_by_more_than_was_paid_for.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

import numpy as np

from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Axis, Layout
from hushtab.kernel.requests.scales import Noise, noise_for

LARGEST_ENTRY = 2**12


@dataclass(frozen=True, eq=False)
class ProductRequest:
    """Table t of `counted` is seen as having the dimensions in row t of `dimensions`.

    A dimension is a matrix to multiply by, or else the size of one that is left as it is. Each
    entry of `dimensions` is an index into `matrices`. The tables share `cost` in proportion to the
    whole numbers in `shares`.
    """

    counted: Layout
    matrices: tuple[np.ndarray | int, ...]
    dimensions: np.ndarray
    cost: Budget
    shares: np.ndarray
    tally: ClassVar[None] = None

    @cached_property
    def layout(self) -> Layout:
        sizes = [each if isinstance(each, int) else len(each) for each in self.matrices]
        return Layout(tuple(Axis(0, size) for size in sizes), self.dimensions)

    def answers(self, counts: np.ndarray) -> np.ndarray:
        """Turn true counts into the exact answers, modulo 2^64."""
        answers = np.empty(self.layout.cells, np.int64)
        for table in range(len(self.layout)):
            matrices = [self.matrices[at] for at in self.layout.axes_of(table)]
            cells = self.counted.cut(counts, table).reshape([*map(_width, matrices)])
            for place, matrix in enumerate(matrices):
                if not isinstance(matrix, int):
                    cells = np.moveaxis(np.tensordot(cells, matrix, (place, 1)), -1, place)
            self.layout.cut(answers, table)[...] = cells
        return answers

    def noise(self, max_rows: int) -> list[Noise]:
        """Work out each table's noise, for units of up to `max_rows` rows."""
        if self.cost.is_pure or len(self.shares) != len(self.counted) or self.shares.min() < 1:
            raise ValueError("every table needs a positive share of a budget of rho")
        effects = [*map(effect_of, self.matrices)]
        shares = [int(share) for share in self.shares]
        each = self.cost.split(sum(shares))
        noises = []
        for table, share in zip(range(len(self.layout)), shares, strict=True):
            by_axis = [effects[at] for at in self.layout.axes_of(table)]
            length = Fraction(max_rows**2 * math.prod(length for length, _ in by_axis))
            gain = math.prod(gain for _, gain in by_axis)
            noises.append(noise_for(np.array([table]), length, gain, each.share(share)))
        return noises


def effect_of(matrix: np.ndarray | int) -> tuple[int, int]:
    """Give the largest squared length of a column, and the largest entry."""
    if isinstance(matrix, int):
        return 1, 1
    gain = max(1, int(matrix.max(initial=0)), -int(matrix.min(initial=0)))
    if matrix.dtype != np.int64 or gain > LARGEST_ENTRY:
        raise ValueError("a matrix must hold whole numbers within the limit")
    return max(1, int((matrix**2).sum(axis=0).max())), gain


def _width(matrix: np.ndarray | int) -> int:
    return matrix if isinstance(matrix, int) else matrix.shape[1]
