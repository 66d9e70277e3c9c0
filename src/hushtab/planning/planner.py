"""Making a Plan from a spec. No data is read."""

import warnings
from dataclasses import replace

import numpy as np

from hushtab import mechanisms
from hushtab.errors import HushtabError, SpecError
from hushtab.mechanisms.common.base import Choice, Mechanism
from hushtab.mechanisms.common.forecast import Forecast
from hushtab.mechanisms.common.problem import Problem, TooManyCells
from hushtab.mechanisms.linked.schedule import Schedule
from hushtab.mechanisms.polynomial import Polynomial
from hushtab.planning.linked import LinkedPlan
from hushtab.planning.plan import SUPPOSED_LEVELS, Plan
from hushtab.planning.verdict import runnable
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of, views_of
from hushtab.spec.settling import settled


def plan(
    spec: Spec, mechanism: str | None = None, *, rows: int | None = None, ledger: bool = False
) -> Plan:
    """Predict the error of a release, without reading any data.

    `rows` is a public, rough number of rows. It lets `auto` say what it will choose, and gives the
    floors that hold for every mechanism. `ledger` says that the release will be charged to one.
    """
    checked = checked_spec_of(spec)
    if rows is not None and not (isinstance(rows, int | np.integer) and 1 <= rows <= 10**15):
        raise HushtabError(f"rows is {rows!r}, but it must be a whole number from 1 to 10^15.")
    rows = checked.release.rows if rows is None else int(rows)
    schedule = Schedule(spec, mechanism, has_ledger=bool(ledger))
    supposed, prepared = _supposed(schedule)
    parts = {
        entity: _part(
            schedule, schedule.funded(checked_spec_of(view)), prepared[entity], mechanism, rows
        )
        for entity, view in views_of(supposed).items()
    }
    return LinkedPlan(parts) if checked.linked else parts[""]


def _supposed(schedule: Schedule) -> tuple[Spec, dict[str, Mechanism]]:
    """Give open columns some stand-in levels, since margins hardly depend on how many."""
    names = [request.column for request in schedule.key_requests()]
    if not checked_spec_of(schedule.spec).has_open_levels:
        return schedule.spec, schedule.mechanisms
    schedule.check()
    levels = [f"{number:03}" for number in range(SUPPOSED_LEVELS)]
    try:
        spec = settled(schedule.with_supposed_bands(), dict.fromkeys(names, levels), {})
        prepared = schedule.mechanisms_for(spec)
        for mechanism in prepared.values():
            mechanisms.require_runnable(mechanism)
    except SpecError:  # the release would keep fewer levels
        return schedule.spec, schedule.mechanisms
    return spec, prepared


def _part(
    schedule: Schedule, spec: CheckedSpec, prepared: Mechanism, name: str | None, rows: int | None
) -> Plan:
    """Plan one entity's view."""
    prepared, choice = _resolved(spec, prepared, name, rows)
    try:
        mechanisms.require_runnable(prepared)
    except TooManyCells as refusal:
        warnings.warn(f"This can be planned, but not released. {refusal}", RuntimeWarning, 3)
    schedule.check_other_steps()
    forecast = prepared.forecast()
    if forecast is None:
        name, forecast = _if_measured(spec, prepared.problem)
        basis = f"if `{name}` measured everything; a model's own error depends on the data"
    elif spec.weight is not None:
        basis = "if weights reach max_weight"
    elif forecast.approximation is not None:
        basis = "noise alone"
    elif forecast.is_projected or spec.release.whole:
        basis = "before projection or rounding"
    else:
        basis = "exact"
    forecast = forecast.as_listed(Problem(spec, prepared.problem.budget))
    return Plan(schedule, spec, choice, prepared, forecast, basis, rows)


def _resolved(
    spec: CheckedSpec, mechanism: Mechanism, name: str | None, rows: int | None
) -> tuple[Mechanism, Choice]:
    """Make the mechanism that would run, as far as that can be known, and say why it would."""
    if spec.has_targets:
        return mechanism, mechanisms.named_kind(spec, name).choice_for_targets(spec)
    choice = mechanism.choice(rows)
    if choice.mechanism not in (None, mechanism.name):
        mechanism = mechanism.prepared(choice) or mechanisms.chosen(spec, choice.mechanism)
    return mechanism, Choice(mechanism.name, choice.reason)


def _if_measured(spec: CheckedSpec, problem: Problem) -> tuple[str, Forecast]:
    """Predict the error of measuring everything, which a model's plan shows in place of its own."""
    if problem.is_summary:  # the same noise as `optimal`, with no need to list the tables
        exact = Polynomial(problem, problem.spec.order).forecast()
        return "optimal", replace(exact, approximation=None)
    name = "laplace" if problem.budget.is_pure else "optimal"
    if not problem.budget.is_pure and (problem.has_queries or spec.ranged_tables):
        name = "matrix" if runnable(spec, "matrix") else "gaussian"
    forecast = mechanisms.chosen(spec, name).forecast()
    assert forecast is not None
    return name, forecast
