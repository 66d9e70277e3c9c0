"""Where one record of a delimited file ends and the next begins.

A quote that opens a field may run over several lines. If it then closes, the lines are one
record, whatever else is wrong with it. If not, the quote was a stray: its own line is left out,
and the lines after it are read afresh.
"""

import csv
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import IO, NamedTuple

from hushtab import limits
from hushtab.readers.formats import grids
from hushtab.readers.formats.batch import Fault

STRAY_QUOTE = Fault(
    'had a stray quote, left out. Close each quote, and write one inside a field as ""'
)
LONG_FIELD = Fault(
    f"had a field over the limit of {limits.FIELD_CHARACTERS:,} characters, left out"
)

_OPENING = re.compile(' *"')
_INSIDE_QUOTES = re.compile('(?:[^"]+|"")*+')
_SELDOM_QUOTED = "\t|"  # with these separators, most programs write a quote as any other character


@dataclass(frozen=True)
class Shape:
    """What the header and the spec say that a record is like."""

    delimiter: str
    width: int
    line_breaks: bool | None = None


class Record(NamedTuple):
    """A record's cells, the number of its lines, and what is wrong with it."""

    cells: list[str]
    lines: int = 1
    has_stray_quote: bool = False
    has_long_field: bool = False


class _Parser:
    """Splits lines into records: with `csv` for a sound line, and by hand for the rest.

    The `csv` module cannot tell where a faulty record ends.
    """

    def __init__(self, lines: Iterable[str], delimiter: str, line_breaks: bool) -> None:
        self._lines = iter(lines)
        self._put_back: list[IO[str]] = []
        self._delimiter = delimiter
        self._line_breaks = line_breaks
        self._closing = re.compile(f'" *?(?:({re.escape(delimiter)})|[\r\n]*\\Z)')

    def records(self) -> Iterator[list[str] | Record]:
        """Yield every record. A well-formed, one-line one is a plain list, which is quicker."""
        waiting: list[str] = []
        reader = csv.reader(
            iter(waiting.pop, None), delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        while line := self._next_line() if self._put_back else next(self._lines, ""):
            if len(line) > limits.FIELD_CHARACTERS:
                yield self._measured(line)
                continue
            waiting.append(line)
            try:
                yield next(reader)
            except (csv.Error, IndexError):  # the second, if the reader asks for another line
                yield self._measured(line)

    def _measured(self, line: str) -> Record:
        record = self._by_fields(line)
        return record._replace(has_long_field=max(map(len, record.cells)) > limits.FIELD_CHARACTERS)

    def close(self) -> None:
        """Let go of the lines that were put back."""
        for held in self._put_back:
            held.close()

    def _next_line(self) -> str:
        while self._put_back:
            if line := self._put_back[-1].readline():
                return line
            self._put_back.pop().close()
        return next(self._lines, "")

    def _by_fields(self, line: str) -> Record:
        """Read a record that has several lines, or a fault. Spaces after a quote are forgiven."""
        cells: list[str] = []
        lines, at, is_stray = 1, 0, False
        while True:
            text = ""
            if opening := _OPENING.match(line, at):
                end = _next_quote(line, opening.end())
                text = line[opening.end() : end]
                runs_on = end == len(line)
                if runs_on:
                    if not (taken := self._lines_to_closing_quote()):
                        return Record([*cells, text.rstrip("\r\n")], lines, True)
                    line, lines = taken[-1], lines + len(taken)
                    end = _next_quote(line, 0)
                    text = "".join([text, *taken[:-1], line[:end]])
                if closed := self._closing.match(line, end):
                    cells.append(text.replace('""', '"'))
                    if not closed[1]:
                        return Record(cells, lines, is_stray)
                    at = closed.end()
                    continue
                if runs_on or self._delimiter not in _SELDOM_QUOTED:
                    at, is_stray = end, True
                else:
                    text = ""
            end = line.find(self._delimiter, at)
            if end < 0:
                return Record(
                    [*cells, text + line[at:].lstrip(" ").rstrip("\r\n")], lines, is_stray
                )
            cells.append(text + line[at:end].lstrip(" "))
            at = end + 1

    def _lines_to_closing_quote(self) -> list[str]:
        """Take the further lines of an open field, or none if it never closes."""
        if not self._line_breaks:
            return []
        # A stray quote may have the whole file after it, which need not fit in memory.
        held = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            limits.FIELD_CHARACTERS, "w+", encoding="utf-8", errors="surrogatepass", newline=""
        )
        is_closed = False
        while line := self._next_line():
            held.write(line)
            if (end := _next_quote(line, 0)) < len(line):
                before = line[:end].rstrip('"').rstrip(" ")
                opens_a_field = before[-1:] in ("", self._delimiter)
                is_closed = bool(self._closing.match(line, end)) or not opens_a_field
                break
        held.seek(0)
        if is_closed:
            with held:
                return held.readlines()
        self._put_back.append(held)
        return []


def _next_quote(line: str, start: int) -> int:
    """Find the next quote that is not doubled, or else the end of the line."""
    inside = _INSIDE_QUOTES.match(line, start)
    assert inside is not None
    return inside.end()


def first_record(lines: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """Return the first record, or no fields if it is malformed, and the lines that it took."""
    with closing(_Parser(lines, delimiter, line_breaks=True)) as parser:
        record = next(parser.records(), Record([], 0))
    if isinstance(record, list):
        return record, 1
    return ([], 1) if record.has_stray_quote else (record.cells, record.lines)


def numbered(
    lines: Iterable[str], shape: Shape, line: int, check: Callable[[int, Record], None]
) -> Iterator[grids.Numbered]:
    """Yield each record and each fault with its line, where the first is number `line`.

    `check` is first shown each record of several lines.
    """
    with closing(_Parser(lines, shape.delimiter, shape.line_breaks is not False)) as parser:
        for record in parser.records():
            if isinstance(record, list):
                if record != ["\x1a"]:  # the end-of-file mark of old programs
                    yield line, record
                line += 1
                continue
            if record.lines > 1:
                check(line, record)
            if record.has_stray_quote:
                yield line, STRAY_QUOTE
            elif record.has_long_field:
                yield line, LONG_FIELD
            else:
                yield line, record.cells
            line += record.lines


def ending_at_line_feeds(lines: Iterable[str], shape: Shape) -> Iterator[str]:
    """Yield lines in which a lone carriage return becomes a space, unless it ends a record."""
    pieces: list[str] = []
    for line in chain(lines, [""]):
        if line.endswith("\r"):
            pieces.append(line)
        elif not pieces:
            yield line
        else:
            pieces.append(line)
            filled = [piece for piece in pieces if piece.strip()]
            if shape.line_breaks is not False and all(
                piece.count(shape.delimiter) >= shape.width - 1 for piece in filled
            ):
                yield from filter(None, pieces)
            else:
                yield "".join(pieces[:-1]).replace("\r", " ") + line
            pieces = []
