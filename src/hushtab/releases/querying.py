"""Answering SELECTs from a release: reading their figures, and arranging the rows."""

import math
from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from hushtab.releases import tidy
from hushtab.releases.data import FIGURES, ReleaseData
from hushtab.releases.figures import Numbers, matrix_rows, read
from hushtab.releases.publication import Publication
from hushtab.releases.row_limit import limit_of
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Categories
from hushtab.spec.sql.comparisons import RowValues
from hushtab.spec.sql.selects import Select
from hushtab.spec.statistics.figure import Figure
from hushtab.spec.statistics.measures import numbers_of
from hushtab.spec.text import as_text
from hushtab.support import progress

if TYPE_CHECKING:
    import pandas as pd


def query(contents: ReleaseData, sql: str) -> "pd.DataFrame":
    """Answer a query. One figure is called `count`; several go by their own names."""
    select = contents.spec.reader().read(sql)
    figures = {figure: contents.flagged(read(contents, figure)) for figure in select.figures}
    return frame(contents.spec, select, figures)


def all_answers(publication: Publication) -> "pd.DataFrame":
    """Answer the listed queries, entity by entity."""
    import pandas as pd

    frames = [listed_answers(part) for part in publication.parts.values()]
    return pd.concat(
        [answers for answers in frames if len(answers)] or frames, join="inner", ignore_index=True
    )


def listed_answers(contents: ReleaseData, arranged: bool = True) -> "pd.DataFrame":
    """Answer every query of the spec, then every row of the query matrix.

    Unless they are `arranged`, every group is given, whatever HAVING and LIMIT say.
    """
    import pandas as pd

    spec = contents.spec
    selected = cache(partial(_selected, contents))
    names: list[str] = []
    groups: list[str] = []
    parts = []
    with progress.step("Answering queries", len(spec.selects)) as advance:
        for keys, select in zip(spec.queries, spec.selects, strict=True):
            figures, rows = selected(select)
            cells = tidy.cell_labels([spec.columns[at] for at in select.groups], as_text)
            labels = np.array(["; ".join(cell) for cell in cells], object)
            rows = rows if arranged else np.arange(len(labels))
            for name, shown in figures.items():
                title = keys.name or keys.sql
                names += [title if len(figures) == 1 else f"{title}: {name}"] * len(rows)
                groups += labels[rows].tolist()
                parts.append({key: values[rows] for key, values in contents.flagged(shown).items()})
            advance(1)
    if (of_matrix := matrix_rows(contents)) is not None:
        parts.append(contents.flagged(of_matrix))
        rest = len(of_matrix["count"])
        names += [f"matrix row {row}" for row in range(rest)]
        groups += [""] * rest
    headings = sorted({key for part in parts for key in part}, key=[*FIGURES, "flag"].index)
    numbers = {  # a measured figure has no `stderr`
        key: np.concatenate([part.get(key, np.nan * part["count"]) for part in parts])
        for key in headings
    }
    answers = pd.DataFrame({"query": names, "group": groups, **numbers})
    return answers.assign(limit=limit) if (limit := limit_of(spec)) else answers


def _selected(
    contents: ReleaseData, select: Select
) -> tuple[dict[str, dict[str, np.ndarray]], np.ndarray]:
    """Give each shown figure for every group, and the groups that the query keeps, in order."""
    figures = {figure: read(contents, figure) for figure in select.figures}
    shown = {figure.name: figures[figure] for figure in select.shown}
    return shown, kept_rows(contents.spec, select, figures)


def kept_rows(spec: CheckedSpec, select: Select, figures: Mapping[Figure, Numbers]) -> np.ndarray:
    """Give the groups that a query keeps, in its order."""
    shape = [spec.sizes[at] for at in select.groups]
    rows = np.arange(math.prod(shape))
    if select.order:
        levels = dict(
            zip(select.groups, np.indices(shape).reshape(len(shape), len(rows)), strict=True)
        )
        keys = []
        for key in reversed(select.order):
            if isinstance(key.item, Figure):
                values = figures[key.item]["count"]
            else:
                values = _ranks(spec.columns[key.item])[levels[key.item]]
            keys += [-values if key.descending else values, np.isnan(values) != key.nulls_first]
        rows = np.lexsort(keys)
    if select.having is not None:
        amounts = [figures[figure]["count"] for figure in select.figures]
        passes = select.having.holds(RowValues({}, amounts=amounts))
        rows = rows[np.broadcast_to(passes, len(rows))[rows]]
    return rows[select.kept]


def _ranks(column: Column) -> np.ndarray:
    """Give each level's place in ORDER BY, or NaN for NULL. `other` follows the listed values."""
    ranks = np.arange(column.size, dtype=float)
    if isinstance(column.kind, Categories) and not column.ordered:
        numbers = numbers_of(column)
        values = np.array([*map(as_text, column.values)]) if numbers is None else numbers
        ranks[: len(values)] = np.argsort(np.argsort(values, kind="stable"))
    ranks[column.non_null :] = np.nan
    return ranks


def frame(
    spec: CheckedSpec, select: Select, figures: Mapping[Figure, Numbers], **more: np.ndarray
) -> "pd.DataFrame":
    """Give a query's rows. One figure is called `count`; several go by their own names."""
    numbers = figures[select.shown[0]]
    if len(select.shown) > 1:
        numbers = {
            figure.name if key == "count" else f"{figure.name}_{key}": values
            for figure in select.shown
            for key, values in figures[figure].items()
            if key != "stderr"
        }
    whole = tidy.frame([spec.columns[at] for at in select.groups], numbers | more)
    return whole.iloc[kept_rows(spec, select, figures)].reset_index(drop=True)
