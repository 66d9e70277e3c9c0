"""report.html: one page, with no scripts or outside requests, that says what was published."""

import math
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hushtab.releases import pages, wording
from hushtab.releases.contents import Contents

_MOST_LISTED = 500


def write_report(contents: Contents, files: list[dict[str, Any]], path: Path) -> None:

    layout, terms = contents.workload.layout, contents.terms
    rmse, bounds = contents.table_rmse(), contents.answers.bounds

    def margin(table: int) -> str:
        if bounds is not None:
            return f"{math.ceil(bounds.values[table]):,}"
        return "" if rmse is None else f"±{contents.critical_value * rmse[table]:,.1f}"

    rows = [
        {
            "title": wording.title(terms.names(layout.axes_of(table))),
            "link": quote(files[min(table, len(files) - 1)]["file"]),
            "cells": f"{layout.table_cells[table]:,}",
            "margin": margin(table),
        }
        for table in range(min(len(layout), _MOST_LISTED))
    ]
    html = pages.rendered(
        "report.html",
        created=contents.created,
        mechanism=contents.mechanism,
        budget=wording.budget(terms.privacy, contents.rho),
        protected=wording.protected(terms.privacy),
        tables=wording.counted(len(layout), "table"),
        cells=wording.counted(layout.cells, "cell"),
        notes=[*wording.notes(contents.answers.facts), *wording.caveats(contents.answers.facts)],
        adjusted=contents.answers.unbiased is not None,
        modelled=rmse is None,
        bounded=bounds is not None,
        has_queries=contents.answers.listed is not None or bool(terms.queries),
        rows=rows,
        unlisted=len(layout) - len(rows),
    )
    path.write_text(html, encoding="utf-8")
