"""Whether the lines inside a quoted field could as well be people, hidden by a stray quote.

The answer only ever stops a run. It never changes how a file is read.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hushtab.readers.formats import grids
from hushtab.readers.formats.batch import RowJudge
from hushtab.readers.formats.headings import Places, by_field, positions_in

_LINE_END = re.compile("\r\n|\r|\n")
# Where the spec takes any text, every line of prose is a short row. So many are not a comment.
_LINES_IN_A_COMMENT = 20


@dataclass(frozen=True)
class QuotedLines:
    """Judges a file's quoted lines by its header and by the values that the spec declares."""

    delimiter: str
    width: int
    places: Places
    judge: RowJudge

    def may_be_rows(self, record: Sequence[str | None], is_malformed: bool = False) -> bool:
        """Say whether any field of a record takes in lines that could be usable rows."""
        cells = [cell or "" for cell in record]
        is_malformed = is_malformed or not self._fits(cells)
        return any(
            self._cuts_a_row(cells, at, is_malformed)
            or self._takes_in_rows(cells, at, is_malformed)
            for at, cell in enumerate(cells)
            if "\n" in cell or "\r" in cell
        )

    def _cuts_a_row(self, record: list[str], at: int, is_malformed: bool) -> bool:
        """Say whether the quote that ends a field of several lines could belong to another row.

        It could open a field there, whose remains are then misread: after a separator, or at the
        start of a line if the line before was a whole row. In a faulty record it could also be
        text in a usable row.
        """
        first, *_, last = map(self._split, _LINE_END.split(record[at]))
        if not last[-1]:
            follows_a_row = at + 1 < self.width <= at + len(first)
            return is_malformed or len(last) > 1 or follows_a_row
        return is_malformed and self.judge.is_usable(self._read([*last, *record[at + 1 :]]))

    def _takes_in_rows(self, record: list[str], at: int, is_malformed: bool) -> bool:
        first, *later = _LINE_END.split(record[at])
        opening_fits = self._fits([*record[:at], *self._split(first)])
        usable_lines = 0
        for number, line in enumerate(later, 1):
            row = hidden = self._split(line)
            is_shaped = self._fits(row)
            if number == len(later):
                # From the closing quote on, the cells are read in either case.
                row, hidden = [*row, *record[at + 1 :]], row[:-1]
                is_shaped = opening_fits and self._fits(row)
            read = self._read(hidden)
            if grids.is_empty(hidden) or not grids.is_empty(row[self.width :]):
                continue
            if (number == len(later) and not read) or not self.judge.is_usable(self._read(row)):
                continue
            usable_lines += 1
            if (
                is_shaped
                or (is_malformed and len(row) > 1)
                or usable_lines > _LINES_IN_A_COMMENT
                or any(self.judge.declares(field, cell) for field, cell in read.items())
            ):
                return True
        return False

    def _split(self, line: str) -> list[str]:
        return [cell.strip(' "') for cell in line.split(self.delimiter)]

    def _fits(self, row: Sequence[str]) -> bool:
        return len(row) >= self.width and grids.is_empty(row[self.width :])

    def _read(self, row: Sequence[str]) -> dict[str, str]:
        """Map each field to its cell, for the fields that a possibly short row has."""
        places = {
            field: positions for field, positions in self.places.items() if positions[0] < len(row)
        }
        columns = [[row[at] if at < len(row) else ""] for at in positions_in(places)]
        return {field: cells[0] for field, cells in by_field(places, columns).items()}
