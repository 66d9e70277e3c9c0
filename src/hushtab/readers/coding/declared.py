"""What a file's header declares about its cells, applied where the spec asks for it."""

from collections.abc import Mapping
from typing import Any

from hushtab.readers.formats.batch import Batch, Cells, Missing
from hushtab.spec.columns import calendar
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import NO_LEVEL, Categories, Dates, WholeNumbers
from hushtab.spec.text import as_text
from hushtab.support import arrow


def cells_of(column: Column, batch: Batch, setting: str | None) -> tuple[Cells, Mapping[Any, str]]:
    """Fetch a column's cells and value labels. `setting` is `labelled` under [input].

    Numbers that the file marks as dates become dates. A missing-value code, which the reader
    blanked, is put back if the spec lists it as a level.
    """
    cells = batch.cells[column.field]
    labels = batch.value_labels.get(column.field, {})
    if column.format == calendar.EXCEL and batch.counts_from_1904:
        cells = [x + calendar.DAYS_TO_1904 if type(x) in (int, float) else x for x in cells]
    elif isinstance(column.kind, Dates) and column.format is None:
        if to_date := batch.as_dates.get(column.field):
            period = column.kind.period
            cells = [to_date(x, period) if type(x) in (int, float) else x for x in _listed(cells)]
    elif (missing := batch.missing.get(column.field)) and missing.codes:
        spelt = {
            code: _spelling(code, column, missing, setting) for code in {*missing.codes.values()}
        }
        if any(spelling is not None for spelling in spelt.values()):
            cells = _listed(cells)
            for row, code in missing.codes.items():
                cells[row] = spelt[code]
    return cells, labels


def _spelling(code: Any, column: Column, missing: Missing, setting: str | None) -> Any:
    """Find how the spec lists a missing-value code as a level, or None if it does not.

    A range such as 0 to 99 only happens to hold the code 99, unless it gives that a label.
    """
    kind = column.kind
    if isinstance(kind, WholeNumbers) and not isinstance(code, str):
        at = kind.of_number(code)
        return code if at != NO_LEVEL and as_text(column.levels[at]) != as_text(code) else None
    if not isinstance(kind, Categories):
        return None
    spellings = [missing.labels[code]] if code in missing.labels and setting != "codes" else []
    if setting != "labels" or not spellings:
        is_tag = isinstance(code, str) and len(code) == 2 and code[0] == "."
        spellings += [code, code[1]] if is_tag else [code]
    return next((text for text in spellings if kind.of_text(as_text(text)) != NO_LEVEL), None)


def _listed(cells: Cells) -> list[Any]:
    return list(cells) if isinstance(cells, list) else arrow.python_values(arrow.simplified(cells))
