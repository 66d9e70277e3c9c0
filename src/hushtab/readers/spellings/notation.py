"""Numbers as people write them. Ambiguous text gives every reading it could have."""

import math
import re
from typing import NamedTuple

from hushtab.readers.spellings import currencies
from hushtab.readers.spellings.conventions import Clue

# The point of "Rs.120" belongs to the currency.
_PARTS = re.compile(
    r"([^0-9]{0,12}?)((?:(?<![^\W0-9])[.,])?[0-9][0-9.,' ]*(?:e[+-]?[0-9]{1,3})?)([^0-9]{0,12})"
)
_SIGNS = re.compile(r"(?:\+|(?P<minus>-)|(?P<bracket>\()|)/(?(bracket)\)|(?(minus)|-?))")
_AROUND = " ()+-"
_NUMBER = re.compile(
    r"(?:[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?"
)
_EDGE = r"-?(?:inf|[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?)"
_BAND = re.compile(rf"([\[(])({_EDGE}), {_EDGE}[)\]]")
_UNGROUP = str.maketrans("", "", ", '")
_SWAP_MARKS = str.maketrans(",.", ".,")


class _Written(NamedTuple):
    """A number's digits and marks, apart from what stands around them."""

    digits: str
    is_negative: bool = False
    currency: str = ""
    is_currency_in_front: bool = False

    def value(self, decimal: str) -> float | None:
        spelt = self.digits if decimal == "." else self.digits.translate(_SWAP_MARKS)
        if not _NUMBER.fullmatch(spelt):
            return None
        return float(spelt.translate(_UNGROUP)) * (-1 if self.is_negative else 1)


def numbers(tidy: str, decimal: str = ".", declared: bool = False) -> list[float]:
    """Give the numbers that text could be, first by this decimal mark and then by the other.

    A `declared` mark is the only one tried.
    """
    if (written := _taken_apart(tidy)) is None:
        return []
    marks = [decimal] if declared else [decimal, _other(decimal)]
    return [value for value in map(written.value, marks) if value is not None]


def clue(tidy: str, suggested: str, is_whole: bool = False) -> Clue:
    """Say what text shows of its column's decimal mark, and whether its number depends on that.

    Text such as 1,200 could be either. It still shows a mark if it must be a whole number, if its
    currency's users would read it as thousands, or if the file's format `suggested` a comma.
    """
    if (written := _taken_apart(tidy)) is None:
        return Clue()
    by_point, by_comma = written.value("."), written.value(",")
    if by_point == by_comma:
        return Clue()
    if by_point is None or by_comma is None:
        return Clue(("." if by_point is None else ",",))
    mark = "." if "." in written.digits else ","
    if is_whole and not (by_point.is_integer() and by_comma.is_integer()):
        return Clue((mark,), depends=True)
    if written.currency:
        usual = currencies.usual_mark(written.currency, written.is_currency_in_front)
        if usual == _other(mark):
            return Clue((mark,), depends=True)
    return Clue((".",) if mark == suggested == "," else (), depends=True)


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _taken_apart(tidy: str) -> _Written | None:
    """Take off a sign or brackets, and a currency or a percent sign, in any order."""
    if not (found := _PARTS.fullmatch(tidy)):
        is_dash = tidy.count("-") == 1 and currencies.is_currency(tidy.strip("- "))
        return _Written("0") if is_dash else None  # an accountant's zero
    before, digits, after = found.groups()
    if not before and not after:
        return _Written(digits)
    if digits.endswith((".", ",")):
        after = after.lstrip("-")  # 1.200,- has no cents, and is not negative
    front, back = before.strip(_AROUND), after.strip(_AROUND)
    signs = f"{before.replace(front, '')}/{after.replace(back, '')}".replace(" ", "")
    is_rand = front == "r" and (before.endswith(" ") or not digits.isdigit())  # R10 is a code
    if not _SIGNS.fullmatch(signs) or (front and not (is_rand or currencies.is_currency(front))):
        return None
    if back not in ("", "%") and not currencies.is_currency(back):
        return None
    currency = front or back.strip("%")
    return _Written(digits.rstrip(), "-" in signs or "(" in signs, currency, bool(front))


def band_start(tidy: str) -> float | None:
    """Parse a bin's label, such as [18, 65), and return the least number in it."""
    if not (found := _BAND.fullmatch(tidy)):
        return None
    return float(found[2]) if found[1] == "[" else math.nextafter(float(found[2]), math.inf)
