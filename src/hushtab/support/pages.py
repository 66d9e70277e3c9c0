"""HTML from the templates. Every value is escaped, so users' text stays text."""

from functools import cache
from typing import Any

MOST_ROWS = 40


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(loader=PackageLoader("hushtab"), autoescape=True, undefined=StrictUndefined)


def rendered(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def in_notebook(template: str, **values: Any) -> str:
    return rendered("notebook.html", section=rendered(template, **values), confidential=False)
