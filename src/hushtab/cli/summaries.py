"""What the terminal shows of a plan and of a release."""

from pathlib import Path

import numpy as np

from hushtab.cli.output import grid, say, warn
from hushtab.planning.plan import Plan
from hushtab.releases import wording
from hushtab.releases.contents import Contents, critical_value
from hushtab.spec.model import Terms
from hushtab.spec.workload import Workload

_MOST_SHOWN = 30
_WEAK_RHO = 10


def show_plan(plan: Plan, rows: int | None) -> None:
    job = plan._job
    _show_terms(job.terms, job.workload, plan.mechanism, wording.budget(job.terms.privacy, job.rho))
    if plan.reason:
        say(f"Why        {plan.reason}")
    say(f"RMSE       {plan.rmse:,.3f} counts a cell ({plan.basis})")
    say(f"Floor      {plan.floor_rmse:,.3f}, for any unbiased method")
    say()
    layout = job.workload.layout
    rmse = np.sqrt(plan._table_variances / layout.table_cells)
    shown = np.arange(len(layout))
    if len(layout) > _MOST_SHOWN:
        shown = np.argsort(-rmse, kind="stable")[:_MOST_SHOWN]
    header = ["Table", "Cells", "RMSE", "95% margin", *(["Mean count"] if rows else [])]
    grid(
        header,
        (
            [
                wording.title(job.terms.names(layout.axes_of(at))),
                f"{layout.table_cells[at]:,}",
                f"{rmse[at]:,.1f}",
                f"±{critical_value(job.is_pure) * rmse[at]:,.1f}",
                *([f"{rows / layout.table_cells[at]:,.1f}"] if rows else []),
            ]
            for at in shown
        ),
    )
    if len(shown) < len(layout):
        say(f"These are the {len(shown)} noisiest tables. --json lists them all.")


def show_release(contents: Contents, folder: Path) -> None:
    terms, workload = contents.terms, contents.workload
    _show_terms(terms, workload, contents.mechanism, wording.budget(terms.privacy, contents.rho))
    if (rmse := contents.table_rmse()) is not None:
        low, high = (
            f"±{contents.critical_value * value:,.1f}" for value in (rmse.min(), rmse.max())
        )
        say(f"95% margin {low if low == high else f'{low} to {high}, by table'}")
    if (bounds := contents.answers.bounds) is not None:
        low, high = bounds.values.min(), bounds.values.max()
        say(f"L1 error   at most {low:,.0f} to {high:,.0f} counts, by table (95%)")
    for note in wording.notes(contents.answers.facts):
        say(note)
    for caveat in wording.caveats(contents.answers.facts):
        warn(f"Warning: {caveat}")
    say(f"Written to {folder} (start with report.html)")


def warn_if_weak(rho: float) -> None:
    if rho > _WEAK_RHO:
        warn(f"Warning: a budget of rho {rho:,.4g} gives almost no protection.")


def _show_terms(terms: Terms, workload: Workload, mechanism: str, budget: str) -> None:
    cells = wording.counted(workload.layout.cells, "cell")
    say(f"Tables     {len(workload):,}, with {cells}")
    if terms.queries:
        say(f"Queries    {len(terms.queries):,}")
    say(f"Mechanism  {mechanism}")
    say(f"Budget     {budget}")
    say(f"Protects   {wording.protected(terms.privacy)}")


def plan_document(plan: Plan) -> dict[str, object]:
    terms, layout = plan._job.terms, plan._job.workload.layout
    rmse = np.sqrt(plan._table_variances / layout.table_cells)
    names = [column.name for column in terms.columns]
    tables = zip(layout.tables.tolist(), layout.table_cells.tolist(), rmse.tolist(), strict=True)
    return {
        "mechanism": plan.mechanism,
        "reason": plan.reason,
        "basis": plan.basis,
        "rho": plan.rho,
        "rmse": plan.rmse,
        "floor_rmse": plan.floor_rmse,
        "tables": [
            {"by": [names[at] for at in table if at >= 0], "cells": cells, "rmse": error}
            for table, cells, error in tables
        ],
    }
