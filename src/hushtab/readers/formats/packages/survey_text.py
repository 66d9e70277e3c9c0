"""The text encoding of an SPSS, Stata or SAS file, from its header alone.

ReadStat fails a whole file on one byte that it cannot decode. So it is asked for Latin-1, which
passes every byte through, and each cell is decoded here by itself.
"""

import codecs
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from hushtab.errors import DataError

EVERY_BYTE = "ISO-8859-1"

# SPSS numbers its encodings as Windows does. Those not listed are "cp" and the number.
_SPSS_CODE_PAGES = {
    2: "cp1252",
    3: "cp1252",
    10000: "mac-roman",
    20127: "ascii",
    20866: "koi8-r",
    20932: "euc-jp",
    21866: "koi8-u",
    51932: "euc-jp",
    51936: "gbk",
    51949: "euc-kr",
    54936: "gb18030",
    65001: "utf-8",
} | {28590 + part: f"iso8859-{part}" for part in range(1, 16)}


@dataclass(frozen=True)
class Decoder:
    """Turns Latin-1 text back into its bytes, and decodes those as the file declares."""

    encoding: str
    cuts_characters: bool  # SPSS and SAS cut text to its column's width, even within a character

    def cell(self, passed: str) -> str | None:
        """Give the cell's text, or None if its bytes are not text in this encoding."""
        try:
            return self._decoded(passed, "strict")
        except UnicodeError:
            return None

    def name(self, passed: str) -> str:
        """Give the text of a name or a label, with a replacement mark for each odd byte."""
        return self._decoded(passed, "replace")

    def _decoded(self, passed: str, errors: str) -> str:
        decoder = codecs.getincrementaldecoder(self.encoding)(errors)
        return decoder.decode(passed.encode("latin-1"), final=not self.cuts_characters)


def known_encoding(name: str, path: Path) -> str:
    """Give Python's name for an encoding that the spec or the file's header declares."""
    for spelling in (name, name.lower().replace("windows-", "cp")):
        try:
            return codecs.lookup(spelling).name
        except LookupError:
            continue
    raise DataError(
        f'{path} cannot be read: the text encoding "{name}" is unknown. Name another with '
        'encoding = "..." under [input].'
    )


def stata_encoding(path: Path) -> str:
    """Give a Stata file's encoding: UTF-8 from format 118, and taken as Windows-1252 before it."""
    with path.open("rb") as file:
        release = re.search(rb"<release>(\d+)<", file.read(40))
    return "utf-8" if release and int(release[1]) >= 118 else "cp1252"


def sas_encoding(path: Path) -> str:
    """Give a SAS file's encoding if it is UTF-8, which is number 20, and else Windows-1252."""
    with path.open("rb") as file:
        return "utf-8" if file.read(71)[70:] == bytes([20]) else "cp1252"


def spss_encoding(path: Path) -> str:
    """Give an SPSS file's code page, which ends the header's record of type 7, subtype 3."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        order = "<" if content[64] else ">"  # the layout code, 2 or 3, shows the byte order
        record = content.find(struct.pack(f"{order}4i", 7, 3, 4, 8))
        header_end = content.find(struct.pack(f"{order}2i", 999, 0), max(record, 0))
        if record < 0 or header_end < 0:
            return "utf-8"
        (page,) = struct.unpack_from(f"{order}i", content, record + 44)
    return _SPSS_CODE_PAGES.get(page, f"cp{page}")
