"""Where one record of a delimited file ends and the next begins.

A quote that opens a field may run over several lines. If it then closes as it should, the lines
are one record. If not, the quote was a stray: its own line is left out, and the lines after it
are read afresh. Some files can be read both ways, and those are reported.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from hushtab import limits
from hushtab.sources.formats import grids
from hushtab.sources.formats.batch import Fault

STRAY_QUOTE = Fault(
    'had a stray quote, left out. Close each quote, and write one inside a field as ""'
)
LONG_FIELD = Fault(
    f"had a field over the limit of {limits.FIELD_CHARACTERS:,} characters, left out"
)
TAKES_IN_RECORDS = Fault(
    "had a quoted field that takes in lines which look like records. They were read as part of "
    "the field, so a stray quote may be hiding other people. If no value holds a line break, set "
    "line_breaks = false under [input]",
    leaves_out=False,
)


@dataclass(frozen=True)
class Shape:
    """What the header and the spec say that a record is like."""

    delimiter: str
    width: int
    line_breaks: bool = True

    def fits(self, line: str) -> bool:
        """Say whether a line has the header's number of fields, if its quotes are plain text."""
        fields = line.split(self.delimiter)
        return len(fields) >= self.width and grids.is_empty(fields[self.width :])

    def takes_in_records(self, row: Sequence[str | None]) -> bool:
        """Say whether a field's line breaks could as well be the ends of records."""
        for at, cell in enumerate(row):
            if not cell or ("\n" not in cell and "\r" not in cell):
                continue
            first, *later = re.split("\r\n|\r|\n", cell)
            opening_line = self.delimiter * at + first
            closing_line = later[-1] + self.delimiter * (self.width - 1 - at)
            if not self.line_breaks or any(map(self.fits, later[:-1])):
                return True
            if self.fits(opening_line) and self.fits(closing_line):
                return True
        return False


class _Parser:
    """Python's CSV reader, with a way to put back the lines that a stray quote took."""

    def __init__(self, lines: Iterable[str], delimiter: str, line_breaks: bool) -> None:
        if csv.field_size_limit() < limits.FIELD_CHARACTERS:
            csv.field_size_limit(limits.FIELD_CHARACTERS)
        self.taken: list[str] = []
        self._lines = iter(lines)
        self._put_back: deque[str] = deque()
        self._delimiter = delimiter
        self._line_breaks = line_breaks
        self._padding = re.compile(f'" +(?={re.escape(delimiter)}|\r|\n|$)')
        self._reader = self._reader_of(self._source())

    def next_row(self) -> list[str] | None:
        """Give the next record, with its lines in `taken`. Spaces after a quote are forgiven."""
        self.taken.clear()
        try:
            return next(self._reader, None)
        except csv.Error:
            self._reader = self._reader_of(self._source())
            again = chain(self.taken[:], self._source())
            return next(self._reader_of(self._padding.sub('"', line) for line in again))

    def keep_first_line_only(self) -> None:
        """Have the other lines of the last record read again."""
        self._put_back.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        self._reader = self._reader_of(self._source())

    def _reader_of(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def _source(self) -> Iterator[str]:
        while self._line_breaks or not self.taken:
            line = self._put_back.popleft() if self._put_back else next(self._lines, "")
            if not line:
                return
            self.taken.append(line)
            yield line


def first_record(lines: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """Return the first record, or no fields if it is malformed, and the lines that it took."""
    parser = _Parser(lines, delimiter, line_breaks=True)
    try:
        return parser.next_row() or [], len(parser.taken)
    except csv.Error:
        return [], 1


def numbered(lines: Iterable[str], shape: Shape, line: int) -> Iterator[grids.Numbered]:
    """Yield each record and each fault with its line, where the first is number `line`."""
    parser = _Parser(lines, shape.delimiter, shape.line_breaks)
    taken = parser.taken
    while True:
        try:
            row = parser.next_row()
        except csv.Error:
            parser.keep_first_line_only()
            yield line, LONG_FIELD if len(taken[0]) > limits.FIELD_CHARACTERS else STRAY_QUOTE
        else:
            if row is None:
                return
            if len(taken) == 1:
                if row != ["\x1a"]:  # the end-of-file mark of old programs
                    yield line, row
            elif _is_better_apart(row, taken, shape):
                parser.keep_first_line_only()
                yield line, STRAY_QUOTE
            else:
                if len(row) < shape.width or shape.takes_in_records(row):
                    yield line, TAKES_IN_RECORDS
                yield line, row
        line += len(taken)


def _is_better_apart(row: list[str], lines: list[str], shape: Shape) -> bool:
    """Say whether lines have the wrong width together, and most have the right one apart."""
    if len(row) >= shape.width and grids.is_empty(row[shape.width :]):
        return False
    later = [line for line in lines[1:] if line.strip()]
    return 2 * sum(map(shape.fits, later)) > len(later)


def ending_at_line_feeds(lines: Iterable[str], shape: Shape) -> Iterator[str]:
    """Yield lines in which a lone carriage return is a space, unless it parts whole records."""
    pieces: list[str] = []
    for line in chain(lines, [""]):
        if line.endswith("\r"):
            pieces.append(line)
        elif not pieces:
            yield line
        else:
            pieces.append(line)
            filled = [piece for piece in pieces if piece.strip()]
            if shape.line_breaks and all(
                piece.count(shape.delimiter) >= shape.width - 1 for piece in filled
            ):
                yield from pieces
            else:
                yield "".join(pieces[:-1]).replace("\r", " ") + line
            pieces = []
