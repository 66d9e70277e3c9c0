"""An amount of privacy loss that knows its unit."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from hushtab.kernel.accounting import root_below

Unit = Literal["rho", "epsilon"]


@dataclass(frozen=True)
class Budget:
    """An amount of rho, which buys Gaussian noise, or of pure epsilon, which buys Laplace noise.

    Amounts in one unit add up. The cost of a request is a Budget too. `delta` is a chance
    that the guarantee fails outright, which finding levels needs. Those chances add up as well.
    """

    amount: Fraction
    unit: Unit = "rho"
    delta: Fraction = Fraction(0)

    @property
    def is_pure(self) -> bool:
        """Say whether the unit is epsilon."""
        return self.unit == "epsilon"

    @property
    def rho(self) -> Fraction:
        """Give the amount in rho. Pure epsilon-DP implies (epsilon^2 / 2)-zCDP."""
        return self.amount**2 / 2 if self.is_pure else self.amount

    def as_pure(self) -> "Budget":
        """Give the largest pure budget that costs no more than this one."""
        return self if self.is_pure else Budget(root_below(2 * self.amount), "epsilon")

    def share(self, part: Fraction | int) -> "Budget":
        """Take this part of the amount."""
        return Budget(self.amount * part, self.unit, self.delta * part)

    def split(self, ways: int) -> "Budget":
        """Take one of this many equal parts."""
        return self.share(Fraction(1, ways))

    def __sub__(self, other: "Budget") -> "Budget":
        if other.unit != self.unit:
            raise ValueError("the request and the budget are in different units")
        return Budget(self.amount - other.amount, self.unit, self.delta - other.delta)
