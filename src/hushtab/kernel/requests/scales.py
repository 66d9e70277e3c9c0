"""How much noise a sensitivity and a cost call for, in a form that the exact samplers take."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.kernel.budget import Budget
from hushtab.kernel.noise.exact_gaussian import LARGEST_SCALE, scale_at_least

# the most that a count may be multiplied by, and still fit in 64 bits
_HEADROOM = 2**62 // limits.ROWS
_FINE_SCALE = 2**32


@dataclass(frozen=True, eq=False)
class Noise:
    """Noise of this scale goes on `multiplier` times the exact answers of these tables.

    It is Laplace noise if the cost is pure, and otherwise Gaussian. No table costs more than that.
    """

    tables: np.ndarray
    multiplier: int
    scale: Fraction
    cost: Budget

    @property
    def variance(self) -> float:
        """Give the variance in the units of the answers. The discrete noise has no more."""
        return (2 if self.cost.is_pure else 1) * float(self.scale / self.multiplier) ** 2


def noise_for(tables: np.ndarray, sensitivity: Fraction, gain: int, cost: Budget) -> Noise:
    """Work out the noise for answers that are at most `gain` times the number of rows.

    `sensitivity` is L1 if the cost is pure, and otherwise squared L2. The answers are multiplied
    up, as far as 64 bits allow, so that rounding the scale to a whole number loses next to nothing.
    """
    if cost.amount <= 0:
        raise ValueError("a request needs a positive budget")
    if gain > _HEADROOM:
        raise SpecError("A table of nested columns is too large for 64 bits. Use coarser levels.")
    ratio = sensitivity / cost.amount
    squared_scale = ratio**2 if cost.is_pure else ratio / 2
    multiplier = max(1, min(_HEADROOM // gain, math.ceil(_FINE_SCALE / math.sqrt(squared_scale))))
    scale = scale_at_least(squared_scale * multiplier**2)
    if scale > LARGEST_SCALE:
        raise SpecError(
            "The budget is spread so thin that the noise would not fit in 64 bits. Raise the "
            "budget, lower max_rows, or ask for fewer tables with more even weights."
        )
    return Noise(tables, multiplier, Fraction(math.ceil(scale)) if cost.is_pure else scale, cost)
