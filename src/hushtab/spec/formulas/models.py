"""[[models]]: each asks for the table that its formula is fitted to."""

import math
from collections.abc import Sequence
from typing import Any

from hushtab.errors import SpecError
from hushtab.spec.formulas.formula import Regression, formula_from
from hushtab.spec.schema import SpecKeys
from hushtab.spec.structure.geography import with_area_columns

# A model's table weighs this much, or this share of all the other tables if that is more.
_LEAST_WEIGHT = 4
_SHARE = 0.25


def regressions_from(keys: SpecKeys) -> tuple[Regression, ...]:
    """Read each entry of [[models]]."""
    columns = list(with_area_columns(keys).columns) if keys.models else []
    found = []
    for number, model in enumerate(keys.models, 1):
        try:
            formula = formula_from(model.formula, columns, list(keys.measures))
        except SpecError as error:
            raise SpecError(f"model {number}: {error}") from None
        found.append(Regression(number, formula, model.family))
    return tuple(found)


def with_model_tables(
    document: dict[str, Any], keys: SpecKeys, regressions: Sequence[Regression]
) -> dict[str, Any]:
    """Add to the spec a table of each regression's columns, unless it already has one."""
    columns = list(with_area_columns(keys).columns)
    tables = list(document.get("tables", []))
    others = sum(
        table.weight
        * (1 if table.all is None else math.comb(len(table.of or columns), max(table.all, 0)))
        for table in keys.tables
    )
    usual = min(max(_LEAST_WEIGHT, _SHARE * others), 1000) if others else 1
    for model, listed in zip(keys.models, regressions, strict=True):
        names = listed.formula.names
        plain = (table for table in tables if table.keys() <= {"by", "weight", "margin"})
        if not any(set(table.get("by") or ()) == set(names) for table in plain):
            by = [name for name in columns if name in names]
            tables.append({"by": by, "weight": usual if model.weight is None else model.weight})
    return document | {"tables": tables}
