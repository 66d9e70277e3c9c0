"""Sentences that the terminal and the report share."""

from fractions import Fraction

from hushtab.core.accounting import epsilon_for
from hushtab.spec.privacy import Privacy


def budget(privacy: Privacy, rho: Fraction) -> str:
    if privacy.epsilon is None or privacy.delta is None:
        epsilon = epsilon_for(rho, Fraction(1, 10**9))
        return f"rho {float(rho):.6g} (epsilon {float(epsilon):.3g} at delta 1e-09)"
    return (
        f"epsilon {float(privacy.epsilon):g}, delta {float(privacy.delta):g} (rho {float(rho):.6g})"
    )


def protected(privacy: Privacy) -> str:
    if privacy.unit is None:
        return "each row"
    return f'each "{privacy.unit}", counted in at most {counted(privacy.max_rows, "row")}'


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def title(names: tuple[str, ...]) -> str:
    return " \u00d7 ".join(names) or "total"
