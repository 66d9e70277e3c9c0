"""report.html: one page for a review board. It is made from public and noisy values alone."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from hushtab.mechanisms import kind_named
from hushtab.planning import floors, verdict
from hushtab.planning.spectrum import spectrum_of
from hushtab.releases import wording
from hushtab.releases.data import ReleaseData
from hushtab.releases.estimates import Published
from hushtab.releases.output import charts
from hushtab.releases.output.statistic_files import accuracy_rows
from hushtab.spec.columns.column import column_rows
from hushtab.spec.statistics.measures import FREQUENCY, WEIGHT
from hushtab.spec.text import table_title
from hushtab.support import pages
from hushtab.support.words import counted

_MOST_LISTED = 100
_MOST_MARGINS = 3_000_000  # beyond this, the floor is left to `plan`


def write_report(
    contents: ReleaseData, entries: Sequence[Published], files: list[dict[str, Any]], folder: Path
) -> None:
    """Write report.html into a folder that has the release's other files."""
    spec = contents.spec
    outcome = contents.outcome
    total = contents.figures(contents.one_table(()))
    if outcome.errors is None and spec.weight is None:
        kind = "model"
    else:
        kind = "unbiased" if outcome.unbiased is None else "adjusted"
    html = pages.rendered(
        "report.html",
        **overview(contents),
        **_accuracy_of_counts(contents, files, float(total["count"][0])),
        total=f"{max(round(total['count'][0]), 0):,}",
        guarantee=contents.guarantee,
        protected=wording.protected(spec.privacy),
        unit=spec.privacy.unit,
        kind=kind,
        agree=kind_named(contents.mechanism).tables_agree or kind == "adjusted" or spec.weight,
        has_intervals=not np.isnan(total["low"]).any(),
        bounded=outcome.bounds is not None,
        is_summary=contents.is_summary,
        has_queries=outcome.listed is not None or bool(spec.queries),
        has_workbook=(folder / "tables.xlsx").exists(),
        statistics=accuracy_rows(entries[:_MOST_LISTED]),
        measures=[own for own in spec.amounts if own.name not in (WEIGHT, FREQUENCY)],
        weight=spec.weight,
        flags=spec.release.flags,
        charts=charts.main_charts(contents, entries),
        columns=column_rows(spec.columns),
        rules=[rule.name for rule in spec.rules[:_MOST_LISTED]],
    )
    (folder / "report.html").write_text(html, encoding="utf-8")


def _accuracy_of_counts(
    contents: ReleaseData, files: list[dict[str, Any]], total: float
) -> dict[str, Any]:
    """Give the page its table of tables, and how they compare with the floor."""
    layout = contents.workload.layout
    rmse = contents.table_rmse()
    heading, margins = _margins(contents, rmse, total)
    widths = 0 if rmse is None else contents.critical_value * rmse * layout.table_cells
    drowned = int(np.count_nonzero(widths > max(total, 0)))
    rows = [
        {
            "title": table_title(contents.spec.names(layout.axes_of(table))),
            "link": quote(files[min(table, len(files) - 1)]["file"]),
            "figures": [
                f"{layout.table_cells[table]:,}",
                f"{max(total, 0) / layout.table_cells[table]:,.1f}",
                *margins[table : table + 1],
            ],
        }
        for table in range(min(len(layout), _MOST_LISTED))
    ]
    return {
        # The floors are for a budget that is spent on counts alone.
        "floor": "" if contents.spec.tabulations else _against_floor(contents, rmse),
        "header": ["Table", "Cells", "Mean count", *heading],
        "rows": rows,
        "drowned": drowned and counted(drowned, "table"),
        "unlisted": len(layout) - len(rows),
    }


def overview(contents: ReleaseData) -> dict[str, Any]:
    """Give what the report, the review and the notebook summary all say of a release."""
    facts = contents.outcome.facts
    return {
        "tables": wording.asked_for(contents.spec, contents.table_count),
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
    """Give a heading, and each listed table's figure, if its error is known."""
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
