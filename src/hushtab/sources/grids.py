"""Rows of cells under a header, as CSV files and worksheets have them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from hushtab.errors import DataError
from hushtab.sources.batch import batch_rows
from hushtab.spec.text import fold

HEADER_SEARCH = 100


def is_empty(row: Sequence[Any]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in row)


def first_wide_row(rows: Sequence[Sequence[str]]) -> int:
    """Where the header is when its names are unknown: below any titles, which fill one cell."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return max(range(len(rows)), key=lambda at: min(filled[at], 2))


def columns_of(
    rows: Iterable[tuple[int, Sequence[Any]]],
    header: Sequence[Any],
    positions: Sequence[int],
    where: str,
) -> Iterator[tuple[list[list[Any]], int]]:
    """Yield the chosen columns in batches, each with its number of short rows.

    Rows come with their line numbers. Empty rows, and repeats of the header, are not records.
    """
    width, first = len(header), positions[0]
    first_name = str(header[first]).lstrip(" ")
    names = [fold(str(name)) for name in header]
    numbered = iter(rows)
    while block := list(islice(numbered, min(50_000, batch_rows(width) // 4))):
        records, short = [], 0
        for line, row in block:
            if is_empty(row):
                continue
            if len(row) > width and not is_empty(row[width:]):
                raise DataError(
                    f"{where}, line {line}: the row has {len(row)} fields, but the header has "
                    f"{width}. Put quotes around any value that holds the separator."
                )
            if len(row) < width:
                row, short = [*row, *[""] * (width - len(row))], short + 1
            same_start = str(row[first]).lstrip(" ") == first_name
            if not same_start or [fold(str(cell)) for cell in row[:width]] != names:
                records.append(row)
        yield [[row[at] for row in records] for at in positions], short
