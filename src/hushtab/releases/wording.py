"""Sentences that the terminal and the report share."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from hushtab.core.accounting import epsilon_for
from hushtab.mechanisms import kind_named
from hushtab.planning.verdict import USUAL_DELTA
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.privacy import Privacy
from hushtab.support.words import counted


def budget(privacy: Privacy, rho: Fraction) -> str:
    """State a budget both as rho and as epsilon and delta."""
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
    """Say what one unit of privacy is."""
    if privacy.unit is None:
        return "each row"
    return f'each "{privacy.unit}", counted in at most {counted(privacy.max_rows, "row")}'


def notes(facts: Mapping[str, Any]) -> list[str]:
    """Say how the counts were made, where the mechanism's name does not say it all."""
    return [note for name, own in facts.items() for note in kind_named(name).explain(own)]


def caveats(facts: Mapping[str, Any]) -> list[str]:
    """Say what went wrong in the run, if anything."""
    return [note for name, own in facts.items() for note in kind_named(name).caveats(own)]


def asked_for(spec: CheckedSpec, tables: int) -> str:
    """Say how many tables, statistics and queries a release has."""
    parts = [counted(tables, "table")]
    if statistics := sum(len(entry.statistics) for entry in spec.breakdowns):
        parts.append(counted(statistics, "statistic"))
    if spec.queries:
        parts.append("1 query" if len(spec.queries) == 1 else f"{len(spec.queries):,} queries")
    return " and ".join(parts)
