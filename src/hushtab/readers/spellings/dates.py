"""Dates as people write them. Ambiguous text gives every reading that it could have."""

import datetime
import math
import re
from collections.abc import Iterator
from fractions import Fraction

from hushtab.readers.spellings.conventions import DATE_ORDER, Clue
from hushtab.spec.columns import calendar
from hushtab.spec.columns.calendar import Span
from hushtab.spec.columns.kinds import NO_LEVEL, Dates

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {"sept": 9} | {
    word: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for word in (name, name[:3])
}
_DAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
_IDLE_WORDS = {"of", "the", "tues", "thur", "thurs"} | {
    word for name in _DAY_NAMES.split() for word in (name, name[:3])
}
# A time ends the date, but for a year that follows it, as in "Tue Mar 5 10:15:00 UTC 2024".
_TIME = re.compile(
    r"(?:(?<=[0-9])t|,? (?:at )?|:)[0-9]{1,2}(?::[0-9]{2}| ?[ap]\.?m\b).*?(?P<year> [12][0-9]{3})?$"
)
_COMPACT = re.compile(r"([0-9]{8})(?:[t _-]?[0-9]{4}(?:[0-9]{2})?(?:\.[0-9]+)?(?:z|[+-][0-9]+)?)?")
_PERIOD_FIRST = re.compile(r"([qh][1-4])[ /-]?([0-9]{4})")
_STATA = re.compile(r"([0-9]{4})([mw])([0-9]{1,2})")
_MONTH_AND_YEAR = re.compile(r"[a-z]+(?:-| ?')[0-9]{2}")  # as Excel has it: Mar-24
_PARTS = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([a-z]+)|[ ,./'\u5e74\u6708\u65e5-]+|(.)")
_INTERVAL = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})/([0-9]{4}-[0-9]{2}-[0-9]{2})")
_WITH_POINTS = re.compile(r"[0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{2}")
_TICKS = re.compile(r"-?[0-9]{1,20}([.,][0-9]*)?(e\+?[0-9]{1,2})?")
_UNIX_DAYS = range(-719_162, 2_932_897)  # the years 1 to 9999
_USUAL_YEARS = range(1600, 2400)
_DAY_DIRECTIVES = re.compile("%[djxcuw]")
_MONTH_DIRECTIVES = re.compile("%[mbB]")

Reading = tuple[str, int, int | None]  # the year as written, the month, and any day


def spans(folded: str, order: str | None, years: range = range(0)) -> list[Span]:
    """List the periods that text could mean, each as its first and last day.

    `folded` is trimmed, lower-case text for a day, a week, a month, a quarter or a year. A
    two-digit year stands for each of `years` that ends in those digits.
    """
    if found := _PERIOD_FIRST.fullmatch(folded):
        folded = found[2] + found[1]
    elif found := _STATA.fullmatch(folded):
        folded = f"{found[1]}-{found[2].strip('m')}{found[3]:0>2}"
    if iso := calendar.span_of(folded):
        return [iso]
    if found := _INTERVAL.fullmatch(folded):
        first, last = map(calendar.span_of, found.groups())
        return [(first[0], last[1])] if first and last and first <= last else []
    text = without_time(folded)
    if compact := _COMPACT.fullmatch(text.zfill(8) if len(text) == 7 else text):
        digits = compact[1]
        is_year_first = int(digits[:4]) in _USUAL_YEARS and int(digits[4:6]) <= 12
        text = re.sub("(....)(..)(..)" if is_year_first else "(..)(..)(....)", r"\1-\2-\3", digits)
    elif re.fullmatch("[0-9]{6}", text):
        text = f"{text[:4]}-{text[4:]}"
    numbers: list[str] = []
    months: list[int] = []
    for digits, word, stray in _PARTS.findall(text):
        if stray or (word and word not in _MONTHS and word not in _IDLE_WORDS):
            return []
        numbers += [digits] if digits else []
        months += [_MONTHS[word]] if word in _MONTHS else []
    if len(months) > 1 or any(len(number) not in (1, 2, 4) for number in numbers):
        return []
    if any(len(number) == 4 for number in numbers):
        return _spans_of(_with_whole_year(numbers, months, order), years)
    if _MONTH_AND_YEAR.fullmatch(text) and months:
        return _spans_of([(numbers[0], months[0], None)], years)
    return _with_short_year(numbers, months, order, years)


def without_time(folded: str) -> str:
    """Cut the time of day from a date."""
    return _TIME.sub(lambda time: time["year"] or "", folded[:100], count=1)


def clue(folded: str, kind: Dates) -> Clue:
    """Say which date orders text rules out, and whether the order changes its period."""
    levels = {
        order: frozenset(kind.of_span(*span) for span in found)
        for order in DATE_ORDER.answers
        if (found := spans(folded, order, kind.years))
    }
    if levels.get("year-first") == frozenset([NO_LEVEL]) and len(set(levels.values())) > 1:
        del levels["year-first"]  # that order is rare, and another puts the date within the range
    depends = len(set(levels.values())) > 1
    if depends and "day-first" in levels and _WITH_POINTS.match(folded):
        return Clue(("month-first", "year-first"), depends)  # those who write points put days first
    impossible = tuple(order for order in DATE_ORDER.answers if order not in levels)
    return Clue(impossible if levels else (), depends)


def spans_as_declared(text: str, form: str, years: range) -> list[Span]:
    """Read text by a column's `format`. One with no day gives a month, or else a year."""
    if form == calendar.EXCEL:
        is_number = re.fullmatch(r"[0-9]{1,7}([.,][0-9]*)?", text)
        date = calendar.of_serial(float(text.replace(",", "."))) if is_number else None
        return [] if date is None else [(calendar.day_of(date),) * 2]
    if form in calendar.UNIX_TICKS:
        if not _TICKS.fullmatch(text):
            return []
        day = math.floor(Fraction(text.replace(",", ".")) / (86_400 * calendar.UNIX_TICKS[form]))
        return [(day, day)] if day in _UNIX_DAYS else []
    if text.isdigit():  # a number has lost the zero of 050324
        text = text.zfill(len(datetime.datetime(2000, 12, 31).strftime(form)))
    try:
        date = datetime.datetime.strptime(text, form)
    except ValueError:
        return []
    year = f"{date.year % 100:02}" if "%y" in form else f"{date.year:04}"
    has_day = bool(_DAY_DIRECTIVES.search(form))
    month = date.month if has_day or _MONTH_DIRECTIVES.search(form) else -1
    return _spans_of([(year, month, date.day if has_day else None)], years)


def _with_whole_year(numbers: list[str], months: list[int], order: str | None) -> list[Reading]:
    year = next(number for number in numbers if len(number) == 4)
    rest = [int(number) for number in numbers if len(number) < 4]
    if len(rest) != len(numbers) - 1 or len(parts := months + rest) > 2:
        return []
    if len(parts) < 2:
        return [(year, parts[0] if parts else -1, None)]
    if months or numbers[0] == year:
        return [(year, parts[0], parts[1])]
    return list(_either_way(year, *rest, order=order))


def _with_short_year(
    numbers: list[str], months: list[int], order: str | None, years: range
) -> list[Span]:
    if len(numbers + months) != 3 or len(numbers[-1]) != 2:
        return []
    if months:
        return _spans_of([(numbers[1], months[0], int(numbers[0]))], years)
    first, second, last = map(int, numbers)
    found = _spans_of(list(_either_way(numbers[2], first, second, order=order)), years)
    if order in (None, "year-first") and len(numbers[0]) == 2:
        others = _spans_of([(numbers[0], second, last)], years)
        found += [span for span in others if order or calendar.year_of(span[0]) in years]
    return found


def _either_way(year: str, *parts: int, order: str | None) -> Iterator[Reading]:
    first, second = parts
    if order in (None, "month-first"):
        yield year, first, second
    if order in (None, "day-first"):
        yield year, second, first


def _spans_of(readings: list[Reading], years: range) -> list[Span]:
    """Turn each valid (year, month, day) into its first and last day. Month -1 is all year."""
    found = []
    for written, month, day in readings:
        for year in _years_meant(written, years):
            try:
                date = datetime.date(year, abs(month), 1 if day is None else day)
            except ValueError:
                continue
            if day is None:
                found.append(calendar.months_from(year, date.month, 12 if month < 0 else 1))
            else:
                found.append((calendar.day_of(date), calendar.day_of(date)))
    return found


def _years_meant(written: str, years: range) -> list[int]:
    """Expand a two-digit year to those of `years` that end in it.

    If none does, the date is out of range in any century, so 20xx is used.
    """
    if len(written) == 4:
        return [int(written)]
    return list(years[(int(written) - years.start) % 100 :: 100]) or [2000 + int(written)]
