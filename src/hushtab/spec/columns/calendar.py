"""Days and calendar periods as whole numbers. Day 0 is 1 January 1970, and period 0 holds it.

Weeks are those of ISO 8601: they start on Monday.
"""

import datetime
import re

import numpy as np

from hushtab.errors import SpecError
from hushtab.spec.schema import Period
from hushtab.spec.text import Level, as_text, fold

Span = tuple[int, int]  # the first day and the last

_DAY_ZERO = datetime.date(1970, 1, 1)
_SINCE_MONDAY = 3  # day 0 was a Thursday
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_ISO = re.compile(
    r"([0-9]{4})(?:-([0-9]{2})(?:-([0-9]{2}))?|[- ]?q([1-4])|[- ]?h([12])|[- ]?w([0-9]{2}))?"
)
_MONTH_AND_DAY = re.compile(r"([0-9]{4}-[0-9]{2})-([0-9]{2})")
_EXCEL_ZERO = datetime.date(1899, 12, 30)
DAYS_TO_1904 = 1462  # from the usual start of a workbook's days to the other
EXCEL = "excel"  # the `format` of dates that are Excel's numbers of days
# The formats of Unix time, and how many of each one's ticks make a second.
UNIX_TICKS = {"unix": 1, "%s": 1, "unix-ms": 10**3, "unix-us": 10**6, "unix-ns": 10**9}
SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}  # units of durations


def day_of(date: datetime.date) -> int:
    """Count the days from 1 January 1970 to a date, ignoring any time of day."""
    return date.toordinal() - _DAY_ZERO.toordinal()


def days_of(years: np.ndarray, months: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Count the days from 1 January 1970 to each of many dates."""
    return first_days(12 * (years - _DAY_ZERO.year) + months - 1, "month") + days - 1


def of_serial(number: float) -> datetime.date | None:
    """Convert an Excel serial number to a date. Those below 61 count a 29 February 1900."""
    return _EXCEL_ZERO + datetime.timedelta(number // 1) if 61 <= number < 2_958_466 else None


def year_of(day: int) -> int:
    """Give a day's year."""
    return (_DAY_ZERO + datetime.timedelta(day)).year


def periods_of(days: np.ndarray, period: Period) -> np.ndarray:
    """Give the period of each day."""
    if period in _MONTHS:
        return days.astype("M8[D]").astype("M8[M]").astype(np.int64) // _MONTHS[period]
    return days if period == "day" else (days + _SINCE_MONDAY) // 7


def first_days(periods: np.ndarray, period: Period) -> np.ndarray:
    """Give the first day of each period."""
    if period in _MONTHS:
        return (periods * _MONTHS[period]).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return periods if period == "day" else 7 * periods - _SINCE_MONDAY


def months_from(year: int, month: int, count: int) -> Span:
    """Find the first and last day of `count` months, starting with this one."""
    first = 12 * (year - _DAY_ZERO.year) + month - 1
    start, end = first_days(np.array([first, first + count]), "month").tolist()
    return start, end - 1


def span_of(folded: str) -> Span | None:
    """Read 2024, 2024-h1, 2024-q1, 2024-03, 2024-w09 or 2024-03-01. Anything else gives None."""
    found = _ISO.fullmatch(folded)
    if not found:
        return None
    year, month, day, quarter, half, week = (None if x is None else int(x) for x in found.groups())
    assert year is not None
    try:
        if week is not None:
            monday = day_of(datetime.date.fromisocalendar(year, week, 1))
            return monday, monday + 6
        date = datetime.date(year, 1 if month is None else month, 1 if day is None else day)
    except ValueError:
        return None
    if quarter is not None:
        return months_from(year, 3 * quarter - 2, 3)
    if half is not None:
        return months_from(year, 6 * half - 5, 6)
    if day is None:
        return months_from(year, date.month, 12 if month is None else 1)
    return day_of(date), day_of(date)


def span_of_bound(bound: Level, period: Period) -> Span:
    """Find the first and last day of a date column's `min` or `max`, such as "2024-Q1"."""
    text = fold(as_text(bound))
    parts = _MONTH_AND_DAY.fullmatch(text)
    if parts and period in ("year", "month") and (month := span_of(parts[1])):
        day = min(month[0] + max(int(parts[2]), 1) - 1, month[1])  # the 31st ends any month
        return day, day
    if (span := span_of(text)) is None:
        raise SpecError(
            f'has the bound {bound!r}. Write 2024, "2024-Q1", "2024-03", "2024-W09" or '
            '"2024-03-01".'
        )
    return span


def whole_periods(low: Level, high: Level, period: Period) -> tuple[Level, Level]:
    """Move a bound that lies inside a period out to that period's end."""
    days = np.array([span_of_bound(low, period)[0], span_of_bound(high, period)[1]])
    periods = periods_of(days, period)
    is_inside = periods_of(days + np.array([-1, 1]), period) == periods
    first, last = labels_of(periods, period)
    return first if is_inside[0] else low, last if is_inside[1] else high


def labels_of(periods: np.ndarray, period: Period) -> list[Level]:
    """Name each period as `span_of` reads it. A year is a number."""
    dates = first_days(periods, period).astype("M8[D]").tolist()
    if period == "year":
        return [date.year for date in dates]
    if period == "quarter":
        return [f"{date.year:04}-Q{(date.month + 2) // 3}" for date in dates]
    if period == "week":
        return ["{:04}-W{:02}".format(*date.isocalendar()) for date in dates]
    return [date.isoformat()[: 7 if period == "month" else 10] for date in dates]
