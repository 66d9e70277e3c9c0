"""Numbers and dates as people write them. Ambiguous text gives every reading it could have."""

import datetime
import math
import re
import unicodedata

from hushtab.spec.columns import calendar

_CURRENCY = re.compile(r"^(?:[a-z]{1,2}(?=\$)|usd|eur|gbp|chf)|(?:usd|eur|gbp|chf|kr\.?)$")
_NUMBER = re.compile(
    r"(?:[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?"
)
_EDGE = r"-?(?:inf|[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?)"
_BAND = re.compile(rf"([\[(])({_EDGE}), {_EDGE}[)\]]")
_UNGROUP = str.maketrans("", "", ", '")
_SWAP_MARKS = str.maketrans(",.", ".,")

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {"sept": 9} | {
    word: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for word in (name, name[:3])
}
_TIME = re.compile(r"(?:t|,? |:)[0-9]{1,2}:[0-9]{2}.*$")
_DATE_PARTS = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([a-z]+)|[ ,./-]+|(.)")


def numbers(tidy: str, decimal: str = ".", declared: bool = False) -> list[float]:
    """Give the numbers that text could be, first by this decimal mark and then by the other.

    A `declared` mark is the only one tried.
    """
    text = "".join(c for c in _CURRENCY.sub("", tidy) if unicodedata.category(c) != "Sc").strip()
    negative = text.startswith("-") or (text.startswith("(") and text.endswith(")"))
    text = (text[1:-1] if text.startswith("(") and negative else text).strip()
    text = (text[1:] if text.startswith(("+", "-")) else text).strip()
    spellings = [text, text.translate(_SWAP_MARKS)][:: 1 if decimal == "." else -1]
    return [
        float(spelt.translate(_UNGROUP)) * (-1 if negative else 1)
        for spelt in spellings[: 1 if declared else 2]
        if _NUMBER.fullmatch(spelt)
    ]


def band_start(tidy: str) -> float | None:
    """Give the least number of a band that is written as a release labels it: [18, 65)."""
    if not (found := _BAND.fullmatch(tidy)):
        return None
    return float(found[2]) if found[1] == "[" else math.nextafter(float(found[2]), math.inf)


def spans(folded: str, order: str | None) -> list[calendar.Span]:
    """Give the runs of days that text could be: a day, a week, a month, a quarter or a year."""
    if iso := calendar.span_of(folded):
        return [iso]
    parts: list[str] = []
    named: list[int] = []
    for digits, word, stray in _DATE_PARTS.findall(_TIME.sub("", folded[:100])):
        if stray or (word and word not in _MONTHS):
            return []
        parts += [digits] if digits else []
        named += [_MONTHS[word]] if word else []
    if len(parts) == 1 and len(parts[0]) in (6, 8) and not named:
        parts = [part for part in (parts[0][:4], parts[0][4:6], parts[0][6:]) if part]
    years = [part for part in parts if len(part) == 4]
    rest = [int(part) for part in parts if len(part) <= 2]
    if len(years) != 1 or len(rest) != len(parts) - 1 or len(rest + named) > 2 or len(named) > 1:
        return []
    year = int(years[0])
    if not rest + named:
        return [calendar.months_from(year, 1, 12)] if year else []
    if named or len(rest) == 1 or parts[0] == years[0]:
        readings = [[*named, *rest, 1][:2]]
    else:
        readings = [rest] * (order != "day-first") + [rest[::-1]] * (order != "month-first")
    readings = [[month, day] for month, day in readings if _exists(year, month, day)]
    if len(rest + named) == 1:
        return [calendar.months_from(year, month, 1) for month, _ in readings]
    days = (calendar.day_of(datetime.date(year, month, day)) for month, day in readings)
    return [(day, day) for day in days]


def _exists(year: int, month: int, day: int) -> bool:
    try:
        datetime.date(year, month, day)
    except ValueError:
        return False
    return True
