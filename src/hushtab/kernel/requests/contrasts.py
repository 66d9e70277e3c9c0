"""Subtracting means along a table's axes in whole numbers, and the sensitivity of the result.

Along an axis, a group of n levels is multiplied by stretch * (n I - J), with J all ones: that is
`gain` = stretch * n times each count's distance from its group's mean. One row moves the result
by a vector of squared length stretch^2 n (n - 1). Over several axes those lengths multiply.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushtab.kernel.cells.layout import Axis

# when groups differ in size, all are stretched at least this much, so rounding costs little
_FINENESS = 16


@dataclass(frozen=True, eq=False)
class Contrast:
    """How one axis is centred, and the most that a row can then move it.

    A level's centred value is `gain` times its count, less `stretch` times its group's total.
    """

    stretch: np.ndarray
    gain: np.ndarray
    squared_sensitivity: int

    @property
    def noise_shape(self) -> np.ndarray:
        """The noise variance in each level's centred count, as a multiple of 1 / (2 rho)."""
        return self.squared_sensitivity / self.gain.astype(float) ** 2


def contrast_of(axis: Axis) -> Contrast:
    """Centre an axis within its groups, scaling each to be about as sensitive as the largest."""
    sizes = axis.group_size
    lengths = {n: n * (n - 1) for n in np.unique(sizes).tolist() if n > 1}
    target = max(lengths.values(), default=0) * (_FINENESS**2 if len(lengths) > 1 else 1)
    stretch = np.ones(axis.size, np.int64)
    for n, length in lengths.items():
        stretch[sizes == n] = math.isqrt(target // length)
    return Contrast(stretch, stretch * sizes, target)
