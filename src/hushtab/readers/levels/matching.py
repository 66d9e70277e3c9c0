"""Which level one cell has. The answer depends on that cell and the spec, and on nothing else."""

import datetime
import math
import re
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from hushtab.readers.formats.batch import SEVERAL
from hushtab.readers.formats.text.text_files import decoded
from hushtab.readers.levels.recall import Recall
from hushtab.readers.spellings import dates, notation
from hushtab.spec.columns import calendar
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import NO_LEVEL, Bands, Categories, Dates
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold, tidied

BLANK, AMBIGUOUS = -2, -3  # and NO_LEVEL: the three ways to have no level
GUESSED = 1 << 24  # added to a level if the other decimal mark would give another
BLANK_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "."})

_FORCED_TEXT = re.compile(r"""="(.*)"|'(.*?)'?""")
_REMEMBERED = 200_000


def plain_value(cell: Any) -> Any:
    """Reduce any library's scalar to None, text, a truth value, a number or a date."""
    if isinstance(cell, np.floating):
        cell = float(str(cell))  # a float32 0.1 means 0.1
    elif isinstance(cell, np.datetime64):
        cell = None if np.isnat(cell) else str(cell)
    elif isinstance(cell, np.generic):
        cell = cell.item()
    elif isinstance(cell, Decimal):
        cell = None if cell.is_nan() else int(cell) if _is_whole(cell) else float(cell)
    if isinstance(cell, bytes | bytearray):
        return decoded(bytes(cell))
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, int) and abs(cell) > 10**300:
        return "(a huge number)"
    if isinstance(cell, int | float | datetime.date):
        return cell if cell == cell else None
    return f"({type(cell).__name__})" if hasattr(cell, "__len__") else str(cell)


def _is_whole(number: Decimal) -> bool:
    return number.is_finite() and number.adjusted() < 40 and number == number.to_integral_value()


class Matcher:
    """Finds the level of one cell of one column, from that cell and the spec alone."""

    def __init__(self, column: Column, options: InputKeys, decimal: str) -> None:
        self.column = column
        self.kind = column.kind
        self._options = options
        self.decimal = options.decimal or decimal
        self.declared = options.decimal is not None
        self._missing = {tidied(as_text(value)) for value in (*options.missing, *column.missing)}
        self.missing_numbers = [n for text in self._missing for n in notation.numbers(text)[:1]]
        # The labels of `other` and `blank` read as those levels, unless they could be numbers.
        self._last_labels = {
            fold(label): level
            for label, level in ((column.other, column.other_level), (column.blank, BLANK))
            if label is not None and not notation.numbers(fold(label))
        }
        self._known: dict[tuple[type, Any], int] = {}
        self.recalls: dict[Any, Recall] = {}  # for whole arrays, by their type

    def level(self, cell: Any) -> int:
        if type(cell) not in (str, int):
            cell = plain_value(cell)
        if isinstance(cell, datetime.date):  # equal instants can fall on different dates
            return self._of_date(cell)
        key = (type(cell), cell)
        found = self._known.get(key)
        if found is None:
            found = self._of_value(plain_value(cell))
            if len(self._known) < _REMEMBERED:
                self._known[key] = found
        return found

    def number(self, cell: Any) -> float:
        """Give the number by which a cell got its band. It is NaN if there is none."""
        cell = plain_value(cell)
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, int | float) else math.nan
        text = tidied(cell)
        if forced := _FORCED_TEXT.fullmatch(text):
            text = (forced[1] or forced[2] or "").strip()
        if (start := notation.band_start(text)) is not None:
            return start
        return next(iter(notation.numbers(text, self.decimal, self.declared)), math.nan)

    @cached_property
    def _band_labels(self) -> set[str]:
        return {as_text(value) for value in self.column.values}

    def _of_date(self, cell: datetime.date) -> int:
        if isinstance(self.kind, Dates):
            day = calendar.day_of(cell)
            return self.kind.of_span(day, day)
        return self.level(cell.isoformat().replace("T00:00:00", "").replace("T", " "))

    def _of_value(self, cell: str | float | None) -> int:
        if isinstance(cell, str) and SEVERAL in cell:  # one answer, and maybe some words about it
            found = [own for part in cell.split(SEVERAL) if (own := self._of_text(part)) >= 0]
            return found[0] if len(found) == 1 else NO_LEVEL
        if cell is None or isinstance(cell, str):
            return self._of_text(cell or "")
        if isinstance(cell, bool):
            words = ("true", "1", "yes") if cell else ("false", "0", "no")
            return max(self._of_text(word) for word in words)
        if isinstance(self.kind, Categories | Dates):
            return self._of_text(as_text(cell), typed=True)
        return BLANK if float(cell) in self.missing_numbers else self.kind.of_number(float(cell))

    def _of_text(self, text: str, typed: bool = False) -> int:
        if isinstance(self.kind, Categories) and (found := self.kind.of_text(text)) != NO_LEVEL:
            return found
        folded = fold(text)
        if folded in self._last_labels:
            return self._last_labels[folded]
        if folded in BLANK_WORDS or tidied(text) in self._missing:
            return self._blank()
        if isinstance(self.kind, Categories) and self.kind.exact:
            return NO_LEVEL
        text = tidied(text)
        if forced := _FORCED_TEXT.fullmatch(text):  # how spreadsheets keep 01001 as text
            text = (forced[1] or forced[2] or "").strip()
            if isinstance(self.kind, Categories) and (found := self.kind.of_text(text)) != NO_LEVEL:
                return found
        if isinstance(self.kind, Dates):
            return self._of_date_text(self.kind, fold(text))
        if isinstance(self.kind, Bands) and (start := notation.band_start(text)) is not None:
            is_own = self.column.bands_sought or text in self._band_labels
            return self.kind.of_number(start) if is_own else NO_LEVEL
        numbers = notation.numbers(text, "." if typed else self.decimal, typed or self.declared)
        levels = [
            self._blank() if number in self.missing_numbers else self.kind.of_number(number)
            for number in numbers
        ] or [NO_LEVEL]
        doubtful = min(levels) >= 0 and len(set(levels)) > 1
        return levels[0] + GUESSED * doubtful

    def _blank(self) -> int:
        recoded = self.kind.of_text("") if isinstance(self.kind, Categories) else NO_LEVEL
        return BLANK if recoded == NO_LEVEL else recoded

    def _of_date_text(self, kind: Dates, folded: str) -> int:
        if (form := self.column.date_format) is None:
            spans = dates.spans(folded, self._options.dates, kind.years)
        else:
            spans = dates.spans_as_declared(folded, form, kind.years)
            iso = calendar.span_of(folded) if "-" in folded else None  # as synthetic rows have it
            spans = spans or ([iso] if iso else [])
        levels = {kind.of_span(*span) for span in spans}
        return AMBIGUOUS if len(levels) > 1 else levels.pop() if levels else NO_LEVEL
