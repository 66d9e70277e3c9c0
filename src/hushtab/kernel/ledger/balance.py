"""A ledger's budget and charges as plain values, and whether one more charge would fit."""

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from fractions import Fraction

from hushtab import limits
from hushtab.errors import BudgetError
from hushtab.kernel.accounting import epsilon_for, rho_for
from hushtab.kernel.budget import Budget
from hushtab.kernel.terms import USUAL_DELTA


@dataclass(frozen=True)
class Claim:
    """What a run asks a ledger to pay. `job` is a digest of its public terms."""

    what: str
    job: str
    budget: Budget
    title: str | None = None
    stated: tuple[float, float] | None = None  # the budget as an epsilon and a delta
    job_with_input: str | None = None  # stored charges may have a digest that covers [input] too
    recipe: str = '{"steps": []}'  # how the budget will be shared out, as JSON


@dataclass(frozen=True)
class Charge:
    """A row of the ledger's table `charges`. The defaults are those of a ledger of format 1."""

    id: int
    time: str
    what: str
    rho: Fraction
    epsilon: Fraction | None  # set if the release is pure DP
    job: str
    status: str
    format: int = 1  # of the ledger when the charge was made
    fingerprint: str | None = None
    owner: str | None = None
    delta: str | None = None
    title: str | None = None
    stated_epsilon: float | None = None  # these two are for people to read; the accounting uses rho
    stated_delta: float | None = None
    recipe: str | None = None

    @property
    def budget(self) -> Budget:
        """Give what was charged, which is all that a run under this charge may spend."""
        if self.epsilon is not None:
            return Budget(self.epsilon, "epsilon")
        return Budget(self.rho, "rho", Fraction(self.delta or 0))

    @property
    def is_waiting(self) -> bool:
        """Say whether this is an unfinished release or an open session."""
        return self.status in ("unfinished", "open")

    @property
    def is_unsaved(self) -> bool:
        """Say whether this is a finished release whose answers are still kept."""
        return self.status == "done" and self.owner is not None


@dataclass(frozen=True)
class Balance:
    """A ledger's total budget and its charges. With delta = 0 the epsilons add up, as rhos do."""

    rho: Fraction
    epsilon: Fraction | None
    delta: Fraction | None
    charges: list[Charge]

    @property
    def spent(self) -> Fraction:
        """Give the total rho of all the charges."""
        return sum((charge.rho for charge in self.charges), Fraction(0))

    @property
    def spent_delta(self) -> Fraction:
        """The total delta that was spent on finding columns' levels from the data."""
        return sum((Fraction(charge.delta or 0) for charge in self.charges), Fraction(0))

    def total(self, more_delta: Fraction = Fraction(0)) -> Fraction:
        """Return the rho that may be spent in all.

        The ledger's epsilon and delta convert to a rho. Delta that is spent on finding levels, with
        `more_delta`, is not available for that conversion.
        """
        used = self.spent_delta + more_delta
        if not used:
            return self.rho
        if self.epsilon is None or not self.delta:
            raise BudgetError(
                "Finding levels spends delta, and this ledger has none: its budget is "
                f"{'rho alone' if self.epsilon is None else 'pure DP'}. List the levels instead."
            )
        if used >= self.delta:
            raise BudgetError(
                f"Finding levels needs delta {float(more_delta):.3g}, and the ledger has only "
                f"{float(self.delta - self.spent_delta):.3g}, some of which its rho needs. "
                "Nothing was spent. Lower the spec's delta."
            )
        return min(self.rho, rho_for(self.epsilon, self.delta - used))

    def as_epsilon(self, charges: list[Charge]) -> tuple[float, float]:
        """Give what some charges cost together: an epsilon, and the delta at which it holds."""
        pure = sum((charge.epsilon or Fraction(0) for charge in charges), Fraction(0))
        if self.delta == 0:
            return float(pure), 0.0
        delta = self.delta or USUAL_DELTA
        rho = sum((charge.rho for charge in charges), Fraction(0))
        found = epsilon_for(rho, delta - self.spent_delta) if rho else rho
        is_pure = all(charge.epsilon for charge in charges)
        return float(min(found, pure) if is_pure else found), float(delta)

    def charges_for(self, claim: Claim) -> list[Charge]:
        """List the charges that were made for the same job, from the first."""
        return [c for c in self.charges if c.job in (claim.job, claim.job_with_input)]

    def require(self, budget: Budget) -> None:
        """Raise BudgetError unless the cost fits in what remains."""
        total = self.total(budget.delta)
        if self.delta != 0 or self.epsilon is None:
            cost = Budget(budget.rho)
            left = total - self.spent
        elif budget.is_pure:
            cost = budget
            left = self.epsilon - sum(charge.epsilon or 0 for charge in self.charges)
        else:
            raise BudgetError("This ledger is for pure DP. Set delta = 0 in the spec.")
        if not 0 < cost.amount <= left:
            raise BudgetError(_refusal(cost.unit, cost.amount, left))


def _refusal(name: str, cost: Fraction, left: Fraction) -> str:
    fits = float(
        Context(prec=12, rounding=ROUND_FLOOR).divide(*max(left, Fraction(0)).as_integer_ratio())
    )
    text = (
        f"The request costs {name} {float(cost):.12g}, but the ledger has only {fits:.12g} "
        f"remaining, which is {float(cost - left):.3g} too little. Nothing was spent."
    )
    if fits >= (limits.RHO if name == "rho" else limits.EPSILON)[0]:
        text += f" A spec with {name} = {fits:.12g} would fit."
    return text
