"""What a budget allows anyone to learn about one person, whatever else they know."""

import math
from dataclasses import dataclass

import numpy as np

_ORDERS = 1 + np.geomspace(1e-3, 1e5, 200)
RARELY = 1e-6


@dataclass(frozen=True)
class Guarantee:
    """A rho-zCDP guarantee, an (epsilon, delta) one, or both.

    The rho-zCDP guarantee may fail with probability `failure`, which finding levels spends.
    """

    rho: float | None = None
    epsilon: float | None = None
    delta: float = 0.0
    failure: float = 0.0

    def detectable(self, fpr: float) -> float:
        """Bound the true-positive rate of any membership test with this false-positive rate."""
        most = 1.0
        if self.epsilon is not None:
            odds = math.exp(min(self.epsilon, 700))
            most = min(1.0, odds * fpr + self.delta, 1 - (1 - fpr - self.delta) / odds)
        if self.rho is None or not 0 < fpr < 1:
            return most if self.rho is None or fpr > 0 else self.failure
        if self.failure:
            otherwise = Guarantee(self.rho).detectable(fpr / (1 - self.failure))
            return min(most, otherwise + self.failure)
        least = fpr
        for _ in range(40):  # a test's yes or no is itself an output, so it obeys the same bound
            middle = (least + most) / 2
            far = np.maximum(_divergences(middle, fpr), _divergences(fpr, middle))
            least, most = (middle, most) if (far <= _ORDERS * self.rho).all() else (least, middle)
        return most

    def belief(self, prior: float) -> float:
        """Bound what a belief about one person can rise to, but for one release in a million."""
        losses = [math.inf if self.epsilon is None or self.delta else self.epsilon]
        if self.rho is not None:
            losses.append(self.rho + 2 * math.sqrt(-self.rho * math.log(RARELY)))
        return prior / (prior + (1 - prior) * math.exp(-min(losses)))

    def in_words(self) -> list[str]:
        """State both bounds in sentences."""
        rarely = f"{1 / (RARELY + self.failure):,.0f}" if self.failure else "a million"
        found, belief = (
            math.ceil(1000 * x) / 10 for x in (self.detectable(0.01), self.belief(0.5))
        )
        return [
            f"A test that wrongly flags 1% of outsiders can flag at most {found:g}% of the people "
            "in the data.",
            f"A 50% belief about one person can rise to at most {belief:g}%, in all but one "
            f"release in {rarely}.",
        ]


def _divergences(p: float, q: float) -> np.ndarray:
    """Give the Renyi divergence of each order between coins with these chances."""
    yes = _ORDERS * math.log(p) + (1 - _ORDERS) * math.log(q)
    no = _ORDERS * math.log1p(-min(p, 1 - 1e-16)) + (1 - _ORDERS) * math.log1p(-min(q, 1 - 1e-16))
    return np.logaddexp(yes, no) / (_ORDERS - 1)
