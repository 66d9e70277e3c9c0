"""Opening text files: compression, byte-order marks and encodings.

A file with no header starts with somebody's record, which must not decide how the rest is read.
"""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hushtab.errors import DataError

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bgz", ".bz2", ".xz")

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


@dataclass(frozen=True)
class TextFile:
    """A file, and how its bytes become text."""

    path: Path
    compression: str | None
    encoding: str = "utf-8"

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        """Open the file, unpacking it if it is compressed."""
        opener = open if self.compression is None else _COMPRESSIONS[self.compression][1]
        try:
            with opener(self.path, "rb") as file:
                yield file
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
            raise DataError(
                f"{self.path} is a damaged {self.compression} file ({error}). Copy it again."
            ) from None

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Open the file as text. Bytes that are not UTF-8 are kept for `mended`, cell by cell."""
        errors = "surrogateescape" if self.encoding.startswith("utf-8") else "replace"
        with self.open_bytes() as file:
            yield io.TextIOWrapper(file, self.encoding, errors, newline="")


def text_file(path: Path, declared: str | None, has_header: bool) -> TextFile:
    """Find the compression and the encoding, from the name, the spec, a mark or the header."""
    may_be_compressed = has_header or path.suffix.lower() in COMPRESSED_SUFFIXES
    compression = _compression_of(path) if may_be_compressed else None
    with TextFile(path, compression).open_bytes() as file:
        start = file.read(4)
    return TextFile(path, compression, _encoding_of(start, declared, has_header))


def _compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(8)
    return next(
        (name for name, (magic, _) in _COMPRESSIONS.items() if start.startswith(magic)), None
    )


def _encoding_of(start: bytes, declared: str | None, has_header: bool) -> str:
    marked = next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)
    if declared is not None:
        declared = codecs.lookup(declared).name
        if marked and (has_header or declared.startswith(marked.removesuffix("-sig"))):
            return marked
        return declared
    if marked:
        return marked
    if has_header and len(start) == 4 and start[:2].count(0) == start[2:].count(0) == 1:
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8"


def mended(text: str) -> str:
    """Give a cell as valid text, decoding afresh any bytes that were not UTF-8."""
    try:
        return text if text.isascii() else decoded(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:  # half of an escaped pair, as JSON allows
        return text.encode(errors="replace").decode()


def decoded(raw: bytes) -> str:
    """Decode one cell as UTF-8, or as Windows-1252 if it is not valid UTF-8."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")
