"""Checking all the columns together, since some are derived from others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from hushtab.errors import SpecError
from hushtab.spec.columns.column import (
    USUAL_OTHER,
    Column,
    column_from,
    finds_levels,
    holds_null_in_other,
)
from hushtab.spec.schema import ColumnKeys
from hushtab.spec.text import as_text, fold, normal_form, prefix_of


def columns_from(declared: Mapping[str, ColumnKeys]) -> tuple[Column, ...]:
    """Check every column. One that is just a prefix of another takes its levels from that."""

    @cache
    def column(name: str) -> Column:
        keys = declared[name]
        sources = _sources(name, declared)
        if not sources:
            return column_from(name, keys)
        source = sources[0]
        if keys.discover or keys.bands or keys.shape:
            key = "discover" if keys.discover else "bands" if keys.bands else "shape"
            raise SpecError(f'column "{name}" takes its levels from "{keys.origin}". Remove {key}.')
        if keys.blank is not None and _blank_of(sources) is None:
            raise SpecError(
                f'column "{name}" has blank, but comes from "{keys.origin}", which has no level '
                "for blanks alone. Put blank on that column."
            )
        keys = keys.model_copy(update={"blank": _blank_of([keys, *sources])})
        if finds_levels(source) and keys.other is None:
            keys = keys.model_copy(update={"other": source.other or USUAL_OTHER})
        has_levels = keys.values is not None or keys.recode is not None
        if keys.prefix is not None and not has_levels and (source.prefix or math.inf) > keys.prefix:
            fine = column(keys.origin or "")
            other = keys.other or fine.other
            cut = {prefix_of(fold(as_text(value)), keys.prefix) for value in fine.values}
            values = sorted(map(normal_form, cut - {fold(other or ""), fold(keys.blank or "")}))
            keys = keys.model_copy(update={"values": values, "other": other, "found": True})
        has_other, read = keys.other is not None, sources[-1]
        return replace(
            column_from(name, keys),
            pools_rare=has_other and finds_levels(read),
            other_is_value=has_other and not holds_null_in_other(read),
        )

    return tuple(map(column, declared))


def _sources(name: str, declared: Mapping[str, ColumnKeys]) -> list[ColumnKeys]:
    """List the columns that one comes from, the nearest first."""
    names = [name]
    while (origin := declared[names[-1]].origin or "") in declared and origin not in names:
        names.append(origin)
    return [declared[source] for source in names[1:]]


def _blank_of(chain: Sequence[ColumnKeys]) -> str | None:
    """Find the blank level's label for the first of a chain of derived columns.

    Each inherits the label from its source, the next, unless it lists that as an ordinary value.
    """
    blank = None
    for keys in reversed(chain):
        recode = keys.recode or {}
        listed = [*(keys.values or recode), *(raw for raws in recode.values() for raw in raws)]
        is_listed = blank is not None and fold(blank) in (fold(as_text(raw)) for raw in listed)
        blank = keys.blank or (None if is_listed else blank)
    return blank
