"""Numbers and dates as people write them. Ambiguous text gives every reading it could have."""

import datetime
import re
import unicodedata

_CURRENCY = re.compile(r"^(?:[a-z]{1,2}(?=\$)|usd|eur|gbp|chf)|(?:usd|eur|gbp|chf|kr\.?)$")
_NUMBER = re.compile(
    r"(?:[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?"
)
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


def months(folded: str, order: str | None) -> list[tuple[int, int | None]]:
    """Give the (year, month) pairs that text could be. A year alone has no month."""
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
        return [(year, None)]
    if named or len(rest) == 1 or parts[0] == years[0]:
        readings = [[*named, *rest, 1][:2]]
    else:
        readings = [rest] * (order != "day-first") + [rest[::-1]] * (order != "month-first")
    return [(year, month) for month, day in readings if _exists(year, month, day)]


def _exists(year: int, month: int, day: int) -> bool:
    try:
        datetime.date(year, month, day)
    except ValueError:
        return False
    return True
