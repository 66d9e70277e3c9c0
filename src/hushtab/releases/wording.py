"""Sentences that the terminal and the report share."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from hushtab.core.accounting import epsilon_for
from hushtab.spec.model import Terms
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


def notes(facts: Mapping[str, Any]) -> list[str]:
    """How the counts were made, where the mechanism's name does not say it all."""
    found = []
    if auto := facts.get("auto"):
        found.append(f"`{auto['mechanism']}` was chosen because {auto['reason']}.")
    if adaptive := facts.get("adaptive"):
        found.append(
            f"The counts come from a model, fitted to {adaptive['measurements']:,} small tables. "
            "Cells have no intervals; each requested table has a bound on its total error."
        )
    if projection := facts.get("projection"):
        found.append(
            f"Projected onto the {projection['set']} set, to within {projection['gap']:.2g} "
            f"counts, in {projection['iterations']:,} steps."
        )
    return found


def caveats(facts: Mapping[str, Any]) -> list[str]:
    projection = facts.get("projection")
    if not projection or projection["converged"]:
        return []
    return [
        f"The projection did not converge: it stopped {projection['gap']:.2g} counts short, and "
        f"cells were clipped by up to {projection['largest_clip']:.2g}, so margins may disagree. "
        "The intervals hold, and the noisy measurements are kept as the release's `unbiased`."
    ]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def asked_for(terms: Terms, tables: int) -> str:
    return counted(tables, "table") + f" and {len(terms.queries):,} queries" * bool(terms.queries)


def title(names: tuple[str, ...]) -> str:
    return " \u00d7 ".join(names) or "total"
