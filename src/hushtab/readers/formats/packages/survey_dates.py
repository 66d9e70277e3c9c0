"""The display formats by which SPSS, Stata and SAS mark a number as a date."""

import datetime
import re
from dataclasses import dataclass
from functools import partial

from hushtab.readers.formats.batch import DateReader
from hushtab.spec.schema import Period

_SPSS_EPOCH = datetime.date(1582, 10, 14)
_EPOCH = datetime.date(1960, 1, 1)
_SECONDS = 86_400
_OUT_OF_RANGE = "(out of range)"


@dataclass(frozen=True)
class DateFormat:
    """How a number becomes a date.

    Unless it `is_whole`, the format shows only a part or a period, such as a year, a weekday or a
    quarter. The number is then a date only in a column of dates.
    """

    read: DateReader
    is_whole: bool = True


def days_after(epoch: datetime.date, per_day: int, number: float, period: Period) -> object:
    """Convert `number`, counted in `per_day` ticks a day since `epoch`, to a date."""
    try:
        return epoch + datetime.timedelta(number // per_day)
    except (OverflowError, ValueError):
        return _OUT_OF_RANGE


def _stata_period(per_year: int, spelling: str, number: float, period: Period) -> str:
    return spelling.format(1960 + number // per_year, 1 + number % per_year // 1)


def _stata_week(number: float, period: Period) -> object:
    """Convert a Stata week number to a date. Stata's weeks start from 1 January.

    For a column of weeks it is the fourth day, which lies in the ISO week of the same number.
    """
    try:
        new_year = datetime.date(1960 + int(number // 52), 1, 1)
    except (OverflowError, ValueError):
        return _OUT_OF_RANGE
    return days_after(new_year, 1, number % 52 // 1 * 7 + 3 * (period == "week"), period)


_days = partial(days_after, _EPOCH, 1)
_seconds = partial(days_after, _EPOCH, _SECONDS)
_ISO = "(?:e|b|is|nd)8601"
_NATIONAL = "[a-z]{3}df"  # EURDF, or a language: DEUDF, FRADF, ...

_SPSS = {
    "[aejs]?date|datetime|ymdhms|moyr|qyr|wkyr": DateFormat(
        partial(days_after, _SPSS_EPOCH, _SECONDS)
    )
}
_SAS = {
    f"datetime|dateampm|mdyampm|dtdate|dtmonyy|dtwkdatx|{_ISO}(?:d[ntxz]|lx)|{_NATIONAL}dt"
    "|nldatm[a-z]*|jdatet[a-z]*": DateFormat(_seconds),
    "date|[ymd]{4,6}[bcdnps]?|monyy|yymon|weekdat[ex]|worddat[ex]|julian|pdjul[gi]|hdate|hebdate"
    f"|minguo|nengo|{_ISO}da|{_NATIONAL}(?:dd|de|my|wdx|wkx)|nldate[a-z]*"
    "|jdate[a-z]*|jnengo": DateFormat(_days),
    "dtyear|dtyyqc|dtweekv": DateFormat(_seconds, is_whole=False),
    "yyqr?[bcdnpsz]?|year|qtrr?|month|monname|day|julday|downame|weekday|(?:yy)?week[uvw]"
    f"|{_NATIONAL}(?:dn|dwn|mn)": DateFormat(_days, is_whole=False),
}
_STATA = {
    "t?d": DateFormat(_days),
    "tc": DateFormat(partial(days_after, _EPOCH, 1000 * _SECONDS)),
    "t?m": DateFormat(partial(_stata_period, 12, "{:.0f}-{:02.0f}")),
    "t?q": DateFormat(partial(_stata_period, 4, "{:.0f}-Q{:.0f}"), is_whole=False),
    "t?h": DateFormat(partial(_stata_period, 2, "{:.0f}-H{:.0f}"), is_whole=False),
    "t?w": DateFormat(_stata_week, is_whole=False),
}
# For each program: its formats, and the pattern of a whole format, with its width or details.
_PROGRAMS = {
    "sav": (_SPSS, r"(?:{})[0-9.]*"),
    "por": (_SPSS, r"(?:{})[0-9.]*"),
    "dta": (_STATA, r"%-?(?:{}).*"),
    "xport": (_SAS, r"(?:{})[0-9.]*"),
    "sas7bdat": (_SAS, r"(?:{})[0-9.]*"),
}


def date_format(program: str, form: str) -> DateFormat | None:
    """Give the meaning of a display format, if it is a date's."""
    formats, whole = _PROGRAMS[program]
    form = form.strip().lower()
    return next(
        (meaning for key, meaning in formats.items() if re.fullmatch(whole.format(key), form)), None
    )
