"""Tick all that apply: one line of the spec becomes a yes/no column for each option."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.columns.column import labelled
from hushtab.spec.schema import ColumnKeys, SpecKeys
from hushtab.spec.text import Level, as_text, fold

Document = dict[str, Any]

_PLACE = "{}"  # in `from`, it stands for the option, where the file has a column for each
_SHARED = ("other", "blank", "missing", "entity")
_UNTICKED: list[Level] = [0, "", "false", "n", "unchecked", "not selected", "unticked", "off", -99]
_TICKED: list[Level] = [1, "true", "y", "x", "checked", "selected", "ticked", "on", "\u2713"]


def with_ticks(document: Document, keys: SpecKeys) -> Document:
    """Expand each tick-all-that-apply question into a yes/no column for each option.

    A table of the question becomes one table for each of those columns.
    """
    columns: Document = {}
    questions: dict[str, list[str]] = {}
    for name, declared in keys.columns.items():
        given = document["columns"][name]
        made = [(name, given)] if declared.ticks is None else list(_options(name, declared, given))
        if declared.ticks is not None:
            questions[name] = [title for title, _ in made]
        for title, column in made:
            if columns.setdefault(title, column) is not column:
                raise SpecError(f'two columns are named "{title}". Rename one, or label the ticks.')
    tables = [made for table in document.get("tables", []) for made in _tables(table, questions)]
    return document | {"columns": columns} | ({"tables": tables} if tables else {})


def _options(name: str, keys: ColumnKeys, given: Document) -> Iterator[tuple[str, Document]]:
    assert keys.ticks is not None
    origin = keys.origin or name
    allowed = {"ticks", "labels", "from", *_SHARED, *(["recode"] * (_PLACE in origin))}
    for key in sorted(given.keys() - allowed):
        raise SpecError(f'column "{name}" has ticks, which cannot go with {key}. Remove one.')
    try:
        labels = labelled(keys.ticks, keys.labels)
    except SpecError as error:
        raise SpecError(f'column "{name}" {error}') from None
    if (keys.recode or {}).keys() - {"No", "Yes"}:
        raise SpecError(f'column "{name}" has ticks, so it can recode only to "No" and "Yes".')
    shared = {key: given[key] for key in _SHARED if key in given} | {"values": ["No", "Yes"]}
    codes = {fold(as_text(option)) for option in keys.ticks}
    if len(codes - {""}) < len(keys.ticks):
        raise SpecError(f'column "{name}" has a blank option, or one twice, in its ticks.')
    for option, label in zip(keys.ticks, labels, strict=True):
        spellings = [option] if fold(as_text(label)) in codes else [option, label]
        if _PLACE in origin:
            field = origin.replace(_PLACE, as_text(option))
            recode = _recode(spellings, keys.recode or {}, keeps_blanks=keys.blank is not None)
            reading: Document = {"from": field, "recode": recode}
        else:
            reading = {"from": origin, "tick": spellings}
        yield f"{name}_{as_text(label)}", shared | reading


def _recode(
    spellings: list[Level], given: Mapping[str, list[Level]], keeps_blanks: bool
) -> dict[str, list[Level]]:
    """List the cell values that mean Yes and No for an option with a column to itself.

    The option's own words mean Yes. Its number does not, as it could be the 2 of 1 = Yes, 2 = No.
    """
    words = [spelling for spelling in spellings if any(map(str.isalpha, as_text(spelling)))]
    recode = {level: list(given.get(level, ())) for level in ("No", "Yes")}
    taken = {fold(as_text(raw)) for raws in recode.values() for raw in raws}
    taken |= {""} if keeps_blanks else set()
    for level, usual in (("Yes", [_TICKED[0], *words, *_TICKED[1:]]), ("No", _UNTICKED)):
        recode[level] += [raw for raw in usual if fold(as_text(raw)) not in taken]
        taken |= {fold(as_text(raw)) for raw in usual}
    return recode


def _tables(table: Document, questions: Mapping[str, list[str]]) -> Iterator[Document]:
    if table.get("of") is not None:
        table = table | {
            "of": [column for name in table["of"] for column in questions.get(name, [name])]
        }
    if table.get("by") is None:
        yield table
        return
    choices = [questions.get(name, [name]) for name in table["by"]]
    if math.prod(map(len, choices)) > limits.LINKED_TABLES:
        raise SpecError(
            f"the table by {table['by']} stands for over {limits.LINKED_TABLES:,} tables, one for "
            "each choice of options. Cross fewer questions."
        )
    yield from (table | {"by": list(by)} for by in product(*choices))
