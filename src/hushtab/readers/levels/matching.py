"""Which level (category) a cell has, from just its value, the spec and its column's format."""

import datetime
import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from hushtab.readers.formats.batch import SEVERAL
from hushtab.readers.formats.text.text_files import decoded
from hushtab.readers.levels.recall import LevelCache
from hushtab.readers.spellings import dates, notation
from hushtab.readers.spellings.conventions import DATE_ORDER, Clue
from hushtab.readers.spellings.truths import truth_of
from hushtab.spec.columns import calendar
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import NO_LEVEL, Bands, Categories, Dates, WholeNumbers
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold, tidied
from hushtab.support.periods import period_text

BLANK, AMBIGUOUS = -2, -3  # and NO_LEVEL: the three ways to have no level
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


def unforced(tidy: str) -> str:
    """Take off the quotes with which a spreadsheet keeps 01001 as text."""
    forced = _FORCED_TEXT.fullmatch(tidy)
    return (forced[1] or forced[2] or "").strip() if forced else tidy


def _is_whole(number: Decimal) -> bool:
    return number.is_finite() and number.adjusted() < 40 and number == number.to_integral_value()


class Matcher:
    """Finds the level (the category's index) of a cell, from that cell and the spec alone.

    Unless the spec sets them, `decimal` is the decimal mark and `order` the order of day and month.
    """

    def __init__(
        self, column: Column, options: InputKeys, decimal: str, order: str | None = None
    ) -> None:
        self._order = order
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
        self.recalls: dict[Any, LevelCache] = {}  # for whole arrays, by their type

    def level(self, cell: Any) -> int:
        if type(cell) not in (str, int):
            if isinstance(self.kind, Dates) and type(cell).__name__ == "Period":
                cell = period_text(cell)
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
        """Parse the number that decides a cell's bin, or NaN if it has none."""
        cell = plain_value(cell)
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, int | float) else math.nan
        text = unforced(tidied(cell))
        if (start := notation.band_start(text)) is not None:
            return start
        return next(iter(notation.numbers(text, self.decimal, self.declared)), math.nan)

    def clue(self, cell: str) -> Clue:
        """Say what text shows of the column's order of day and month, or else its decimal mark."""
        text = tidied(cell)
        if text in self._missing:
            return Clue()
        text = unforced(text)
        if isinstance(self.kind, Dates):
            return self._date_clue(dates.without_time(fold(text)))
        clue = notation.clue(text, self.decimal)
        if not clue.depends:
            return clue
        by_point, by_comma = (matcher.level(cell) for matcher in self._by_each_mark)
        if by_point == by_comma:
            return clue if self.column.keeps_values and by_point >= 0 else Clue()
        if isinstance(self.kind, Bands):
            return clue
        clue = notation.clue(text, self.decimal, is_whole=isinstance(self.kind, WholeNumbers))
        if not clue.rules_out and NO_LEVEL in (by_point, by_comma):  # such as an age of 34.000
            return clue._replace(assumes="," if by_point == NO_LEVEL else ".")
        return clue

    @cached_property
    def _by_each_mark(self) -> list["Matcher"]:
        return [Matcher(self.column, self._options, mark) for mark in ".,"]

    @cached_property
    def _date_clue(self) -> Callable[[str], Clue]:
        assert isinstance(self.kind, Dates)
        return lru_cache(_REMEMBERED)(partial(dates.clue, kind=self.kind))

    @cached_property
    def _truth_levels(self) -> dict[bool, int]:
        """Map False and True to their levels, if the column has just those two."""
        names = [fold(as_text(value)) for value in self.column.values[:3]]
        truths = [{"0": False, "1": True}.get(name, truth_of(name, True)) for name in names]
        if isinstance(self.kind, Bands | Dates) or truths not in ([False, True], [True, False]):
            return {}
        return {bool(truth): level for level, truth in enumerate(truths)}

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
            found = [level for part in cell.split(SEVERAL) if (level := self._of_text(part)) >= 0]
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
        if text == "\0" and self._truth_levels:  # MySQL's false bit, which is not padding
            return self._truth_levels[False]
        if folded in BLANK_WORDS or tidied(text) in self._missing:
            return self._blank()
        if isinstance(self.kind, Categories) and self.kind.exact:
            return NO_LEVEL
        text = tidied(text)
        if forced := _FORCED_TEXT.fullmatch(text):  # how spreadsheets keep 01001 as text
            text = (forced[1] or forced[2] or "").strip()
            if isinstance(self.kind, Categories) and (found := self.kind.of_text(text)) != NO_LEVEL:
                return found
        if self._truth_levels and (truth := truth_of(text, True)) is not None:
            return self._truth_levels[truth]
        # Access writes true as -1. Beside 0 and 1, that is more often a code for no answer.
        if (
            text == "-1"
            and self._truth_levels
            and truth_of(as_text(self.column.values[0]), False) is not None
        ):
            return self._truth_levels[True]
        if isinstance(self.kind, Dates):
            return self._of_date_text(self.kind, fold(text))
        if isinstance(self.kind, Bands) and (start := notation.band_start(text)) is not None:
            is_our_label = self.column.bands_sought or text in self._band_labels
            return self.kind.of_number(start) if is_our_label else NO_LEVEL
        numbers = notation.numbers(text, "." if typed else self.decimal, typed or self.declared)
        if not numbers:
            return NO_LEVEL
        if numbers[0] in self.missing_numbers:
            return self._blank()
        if isinstance(self.kind, Categories):
            return self.kind.of_written(text, numbers[0])
        return self.kind.of_number(numbers[0])

    def _blank(self) -> int:
        recoded = self.kind.of_text("") if isinstance(self.kind, Categories) else NO_LEVEL
        return BLANK if recoded == NO_LEVEL else recoded

    def _of_date_text(self, kind: Dates, folded: str) -> int:
        if (form := self.column.format) is None:
            # A date that can be read in only one order is read so, unless the spec names another.
            orders = (
                [self._options.dates] if self._options.dates else [self._order, *DATE_ORDER.answers]
            )
            readings = (dates.spans(folded, order, kind.years) for order in orders)
            spans = next(filter(None, readings), [])
        else:
            spans = dates.spans_as_declared(folded, form, kind.years)
            iso = calendar.span_of(folded) if "-" in folded else None  # as synthetic rows have it
            spans = spans or ([iso] if iso else [])
        levels = {kind.of_span(*span) for span in spans}
        return AMBIGUOUS if len(levels) > 1 else levels.pop() if levels else NO_LEVEL
