"""HTML from the templates. Every value is escaped, so users' text stays text."""

from functools import cache
from typing import Any


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("hushtab.releases"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )


def rendered(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)
