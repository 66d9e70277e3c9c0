"""When two pieces of text are the same name or level."""

import re
import unicodedata

Level = str | int | float | bool

_LOOKALIKES = str.maketrans(
    dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff\u00ad")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-")
)
_POINT_ZERO = re.compile(r"(-?[0-9]+)\.0+")
_LEADING_ZERO = re.compile(r"[+-]?0[0-9]")
_WHOLE = re.compile(r"[+-]?[0-9]{1,40}")


def as_text(level: Level) -> str:
    """Write a level or a number as a person would: 34.0 is "34", True is "true"."""
    if isinstance(level, bool):
        return str(level).lower()
    if isinstance(level, float) and level.is_integer() and abs(level) < 1e18:
        return str(int(level))
    return str(level)


def tidied(text: str) -> str:
    """Drop what typing and saving change: case, spacing, padding and Unicode forms."""
    return tidied_in_its_case(text).casefold()


def tidied_in_its_case(text: str) -> str:
    """Drop differences of spacing, padding and Unicode form, but keep the capitals."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    return " ".join(text.strip("\0").split())


def fold(text: str) -> str:
    """Reduce text to the form in which it is compared: no case, extra spaces or final ".0"."""
    if text.isascii() and text.isalnum():  # a short cut, for a million codes of areas
        return text.lower()
    text = tidied(text)
    whole = _POINT_ZERO.fullmatch(text)
    return whole[1] if whole else text


def prefix_of(folded: str, length: int | None) -> str:
    """Cut text that `fold` has normalised to at most this length."""
    return folded if length is None else fold(folded[:length])


def normal_form(folded: str) -> str:
    """Spell a level that was found in the data: in capitals, unless that would change it."""
    return folded.upper() if fold(folded.upper()) == folded else folded


def whole_number(folded: str) -> int | None:
    """Read text that `fold` has normalised as a whole number, if it is one."""
    return int(folded) if _WHOLE.fullmatch(folded) else None


def has_leading_zero(tidy: str) -> bool:
    """Say whether text starts as 0414 does, and not as 0 or 0.5 does."""
    return _LEADING_ZERO.match(tidy) is not None


def table_title(names: tuple[str, ...]) -> str:
    """Name a table by its columns."""
    return " \u00d7 ".join(names) or "total"


def unguarded(name: str) -> str:
    """Take off the apostrophe that stops a spreadsheet from running a name as a formula."""
    return name[1:].lstrip() if name.startswith(("'=", "'+", "'-", "'@", "' ")) else name
