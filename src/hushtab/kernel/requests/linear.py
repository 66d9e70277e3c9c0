"""Requests about linear queries: whole-number weights on the cells of some tables.

Sensitivity: for all the answers, max_rows times `Linear.norm`. For the error of any one answer,
max_rows times the heaviest weight. For the scores of the quantile a / b, max_rows * max(a, b - a).
Proof: a row falls in one cell of each table, so it adds one column of the matrix for each table.
Each answer comes from one table, so those columns touch different answers, and their powers add.
A row below a position moves its score by b - a, and one above it by a.
Checked by brute force in test_no_unit_moves_a_measurement_by_more_than_was_paid_for and
test_no_unit_moves_a_choice_by_more_than_was_paid_for.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy

from hushtab import limits
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.layout import Axis, Layout, padded
from hushtab.kernel.requests.distances import selection_rate
from hushtab.kernel.requests.scales import Noise, noise_for

_SUMMING_ERROR = 1 + Fraction(1, 2**20)  # far above what adding 2^28 floats can lose


@dataclass(frozen=True, eq=False)
class Linear:
    """Answer i is matrix[i] times the flat counts of `counted`."""

    counted: Layout
    matrix: "scipy.sparse.csr_array"

    def __post_init__(self) -> None:
        self.matrix.sum_duplicates()
        if self.matrix.dtype != np.int64 or self.heaviest > limits.SUMMED_VALUE:
            raise ValueError("weights must be whole numbers within the limit")

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @cached_property
    def heaviest(self) -> int:
        return max(1, int(self.matrix.data.max(initial=0)), -int(self.matrix.data.min(initial=0)))

    @cached_property
    def largest_effect(self) -> int:
        """Give the most that one row can move any one answer."""
        table = np.searchsorted(self.counted.offsets, self.matrix.indices, side="right")
        starts, stops = self.matrix.indptr[:-1], self.matrix.indptr[1:]
        filled = stops > starts
        if (table[starts[filled]] != table[stops[filled] - 1]).any():
            raise ValueError("each answer must come from one table")
        return self.heaviest

    def norm(self, power: int) -> Fraction:
        """Bound the sum of |effect|^power, over the answers, of one row."""
        effects = np.abs(self.matrix.data.astype(float)) ** power
        by_cell = np.bincount(self.matrix.indices, effects, self.counted.cells)
        total = np.maximum.reduceat(by_cell, self.counted.offsets[:-1]).sum()
        return max(Fraction(1), Fraction(total) * (1 if total < 2**53 else _SUMMING_ERROR))


@dataclass(frozen=True, eq=False)
class LinearRequest:
    """Asks for the answers to some linear queries, with equal noise on each."""

    linear: Linear
    cost: Budget
    tally: ClassVar[None] = None

    @property
    def counted(self) -> Layout:
        return self.linear.counted

    @cached_property
    def layout(self) -> Layout:
        return Layout((Axis(0, len(self.linear)),), padded([[0]]))

    def answers(self, counts: np.ndarray) -> np.ndarray:
        return self.linear.matrix @ counts

    def noise(self, max_rows: int) -> list[Noise]:
        power = 1 if self.cost.is_pure else 2
        sensitivity = max_rows**power * self.linear.norm(power)
        return [
            noise_for(np.zeros(1, np.int64), sensitivity, self.linear.largest_effect, self.cost)
        ]


@dataclass(frozen=True, eq=False)
class WorstAnswer:
    """Choose a linear query whose answer is far from its guess, by the exponential mechanism."""

    linear: Linear
    guesses: np.ndarray
    cost: Budget
    tally: ClassVar[None] = None

    @property
    def counted(self) -> Layout:
        return self.linear.counted

    @property
    def eligible(self) -> np.ndarray:
        return np.arange(len(self.linear))

    def scores(self, counts: np.ndarray) -> np.ndarray:
        return errors(self.linear, counts, self.guesses)

    def rate(self, max_rows: int) -> Fraction:
        return selection_rate(self.cost, self.linear.largest_effect * max_rows)


@dataclass(frozen=True, eq=False)
class QuantileRequest:
    """Choose a position on one table's only axis, with about `share` of the rows below it.

    Rows at a position count on whichever side helps, so a common value is not passed over.
    """

    counted: Layout
    positions: int  # any later ones, such as `other`, are ignored
    share: Fraction
    cost: Budget
    tally: ClassVar[None] = None

    @property
    def eligible(self) -> np.ndarray:
        return np.arange(self.positions)

    def scores(self, counts: np.ndarray) -> np.ndarray:
        return quantile_scores(counts[: self.positions], self.share)

    def rate(self, max_rows: int) -> Fraction:
        a, b = self.share.as_integer_ratio()
        if not 0 <= a <= b <= 10**6 or len(self.counted) != 1:
            raise ValueError("a quantile needs one table, and a share from 0 to 1 in millionths")
        return selection_rate(self.cost, max(a, b - a) * max_rows)


@dataclass(frozen=True, eq=False)
class ThresholdTest:
    """Is any answer farther than `threshold` from its guess? This is the sparse vector technique.

    A run of comparisons that ends at the first yes is epsilon-DP, however long it is, with
    Laplace noise of scale 2 D / epsilon on the threshold, drawn once and kept secret, and of scale
    4 D / epsilon on each error (Lyu, Su and Li 2017). The error is the largest of the answers', in
    units of the heaviest weight. One row moves that by at most one, so D is max_rows.
    """

    linear: Linear
    guess: float | np.ndarray
    threshold: int
    epsilon: Fraction

    def scale(self, max_rows: int) -> int:
        """Return the scale of the Laplace noise on the threshold. An error's is twice this."""
        if len(self.linear.counted) != 1 or self.epsilon <= 0:
            raise ValueError("a comparison takes one table, and a positive epsilon")
        return math.ceil(2 * max_rows / self.epsilon)

    def excess(self, counts: np.ndarray) -> int:
        worst = int(errors(self.linear, counts, np.atleast_1d(self.guess)).max())
        return worst // self.linear.heaviest - self.threshold


def errors(linear: Linear, counts: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Give each answer's distance from a public guess, which is clamped and rounded first."""
    reach = limits.ROWS * linear.heaviest
    rounded = np.rint(np.clip(np.nan_to_num(guesses), -reach, reach)).astype(np.int64)
    return np.abs(linear.matrix @ counts - rounded)


def quantile_scores(counts: np.ndarray, share: Fraction) -> np.ndarray:
    """Score positions on the last axis by how near `share` of the counts they are.

    With share = a / b, one more count moves no score by more than max(a, b - a).
    """
    a, b = share.as_integer_ratio()
    up_to = np.cumsum(counts, axis=-1)
    wanted = a * up_to[..., -1:]
    return -np.maximum(b * (up_to - counts) - wanted, wanted - b * up_to)
