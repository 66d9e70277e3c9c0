"""Finding a column's common values, by the weighted Gaussian mechanism.

Sensitivity: 1 in L2, and a chance of delta that a value is shown which only one unit has.
Proof: a unit with t values gives each a weight of 1 / sqrt(t). Gaussian noise makes that rho-zCDP
for the values that other units have too. A value that only this unit has would show its presence
outright, so the threshold lets each of the t pass with a chance of at most delta / t.
Checked for every t in test_the_threshold_keeps_a_units_own_keys_under_delta.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

from hushtab.errors import SpecError
from hushtab.kernel.budget import Budget
from hushtab.kernel.cells.units import KEY_UNIT, key_weight
from hushtab.kernel.noise.exact_gaussian import LARGEST_SCALE, scale_at_least

_FOR_ROUNDING = 1 + 1e-9  # the normal quantile is in floating point
_LEAST_DELTA = 1e-200


@dataclass(frozen=True)
class KeyRequest:
    """Find the common values of one column, counting at most `most_keys` for each unit."""

    column: str
    most_keys: int
    cost: Budget

    @property
    def scale(self) -> Fraction:
        """Work out the noise's scale, in the units of the weights."""
        if self.cost.is_pure or self.cost.amount <= 0:
            raise ValueError("finding levels needs a positive rho")
        scale = scale_at_least(KEY_UNIT**2 / (2 * self.cost.amount))
        if scale > LARGEST_SCALE or not _LEAST_DELTA <= self.cost.delta < 0.5:
            raise SpecError("The budget is too small to find levels. Raise epsilon or delta.")
        return scale

    @property
    def threshold(self) -> int:
        """Work out the noisy weight that a value must pass.

        The discrete noise passes m + 1 no more often than continuous noise passes m (Canonne,
        Kamath and Steinke 2020). Each of a unit's t values may pass with a chance of delta / t.
        """
        scale = float(self.scale) * _FOR_ROUNDING
        delta = float(self.cost.delta) / _FOR_ROUNDING
        return max(
            key_weight(t) + math.ceil(-scale * NormalDist().inv_cdf(delta / t)) + 1
            for t in range(1, self.most_keys + 1)
        )

    def people_needed(self, chance: float) -> int:
        """Return how many units must have a value, and no other, for this chance of finding it."""
        return math.ceil(
            (self.threshold + float(self.scale) * NormalDist().inv_cdf(chance)) / KEY_UNIT
        )
