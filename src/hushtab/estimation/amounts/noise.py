"""How large the noise can be, by chance, in the bins (slots) of a noisy histogram."""

import math
from dataclasses import dataclass

import scipy

from hushtab.estimation.base import critical_value


@dataclass(frozen=True)
class SlotNoise:
    """The noise in each bin of a histogram, in rows. One unit has up to `max_rows` rows."""

    variance: float
    is_laplace: bool
    max_rows: int

    @property
    def z(self) -> float:
        """Give the standard errors in a 95% margin."""
        return critical_value(self.is_laplace)

    def reach(self, chance: float, slots: int = 1) -> float:
        """Return a value that a sum of `slots` noises exceeds with about this chance, or less."""
        normal = -float(scipy.special.ndtri(chance)) * math.sqrt(slots * self.variance)
        if not self.is_laplace:
            return normal
        single = math.sqrt(self.variance / 2) * math.log(0.5 / chance)
        return math.hypot(single, normal * math.sqrt(1 - 1 / slots))
