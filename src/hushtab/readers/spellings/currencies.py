"""The signs and codes of currencies, from Unicode's locale data by way of Babel."""

import re
import unicodedata
from functools import cache

from hushtab.spec.text import tidied

_WITH_COUNTRY = re.compile(r"[a-z]{0,3}(.)")  # such as US$, R$ or CN¥
# Signs that people type, where the locale data has a newer one, with their decimal marks.
_INFORMAL = {"rmb": ".", "tl": ",", "lei": ",", "fr": ".", "sfr": ".", "руб": ","}  # noqa: RUF001
_ALSO_WORDS = ("all", "top")  # "top 10" is no amount of Tongan money


def is_currency(sign: str) -> bool:
    """Say whether tidied text is a currency's sign or code."""
    if (found := _WITH_COUNTRY.fullmatch(sign)) and unicodedata.category(found[1]) == "Sc":
        return True
    return len(sign) > 1 and sign[0].isalpha() and sign.rstrip(".") in _marks_by_sign()


def usual_mark(sign: str, is_in_front: bool) -> str | None:
    """Give the decimal mark that goes with a currency, or None if it is written with either."""
    if sign in ("$", "£"):
        return "."
    if sign == "€":  # English puts it in front, and most other languages behind
        return "." if is_in_front else ","
    marks = _marks_by_sign().get(sign.rstrip("."), set())
    return next(iter(marks)) if len(marks) == 1 else None


@cache
def _marks_by_sign() -> dict[str, set[str]]:
    """Give the decimal marks of the countries that use each sign. It takes a moment to load."""
    from babel import Locale, languages, localedata, numbers
    from babel.core import get_global

    found = {sign: set(marks) for sign, marks in _INFORMAL.items()}
    for country, history in get_global("territory_currencies").items():
        spoken = languages.get_official_languages(country, de_facto=True)
        names = [name for language in spoken if localedata.exists(name := f"{language}_{country}")]
        locale = Locale.parse(names[0] if names else "en")
        for code in (code for code, _, ended, is_tender in history if is_tender and not ended):
            marks = {numbers.get_decimal_symbol(locale)} if names else set()
            if numbers.get_currency_precision(code) == 3:  # 1.200 dinars is an ordinary price
                marks = {".", ","}
            for written in (code, numbers.get_currency_symbol(code, locale)):
                sign = tidied(written).rstrip(".")
                # A lone letter is more often a multiplier or a unit, as in 50K.
                if (len(sign) > 1 or not sign.isalpha()) and sign not in _ALSO_WORDS:
                    found.setdefault(sign, set()).update(marks)
    return found
