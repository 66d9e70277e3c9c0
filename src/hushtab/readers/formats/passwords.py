"""Keeping a database's password out of every message."""

import re
from urllib.parse import unquote, unquote_plus

from hushtab.errors import DataError

_PASSWORDS = (
    re.compile(r"(?:://[^:/]*:|(?:^|/)[^:/]*:(?!//))(.*)@", re.DOTALL),
    re.compile(r"(?:password|pwd|passwd|token|secret)(?:=|%3D)([^&;]*)", re.IGNORECASE),
)


def refuse_mistyped_url(path: str) -> None:
    """Refuse, without showing it, the name of a missing file that seems to hold a password."""
    if any(pattern.search(path) for pattern in _PASSWORDS):
        raise DataError(
            "The data is neither a file nor a database's URL, and is not shown as it may hold a "
            "password. Write it as postgresql://user:password@host/database, and use entity=... "
            "only with [entities]."
        ) from None


def without_passwords(text: str, target: str) -> str:
    """Hide each password, and its parts, since a driver may split it at a character like @."""
    whole = [found for pattern in _PASSWORDS for found in pattern.findall(target)]
    parts = [part for secret in whole for part in re.split(r"[@/:?#&%]", secret) if len(part) > 2]
    spellings = {
        spelt(secret) for secret in whole + parts for spelt in (str, unquote, unquote_plus)
    }
    for password in sorted(spellings - {""}, key=len, reverse=True):
        text = text.replace(password, "***")
    return text
