"""Opening text files: byte-order marks and encodings.

A file with no header starts with somebody's record, which must not decide how the rest is read.
"""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hushtab.readers.formats.containers import Container, container_of
from hushtab.support.public_text import marked_encoding


@dataclass(frozen=True)
class TextFile:
    """A file, and how its bytes become text."""

    container: Container
    encoding: str

    @property
    def path(self) -> Path:
        """Give the path that the user gave."""
        return self.container.path

    @contextmanager
    def open_text(self, newline: str = "") -> Iterator[IO[str]]:
        """Open the file as text. Bytes that are not UTF-8 are kept for `mended`, cell by cell."""
        errors = "surrogateescape" if self.encoding.startswith("utf-8") else "replace"
        with self.container.open() as file:
            yield io.TextIOWrapper(file, self.encoding, errors, newline=newline)


def text_file(path: Path, declared: str | None, has_header: bool) -> TextFile:
    """Find a text file's compression and encoding, from its name, first bytes and the spec."""
    container = container_of(path, has_header)
    with container.open() as file:
        start = file.read(4)
    return TextFile(container, _encoding_of(start, declared, has_header))


def _encoding_of(start: bytes, declared: str | None, has_header: bool) -> str:
    marked = marked_encoding(start)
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
