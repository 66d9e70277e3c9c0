"""HTML from the templates. Every value is escaped, so users' text stays text."""

from functools import cache
from typing import Any

MOST_ROWS = 40


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(loader=PackageLoader("hushtab"), autoescape=True, undefined=StrictUndefined)


def rendered(template: str, **values: Any) -> str:
    """Fill a template with these values, and give its HTML."""
    return _environment().get_template(template).render(**values)


def in_notebook(template: str, **values: Any) -> str:
    """Fill a template, and wrap it to be shown in a notebook with no confidential mark."""
    return rendered("notebook.html", section=rendered(template, **values), confidential=False)


def source(name: str) -> str:
    """Read a file from the templates folder, such as a script, without rendering it."""
    environment = _environment()
    return environment.loader.get_source(environment, name)[0]
