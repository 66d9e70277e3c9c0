"""An amount of privacy loss that knows its unit."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from hushtab.kernel.accounting import rho_for
from hushtab.kernel.guarantee import Guarantee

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

    @classmethod
    def stated(
        cls, rho: Fraction | None, epsilon: Fraction | None, delta: Fraction | None
    ) -> "Budget":
        """Make the budget that a user allows by giving rho, or else epsilon and delta."""
        if epsilon is None or delta is None:
            assert rho is not None
            return cls(rho)
        return cls(rho_for(epsilon, delta)) if delta else cls(epsilon, "epsilon")

    @property
    def is_pure(self) -> bool:
        """Say whether the unit is epsilon."""
        return self.unit == "epsilon"

    @property
    def rho(self) -> Fraction:
        """Give the amount in rho. Pure epsilon-DP implies (epsilon^2 / 2)-zCDP."""
        return self.amount**2 / 2 if self.is_pure else self.amount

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

    def guarantee(
        self, epsilon: Fraction | None = None, delta: Fraction | None = None
    ) -> Guarantee:
        """Say what spending this promises, given any epsilon and delta that it was made from."""
        if self.is_pure:
            return Guarantee(float(self.rho), float(self.amount))
        stated = None if epsilon is None else float(epsilon)
        return Guarantee(float(self.rho), stated, float(delta or 0), float(self.delta))
