"""Mending a workbook's text, since the library fails a whole file on one bad cell."""

import io
import re
import zipfile
import zlib
from pathlib import Path

_REFERENCE = re.compile("&#(x[0-9a-fA-F]+|[0-9]+);")
_LOOSE_AMPERSAND = re.compile("&(?!(amp|lt|gt|quot|apos|#x[0-9a-fA-F]+|#[0-9]+);)")
_NOT_A_NUMBER = re.compile(r' t="n"(?=[^<>]*><v>(?![-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?<))')
_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_IMPOSSIBLE = re.compile("[\0\ud800-\udfff\ufffe\uffff]")


def mended_copy(path: Path) -> io.BytesIO | None:
    """Copy a zipped workbook with its bad cells made plain text, if it has any."""
    copy = io.BytesIO()
    is_changed = False
    try:
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
            for name in dict.fromkeys(source.namelist()):
                content = source.read(name)
                mended = _mended(content) if name.endswith(".xml") else content
                is_changed |= mended != content
                target.writestr(name, mended)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
        return None
    copy.seek(0)
    return copy if is_changed else None


def _mended(content: bytes) -> bytes:
    text = _REFERENCE.sub(_character, content.decode(errors="replace"))
    text = _NOT_A_NUMBER.sub(' t="str"', _LOOSE_AMPERSAND.sub("&amp;", text))
    text = _PAIR.sub(lambda pair: pair[0].encode("utf-16", "surrogatepass").decode("utf-16"), text)
    return _IMPOSSIBLE.sub("\ufffd", text).encode()


def _character(reference: re.Match[str]) -> str:
    """Expand an XML character reference if it is a surrogate or invalid. Leave any other."""
    digits = reference[1]
    number = int(digits[1:], 16) if digits[0] == "x" else int(digits.lstrip("0")[:9] or "0")
    if number > 0x10FFFF:
        return "\ufffd"
    return chr(number) if _IMPOSSIBLE.match(chr(number)) else reference[0]
