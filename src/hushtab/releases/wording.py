"""Sentences that the terminal and the report share."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from hushtab.core.accounting import epsilon_for
from hushtab.planning.verdict import USUAL_DELTA
from hushtab.spec.model import CheckedSpec
from hushtab.spec.privacy import Privacy


def budget(privacy: Privacy, rho: Fraction) -> str:
    if privacy.epsilon is None and privacy.delta == 0:
        return f"epsilon {float(2 * rho) ** 0.5:.5g}, delta 0 (rho {float(rho):.6g})"
    if privacy.epsilon is None or privacy.delta is None:
        delta = privacy.delta or USUAL_DELTA
        epsilon = float(epsilon_for(rho, delta))
        return f"rho {float(rho):.6g} (epsilon {epsilon:.3g} at delta {float(delta):g})"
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
        found.append(f"The mechanism `{auto['mechanism']}` was chosen because {auto['reason']}.")
    if adaptive := facts.get("adaptive"):
        rest = "The requested tables were measured whole. Other" if "direct" in adaptive else "The"
        found.append(
            f"{rest} counts come from a model, fitted to {adaptive['measurements']:,} small "
            "tables. Cells have no intervals; each requested table has a bound on its total error."
        )
    if completion := facts.get("completion"):
        found.append(
            f"The counts come from a model of rank {completion['rank']}, fitted to "
            f"{completion['parities']:,} parities. Cells have no intervals."
        )
        if "rmse" in completion:
            found.append(
                f"Held-out parities put a cell's RMSE at about {completion['rmse']:,}, and below "
                f"{completion['rmse_bound']:,} with about 95% confidence."
            )
    if polynomial := facts.get("polynomial"):
        found.append(
            f"The counts come from parities of up to {counted(polynomial['degree'], 'column')}. "
            f"Besides noise, a cell may be off by {polynomial['approximation']:.2%} of the rows; "
            "its interval covers both."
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


def asked_for(spec: CheckedSpec, tables: int) -> str:
    return counted(tables, "table") + f" and {len(spec.queries):,} queries" * bool(spec.queries)
