"""Opening text files: compression, byte-order marks and encodings."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hushtab.errors import DataError
from hushtab.sources.matching import decoded

_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    "gzip": (b"\x1f\x8b", gzip.open),
    "bzip2": (b"BZh91AY", bz2.open),
    "xz": (b"\xfd7zXZ\0", lzma.open),
}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(8)
    return next(
        (name for name, (magic, _) in _COMPRESSIONS.items() if start.startswith(magic)), None
    )


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    compression = compression_of(path)
    try:
        with (open if compression is None else _COMPRESSIONS[compression][1])(path, "rb") as file:
            yield file
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise DataError(
            f"{path} is a damaged {compression} file ({error}). Copy it again."
        ) from None


def encoding_of(path: Path, declared: str | None) -> str:
    """From the file's first bytes or the spec. The rows never decide it."""
    with open_bytes(path) as file:
        start = file.read(4)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if declared is not None:
        return codecs.lookup(declared).name
    if len(start) == 4 and start.count(0) == 2 and start[0:1] != start[1:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8"


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Bytes that are not UTF-8 are kept, for `mended` to read cell by cell."""
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding, errors, newline="")


def mended(text: str) -> str:
    try:
        return text if text.isascii() else decoded(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:  # half of an escaped pair, as JSON allows
        return text.encode(errors="replace").decode()
