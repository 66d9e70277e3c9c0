"""Numbers as people write them. Ambiguous text gives every reading it could have."""

import math
import re
import unicodedata

_CURRENCY = re.compile(r"^(?:[a-z]{1,2}(?=\$)|usd|eur|gbp|chf)|(?:usd|eur|gbp|chf|kr\.?)$")
_NUMBER = re.compile(
    r"(?:[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?"
)
_EDGE = r"-?(?:inf|[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?)"
_BAND = re.compile(rf"([\[(])({_EDGE}), {_EDGE}[)\]]")
_UNGROUP = str.maketrans("", "", ", '")
_SWAP_MARKS = str.maketrans(",.", ".,")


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
