"""A plan in plain words: how good it is, and what would help."""

import math
from fractions import Fraction

import numpy as np

from hushtab.core.accounting import epsilon_for
from hushtab.mechanisms import targets
from hushtab.mechanisms.base import Job
from hushtab.planning.floors import floors_of
from hushtab.planning.forecast import Forecast
from hushtab.planning.spectrum import spectrum_of
from hushtab.spec.text import table_title

USUAL_DELTA = Fraction(1, 10**9)
_NEAR, _LOOSE_RHO = 1.25, 0.25
_MOST_NAMED = 3


def epsilon_of(job: Job, budget: Fraction) -> float:
    """At the spec's delta, or else at one in a billion."""
    privacy = job.terms.privacy
    if job.is_pure:
        return float(budget)
    if budget == job.budget and privacy.epsilon is not None:
        return float(privacy.epsilon)
    return float(epsilon_for(budget, privacy.delta or USUAL_DELTA))


def closeness(rmse: float, floor: float, is_loose: bool) -> str:
    if floor <= 0:
        return "No useful floor is known for this spec"
    if rmse < floor:
        return "Its bias buys less noise than any unbiased method can have"
    if rmse <= _NEAR * floor:
        excess = math.ceil(1000 * (rmse / floor - 1)) / 10
        return f"The noise is within {excess:g}% of the best any unbiased method can do"
    loose = ", though for this spec that floor may be out of reach" * is_loose
    return f"The noise is {rmse / floor:,.1f} times the floor for any unbiased method{loose}"


def is_loose(job: Job) -> bool:
    return bool(job.terms.nestings or job.terms.rules or job.has_queries or job.rho > _LOOSE_RHO)


def on_targets(forecast: Forecast, needed: Fraction, rows: int | None) -> str:
    job = forecast.job
    rho = float(needed**2 / 2 if job.is_pure else needed)
    need = f"epsilon {epsilon_of(job, needed):.4g} (rho {rho:.5g})"
    if targets.misses(forecast.made).max() <= 1:
        return f"Every target is met. The least budget that meets them is {need}"
    # Weighted by the targets, a mechanism that met them would have an RMSE of at most one.
    weights = 1 / job.target_variances
    cells = float(job.workload.layout.table_cells @ (weights > 0))
    for_unbiased, *for_all = floors_of(job, spectrum_of(job, weights), cells, rows)
    if any(floor.rmse > 1 for floor in for_all):
        who = "No private method can meet these targets on every data set of this size"
    elif for_unbiased.rmse > 1:
        who = "No unbiased method can meet these targets on this budget"
    else:
        who = "The targets are not met on this budget"
    return f"{who}. They need {need}"


def advice(forecast: Forecast) -> list[str]:
    job, layout = forecast.job, forecast.workload.layout
    found = []
    if len(layout) > 1 and not job.is_summary:
        demand = (
            1 / job.target_variances
            if job.terms.has_targets
            else layout.table_cells * forecast.table_rmse**2
        )
        costliest = np.lexsort((-layout.table_cells, -demand))[: min(_MOST_NAMED, len(layout) - 1)]
        named = "; ".join(table_title(forecast.names(at)) for at in costliest)
        verb = "Loosen or drop" if job.terms.has_targets else "Drop"
        found.append(f"{verb} the costliest tables: {named}.")
    cells = np.repeat(layout.table_cells, layout.tables.shape[1])
    load = np.bincount(layout.tables.ravel() + 1, cells)[1:]
    if load.size and (column := job.terms.columns[int(load.argmax())]).size > 3:
        found.append(
            f'Coarsen "{column.name}" ({column.size:,} levels): merged cells are larger, and have '
            "about the same margin."
        )
    found.append("More rows leave the margins as they are, so the relative error falls in step.")
    doubled = "Twice the epsilon" if job.is_pure else "Four times the rho, about twice the epsilon,"
    return [*found, f"{doubled} halves every margin."]
