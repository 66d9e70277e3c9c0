"""Declared structure: combinations that cannot occur, and levels that lie within others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hushtab.errors import SpecError
from hushtab.kernel.cells.conditions import Condition
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Bands
from hushtab.spec.schema import ImpossibleKeys, NestedKeys, RangeKeys
from hushtab.spec.sql.row_rules import RowRule, row_rule
from hushtab.spec.statistics.measures import Measure
from hushtab.spec.structure.nesting import Nesting
from hushtab.spec.table_sets import positions_of
from hushtab.spec.text import Level, as_text


@dataclass(frozen=True)
class Rule:
    """A forbidden combination: no record may match the listed levels in all these columns."""

    name: str
    levels: Mapping[int, tuple[int, ...]]


def rules_from(
    declared: Sequence[ImpossibleKeys],
    columns: Sequence[Column],
    measures: Sequence[Measure],
    mismatch: Callable[[str], None],
) -> tuple[tuple[Rule, ...], tuple[RowRule, ...]]:
    """Read the [[impossible]] rules, as forbidden combinations of levels.

    Those written in SQL are also returned whole, since synthetic rows' exact values must obey them.
    """
    positions = {column.name: at for at, column in enumerate(columns)}
    sizes = [column.size for column in columns]
    rules = []
    row_rules = []
    for number, keys in enumerate(declared, 1):
        name = f"[[impossible]] rule {number}" + (f' ("{keys.name}")' if keys.name else "")
        if keys.sql is None:
            rule = RowRule(name, _listed_condition(keys, name, columns, positions))
        elif keys.where is not None:
            raise SpecError(f"{name} has both where and sql. Keep one.")
        try:
            if keys.sql is not None:
                row_rules.append(rule := row_rule(name, keys.sql, columns, measures, mismatch))
            rules += [Rule(name, levels) for levels in rule.ruled_out(sizes)]
        except SpecError as error:
            raise SpecError(f"{name}: {error}") from None
    return tuple(rules), tuple(row_rules)


def _listed_condition(
    keys: ImpossibleKeys, name: str, columns: Sequence[Column], positions: Mapping[str, int]
) -> Condition:
    if not keys.where:
        raise SpecError(
            f'{name} is empty. Write where = {{ age = {{ max = 14 }}, job = ["Paid"] }}, or '
            'sql = "children >= family_size".'
        )
    tests = []
    for at, chosen in zip(
        positions_of(list(keys.where), positions, name), keys.where.values(), strict=True
    ):
        column = columns[at]
        found = (
            _in_range(column, chosen, name)
            if isinstance(chosen, RangeKeys)
            else _find(_index(column), column, chosen, name)
        )
        if not found:
            raise SpecError(f'{name} picks no level of "{column.name}". Correct it, or remove it.')
        tests.append(Condition(at, np.isin(np.arange(column.size), found)))
    return Condition(parts=tuple(tests))


def require_settled_levels(
    rules: Sequence[Rule], columns: Sequence[Column], nestings: Sequence[Nesting]
) -> None:
    """Refuse a rule on `other` in a column whose levels are still to be discovered.

    Until then `other` holds every unlisted value, so the rule would remove the very rows in which
    levels are sought. `nestings` must have the finest first.
    """
    unsettled = {at: column.other_level for at, column in enumerate(columns) if column.discovers}
    for nesting in nestings:
        if nesting.fine in unsettled:
            unsettled[nesting.coarse] = nesting.parents[unsettled[nesting.fine]]
    for rule in rules:
        for at, level in unsettled.items():
            if level in rule.levels.get(at, ()):
                raise SpecError(
                    f'{rule.name} names "{columns[at].levels[level]}" of "{columns[at].name}", '
                    "whose rows depend on the levels that are found. Name only listed levels."
                )


def nesting_from(
    keys: NestedKeys, number: int, columns: Sequence[Column], positions: Mapping[str, int]
) -> Nesting:
    """Check the keys of one [[nested]] rule, and give the nesting."""
    name = f'[[nested]] rule {number} ("{keys.column}" within "{keys.within}")'
    fine_at, coarse_at = positions_of([keys.column, keys.within], positions, name)
    fine = columns[fine_at]
    coarse = columns[coarse_at]
    if fine.is_open or coarse.is_open:
        raise SpecError(f"{name} cannot place levels that are still to be found. Use a `lookup`.")
    index = _index(fine)
    parents = dict[int, int]()
    holders = _find(_index(coarse), coarse, list(keys.levels), name)
    for parent, children in zip(holders, keys.levels.values(), strict=True):
        for child in _find(index, fine, children, name):
            if parents.setdefault(child, parent) != parent:
                raise SpecError(
                    f'{name} puts "{fine.levels[child]}" under both '
                    f'"{coarse.levels[parents[child]]}" and "{coarse.levels[parent]}". Keep one.'
                )
    if fine.other is not None and coarse.other is not None:
        parents.setdefault(fine.other_level, coarse.other_level)
    if fine.blank is not None and coarse.size > len(coarse.values):
        parents.setdefault(fine.blank_level, coarse.size - 1)
    for child in set(range(fine.size)) - parents.keys():
        raise SpecError(f'{name} puts "{fine.levels[child]}" under no level. List it under one.')
    return Nesting(fine_at, coarse_at, tuple(parents[at] for at in range(fine.size)), rule=name)


def _index(column: Column) -> dict[str, int]:
    """Map each level's code and label to its position. The code wins a clash."""
    return {
        as_text(v): at for names in (column.levels, column.values) for at, v in enumerate(names)
    }


def _find(index: dict[str, int], column: Column, levels: Sequence[Level], who: str) -> list[int]:
    for text in map(as_text, levels):
        if text not in index:
            raise SpecError(
                f'{who} names "{text}", which is not a level of "{column.name}".'
                f"{column.hint(text, index)}"
            )
    return [index[as_text(level)] for level in levels]


def _in_range(column: Column, bounds: RangeKeys, who: str) -> list[int]:
    """Give the levels wholly inside a range. A band's upper edge is not part of it."""
    low = -float("inf") if bounds.min is None else bounds.min
    high = float("inf") if bounds.max is None else bounds.max
    if isinstance(column.kind, Bands):
        edges = column.kind.edges
        for bound in {bounds.min, bounds.max} - {None, *edges}:
            if bound is not None and edges[0] < bound < edges[-1]:
                raise SpecError(
                    f'{who} splits a band of "{column.name}" at {bound}. Use one of its edges.'
                )
        return [at for at in range(len(edges) - 1) if low <= edges[at] and edges[at + 1] <= high]
    if any(isinstance(value, str) for value in column.values):
        raise SpecError(f'{who} gives a range for "{column.name}", which is text. List its levels.')
    return [at for at, value in enumerate(column.values) if low <= float(value) <= high]
