"""report.html: one page for a review board. It is made from public and noisy values alone."""

import math
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from hushtab.mechanisms import kind_named
from hushtab.planning import floors, verdict
from hushtab.planning.spectrum import spectrum_of
from hushtab.releases import wording
from hushtab.releases.data import ReleaseData
from hushtab.releases.output import charts
from hushtab.spec.columns.column import column_rows
from hushtab.spec.text import table_title
from hushtab.support import pages
from hushtab.support.words import counted

_MOST_LISTED = 100
_MOST_MARGINS = 3_000_000  # beyond this, the floor is left to `plan`


def write_report(contents: ReleaseData, files: list[dict[str, Any]], folder: Path) -> None:
    spec, outcome = contents.spec, contents.outcome
    layout = contents.workload.layout
    total = float(contents.counts(contents.one_table(()))[0])
    rmse = contents.table_rmse()
    heading, margins = _margins(contents, rmse, total)
    widths = 0 if rmse is None else contents.critical_value * rmse * layout.table_cells
    drowned = int(np.count_nonzero(widths > max(total, 0)))
    rows = [
        {
            "title": table_title(spec.names(layout.axes_of(table))),
            "link": quote(files[min(table, len(files) - 1)]["file"]),
            "figures": [
                f"{layout.table_cells[table]:,}",
                f"{max(total, 0) / layout.table_cells[table]:,.1f}",
                *margins[table : table + 1],
            ],
        }
        for table in range(min(len(layout), _MOST_LISTED))
    ]
    html = pages.rendered(
        "report.html",
        **overview(contents),
        total=f"{max(round(total), 0):,}",
        guarantee=contents.guarantee,
        protected=wording.protected(spec.privacy),
        unit=spec.privacy.unit,
        floor=_against_floor(contents, rmse),
        kind="model"
        if outcome.errors is None
        else "unbiased"
        if outcome.unbiased is None
        else "adjusted",
        agree=kind_named(contents.mechanism).tables_agree or outcome.counts.is_whole,
        has_intervals=not np.isnan(contents.figures(contents.one_table(()))["low"]).any(),
        bounded=outcome.bounds is not None,
        is_summary=contents.is_summary,
        has_queries=outcome.listed is not None or bool(spec.queries),
        has_workbook=(folder / "tables.xlsx").exists(),
        header=["Table", "Cells", "Mean count", *heading],
        rows=rows,
        drowned=drowned and counted(drowned, "table"),
        unlisted=len(layout) - len(rows),
        charts=charts.main_charts(contents),
        columns=column_rows(spec.columns),
        rules=[rule.name for rule in spec.rules[:_MOST_LISTED]],
    )
    (folder / "report.html").write_text(html, encoding="utf-8")


def overview(contents: ReleaseData) -> dict[str, Any]:
    facts = contents.outcome.facts
    return {
        "tables": counted(contents.table_count, "table"),
        "details": [
            (
                "Tables",
                f"{contents.table_count:,}, with {counted(contents.cell_count, 'cell')}",
            ),
            ("Budget", wording.budget(contents.spec.privacy, contents.budget.rho)),
            ("Mechanism", contents.mechanism),
            ("Made", contents.created),
        ],
        "notes": [note.replace("`", "") for note in wording.notes(facts)],
        "caveats": wording.caveats(facts),
    }


def _margins(
    contents: ReleaseData, rmse: np.ndarray | None, total: float
) -> tuple[list[str], list[str]]:
    """A heading, and each listed table's figure, if its error is known."""
    if (bounds := contents.outcome.bounds) is not None:
        return ["Total error, at most"], [
            f"{math.ceil(x):,} ({min(x / max(total, 1), 9.99):.0%})"
            for x in bounds.values[:_MOST_LISTED]
        ]
    if rmse is not None:
        return ["95% margin"], [f"±{contents.critical_value * x:,.1f}" for x in rmse[:_MOST_LISTED]]
    return [], []


def _against_floor(contents: ReleaseData, rmse: np.ndarray | None) -> str:
    problem = contents.problem
    layout = contents.workload.layout
    if len(layout) * 2.0 ** layout.tables.shape[1] > _MOST_MARGINS:
        return "Run hushtab plan on the spec to compare this with its floors."
    floor = floors.floors_of(problem, spectrum_of(problem), contents.cell_count, None)[0]
    scope = "zCDP is the form of privacy that rho measures."
    if problem.spec.privacy.epsilon is not None and problem.spec.privacy.delta:
        scope += " A mechanism with the same epsilon and delta but a larger rho may beat the floor."
    if rmse is None:
        return (
            f"For comparison, the floor for {floor.covers} is a typical error (RMSE) of "
            f"{floor.rmse:,.1f} in a cell. A model can do better, at the price of some bias. "
            + scope
        )
    own = math.sqrt(np.average(rmse**2, weights=layout.table_cells))
    return (
        f"A typical cell got noise of about {own:,.1f} (RMSE). "
        f"{verdict.closeness(own, floor, verdict.is_loose(problem))}. {scope}"
    )
