"""Rows of cells under a header, as CSV files and worksheets have them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from hushtab.sources.formats.batch import Fault, Finding, batch_rows
from hushtab.spec.text import fold

HEADER_SEARCH = 100
TOO_MANY_FIELDS = Fault(
    "had more fields than the header, left out. Put quotes around any value that holds the "
    "separator"
)

Numbered = tuple[int, Sequence[Any] | Fault]  # a line's number, and its row or what is wrong


class Block(NamedTuple):
    """Some rows of the chosen columns, and what was irregular among them."""

    columns: list[Any]
    short_rows: int = 0
    findings: Sequence[Finding] = ()


def is_empty(row: Sequence[Any]) -> bool:
    """Say whether a row holds nothing but white space."""
    for cell in row:  # quicker than all(), and run on every row
        if cell is not None and (not isinstance(cell, str) or cell.strip()):
            return False
    return True


def first_wide_row(rows: Sequence[Sequence[str]]) -> int:
    """Find the header when its names are unknown: below any titles, which fill one cell."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return max(range(len(rows)), key=lambda at: min(filled[at], 2))


def columns_of(
    rows: Iterable[Numbered],
    header: Sequence[Any],
    positions: Sequence[int],
    where: str,
) -> Iterator[Block]:
    """Yield the chosen columns in blocks.

    Rows come with their line numbers. Empty rows, and repeats of the header, are not records.
    """
    width = len(header)
    first = positions[0]
    first_name = str(header[first]).lstrip(" ")
    names = [fold(str(name)) for name in header]
    numbered = iter(rows)
    while block := list(islice(numbered, min(50_000, batch_rows(width) // 4))):
        records = []
        short = 0
        findings = []
        for line, row in block:
            if isinstance(row, Fault):
                findings.append(Finding(row, f"{where}, line {line}"))
                continue
            if is_empty(row):
                continue
            if len(row) > width and not is_empty(row[width:]):
                findings.append(Finding(TOO_MANY_FIELDS, f"{where}, line {line}"))
                continue
            if len(row) < width:
                row = [*row, *[""] * (width - len(row))]
                short = short + 1
            same_start = str(row[first]).lstrip(" ") == first_name
            if not same_start or [fold(str(cell)) for cell in row[:width]] != names:
                records.append(row)
        yield Block([[row[at] for row in records] for at in positions], short, findings)
