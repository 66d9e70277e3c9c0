"""HTML from the templates. Every value is escaped, so users' text stays text."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from hushtab.spec.columns.column import Column
from hushtab.spec.text import as_text

MOST_ROWS = 40
_MOST_LEVELS = 8


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(loader=PackageLoader("hushtab"), autoescape=True, undefined=StrictUndefined)


def rendered(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def in_notebook(template: str, **values: Any) -> str:
    return rendered("notebook.html", section=rendered(template, **values), confidential=False)


def column_rows(columns: Sequence[Column]) -> list[list[str]]:
    """Name, number of levels, and some of the levels, for the first few columns."""
    rows = []
    for column in columns[:MOST_ROWS]:
        labels = [*map(as_text, column.levels[:_MOST_LEVELS])]
        if column.size > _MOST_LEVELS:
            labels[3:] = ["…", as_text(column.levels[-1])]
        rows.append([column.name, f"{column.size:,}", "; ".join(labels)])
    return rows + [[f"{len(columns) - len(rows):,} more", "", ""]] * (len(columns) > len(rows))
